//! Parallel search in `simulate`, in `init` and in the log reader.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::support::{PROVIDER_RULE, START_SECONDS, TestDir, format_rule_sets, format_timestamp, parse_csv, to_f64};

type CsvRow = HashMap<String, String>;

fn simulate_log(flags: &str) -> TestDir {
    let directory = TestDir::new();
    directory.run_cli(&format!("simulate log.csv --days 40 --providers 6 --hotels 20 {flags}")).assert_status(0);
    directory
}

fn parse_price(row: &CsvRow) -> f64 {
    row["revenue"].parse().unwrap()
}

#[test]
fn session_searches_every_provider_and_prebooks_the_cheapest_offer() {
    let rows = parse_csv(&simulate_log("--parallel --rows 20000 --retry 0%").read_file("log.csv"));
    let mut sessions = BTreeMap::<u64, Vec<&CsvRow>>::new();
    let mut providers_by_hotel = BTreeMap::<&str, BTreeSet<&str>>::new();
    for row in &rows {
        sessions.entry(row["session"].parse().unwrap()).or_default().push(row);
        providers_by_hotel.entry(&row["hotel"]).or_default().insert(&row["provider"]);
    }
    // The last session may be truncated.
    sessions.pop_last();
    for session in sessions.values() {
        let (search, checkout) = session.split_at(providers_by_hotel[session[0]["hotel"].as_str()].len());
        assert!(
            search.iter().all(|row| row["stage"] == "search" && (row["status"] == "ok") == (parse_price(row) > 0.0))
        );
        let parse_time = |row: &CsvRow| chrono::DateTime::parse_from_rfc3339(&row["time"]).unwrap();
        assert!((parse_time(search[search.len() - 1]) - parse_time(search[0])).num_milliseconds() < 40);
        if let Some(prebook) = checkout.first() {
            let min_price = search.iter().map(|row| parse_price(row)).filter(|price| *price > 0.0).reduce(f64::min);
            assert_eq!((prebook["stage"].as_str(), Some(parse_price(prebook))), ("prebook", min_price));
        }
    }
    assert!(rows.iter().any(|row| row["stage"] == "book"));
}

#[test]
fn accept_requires_parallel() {
    let rule_sets = format_rule_sets(&[("provider", PROVIDER_RULE)]);
    let directory =
        TestDir::with_scenario(format!("log: {{ simulate: {{ sessions: {{ accept: 50% }} }} }}\n{rule_sets}"));
    directory.run_cli("run s.yaml").assert_error_code("conflicting_settings");
    directory.run_cli("simulate log.csv --accept 50%").assert_status(2);
}

#[test]
fn estimate_of_accept_covers_the_simulated_value() {
    for accept in [0.3, 0.8] {
        let simulation = format!("rows: 600000, hotels: 100, sessions: {{ parallel: true, accept: {accept} }}");
        let rule_sets = format_rule_sets(&[("provider", PROVIDER_RULE)]);
        let directory = TestDir::with_scenario(format!("log: {{ simulate: {{ {simulation} }} }}\n{rule_sets}"));
        let result = directory.run_cli_json("run s.yaml");
        let [low, high] = [0, 1].map(|index| to_f64(&result["rule_sets"][0]["forecast"]["accept_interval"][index]));
        assert!((low..=high).contains(&accept), "{accept} is not in {low}..={high}");
    }
}

#[test]
fn init_asks_for_accept_only_if_it_cannot_be_estimated() {
    let list_question_codes = |directory: &TestDir, accept: Option<&str>| {
        let mut options = stopsell::init::InitOptions::default();
        for (name, value) in [("earns", "stage=book"), ("ignore", "card_declined")]
            .into_iter()
            .chain(accept.map(|share| ("accept", share)))
        {
            options.set_option(name, value).unwrap();
        }
        let paths = [directory.join_path("log.csv")];
        let draft = stopsell::init::Draft::from_files(&paths, "log", &options, &stopsell::Silent).unwrap();
        assert_eq!(draft.settings["fallback"]["accept"].as_str(), accept);
        Vec::from_iter(draft.optional_questions.iter().map(|question| question.code.name()))
    };
    let sequential = simulate_log("--sessions --rows 5000");
    assert_eq!(list_question_codes(&sequential, None), ["unknown_accept_rate"]);
    assert!(list_question_codes(&sequential, Some("70%")).is_empty());
    assert!(list_question_codes(&simulate_log("--sessions --rows 5000 --offers 1"), None).is_empty());
    assert!(list_question_codes(&simulate_log("--parallel --rows 150000"), None).is_empty());
}

