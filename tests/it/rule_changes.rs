//! Property tests: an edit of a running rule set is reported, and loses no block or evidence that still applies.

use std::collections::BTreeMap;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};
use stopsell::rule::RuleSet;
use stopsell::units::{MINUTE, SECOND, Time};
use stopsell::{Blocklist, BlocklistOptions, KeyStatus, Live, RestoreOutcome, Scenario, Silent};

use crate::properties::build_proptest_config;
use crate::support::{START_SECONDS, TestDir};

const START: Time = START_SECONDS * SECOND;
/// The rules are edited at this second, after a call in each earlier one.
const EDIT_SECOND: usize = 90;
const EDIT_TIME: Time = START + EDIT_SECOND as Time * SECOND;

/// One rule of each kind, and edits of that kind's own settings as JSON merge patches.
const KINDS: &[(&str, &[&str])] = &[
    (
        "{ when: { errors: 3, within: 20s }, block_for: 40s }",
        &[
            "{ when: { errors: 2 } }",
            "{ when: { errors: 9 } }",
            "{ when: { within: 1m } }",
            "{ when: { within: null, last: 5 } }",
            "{ when: { errors: null, within: null, consecutive_errors: 2 } }",
            "{ when: { error_rate: 60% } }",
            "{ when: { distinct: { site: 2 } } }",
            "{ when: { times_usual: { factor: 1, over: 2m } } }",
            "{ block_for: 5s }",
            "{ probation: 1, backoff: { factor: 2, max: 2m, reset_after: 1m } }",
            "{ max_blocked: 1 }",
        ],
    ),
    (
        "{ resilience4j: { slidingWindowSize: 3, waitDurationInOpenState: 25s, permittedNumberOfCallsInHalfOpenState: 2 } }",
        &[
            "{ resilience4j: { permittedNumberOfCallsInHalfOpenState: 9 } }",
            "{ resilience4j: { permittedNumberOfCallsInHalfOpenState: 1 } }",
            "{ resilience4j: { minimumNumberOfCalls: 1 } }",
            "{ resilience4j: { slidingWindowType: TIME_BASED, slidingWindowSize: 30, minimumNumberOfCalls: 3 } }",
            "{ resilience4j: { failureRateThreshold: 90, waitDurationInOpenState: 5s } }",
        ],
    ),
    (
        "{ scope: [provider], learned: { cut_off: 0.5, base_rate: 30%, intercept: -0.8, half_lives: [2s, 8s, 30s, 1m], \
           weights: { key: &w { rate: [0.3, 0.3, 0.3, 0.3], outage: [0.3, 0.1, 0, 0] }, all: *w } } }",
        &["{ learned: { cut_off: 0.1 } }", "{ learned: { half_lives: [3s, 9s, 20s, 1m] } }"],
    ),
    ("{ scope: [provider], always: [a] }", &["{ always: [a, b] }", "{ always: [c] }"]),
    (
        "{ nginx: { max_fails: 2, fail_timeout: 20s } }",
        &["{ nginx: { max_fails: 4 } }", "{ nginx: { fail_timeout: 5s } }"],
    ),
    (
        "{ scope: [provider], envoy: { consecutive_5xx: 2, max_ejection_percent: 50 } }",
        &["{ envoy: { consecutive_5xx: 4 } }", "{ envoy: { interval: 3s, base_ejection_time: 5s } }"],
    ),
    (
        "{ polly: { FailureRatio: 0.5, MinimumThroughput: 3, BreakDuration: 25s } }",
        &["{ polly: { MinimumThroughput: 6 } }", "{ polly: { SamplingDuration: 5s } }"],
    ),
    (
        "{ gobreaker: { MaxRequests: 3, Timeout: 25s, ReadyToTrip: { consecutive_failures: 2 } } }",
        &["{ gobreaker: { MaxRequests: 1 } }", "{ gobreaker: { MaxRequests: 9, Interval: 10s } }"],
    ),
    (
        "{ opossum: { volumeThreshold: 3, resetTimeout: 25000 } }",
        &["{ opossum: { volumeThreshold: 6 } }", "{ opossum: { rollingCountTimeout: 30000, rollingCountBuckets: 3 } }"],
    ),
];
/// Edits of the settings that every kind has.
const WIRING_EDITS: &[&str] = &[
    "{ except: { provider: [a] } }",
    "{ except: { site: [uk] } }",
    "{ only: { site: ['u*'] } }",
    "{ learn_from: { site: [uk] } }",
    "{ ignore: [late] }",
    "{ slower_than: 1s }",
    "{ delay: 3s }",
    "{ update_every: 2s }",
    "{ instances: 2 }",
    "{ active: { from: 2020-01-01 } }",
    "{ name: renamed }",
];
const GUARD_EDITS: &[&str] = &["{ keep_open: [hotel] }", "{ let_through: 10% }"];

