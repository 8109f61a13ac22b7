//! Every output of a censored log shows its bounds, and no output of a complete log does.

use crate::reconstruction::{LIVE_RULE, NO_SAMPLE, append_settings};
use crate::support::{PROVIDER_HOTEL_RULE, SIMULATED_LOG_YAML, TestDir, format_default_rule_sets, parse_csv, to_f64};

fn record_censored_log() -> TestDir {
    NO_SAMPLE.record_log(1, LIVE_RULE, &format!("{{ name: pair, rules: [{PROVIDER_HOTEL_RULE}] }}")).0
}

#[test]
fn report_files_have_the_bounds_of_the_json() {
    let directory = record_censored_log();
    let rows = parse_csv(&directory.run_cli("run s.yaml --out report --format csv").assert_status(0).stdout);
    let result: serde_json::Value = serde_json::from_str(&directory.read_file("report/result.json")).unwrap();
    let [markdown, html] = ["report/report.md", "report/report.html"].map(|name| directory.read_file(name));
    for (index, row) in rows.iter().enumerate() {
        let bounds = [0, 1].map(|side| to_f64(&result["rule_sets"][index]["bounds"]["recall"][side]));
        for (column, expected) in ["recall_lower_bound", "recall_upper_bound"].into_iter().zip(bounds) {
            assert!((row[column].parse::<f64>().unwrap() - expected).abs() < 1e-9, "{column}");
        }
        let range = bounds.map(stopsell_core::format::format_percent).join(" to ");
        assert!(markdown.contains(&range) && html.contains(&range), "{range}");
    }
    for name in ["blocks", "by-day", "by-provider", "incidents"] {
        assert_eq!(parse_csv(&directory.read_file(&format!("report/{name}.csv")))[0]["estimated"], "true", "{name}");
    }
}

#[test]
fn each_inconclusive_gate_shows_its_remedy() {
    let directory = record_censored_log();
    let rule_set = &directory.run_cli_json("run s.yaml")["rule_sets"][1];
    let gates =
        ["recall", "precision"].map(|metric| format!("{{ metric: {metric}, min: {:.6} }}", to_f64(&rule_set[metric])));
    append_settings(&directory, &format!("gates: [{}]", gates.join(", ")));
    let result = directory.run_cli("compare with.yaml --no-report --format json").assert_status(2).parse_json();
    let text = directory.run_cli("compare with.yaml --no-report -v").stdout;
    // The text capitalizes the first letter.
    assert_eq!(text.matches(&result["gates"][0]["why"].as_str().unwrap()[1..]).count(), 2, "{text}");
}

#[test]
fn complete_log_has_no_bounds_in_text_or_csv() {
    let directory = TestDir::with_scenario(SIMULATED_LOG_YAML.to_owned() + &format_default_rule_sets());
    for format in ["table", "csv"] {
        let text = directory.run_cli(&format!("run s.yaml --no-report -v --format {format}")).assert_status(0).stdout;
        assert!(!text.contains("bound") && !text.contains("estimated"), "{text}");
    }
}
