//! The report directory: its files, and the protection of other files from being overwritten.

use crate::support::{
    CSV_LOG_YAML, PROVIDER_HOTEL_RULE, PROVIDER_RULE, SIMULATED_LOG_YAML, TestDir, format_default_rule_sets,
    format_rule_sets, get_repository_path, parse_csv, to_f64,
};

#[test]
fn report_files_match_json_result() {
    let directory = TestDir::with_scenario(SIMULATED_LOG_YAML.to_owned() + &format_default_rule_sets());
    let result = directory.run_cli("run s.yaml --by country --format json").assert_status(0).parse_json();
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&directory.read_file("reports/s/result.json")).unwrap(),
        result
    );
    let pair = &result["rule_sets"][1];
    for file in ["blocks", "by-day", "by-provider", "by-country"] {
        let rows = parse_csv(&directory.read_file(&format!("reports/s/{file}.csv")));
        let blocked_error_count: f64 = rows
            .iter()
            .filter(|row| row["rule_set"] == "pair")
            .map(|row| row["blocked_errors"].parse::<f64>().unwrap())
            .sum();
        assert_eq!(blocked_error_count, to_f64(&pair["blocked_errors"]), "{file}");
    }
    assert_eq!(result["rule_sets"][2]["without"][0]["recall"], pair["recall"]);
    assert_eq!(
        parse_csv(&directory.run_cli("run s.yaml --no-report --format csv").stdout)[1]["blocks"],
        pair["blocks"].to_string()
    );
    assert!(
        directory.read_file("reports/s/report.md").contains("Simulated data") && result["log"]["simulated"] == true
    );
    let charts = directory
        .read_directory("reports/s")
        .into_iter()
        .filter(|(name, content)| name.ends_with(".png") && content.starts_with(b"\x89PNG"));
    assert_eq!(charts.count(), 8);
}

#[test]
fn committed_reports_are_current() {
    for name in ["hotels", "flights"] {
        let directory = TestDir::new();
        directory
            .run_cli(&format!("run {}", get_repository_path(&format!("scenarios/{name}.yaml")).display()))
            .assert_status(0);
        let committed = std::fs::read_to_string(get_repository_path(&format!("reports/{name}/report.md"))).unwrap();
        assert_eq!(directory.read_file(&format!("reports/{name}/report.md")), committed, "run reports/regenerate");
    }
}

#[test]
fn redundant_rule_is_reported() {
    let rules =
        format!("{PROVIDER_HOTEL_RULE}, {{ name: spare, scope: provider, when: {{ errors: 99999 }}, block_for: 1m }}");
    TestDir::with_scenario(SIMULATED_LOG_YAML.to_owned() + &format_rule_sets(&[("it", &rules)]))
        .run_cli("run s.yaml")
        .assert_stdout_contains(&["note[redundant_rule]: ", "`spare`"]);
}

#[test]
fn report_replaces_only_generated_files() {
    let directory = TestDir::with_scenario(SIMULATED_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_RULE)]));
    directory.run_cli("run s.yaml --by country,stage").assert_status(0);
    directory.write_file("reports/s/notes.txt", "mine").write_file("reports/s/by-stage.csv", "edited");
    directory.run_cli("run s.yaml").assert_status(0);
    assert!(!directory.join_path("reports/s/by-country.csv").exists());
    assert_eq!(
        [directory.read_file("reports/s/notes.txt"), directory.read_file("reports/s/by-stage.csv")],
        ["mine", "edited"]
    );

    let original_files = directory.write_file("reports/s/report.md", "my summary").read_directory("reports/s");
    directory.write_file("s.yaml", SIMULATED_LOG_YAML.to_owned() + &format_default_rule_sets());
    directory
        .run_cli("run s.yaml")
        .assert_error_code("output_conflict")
        .assert_stderr_contains(&["report.md", "--force"]);
    directory
        .run_cli("run s.yaml --log missing.csv --force")
        .assert_error_code("log_not_found")
        .assert_stderr_contains(&["missing.csv"]);
    assert_eq!(directory.read_directory("reports/s"), original_files);
    directory.run_cli("run s.yaml --force").assert_status(0);
    assert_ne!(directory.read_file("reports/s/report.md"), "my summary");
}

#[test]
fn output_never_overwrites_input() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_default_rule_sets());
    let log = directory.simulate_log(500).read_file("log.csv");
    directory
        .run_cli("run s.yaml --decisions ./log.csv")
        .assert_error_code("output_overwrites_input")
        .assert_stderr_contains(&["log.csv"]);
    directory
        .run_cli("compare s.yaml --junit s.yaml")
        .assert_error_code("output_overwrites_input")
        .assert_stderr_contains(&["s.yaml"]);
    directory
        .write_file("logs/a.csv", &log)
        .run_cli("run s.yaml --log logs --out logs/report")
        .assert_error_code("output_overwrites_input")
        .assert_stderr_contains(&["logs/report"]);
    directory
        .write_file("t.yaml", CSV_LOG_YAML)
        .run_cli("compare --junit t.yaml s.yaml")
        .assert_error_code("output_conflict")
        .assert_stderr_contains(&["t.yaml"]);
    directory
        .run_cli("run s.yaml --log logs --decisions log.csv")
        .assert_error_code("output_conflict")
        .assert_stderr_contains(&["log.csv"]);
    directory.run_cli("simulate log.csv").assert_error_code("log_file_exists").assert_stderr_contains(&["--force"]);
    assert_eq!(directory.read_file("log.csv"), log);
}

