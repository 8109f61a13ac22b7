//! The `Live` API, with valid and invalid input.

use stopsell::rule::RuleSet;
use stopsell::units::{DAY, MINUTE, SECOND, Time};
use stopsell::{Decision, ErrorKind, Live, RestoreOutcome};

const TWO_ERROR_RULE: &str = "{ name: twice, scope: provider, when: { errors: 2, within: 10m }, block_for: 5m }";
const BREAKER_RULE: &str = "{ scope: provider, resilience4j: { slidingWindowSize: 1, waitDurationInOpenState: 10s, \
                       permittedNumberOfCallsInHalfOpenState: 1 } }";
const ACME_LABELS: &[(&str, &str)] = &[("provider", "acme")];

fn parse_rule_set(rules: &str) -> RuleSet {
    RuleSet::parse(&format!("rules: [{rules}]"), "live").unwrap()
}

fn report_failure(live: &mut Live, time: Time) {
    let permit = live.attempt(time, ACME_LABELS).unwrap();
    live.report(permit, time, None, &[]);
}

fn is_blocked(live: &mut Live, time: Time) -> bool {
    live.attempt(time, ACME_LABELS).is_none()
}

#[test]
fn live_owns_rules_and_reports_started_blocks() {
    let mut live = Live::new(&parse_rule_set(TWO_ERROR_RULE));
    report_failure(&mut live, 0);
    report_failure(&mut live, MINUTE);
    let [started] = &live.take_started(2 * MINUTE)[..] else { panic!("one block should have started") };
    assert_eq!((&started.key[0][..], started.start, started.end), ("acme", MINUTE, Some(6 * MINUTE)));
    insta::assert_snapshot!("started_block_reason", started.why);
    assert!(live.take_started(3 * MINUTE).is_empty());
    assert_eq!(std::thread::spawn(move || live.blocked_keys(3 * MINUTE).len()).join().unwrap(), 1);
}

#[test]
fn outlier_timestamp_does_not_freeze_clock() {
    for outlier_time in [36_500 * DAY, Time::MAX] {
        let mut live = Live::new(&parse_rule_set(TWO_ERROR_RULE));
        report_failure(&mut live, DAY);
        report_failure(&mut live, outlier_time);
        report_failure(&mut live, DAY + MINUTE);
        assert!(is_blocked(&mut live, DAY + 2 * MINUTE));
        // A timestamp far in the past is clamped to the current time.
        assert!(is_blocked(&mut live, DAY + 3 * MINUTE) && is_blocked(&mut live, 0));
        assert!(!is_blocked(&mut live, DAY + 7 * MINUTE));
    }
}

#[test]
fn dropped_permit_is_released() {
    let mut live = Live::new(&parse_rule_set(BREAKER_RULE));
    report_failure(&mut live, 0);
    let probe = live.attempt(11 * SECOND, ACME_LABELS).unwrap();
    assert!(is_blocked(&mut live, 12 * SECOND));
    let (mut restarted, _) = Live::restore(&parse_rule_set(BREAKER_RULE), &live.save()).unwrap();
    drop(probe);
    assert!(!is_blocked(&mut live, 13 * SECOND));
    assert!(!is_blocked(&mut restarted, 13 * SECOND));
}

#[test]
fn missing_cell_is_rejected() {
    let mut live =
        Live::new(&parse_rule_set("{ scope: provider-hotel, when: { errors: 1 }, block_for: 5m, ignore: [sold_out] }"));
    let error = live.try_attempt(0, &[("supplier", "acme"), ("hotel", "H1")]).unwrap_err();
    assert_eq!(error.code().name(), "missing_cell");
    assert!(error.to_string().contains("`provider`"), "{error}");
    let permit = live.try_attempt(0, &[("Provider", "acme"), ("hotel", "H1"), ("unused", "x")]).unwrap().unwrap();
    let error = live.try_report(permit, 0, None, &[("status", "sold_out")]).unwrap_err();
    assert_eq!(error.code().name(), "missing_cell");
    assert!(error.to_string().contains("`outcome`"), "{error}");
}

#[test]
fn set_rules_migrates_compatible_state_and_keeps_permits_valid() {
    let mut live =
        Live::new(&parse_rule_set(&format!("{BREAKER_RULE}, {TWO_ERROR_RULE}").replace("Size: 1", "Size: 50")));
    report_failure(&mut live, 0);
    let permit = live.attempt(SECOND, ACME_LABELS).unwrap();
    let pair_rule = "{ name: pair, scope: provider-hotel, when: { errors: 1 }, block_for: 1h }";
    let outcomes =
        live.set_rules(&parse_rule_set(&format!("{}, {pair_rule}", TWO_ERROR_RULE.replace("5m", "1h")))).unwrap();
    assert_eq!(
        outcomes,
        [
            RestoreOutcome::Migrated("twice".into()),
            RestoreOutcome::Reset("pair".into()),
            RestoreOutcome::Dropped("rule 1".into())
        ]
    );
    live.report(permit, 2 * SECOND, None, &[]);
    assert!(is_blocked(&mut live, 30 * MINUTE));
}

#[test]
fn idle_keys_are_not_saved() {
    let mut live = Live::new(&parse_rule_set(TWO_ERROR_RULE));
    let empty_size = live.save().len();
    for provider in 0..1000 {
        let permit = live.attempt(0, &[("provider", &provider.to_string())]).unwrap();
        live.report(permit, 0, None, &[]);
    }
    live.take_started(MINUTE);
    assert!(live.save().len() > empty_size + 5000);
    live.take_started(11 * MINUTE);
    assert!(live.save().len() < empty_size + 10);
}

#[test]
fn permit_reports_guard_decision() {
    let mut live = Live::new(
        &RuleSet::parse(&format!("{{ rules: [{TWO_ERROR_RULE}], guards: {{ keep_open: [] }} }}"), "r").unwrap(),
    );
    report_failure(&mut live, 0);
    report_failure(&mut live, 1);
    assert_eq!(live.attempt(2, ACME_LABELS).unwrap().decision(), Decision::KeptOpen);
}

#[test]
fn corrupt_state_is_rejected() {
    let saved = Live::new(&parse_rule_set(TWO_ERROR_RULE)).save();
    let mut flipped = saved.clone();
    *flipped.last_mut().unwrap() ^= 1;
    let mut messages = String::new();
    for (case, bytes) in [("truncated", &saved[..saved.len() - 1]), ("flipped bit", &flipped), ("other format", b"{}")]
    {
        let error = Live::restore(&parse_rule_set(TWO_ERROR_RULE), bytes).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::State);
        assert_eq!(error.code().name(), "corrupt_state");
        messages += &format!("{case}: {error}\n");
    }
    insta::assert_snapshot!("corrupt_state_errors", messages);
}
