//! Adapts a Python class to [`BlockingRule`]. The engine gives it the same inputs as a built-in rule.

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use pyo3::exceptions::PyValueError;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use stopsell::rule::{self, Block, BlockingRule, RuleState, Status, Wiring};
use stopsell::units::{MAX_SPAN, Time, to_currency_units};

use crate::worker::CancellationToken;

fn to_datetime(time: Time) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp_micros(time)
}

/// A transaction before it is made. It has no outcome.
#[pyclass(frozen, module = "stopsell")]
pub struct Attempt {
    /// Its value in each column of the rule's scope.
    #[pyo3(get)]
    key: Py<PyTuple>,
    time: Time,
    /// Its value in the rule's `score_column`, or None.
    #[pyo3(get)]
    score: Option<f64>,
}

#[pymethods]
impl Attempt {
    /// The start time, in UTC.
    #[getter]
    fn time(&self) -> Option<DateTime<Utc>> {
        to_datetime(self.time)
    }
}

/// The result of a completed transaction.
#[pyclass(frozen, module = "stopsell")]
pub struct Outcome(rule::Outcome);

#[pymethods]
impl Outcome {
    /// Whether it failed.
    #[getter]
    fn error(&self) -> bool {
        self.0.error
    }

    /// The duration of the call.
    #[getter]
    fn latency(&self) -> TimeDelta {
        TimeDelta::microseconds(self.0.latency)
    }

    /// The revenue, which is 0 for an error.
    #[getter]
    fn revenue(&self) -> f64 {
        to_currency_units(self.0.revenue.into())
    }

    /// The time at which the outcome became known, in UTC.
    #[getter]
    fn known(&self) -> Option<DateTime<Utc>> {
        to_datetime(self.0.known)
    }
}

/// The outcomes of one key that reach a rule at one instant.
#[pyclass(frozen, module = "stopsell")]
pub struct Batch {
    /// The value in each column of the rule's scope.
    #[pyo3(get)]
    key: Py<PyTuple>,
    now: Time,
    /// The outcomes, in the order in which they became known.
    #[pyo3(get)]
    outcomes: Py<PyTuple>,
    /// Whether a block that `learn` started is active. If so, these calls started before it or a guard allowed them.
    #[pyo3(get)]
    blocked: bool,
}

#[pymethods]
impl Batch {
    /// The delivery time, in UTC.
    #[getter]
    fn now(&self) -> Option<DateTime<Utc>> {
        to_datetime(self.now)
    }
}

/// The attributes of an `_inputs.Binding`.
#[derive(FromPyObject)]
pub struct Binding {
    /// The settings that every rule takes, as JSON.
    pub wiring: String,
    pub name: Option<String>,
    description: String,
    score_column: Option<String>,
    /// Returns the `allows`, `went` and `learn` methods of a new deep copy of the rule.
    start: Py<PyAny>,
}

pub struct PythonRule {
    pub binding: Binding,
    pub wiring: Wiring,
    pub cancellation_token: Arc<CancellationToken>,
}

impl PythonRule {
    /// The traits' methods are infallible, so an exception cancels the whole task.
    fn call_python<T>(&self, callback: impl FnOnce(Python<'_>) -> PyResult<T>) -> T {
        self.cancellation_token.unwind_if_cancelled();
        let result = Python::attach(callback).map_err(|cause| self.cancellation_token.cancel(cause));
        self.cancellation_token.unwind_if_cancelled();
        result.expect("an exception cancels the task, which unwinds")
    }
}

impl BlockingRule for PythonRule {
    fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    fn describe(&self) -> String {
        self.binding.description.clone()
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        let methods = self.call_python(|py| self.binding.start.bind(py).call0()?.extract());
        Box::new(PythonRuleState { rule: self, methods, keys: Vec::new() })
    }

    /// A single partition, since the rule may pool evidence across keys. The GIL would serialize partitions anyway.
    fn partition(&self) -> Option<&[String]> {
        Some(&[])
    }