#[test]
fn names_from_log_are_escaped() {
    let names = ["=cmd()", "<b>&[x](http://a.b)|@team", "\u{1b}[31m\u{9b}red", "../../up"];
    let rows = names.iter().flat_map(|name| {
        (0..9).map(move |minute| {
            format!("2026-01-01 10:0{minute},{name},1,{},{name}\n", if minute > 4 { "ok" } else { name })
        })
    });
    let directory = TestDir::with_scenario(format!(
        "{CSV_LOG_YAML}{}gates: [{{ metric: recall, min: 1, each: provider }}]",
        format_rule_sets(&[("'<i>=x</i>'", PROVIDER_RULE)])
    ));
    directory.write_file("log.csv", "time,provider,hotel,status,../odd\n".to_owned() + &rows.collect::<String>());
    let output = directory.run_cli("compare s.yaml --by ../odd --junit junit.xml --decisions out.csv").assert_status(1);
    assert!(directory.join_path("reports/s/by-___odd.csv").exists());
    for text in [
        output.stdout,
        directory.run_cli("run s.yaml --no-report --format json").stdout,
        directory.read_file("junit.xml"),
    ] {
        assert!(!text.contains(['\u{1b}', '\u{9b}']), "{text}");
    }
    for file in ["out.csv", "reports/s/blocks.csv", "reports/s/by-provider.csv"] {
        let text = directory.read_file(file);
        assert!(text.contains(",'=cmd()") && !text.contains(",=cmd"), "{file}");
    }
    let markdown = directory.read_file("reports/s/report.md");
    assert!(["<b>", "<i>", "[x]", "http://", "@team"].iter().all(|markup| !markdown.contains(markup)), "{markdown}");
    assert!(!directory.read_file("junit.xml").contains("<i>"));
}

#[test]
fn ablation_matches_backtest_of_remaining_rules() {
    let shorter_rule = PROVIDER_HOTEL_RULE.replace("block_for: 6h", "block_for: 3h");
    let stricter_rule = PROVIDER_RULE.replace("errors: 3", "errors: 9");
    let rules = [PROVIDER_RULE, PROVIDER_HOTEL_RULE, PROVIDER_HOTEL_RULE, &shorter_rule, &stricter_rule];
    let directory =
        TestDir::with_scenario(SIMULATED_LOG_YAML.to_owned() + &format_rule_sets(&[("it", &rules.join(", "))]));
    let full_result = directory.run_cli("run s.yaml --format json").assert_status(0).parse_json();
    for dropped_index in 0..rules.len() {
        let remaining_rules = [&rules[..dropped_index], &rules[dropped_index + 1..]].concat().join(", ");
        let remaining_result =
            TestDir::with_scenario(SIMULATED_LOG_YAML.to_owned() + &format_rule_sets(&[("it", &remaining_rules)]))
                .run_cli_json("run s.yaml");
        for metric in ["blocks", "blocked", "blocked_errors", "lost_revenue"] {
            assert_eq!(
                full_result["rule_sets"][0]["without"][dropped_index][metric], remaining_result["rule_sets"][0][metric],
                "{dropped_index}"
            );
        }
    }
}

#[test]
fn chart_height_is_capped_at_twelve_rule_sets() {
    let measure_chart_height = |count: usize| {
        let names: Vec<String> = (0..count).map(|index| format!("set-{index}")).collect();
        let rule_sets: Vec<(&str, &str)> = names.iter().map(|name| (name.as_str(), PROVIDER_RULE)).collect();
        let directory = TestDir::with_scenario(SIMULATED_LOG_YAML.to_owned() + &format_rule_sets(&rule_sets));
        directory.run_cli("run s.yaml -v").assert_status(0).assert_stdout_contains(&[&names[count - 1]]);
        let chart_file = std::fs::File::open(directory.join_path("reports/s/timeline.png")).unwrap();
        png::Decoder::new(std::io::BufReader::new(chart_file)).read_info().unwrap().info().height
    };
    assert!(measure_chart_height(11) < measure_chart_height(12));
    assert_eq!(measure_chart_height(12), measure_chart_height(40));
}

