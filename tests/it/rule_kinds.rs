//! Static lists, score rules, and user-defined rules.

use stopsell::rule::{
    Attempt, Block, BlockingRule, ProviderHotelRule, Recovery, RuleSet, RuleState, Status, Trigger, Wiring,
};
use stopsell::units::{HOUR, Time};
use stopsell::{Metric, Scenario};

use crate::support::{
    CSV_LOG_YAML, PROVIDER_HOTEL_RULE, SIMULATED_LOG_YAML, START_SECONDS, TestDir, assert_blocked_calls,
    format_rule_sets,
};

#[test]
fn static_list_blocks_keys_from_first_row() {
    assert_eq!(assert_blocked_calls("{ scope: provider, always: [a] }", "0.B@a/1 1xB@a/2 2x@b/1")["blocks"], 1);
    assert_blocked_calls(
        "{ scope: provider-hotel, always: [[a, 1], { hotel: 2, provider: b }] }",
        "0.B@a/1 1.@a/2 2.B@b/2",
    );
}

fn create_log_with_scores() -> TestDir {
    let format_row = |index: i64| {
        format!(
            "{},a,{},{}\n",
            START_SECONDS + index,
            if index % 10 == 9 { "down" } else { "ok" },
            if index == 0 { String::new() } else { format!("0.{}", index % 10) }
        )
    };
    let directory = TestDir::with_scenario(
        CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("it", "{ score: { column: risk, above: 0.7 } }")]),
    );
    directory.write_file(
        "log.csv",
        "time,provider,status,risk\n".to_owned() + &(0..1000).map(format_row).collect::<String>(),
    );
    directory
}

#[test]
fn score_rule_blocks_scores_strictly_above_cutoff() {
    let result = create_log_with_scores().run_cli_json("run s.yaml");
    assert_eq!([&result["rule_sets"][0]["blocked"], &result["rule_sets"][0]["blocked_errors"]], [200, 100]);
}

#[test]
fn tune_sweeps_score_cutoff_and_reports_curve() {
    let directory = create_log_with_scores();
    let result = directory.run_cli("tune s.yaml --kinds score --format json").assert_status(0).parse_json();
    assert_eq!([&result["best"]["rules"][0]["score"]["above"], &result["score_curve"]["area"]], [0.8, 1.0]);
    assert!(directory.join_path("reports/s/score-curve.png").exists());
}

struct BlockMorningsRule(Wiring);

impl BlockingRule for BlockMorningsRule {
    fn wiring(&self) -> &Wiring {
        &self.0
    }

    fn describe(&self) -> String {
        "blocks every morning".to_owned()
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        Box::new(self)
    }
}

impl RuleState for &BlockMorningsRule {
    fn add_key(&mut self, _values: &[&str]) {}

    fn allows(&mut self, attempt: &Attempt, _started: &mut Vec<Block>) -> bool {
        attempt.time / HOUR % 24 >= 12
    }

    fn status(&self, _key: usize, _now: Time) -> Status {
        Status::allowed("The decision depends only on the time of day.")
    }
}

#[test]
fn library_runs_user_defined_and_built_in_rules_together() {
    let mut scenario = Scenario::parse(
        &(SIMULATED_LOG_YAML.to_owned() + &format_rule_sets(&[("from_yaml", PROVIDER_HOTEL_RULE)])),
        "s.yaml",
    )
    .unwrap();
    let trigger = Trigger {
        errors: 2,
        error_rate: stopsell::units::Fraction::percent(50),
        within: Some(6 * HOUR),
        ..Trigger::default()
    };
    scenario
        .rule_sets
        .push(RuleSet::new("from_api", ProviderHotelRule::new(trigger, Recovery::after(6 * HOUR)).unwrap()));
    scenario.rule_sets.push(RuleSet::new("mornings", BlockMorningsRule(Wiring::provider())));
    let backtest = scenario.run().unwrap();
    let [from_yaml, from_api, mornings] = backtest.rule_sets() else { panic!("there are three rule sets") };
    Metric::ALL.iter().for_each(|metric| assert_eq!(from_yaml.get(*metric), from_api.get(*metric)));
    assert!((0.45..0.55).contains(&mornings.get(Metric::LostSuccessShare).unwrap()));
}

#[test]
fn live_can_be_shared_between_threads() {
    let rules = RuleSet::new(
        "it",
        ProviderHotelRule::new(Trigger { errors: 1, ..Trigger::default() }, Recovery::after(HOUR)).unwrap(),
    );
    let (live, cells) = (std::sync::Mutex::new(stopsell::Live::new(&rules)), [("provider", "a"), ("hotel", "1")]);
    let permit = live.lock().unwrap().attempt(0, &cells).unwrap();
    std::thread::scope(|scope| _ = scope.spawn(|| live.lock().unwrap().report(permit, 1, None, &[])));
    assert!(live.lock().unwrap().attempt(2, &cells).is_none());
}