    fn score_column(&self) -> Option<&str> {
        self.binding.score_column.as_deref()
    }
}

/// Each is `None` if the class does not override it, which saves a Python call per row.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct PythonRuleMethods {
    allows: Option<Py<PyAny>>,
    went: Option<Py<PyAny>>,
    learn: Option<Py<PyAny>>,
}

struct PythonRuleState<'a> {
    rule: &'a PythonRule,
    methods: PythonRuleMethods,
    keys: Vec<PythonKeyState>,
}

struct PythonKeyState {
    values: Py<PyTuple>,
    /// The last instant of the latest block that `learn` started.
    blocked_until: Time,
}

impl PythonRuleState<'_> {
    fn to_python_attempt(&self, py: Python<'_>, &rule::Attempt { key, time, score }: &rule::Attempt) -> Attempt {
        Attempt { key: self.keys[key].values.clone_ref(py), time, score: Some(score).filter(|score| !score.is_nan()) }
    }

    fn call_allows(&self, attempt: &rule::Attempt) -> bool {
        let call_method = |allows: &Py<PyAny>| {
            self.rule.call_python(|py| allows.bind(py).call1((self.to_python_attempt(py, attempt),))?.extract())
        };
        self.methods.allows.as_ref().is_none_or(call_method)
    }
}

impl RuleState for PythonRuleState<'_> {
    fn add_key(&mut self, values: &[&str]) {
        let values = self.rule.call_python(|py| Ok(PyTuple::new(py, values)?.unbind()));
        self.keys.push(PythonKeyState { values, blocked_until: Time::MIN });
    }

    fn allows(&mut self, attempt: &rule::Attempt, started: &mut Vec<Block>) -> bool {
        if attempt.time <= self.keys[attempt.key].blocked_until {
            return false;
        }
        let is_allowed = self.call_allows(attempt);
        if !is_allowed {
            started.push(Block::from_attempt(attempt, "allows"));
        }
        is_allowed
    }

    fn would_allow(&self, attempt: &rule::Attempt) -> bool {
        attempt.time > self.keys[attempt.key].blocked_until && self.call_allows(attempt)
    }

    fn went(&mut self, attempt: &rule::Attempt) {
        if let Some(went) = &self.methods.went {
            self.rule.call_python(|py| went.call1(py, (self.to_python_attempt(py, attempt),)).map(drop));
        }
    }

    fn learn(&mut self, &rule::Batch { key, now, outcomes, .. }: &rule::Batch<'_>, started: &mut Vec<Block>) {
        let Some(learn) = self.methods.learn.as_ref().filter(|_| !outcomes.is_empty()) else { return };
        let blocked = now <= self.keys[key].blocked_until;
        let block_duration = self.rule.call_python(|py| {
            let outcomes = PyTuple::new(py, outcomes.iter().copied().map(Outcome))?.unbind();
            let batch = Batch { key: self.keys[key].values.clone_ref(py), now, outcomes, blocked };
            let Some(duration) = learn.bind(py).call1((batch,))?.extract::<Option<TimeDelta>>()? else {
                return Ok(None);
            };
            match duration.num_microseconds() {
                Some(duration @ 1..=MAX_SPAN) => Ok(Some(duration)),
                _ => Err(PyValueError::new_err(format!(
                    "{} must return None, or a timedelta above zero and at most 100 years",
                    learn.getattr(py, intern!(py, "__qualname__"))?
                ))),
            }
        });
        if let Some(duration) = block_duration.filter(|_| !blocked) {
            let end = now + duration;
            self.keys[key].blocked_until = end;
            let errors = outcomes.iter().filter(|outcome| outcome.error).count() as u64;
            let outcomes = outcomes.len() as u64;
            started.push(Block { key, start: now, end: Some(end), cause: "learn", errors, outcomes });
        }
    }

    fn status(&self, key: usize, now: Time) -> Status {
        let until = self.keys[key].blocked_until;
        if now < until {
            Status::blocked(Some(until), "The rule's `learn` started a block.")
        } else if self.call_allows(&rule::Attempt { key, time: now + 1, score: f64::NAN }) {
            Status::allowed("The rule has no active block.")
        } else {
            Status::blocked(None, "The rule's `allows` returns False.")
        }
    }
}