#[cfg(unix)]
#[test]
fn report_is_atomic_under_signals_and_concurrent_runs() {
    use std::process::{Command, Stdio};
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("one", PROVIDER_RULE)]));
    directory
        .simulate_log(2000)
        .write_file("t.yaml", CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("other", PROVIDER_HOTEL_RULE)]));
    let complete_reports = [("s.yaml --by stage", "a"), ("t.yaml", "b")].map(|(scenario, output_directory)| {
        directory.run_cli(&format!("run {scenario} --out {output_directory}")).assert_status(0);
        directory.read_directory(output_directory)
    });
    let spawn_cli = |arguments: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stopsell"));
        command.args(arguments.split(' ')).current_dir(directory.join_path("")).stdout(Stdio::null());
        command.spawn().unwrap()
    };
    for signal in ["TERM", "HUP", "USR1"] {
        let processes = [spawn_cli("run s.yaml --by stage --out a -q"), spawn_cli("run t.yaml --out a -q")];
        assert!(processes.map(|mut process| process.wait().unwrap().success()) == [true; 2]);
        assert!(complete_reports.contains(&directory.read_directory("a")));

        // Send the signal as soon as the staging directory exists.
        let mut process = spawn_cli("run s.yaml --by stage --out a -q");
        let is_staging = |entry: std::fs::DirEntry| entry.path().is_dir();
        while !std::fs::read_dir(directory.join_path("a")).unwrap().flatten().any(is_staging) {
            if process.try_wait().unwrap().is_some() {
                break;
            }
        }
        if process.try_wait().unwrap().is_none() {
            Command::new("sh").args(["-c", &format!("kill -{signal} {}", process.id())]).status().unwrap();
        }
        process.wait().unwrap();
        assert!(complete_reports.contains(&directory.read_directory("a")));
    }
}

#[cfg(unix)]
#[test]
fn ignored_hangup_stays_ignored() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_RULE)]));
    // Opening the pipe returns once the command reads it, which is after it has installed its handlers.
    let script = "mkfifo pipe; nohup \"$0\" run s.yaml --log pipe & { kill -HUP $!; cat log.csv; } > pipe; wait $!";
    let mut command = std::process::Command::new("sh");
    directory
        .simulate_log(2000)
        .run_command(command.args(["-c", script, env!("CARGO_BIN_EXE_stopsell")]), b"")
        .assert_status(0);
}

#[cfg(unix)]
#[test]
fn stale_staging_directory_is_removed() {
    let directory = TestDir::with_scenario(SIMULATED_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_RULE)]));
    directory.write_file("reports/s/.stopsell-staging-x/report.md", "half").run_cli("run s.yaml").assert_status(0);
    assert!(!directory.join_path("reports/s/.stopsell-staging-x").exists());
    assert!(!directory.read_file("reports/s/report.md").contains('`'));
}

#[test]
fn decisions_format_follows_file_extension() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_HOTEL_RULE)]));
    directory
        .simulate_log(5000)
        .run_cli("simulate log.parquet --seed 3 --rows 5000 --days 40 --providers 6 --hotels 60")
        .assert_status(0);
    let result = directory.run_cli_json("run s.yaml --decisions out.csv");
    directory.write_file("t.yaml", CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("none", "")]));
    let list_decisions =
        |rows: &str| parse_csv(rows).iter().map(|row| row["blocked_by_it"].clone()).collect::<Vec<_>>();
    let expected = list_decisions(&directory.read_file("out.csv"));
    assert!(expected.contains(&"true".to_owned()));
    for (log, name, magic_bytes) in [
        ("log.csv", "out.parquet", &b"PAR1"[..]),
        ("log.parquet", "out.parquet", b"PAR1"),
        ("log.csv", "out.csv.gz", b"\x1f\x8b"),
    ] {
        directory.run_cli_json(&format!("run s.yaml --log {log} --decisions {name}"));
        assert!(std::fs::read(directory.join_path(name)).unwrap().starts_with(magic_bytes));
        let reread_result = directory.run_cli_json(&format!("run t.yaml --log {name} --decisions again.csv"));
        assert_eq!(reread_result["log"]["fingerprint"], result["log"]["fingerprint"]);
        assert_eq!(list_decisions(&directory.read_file("again.csv")), expected, "{log} {name}");
    }
    directory
        .run_cli("run s.yaml --decisions out.xlsx")
        .assert_error_code("unsupported_decisions_format")
        .assert_stderr_contains(&[".parquet"]);
}

#[test]
fn forecast_without_revenue_reports_rounded_success_count() {
    let directory = TestDir::with_scenario(format!(
        "{CSV_LOG_YAML}fallback: {{ accept: 30% }}\n{}",
        format_rule_sets(&[("it", PROVIDER_RULE)])
    ));
    let log = directory.simulate_log(20_000).read_file("log.csv").replacen("revenue", "other", 1);
    let result = directory.write_file("log.csv", log).run_cli_json("run s.yaml");
    let lost_success_count = to_f64(&result["rule_sets"][0]["lost_revenue"]);
    assert!(lost_success_count > 10.0 && lost_success_count.fract() != 0.0, "{lost_success_count}");
    let output = directory
        .run_cli("run s.yaml --no-report -v")
        .assert_stdout_contains(&[&format!(" {lost_success_count:.0} successes.")]);
    insta::assert_snapshot!(output.stdout);
}

#[test]
fn log_without_hotels_has_no_pair_chart() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_RULE)]));
    let log = directory.simulate_log(2000).read_file("log.csv").replacen("hotel", "other", 1);
    directory.write_file("log.csv", log).run_cli("run s.yaml").assert_status(0);
    assert!(directory.join_path("reports/s/providers.png").exists());
    assert!(!directory.join_path("reports/s/pairs.png").exists());
}