#[derive(Debug, Clone)]
enum Edit {
    Setting(Index),
    Wiring(&'static str),
    Kind(Index),
    /// Reverses the columns of the scope, or adds one if there is only one.
    Scope,
    Add(Index),
    Remove,
    Guards(&'static str),
}

/// A rule set before and after an edit of its first rule, and a call for each second before the edit.
#[derive(Debug)]
struct Case {
    old_set: Value,
    new_set: Value,
    calls: Vec<[&'static str; 4]>,
}

fn apply_patch(target: &mut Value, patch: &Value) {
    let Some(entries) = patch.as_object() else { return *target = patch.clone() };
    for (key, value) in entries {
        match (value, &mut *target) {
            (Value::Null, Value::Object(settings)) => _ = settings.remove(key),
            _ => apply_patch(&mut target[key], value),
        }
    }
}

fn apply_yaml(mut target: Value, patch: &str) -> Value {
    apply_patch(&mut target, &serde_yaml::from_str(patch).unwrap());
    target
}

fn build_rule(name: &str, scope: &Value, kind: &Index) -> Value {
    apply_yaml(json!({ "name": name, "scope": scope }), kind.get(KINDS).0)
}

prop_compose! {
    /// Half of the edits are reversed, so that each setting is also removed.
    fn generate_case()(
        (kind, other_kind) in any::<(Index, Index)>(),
        scope in select(vec![json!(["provider"]), json!(["provider", "hotel"])]),
        edit in prop_oneof![
            4 => any::<Index>().prop_map(Edit::Setting),
            4 => select(WIRING_EDITS).prop_map(Edit::Wiring),
            1 => any::<Index>().prop_map(Edit::Kind),
            1 => Just(Edit::Scope),
            1 => any::<Index>().prop_map(Edit::Add),
            1 => Just(Edit::Remove),
            1 => select(GUARD_EDITS).prop_map(Edit::Guards),
        ],
        is_reversed in any::<bool>(),
        calls in vec(
            [select(&["a", "b", "c"]), select(&["1", "2"]), select(&["uk", "us"]), select(&["ok", "ok", "ok", "bad", "late"])],
            EDIT_SECOND,
        ),
    ) -> Case {
        let rule = build_rule("edited", &scope, &kind);
        // Its scope differs, so that it is never the successor of the edited rule.
        let other_rule = build_rule("other", &json!(["provider", "site"]), &other_kind);
        let other_rule = if other_rule["scope"] == json!(["provider"]) { None } else { Some(other_rule) };
        let build_set = |rules: &[Value], guards: Value| {
            json!({ "name": "live", "rules": Vec::from_iter(rules.iter().chain(&other_rule)), "guards": guards })
        };
        let new_rules = match &edit {
            Edit::Setting(index) => vec![apply_yaml(rule.clone(), index.get(kind.get(KINDS).1))],
            // A static list has no state for each instance, so this changes nothing.
            Edit::Wiring(patch) if patch.contains("instances") && !rule["always"].is_null() => vec![rule.clone()],
            Edit::Wiring(patch) => vec![apply_yaml(rule.clone(), patch)],
            Edit::Kind(index) => vec![build_rule("edited", &rule["scope"], index)],
            Edit::Scope => vec![build_rule("edited", &json!(["hotel", "provider"]), &kind)],
            Edit::Add(index) => vec![build_rule("added", &scope, index), rule.clone()],
            Edit::Remove => Vec::new(),
            Edit::Guards(_) => vec![rule.clone()],
        };
        let guards = if let Edit::Guards(patch) = edit { apply_yaml(json!({}), patch) } else { json!({}) };
        let mut sets = [build_set(&[rule], json!({})), build_set(&new_rules, guards)];
        sets.rotate_left(is_reversed.into());
        let [old_set, new_set] = sets;
        Case { old_set, new_set, calls }
    }
}

fn parse_rule_set(settings: &Value) -> RuleSet {
    RuleSet::parse(&settings.to_string(), "live").unwrap()
}

/// Runs the job on `calls`, which are a second apart from `first_second`.
fn run_job(
    directory: &TestDir,
    set: &Value,
    calls: &[[&str; 4]],
    first_second: usize,
    state: Option<&str>,
) -> Blocklist {
    let lines = (first_second..)
        .zip(calls)
        .map(|(second, call)| format!("{},{}\n", START_SECONDS + second as i64, call.join(",")));
    directory.write_file("log.csv", format!("time,provider,hotel,site,outcome\n{}", String::from_iter(lines)));
    let log =
        json!({ "path": "log.csv", "latency": "1ms", "outcome": { "success": ["ok"], "error": ["bad", "late"] } });
    let scenario =
        Scenario::from_json(&json!({ "log": log, "rule_sets": [set] }), directory.join_path("s.yaml")).unwrap();
    let at = Some(START + (first_second + calls.len()) as Time * SECOND);
    let options = BlocklistOptions { at, state: state.map(|name| directory.join_path(name)), ..Default::default() };
    scenario.blocklist(&options, &Silent).unwrap()
}

/// The end of the block of each key of the rule called `name`. A key has its values in the order of the column names.
fn get_block_ends(set: &Value, name: &str, blocked: &[KeyStatus]) -> BTreeMap<Vec<String>, Time> {
    let rule_set = parse_rule_set(set);
    let to_entry = |status: &KeyStatus| {
        let cells = BTreeMap::from_iter(rule_set.rules[status.rule].wiring().scope.iter().zip(&status.key));
        (cells.into_values().cloned().collect(), status.status.until.unwrap_or(Time::MAX))
    };
    blocked
        .iter()
        .filter(|status| rule_set.get_rule_name(status.rule).replace("renamed", "edited") == name)
        .map(to_entry)
        .collect()
}

impl Case {
    fn is_edited(&self) -> bool {
        self.old_set != self.new_set
    }

    fn find_edited_rules(&self) -> [Option<&Value>; 2] {
        [&self.old_set, &self.new_set].map(|set| {
            set["rules"].as_array().unwrap().iter().find(|rule| rule["name"] == "edited" || rule["name"] == "renamed")
        })
    }

    /// Asserts that each timed block of `before` is in `after`, unless its rule no longer has that key.
    fn assert_blocks_are_kept(&self, before: &[KeyStatus], after: &[KeyStatus]) {
        let get_ends = |name| [get_block_ends(&self.old_set, name, before), get_block_ends(&self.new_set, name, after)];
        let [other_before, other_after] = get_ends("other");
        assert_eq!(other_before, other_after);
        let [Some(old_rule), Some(new_rule)] = self.find_edited_rules() else { return };
        let count_columns = |rule: &Value| rule["scope"].as_array().unwrap().len();
        let is_comparable = count_columns(old_rule) == count_columns(new_rule) && new_rule["always"].is_null();
        if !is_comparable || !old_rule["learned"].is_null() {
            return;
        }
        let [ends_before, ends_after] = get_ends("edited");
        for (key, end) in ends_before.into_iter().filter(|(_, end)| *end < Time::MAX) {
            if new_rule["except"]["provider"][0] == *key.last().unwrap() {
                assert!(!ends_after.contains_key(&key), "{key:?} is excepted");
            } else {
                assert!(ends_after.get(&key) >= Some(&end), "{key:?} lost its block: {ends_after:?}");
            }
        }
    }
}

fn is_change_reported(blocklist: &Blocklist) -> bool {
    blocklist.diagnostics.iter().any(|diagnostic| diagnostic.code.name() == "rules_changed")
}

proptest! {
    #![proptest_config(build_proptest_config(150))]

    #[test]
    fn job_reports_an_edit_keeps_its_blocks_and_recovers(case in generate_case(), first_second in 0..=EDIT_SECOND) {
        let directory = TestDir::new();
        let before = run_job(&directory, &case.old_set, &case.calls, 0, Some("state"));
        let after = run_job(&directory, &case.new_set, &case.calls[first_second..], first_second, Some("state"));
        prop_assert_eq!(is_change_reported(&after), case.is_edited());
        case.assert_blocks_are_kept(&before.blocked, &after.blocked);

        let successes = (0..600).map(|index| [["a", "b", "c"][index % 3], ["1", "2"][index % 2], ["uk", "us"][index / 6 % 2], "ok"]);
        let recovered = run_job(&directory, &case.new_set, &Vec::from_iter(successes), EDIT_SECOND, Some("state"));
        prop_assert!(!is_change_reported(&recovered));
        let is_static = |status: &KeyStatus| !case.new_set["rules"][status.rule]["always"].is_null();
        prop_assert!(recovered.blocked.iter().all(is_static), "{:?}", recovered.blocked);
    }

    #[test]
    fn edited_rule_blocks_what_it_would_have_on_a_complete_export(case in generate_case()) {
        let directory = TestDir::new();
        let [old_rule, new_rule] = case.find_edited_rules().map(|rule| apply_yaml(json!(rule), "{ name: edited }"));
        let before = run_job(&directory, &case.old_set, &case.calls, 0, Some("state"));
        let [after, fresh] = [Some("state"), None].map(|state| run_job(&directory, &case.new_set, &case.calls, 0, state));
        let name = if old_rule == new_rule { "added" } else { "edited" };
        let [ends_after, fresh_ends] = [after, fresh].map(|list| get_block_ends(&case.new_set, name, &list.blocked));
        let ends_before = get_block_ends(&case.old_set, name, &before.blocked);
        for (key, end) in &fresh_ends {
            prop_assert!(ends_after.get(key) >= Some(end), "{key:?} is not blocked: {ends_after:?}");
        }
        for key in ends_after.keys() {
            prop_assert!(fresh_ends.contains_key(key) || ends_before.contains_key(key), "{key:?} has no cause");
        }
    }

    /// The edit affects no call, and the exports do not overlap, so only the state has the earlier evidence.
    #[test]
    fn evidence_from_before_the_export_survives_an_edit(
        case in generate_case(),
        patch in select(&["{ except: { hotel: [none*] } }", "{ ignore: [absent] }", "{ learn_from: { site: ['*'] } }"]),
        edit_second in 1..EDIT_SECOND,
    ) {
        let directory = TestDir::new();
        let (old_set, mut new_set) = (&case.old_set, case.old_set.clone());
        for rule in new_set["rules"].as_array_mut().unwrap() {
            let patched = apply_yaml(rule.clone(), patch);
            if rule["ignore"].is_null() && rule["learn_from"].is_null() && rule["always"].is_null() {
                *rule = patched;
            }
        }
        let [unedited, edited] = [(old_set, "unedited"), (&new_set, "edited")].map(|(set, state)| {
            run_job(&directory, old_set, &case.calls[..edit_second], 0, Some(state));
            let blocklist = run_job(&directory, set, &case.calls[edit_second..], edit_second, Some(state));
            ["edited", "added", "other"].map(|name| get_block_ends(set, name, &blocklist.blocked))
        });
        prop_assert_eq!(unedited, edited);
    }

    #[test]
    fn live_reports_an_edit_keeps_its_blocks_and_recovers(case in generate_case()) {
        let make_call = |live: &mut Live, time: Time, [provider, hotel, site, outcome]: [&str; 4]| {
            if let Some(permit) = live.attempt(time, &[("provider", provider), ("hotel", hotel), ("site", site)]) {
                live.report(permit, time, (outcome == "ok").then_some(1.0), &[("outcome", outcome)]);
            }
        };
        let mut live = Live::new(&parse_rule_set(&case.old_set));
        (0..).zip(&case.calls).for_each(|(second, call)| make_call(&mut live, START + second * SECOND, *call));
        let before = live.blocked_keys(EDIT_TIME);
        let outcomes = live.set_rules(&parse_rule_set(&case.new_set)).unwrap();
        prop_assert_eq!(outcomes.iter().any(|outcome| !matches!(outcome, RestoreOutcome::Unchanged(_))), case.is_edited());
        case.assert_blocks_are_kept(&before, &live.blocked_keys(EDIT_TIME));

        for index in 0..600 {
            let call = [["a", "b", "c"][index % 3], ["1", "2"][index % 2], ["uk", "us"][index / 6 % 2], "ok"];
            make_call(&mut live, EDIT_TIME + index as Time * SECOND, call);
        }
        let is_static = |status: &KeyStatus| !case.new_set["rules"][status.rule]["always"].is_null();
        prop_assert!(live.blocked_keys(EDIT_TIME + 11 * MINUTE).iter().all(is_static));
    }
}

#[test]
fn each_key_keeps_its_older_evidence_or_learns_from_the_export() {
    let build_set = |rule: &str| json!({ "name": "live", "rules": [apply_yaml(json!({ "scope": "provider", "block_for": "1h" }), rule)] });
    let old_set = build_set("{ when: { errors: 3, within: 1h }, except: { provider: [b] } }");
    let new_set = build_set("{ when: { errors: 3, within: 1h } }");
    let calls = ["a", "a", "b", "b", "a", "b"].map(|provider| [provider, "1", "uk", "bad"]);
    let directory = TestDir::new();
    run_job(&directory, &old_set, &calls[..4], 0, Some("state"));
    let blocklist = run_job(&directory, &new_set, &calls[1..], 1, Some("state"));
    let ends = blocklist.blocked.iter().map(|status| (status.status.until.unwrap() - START) / SECOND);
    assert_eq!(Vec::from_iter(ends), [3604, 3605]);
}

#[test]
fn rule_for_other_calls_inherits_nothing_and_a_new_guard_learns_from_the_export() {
    let build_set = |site: &str, guards: Value| {
        let rule =
            json!({ "scope": "provider", "when": { "errors": 1 }, "block_for": "1h", "only": { "site": [site] } });
        json!({ "name": "live", "rules": [rule], "guards": guards })
    };
    let (directory, calls) = (TestDir::new(), [["a", "1", "uk", "bad"], ["b", "1", "us", "bad"]]);
    run_job(&directory, &build_set("uk", json!({})), &calls, 0, Some("state"));
    let blocklist = run_job(&directory, &build_set("us", json!({ "keep_open": ["hotel"] })), &calls, 0, Some("state"));
    assert_eq!(Vec::from_iter(blocklist.blocked.iter().map(|status| status.key.concat())), ["b"]);
    assert_eq!(blocklist.sellers[0].providers, ["a", "b"]);
}
