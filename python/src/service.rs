//! What a service calls for each transaction: `BlocklistClient` and `Live`. Times are in microseconds.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock};

use pyo3::prelude::*;
use stopsell::rule::RuleSet;
use stopsell::units::{Span, Time};
use stopsell::{Decision, Normalization, RestoreOutcome};

use crate::errors::OrRaise;
use crate::scenario::Scenario;

type Cells = Vec<(String, String)>;
/// The name of the rule, the key, the end time and the reason.
type BlockFields = (String, Cells, Option<Time>, String);

fn borrow_cells(cells: &Cells) -> Vec<(&str, &str)> {
    cells.iter().map(|(column, value)| (column.as_str(), value.as_str())).collect()
}

#[pyclass(frozen, module = "stopsell._native")]
pub struct BlocklistClient(RwLock<stopsell::BlocklistClient>);

#[pymethods]
impl BlocklistClient {
    #[new]
    fn new(max_age: Option<Span>) -> Self {
        let client = stopsell::BlocklistClient::new();
        Self(RwLock::new(match max_age {
            Some(max_age) => client.with_max_age(max_age),
            None => client,
        }))
    }

    fn load(&self, json: &str, now: Time) -> PyResult<bool> {
        self.0.write().unwrap_or_else(PoisonError::into_inner).load(json, now).or_raise()
    }

    fn get_list_time(&self) -> Option<Time> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).list_time()
    }

    fn decide(&self, time: Time, cells: Cells) -> PyResult<&'static str> {
        let client = self.0.read().unwrap_or_else(PoisonError::into_inner);
        client.try_decide(time, &borrow_cells(&cells)).map(Decision::as_log_value).or_raise()
    }
}

/// A rule set, and the normalization of the scenario that it came from.
#[pyclass(frozen, module = "stopsell._native")]
pub struct Rules(RuleSet, Normalization);

#[pymethods]
impl Rules {
    #[staticmethod]
    fn load(path: PathBuf) -> PyResult<Self> {
        Ok(Self(RuleSet::load(path).or_raise()?, Normalization::default()))
    }

    #[staticmethod]
    fn from_json(settings: &str) -> PyResult<Self> {
        Ok(Self(RuleSet::parse(settings, "rules").or_raise()?, Normalization::default()))
    }

    #[staticmethod]
    fn from_scenario(scenario: PyRef<'_, Scenario>, name: Option<&str>) -> PyResult<Self> {
        Ok(Self(scenario.0.select_rule_set(name).or_raise()?.clone(), scenario.0.normalization()))
    }
}

#[pyclass(module = "stopsell")]
pub struct Permit {
    /// The value to log: "allowed", "blocked" or "sampled".
    #[pyo3(get)]
    decision: &'static str,
    /// `None` if the call is blocked, or has been reported.
    permit: Option<stopsell::Permit>,
}

#[pymethods]
impl Permit {
    /// Whether to make the call.
    fn __bool__(&self) -> bool {
        self.decision != Decision::Blocked.as_log_value()
    }

    fn __repr__(&self) -> String {
        format!("<Permit {}>", self.decision)
    }
}

#[pyclass(frozen, module = "stopsell._native")]
pub struct Live(Mutex<stopsell::Live>);

impl Live {
    fn lock_engine(&self) -> MutexGuard<'_, stopsell::Live> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn describe_changes(outcomes: Vec<RestoreOutcome>) -> Vec<String> {
    let changes = outcomes.iter().filter(|outcome| !matches!(outcome, RestoreOutcome::Unchanged(_)));
    changes.map(RestoreOutcome::to_string).collect()
}

fn to_block_fields(rule_set: &RuleSet, rule: usize, key: Vec<String>, until: Option<Time>, why: String) -> BlockFields {
    let scope = rule_set.rules[rule].wiring().scope.iter().cloned();
    (rule_set.get_rule_name(rule), scope.zip(key).collect(), until, why)
}

#[pymethods]
impl Live {
    #[new]
    fn new(rules: &Rules) -> Self {
        Self(Mutex::new(stopsell::Live::new(&rules.0).with_normalization(rules.1.clone())))
    }

    fn attempt(&self, time: Time, cells: Cells) -> PyResult<Permit> {
        let permit = self.lock_engine().try_attempt(time, &borrow_cells(&cells)).or_raise()?;
        let decision = permit.as_ref().map_or(Decision::Blocked, stopsell::Permit::decision).as_log_value();
        Ok(Permit { decision, permit })
    }

    fn report(&self, mut permit: PyRefMut<'_, Permit>, time: Time, revenue: Option<f64>, cells: Cells) -> PyResult<()> {
        let Some(permit) = permit.permit.take() else { return Ok(()) };
        self.lock_engine().try_report(permit, time, revenue, &borrow_cells(&cells)).or_raise()
    }

    fn save(&self) -> Vec<u8> {
        self.lock_engine().save()
    }

    fn restore(&self, saved: &[u8]) -> PyResult<Vec<String>> {
        let mut live = self.lock_engine();
        let (restored, outcomes) = stopsell::Live::restore(live.rule_set(), saved).or_raise()?;
        *live = restored.with_normalization(live.normalization().clone());
        Ok(describe_changes(outcomes))
    }

    fn set_rules(&self, rules: &Rules) -> PyResult<Vec<String>> {
        self.lock_engine().set_rules(&rules.0).map(describe_changes).or_raise()
    }

    fn take_started(&self, now: Time) -> Vec<BlockFields> {
        let mut live = self.lock_engine();
        let blocks = live.take_started(now).into_iter();
        blocks.map(|block| to_block_fields(live.rule_set(), block.rule, block.key, block.end, block.why)).collect()
    }

    fn list_blocked_keys(&self, now: Time) -> Vec<BlockFields> {
        let mut live = self.lock_engine();
        let keys = live.blocked_keys(now).into_iter();
        keys.map(|key| to_block_fields(live.rule_set(), key.rule, key.key, key.status.until, key.status.why)).collect()
    }
}
