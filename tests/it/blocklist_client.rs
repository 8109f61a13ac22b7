//! `BlocklistClient` passes the shipped test vectors, and enforces what the job prints.

use serde_json::Value;
use stopsell::units::{MINUTE, SECOND, Time};
use stopsell::{BlocklistClient, Decision};

use crate::blocklist_job::run_blocklist_at;
use crate::support::{START_SECONDS, TestDir, get_repository_path};

fn parse_time(time: &Value) -> Time {
    chrono::DateTime::parse_from_rfc3339(time.as_str().unwrap()).unwrap().timestamp_micros()
}

#[test]
fn client_passes_the_test_vectors() {
    let vectors = std::fs::read(get_repository_path("tests/vectors/blocklist.json")).unwrap();
    let cases: Vec<Value> = serde_json::from_slice(&vectors).unwrap();
    assert!(cases.len() > 30);
    for case in cases {
        let mut client = BlocklistClient::new();
        for list in case["lists"].as_array().unwrap() {
            // The decisions show whether a list was loaded.
            _ = client.load(&list.to_string(), parse_time(&case["now"]));
        }
        for call in case["calls"].as_array().unwrap() {
            let cells = call["cells"].as_object().unwrap().iter();
            let cells = Vec::from_iter(cells.map(|(column, value)| (column.as_str(), value.as_str().unwrap())));
            let decision = client.decide(parse_time(&call["time"]), &cells);
            assert_eq!(decision.as_log_value(), call["decision"], "{}: {call}", case["name"]);
        }
    }
}

#[test]
fn pattern_that_an_earlier_export_had_verbatim_stays_literal() {
    let directory = TestDir::with_scenario(
        "log: { path: log.csv, letter_case: lower, outcome: { success: [ok], error: [bad] } }\n\
         rule_sets: [{ name: live, rules: [{ scope: provider, always: [a], only: { stars: ['4*', '5*'] } }] }]",
    );
    let (mut client, now) = (BlocklistClient::new(), START_SECONDS * SECOND + MINUTE);
    for (seconds, stars) in [(START_SECONDS, "4*"), (START_SECONDS + 1, "3")] {
        directory.write_file("log.csv", format!("time,provider,stars,outcome\n{seconds},b,{stars},ok\n"));
        assert!(client.load(&run_blocklist_at(&directory, now, " --state state").to_string(), now).unwrap());
    }
    let decisions =
        ["4*", "4* plus", "5* plus"].map(|stars| client.decide(now, &[("provider", "A"), ("stars", stars)]));
    assert_eq!(decisions, [Decision::Blocked, Decision::Allowed, Decision::Blocked]);
}