/// 200 searches whose two calls start 5 seconds apart. `bad` always fails, and every customer books at `good`.
fn generate_slow_search_log() -> String {
    let format_session = |index: i64| {
        let calls = [(0, "bad,search,timeout,0"), (5, "good,search,ok,100"), (60, "good,book,ok,100")];
        calls.map(|(seconds, cells)| {
            let time = format_timestamp((START_SECONDS + 600 * index + seconds) * 1_000_000);
            format!("{time},{cells},H1,v{index},q{index},city\n")
        })
    };
    let header = "time,provider,stage,status,revenue,hotel,session_id,searchId,search_type\n";
    header.to_owned() + &(0..200).flat_map(format_session).collect::<String>()
}

#[test]
fn init_writes_the_search_id_column() {
    let directory = TestDir::new();
    directory.write_file("log.csv", generate_slow_search_log());
    directory.run_cli("init log.csv --earns stage=book").assert_status(0);
    assert!(directory.read_file("scenarios/log.yaml").contains("search: searchId\n"));
    directory.run_cli("init log.csv --earns stage=book --session none --name plain").assert_status(0);
    assert!(!directory.read_file("scenarios/plain.yaml").contains("searchId"));

    // As the session, an id that the bookings lack would separate them from their searches.
    let lines = generate_slow_search_log().replace("session_id", "note");
    let remove_booking_id = |line: &str| match line.rsplit_once(",q").filter(|_| line.contains(",book,")) {
        Some((cells, _)) => format!("{cells},,city\n"),
        None => format!("{line}\n"),
    };
    directory.write_file("unlinked.csv", lines.lines().map(remove_booking_id).collect::<String>());
    directory.run_cli("init unlinked.csv --earns stage=book").assert_status(0);
    assert!(!directory.read_file("scenarios/unlinked.yaml").contains("searchId"));
}

#[test]
fn search_id_groups_calls_after_deduplication_and_in_shards() {
    let create_directory = |settings: &str| {
        let source = "path: '*.csv', outcome: { column: status, success: [ok] }, revenue: { only: { stage: [book] } }";
        let rule_sets = format_rule_sets(&[("provider", PROVIDER_RULE)]);
        let directory = TestDir::with_scenario(format!("log: {{ {source}, {settings} }}\n{rule_sets}"));
        directory.write_file("log.csv", generate_slow_search_log());
        directory
    };
    let expected = create_directory("session: session_id, search: searchId").run_cli_json("run s.yaml");
    assert_eq!(expected["rule_sets"][0]["lost_revenue_share"], 0);
    assert_ne!(create_directory("session: session_id").run_cli_json("run s.yaml")["rule_sets"], expected["rule_sets"]);

    let duplicated = create_directory("search: searchId, overlap: drop");
    duplicated.write_file("copy.csv", generate_slow_search_log());
    assert_eq!(duplicated.run_cli_json("run s.yaml")["rule_sets"], expected["rule_sets"]);
    create_directory("search: searchId, count: revenue")
        .run_cli("run s.yaml")
        .assert_error_code("conflicting_settings");

    let sharded = create_directory("session: session_id, search: searchId");
    let output = loop {
        for shard in 1..=2 {
            sharded
                .run_cli(&format!("run s.yaml --state state --shard {shard}/2 --partial part{shard}"))
                .assert_status(0);
        }
        let output = sharded.run_cli("run s.yaml --state state --merge part1 part2 --format json --no-report");
        if output.status != 3 {
            break output.assert_status(0);
        }
    };
    assert_eq!(output.parse_json()["rule_sets"], expected["rule_sets"]);
}

#[test]
fn search_id_is_read_from_a_frame() {
    let settings = serde_json::json!({ "rows": 20_000, "days": 40, "hotels": 20, "sessions": { "parallel": true } });
    let simulation = stopsell::simulate::parse_settings(&settings).unwrap();
    let source = "path: log.csv, search: session, outcome: { column: status, success: [ok] }";
    let rule_sets = format_rule_sets(&[("provider", PROVIDER_RULE)]);
    let directory = TestDir::with_scenario(format!("log: {{ {source} }}\n{rule_sets}"));
    directory.run_cli("simulate log.csv --rows 20000 --days 40 --hotels 20 --parallel").assert_status(0);
    let compute_reduction = |scenario: &stopsell::Scenario| {
        scenario.run().unwrap().rule_sets()[0].get(stopsell::Metric::FailedSessionReduction).unwrap()
    };
    let mut scenario = stopsell::Scenario::load(directory.join_path("s.yaml")).unwrap();
    let expected = compute_reduction(&scenario);
    scenario.set_frame(stopsell::simulate::generate_frame(&simulation, &stopsell::Silent).unwrap());
    assert_eq!(compute_reduction(&scenario), expected);
}
