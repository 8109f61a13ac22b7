//! State files of an earlier release are migrated without loss.

use std::fs;

use serde_json::{Value, json};
use stopsell::rule::{Attempt, Batch, Block, BlockingRule, RuleSet, RuleState, Status, Wiring};
use stopsell::units::{MINUTE, Time};
use stopsell::{Live, RestoreOutcome};

use crate::support::{TestDir, get_repository_path};

/// Blocks a provider for ten minutes after any error. It implements only what the released trait required for saving.
struct CooldownRule(Wiring);

impl BlockingRule for CooldownRule {
    fn wiring(&self) -> &Wiring {
        &self.0
    }

    fn describe(&self) -> String {
        "blocks a provider for 10 minutes after an error".to_owned()
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        Box::new(BlockEnds(Vec::new()))
    }
}

struct BlockEnds(Vec<Time>);

impl RuleState for BlockEnds {
    fn add_key(&mut self, _values: &[&str]) {
        self.0.push(Time::MIN);
    }

    fn allows(&mut self, attempt: &Attempt, _started: &mut Vec<Block>) -> bool {
        attempt.time > self.0[attempt.key]
    }

    fn learn(&mut self, batch: &Batch<'_>, _started: &mut Vec<Block>) {
        if batch.outcomes.iter().any(|outcome| outcome.error) {
            self.0[batch.key] = batch.now + 10 * MINUTE;
        }
    }

    fn status(&self, key: usize, now: Time) -> Status {
        if now < self.0[key] {
            Status::blocked(Some(self.0[key]), "A call failed.")
        } else {
            Status::allowed("No error.")
        }
    }

    fn save(&self, keys: &[usize]) -> Option<Vec<u8>> {
        Some(keys.iter().flat_map(|key| self.0[*key].to_le_bytes()).collect())
    }

    fn restore(&mut self, saved: &[u8]) -> stopsell::Result<()> {
        self.0 = saved.as_chunks().0.iter().copied().map(Time::from_le_bytes).collect();
        Ok(())
    }
}

fn list_blocked_providers(live: &mut Live, now: Time) -> Vec<(String, Option<Time>)> {
    live.blocked_keys(now).into_iter().map(|blocked| (blocked.key.concat(), blocked.status.until)).collect()
}

#[test]
fn version_2_job_state_reproduces_released_blocklist() {
    let expected: Value =
        serde_json::from_slice(&fs::read(get_repository_path("tests/released/state/expected.json")).unwrap()).unwrap();
    let scenario = get_repository_path("tests/released/state/scenario.yaml");
    for (name, expected_entries) in expected.as_object().unwrap() {
        let directory = TestDir::new();
        directory.write_file(
            "job.state",
            fs::read(get_repository_path(&format!("tests/released/state/{name}.state"))).unwrap(),
        );
        let command = format!(
            "blocklist {} --rule-set {name} --state job.state --at 2026-01-20T12:00:00Z --format json",
            scenario.display()
        );
        // The first call reads the released file, and the second reads what the first wrote.
        for _ in 0..2 {
            let blocklist = directory.run_cli(&command).assert_status(0).parse_json();
            let to_entry = |blocked: &Value| -> Value {
                blocked["key"].as_object().unwrap().values().chain([&blocked["until"]]).cloned().collect()
            };
            let entries: Value = blocklist["blocked"].as_array().unwrap().iter().map(to_entry).collect();
            assert_eq!(&entries, expected_entries, "{name}");
            assert_eq!(blocklist["warnings"], json!([]), "{name}");
        }
    }
}

/// The file was saved by `Live` after `acme` failed at minute 0, and with `zeta`'s error of minute 1 still pending.
#[test]
fn version_2_state_of_user_defined_rule_is_restored() {
    let rule_set = RuleSet::new("cooldown", CooldownRule(Wiring::provider()));
    let saved = fs::read(get_repository_path("tests/released/state/user_defined.state")).unwrap();
    let (mut live, outcomes) = Live::restore(&rule_set, &saved).unwrap();
    assert_eq!(outcomes, [RestoreOutcome::Unchanged("provider".to_owned())]);
    let expected = [("acme".to_owned(), Some(10 * MINUTE)), ("zeta".to_owned(), Some(11 * MINUTE))];
    assert_eq!(list_blocked_providers(&mut live, 2 * MINUTE), expected);
}

/// The class name has a combining accent and a quote, which version 2 stored in Rust's `Debug` escapes.
#[test]
fn version_2_state_of_learned_rule_with_escaped_class_names_is_restored() {
    let rule_set = RuleSet::load(get_repository_path("tests/released/state/learned_classes.yaml")).unwrap();
    let saved = fs::read(get_repository_path("tests/released/state/learned_classes.state")).unwrap();
    let (_, outcomes) = Live::restore(&rule_set, &saved).unwrap();
    assert_eq!(outcomes, [RestoreOutcome::Unchanged("provider".to_owned())]);
}
