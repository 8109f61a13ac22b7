//! The Rust library gives the same results as the command line.

use stopsell::units::Fraction;
use stopsell::{Cells, Metric, Overwrite, RunOptions, Scenario, Silent, Simulation, TuneOptions};

use crate::support::{
    CSV_LOG_YAML, PROVIDER_HOTEL_RULE, PROVIDER_RULE, SIMULATED_LOG_YAML, TestDir, format_default_rule_sets,
    format_rule_sets, parse_csv,
};

fn load_scenario(directory: &TestDir) -> Scenario {
    Scenario::load(directory.join_path("s.yaml")).unwrap()
}

#[test]
fn run_matches_cli_output_and_files() {
    let directory = TestDir::with_scenario(SIMULATED_LOG_YAML.to_owned() + &format_default_rule_sets());
    let cli_result =
        directory.run_cli("run s.yaml --by stage --format json --decisions out.csv").assert_status(0).parse_json();
    let mut scenario = load_scenario(&directory);
    scenario.break_down_by(["stage"]);
    let backtest = scenario.run().unwrap();
    assert_eq!(serde_json::to_value(&backtest).unwrap(), cli_result);
    assert_eq!(backtest.table().to_csv(), directory.run_cli("run s.yaml --out other --format csv").stdout.as_bytes());
    let recalls = backtest.rule_sets().iter().map(|set| set.get(Metric::Recall)).collect();
    assert_eq!(backtest.table().column("recall"), Some(&Cells::Numbers(recalls)));

    backtest.save(directory.join_path("saved"), Overwrite::OwnFiles).unwrap();
    assert!(directory.read_directory("saved") == directory.read_directory("reports/s"));
    let block_rows = parse_csv(&directory.read_file("saved/blocks.csv"));
    assert_eq!(backtest.blocks().count(), block_rows.len());
    for (block, csv_row) in backtest.blocks().zip(&block_rows) {
        assert_eq!([block.rule_set, &block.blocked.to_string()], [&csv_row["rule_set"], &csv_row["blocked"]]);
        assert_eq!(block.key[0], csv_row["provider"]);
        assert_eq!(block.key.get(1).map_or("", String::as_str), csv_row["hotel"]);
    }

    let decisions = backtest.decisions().unwrap();
    let decision_rows = parse_csv(&directory.read_file("out.csv"));
    assert_eq!(decisions.rows(), decision_rows.len());
    for (row_index, csv_row) in decision_rows.iter().enumerate() {
        assert_eq!(decisions.is_blocked(1, row_index), csv_row["blocked_by_pair"].parse().ok());
    }
}

#[test]
fn compare_accepts_rule_files() {
    let directory = TestDir::with_scenario(format!(
        "{SIMULATED_LOG_YAML}{}gates: [{{ metric: recall, min_change: 90% }}]",
        format_default_rule_sets()
    ));
    directory
        .write_file("old.yaml", format!("rules: [{PROVIDER_RULE}]"))
        .write_file("new.yaml", format!("rules: [{PROVIDER_HOTEL_RULE}]"));
    let cli_result = directory
        .run_cli("compare s.yaml --baseline old.yaml --candidate new.yaml --format json")
        .assert_status(1)
        .parse_json();
    let mut scenario = load_scenario(&directory);
    scenario.replace_rule_sets(Some(&directory.join_path("old.yaml")), &[directory.join_path("new.yaml")]).unwrap();
    let comparison = scenario.compare().unwrap();
    assert_eq!(comparison.passed(), Some(false));
    assert_eq!(serde_json::to_value(&comparison).unwrap(), cli_result);
    assert!(comparison.to_junit().unwrap().contains("<failure"));
}

#[test]
fn tune_matches_cli_output_and_files() {
    let grid = PROVIDER_HOTEL_RULE.replace("errors: 2", "errors: { try: [2, 3] }");
    let directory = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}tune: {{ rules: [{grid}] }}"));
    let command = "tune s.yaml --budget 9% --pin update_every=5m --folds 2 --candidates all.csv --format json";
    let cli_result = directory.run_cli(command).assert_status(0).parse_json();
    let options = TuneOptions {
        budget: Some(Fraction::parse_share("9%").unwrap()),
        pins: vec![("update_every".to_owned(), "5m".to_owned())],
        folds: 2,
        ..TuneOptions::default()
    };
    let tuning = load_scenario(&directory).tune_with(&options, &Silent).unwrap();
    assert_eq!(serde_json::to_value(&tuning).unwrap(), cli_result);
    assert!(tuning.pick().unwrap().describe().contains("updated every 5 minutes"));
    assert_eq!(tuning.pick_yaml().unwrap(), directory.read_file("reports/s/best.yaml"));
    assert_eq!(tuning.candidates().to_csv(), directory.read_file("all.csv").as_bytes());

    let misspelled_options = TuneOptions { kinds: vec!["treshold".to_owned()], ..TuneOptions::default() };
    let error = load_scenario(&directory).tune_with(&misspelled_options, &Silent).err().unwrap();
    assert_eq!(error.code().name(), "invalid_argument");
    assert!(error.to_string().contains("`threshold`"), "{error}");
}

#[test]
fn rule_sets_are_editable() {
    let directory = TestDir::with_scenario(format!("{SIMULATED_LOG_YAML}{}baseline: both", format_default_rule_sets()));
    let mut scenario = load_scenario(&directory);
    let get_baseline_name = |scenario: &Scenario| {
        scenario.run_with(RunOptions::METRICS_ONLY, &Silent).map(|backtest| backtest.baseline().name().to_owned())
    };
    scenario.rule_sets.reverse();
    assert_eq!(get_baseline_name(&scenario).unwrap(), "both");
    scenario.rule_sets.remove(0);
    assert_eq!(get_baseline_name(&scenario).unwrap(), "pair");
    scenario.rule_sets[0].rules.extend(load_scenario(&directory).rule_sets[2].rules.clone());
    let extended_backtest = scenario.run().unwrap();
    assert_eq!(
        serde_json::to_value(&extended_backtest).unwrap()["rule_sets"][0]["without"].as_array().unwrap().len(),
        3
    );
    scenario.rule_sets.clear();
    let error = get_baseline_name(&scenario).unwrap_err();
    assert_eq!(error.code().name(), "missing_setting");
    assert!(error.to_string().contains("`rule_sets`"), "{error}");
}

#[test]
fn simulated_log_matches_cli() {
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", PROVIDER_RULE)]));
    directory.run_cli("simulate command.csv --rows 500").assert_status(0);
    let simulation = Simulation { rows: 500, ..Simulation::default() };
    stopsell::simulate::write_log(&simulation, directory.join_path("log.csv"), Overwrite::OwnFiles, &Silent).unwrap();
    assert_eq!(directory.read_file("log.csv"), directory.read_file("command.csv"));
    let result =
        stopsell::simulate::write_log(&simulation, directory.join_path("log.csv"), Overwrite::OwnFiles, &Silent);
    assert_eq!(result.unwrap_err().code().name(), "log_file_exists");
}
