//! Availability metrics: concurrently blocked keys, and hotels with no available provider.

use crate::support::{CSV_LOG_YAML, START_SECONDS, TestDir, format_timestamp, parse_csv, to_f64};

/// Providers `a` and `b` sell hotel `h`, and only `a` sells `g`. Each error blocks for an hour, so `a` is blocked from
/// minute 10 to 70, and `b` from 40 to 100.
fn create_coverage_scenario(scope: &str, settings: &str) -> TestDir {
    let rule = format!("{{ scope: {scope}, when: {{ errors: 1 }}, block_for: 1h }}");
    let directory =
        TestDir::with_scenario(format!("{CSV_LOG_YAML}rule_sets:\n- name: it\n  rules: [{rule}]\n{settings}"));
    let rows = [
        (0, "a,h,ok,1"),
        (1, "b,h,ok,1"),
        (2, "a,g,ok,1"),
        (10, "a,h,down,1"),
        (20, "a,h,ok,300"),
        (30, "a,g,ok,50"),
        (40, "b,h,down,1"),
        (50, "a,h,ok,150"),
        (200, "b,h,ok,1"),
        (201, "a,g,ok,1"),
    ];
    let rows: String = rows
        .map(|(minute, row)| format!("{},{row}\n", format_timestamp((START_SECONDS + 60 * minute) * 1_000_000)))
        .concat();
    directory.write_file("log.csv", "time,provider,hotel,status,revenue\n".to_owned() + &rows);
    directory
}

fn compute_coverage_metrics(directory: &TestDir) -> [f64; 7] {
    let result = directory.run_cli("run s.yaml --format json").assert_status(0).parse_json();
    let keys = [
        "most_providers_blocked",
        "most_pairs_blocked",
        "hotels_without_provider",
        "hours_without_provider",
        "longest_hours_without_provider",
        "stranded_share",
        "lost_revenue_with_alternative",
    ];
    keys.map(|key| to_f64(&result["rule_sets"][0][key]))
}

#[test]
fn hotel_is_unavailable_while_all_its_providers_are_blocked() {
    assert_eq!(
        compute_coverage_metrics(&create_coverage_scenario("provider", "")),
        [2.0, 0.0, 2.0, 1.5, 1.0, 0.2, 300.0]
    );
    assert_eq!(
        compute_coverage_metrics(&create_coverage_scenario("provider-hotel", "")),
        [0.0, 2.0, 1.0, 0.5, 0.5, 0.1, 300.0]
    );
    assert_eq!(
        compute_coverage_metrics(&create_coverage_scenario("provider", "  guards: { keep_open: [hotel] }")),
        [2.0, 0.0, 0.0, 0.0, 0.0, 0.0, 300.0]
    );
    let late_period = format!("period: {{ from: {} }}", format_timestamp((START_SECONDS + 60 * 50) * 1_000_000));
    assert_eq!(compute_coverage_metrics(&create_coverage_scenario("provider", &late_period))[..3], [2.0, 0.0, 2.0]);
    let output = create_coverage_scenario("provider", "").run_cli("run s.yaml --no-report -v").assert_status(0);
    insta::assert_snapshot!(output.stdout.split("\n\n").nth(2).unwrap());
}

#[test]
fn availability_metrics_can_be_gated() {
    let get_exit_status = |gate: &str| {
        create_coverage_scenario("provider", &format!("gates: [{gate}]"))
            .run_cli("compare s.yaml --no-report --format json")
            .status
    };
    for (metric, value) in
        [("most_providers_blocked", 2.0), ("hotels_without_provider", 2.0), ("hours_without_provider", 1.5)]
    {
        assert_eq!(
            [value, value - 0.1].map(|max| get_exit_status(&format!("{{ metric: {metric}, max: {max} }}"))),
            [0, 1]
        );
    }
    assert_eq!(get_exit_status("{ metric: stranded_share, max: 15% }"), 1);
    assert_eq!(get_exit_status("{ metric: most_pairs_blocked, max: 9, each: provider }"), 2);
}

/// The only provider gets a call every 5 minutes for 14 days, and `settings` block it. Returns the number of hotels
/// with no provider, and the longest such time in hours.
fn measure_filtered_block(settings: &str) -> [f64; 2] {
    let log_yaml = CSV_LOG_YAML.replace("path:", "revenue: { column: revenue, only: { stage: [book] } }, path:");
    let directory = TestDir::with_scenario(format!("{log_yaml}rule_sets: [{{ name: it, rules: [{{ {settings} }}] }}]"));
    let format_row = |index: i64| {
        let time = format_timestamp((START_SECONDS + 300 * index) * 1_000_000);
        let (hour, weekday) = (index / 12 % 24, index / 288 % 7);
        // The hotel `rare` has one call, at 02:05.
        let hotel = if index == 25 { "rare" } else { ["g", "h"][index as usize % 2] };
        let country = ["DE", "FR", "ES"][index as usize % 3];
        let stage = if index % 5 == 0 { "book" } else { "search" };
        let status = if index % 47 == 0 { "down" } else { "ok" };
        format!("{time},a,{hotel},{hour},{weekday},{country},{stage},{status},{}\n", 100 + index % 89)
    };
    let rows: String = (0..14 * 288).map(format_row).collect();
    directory
        .write_file("log.csv", "time,provider,hotel,hour,weekday,country,stage,status,revenue\n".to_owned() + &rows);
    let result = directory.run_cli("run s.yaml --no-report --format csv").assert_status(0);
    let metrics = &parse_csv(&result.stdout)[0];
    ["hotels_without_provider", "longest_hours_without_provider"]
        .map(|key| metrics[key].parse::<f64>().unwrap().round())
}

#[test]
fn hotel_is_unavailable_only_while_every_segment_with_requests_is_blocked() {
    for (filter, expected) in [
        ("only: { hour: [2] }", [3.0, 1.0]),
        ("only: { weekday: [2, 3] }", [2.0, 48.0]),
        ("except: { hour: [2] }", [2.0, 23.0]),
        ("only: { country: [DE] }", [0.0, 0.0]),
        ("only: { hotel: [g] }", [1.0, 336.0]),
        ("only: { stage: [book], hotel: [g] }", [1.0, 336.0]),
        ("only: { stage: [book], country: [DE] }", [0.0, 0.0]),
    ] {
        assert_eq!(measure_filtered_block(&format!("scope: provider, always: [a], {filter}")), expected, "{filter}");
    }
    assert_eq!(measure_filtered_block("scope: [provider, hour], always: [[a, 2], [a, 3]]"), [3.0, 2.0]);
}
