//! A scenario, and the commands that run on it.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use stopsell::units::{Fraction, Time, parse_byte_size};
use stopsell::{BlocklistOptions, ExplainOptions, PlanOptions, RunOptions, TuneOptions};

use crate::errors::{OrRaise, to_value_error};
use crate::frame::Frame;
use crate::results::{Backtest, Printed, Tuning};
use crate::rule::{Binding, PythonRule};
use crate::worker::Worker;

pub fn parse_json(text: &str) -> PyResult<serde_json::Value> {
    serde_json::from_str(text).map_err(to_value_error)
}

#[derive(FromPyObject)]
pub enum LogArgument<'py> {
    Frame(Bound<'py, Frame>),
    Paths(Vec<PathBuf>),
}

#[pyclass(module = "stopsell._native")]
pub struct Scenario(pub stopsell::Scenario);

impl Scenario {
    fn parse_optional_time(&self, text: Option<&str>) -> PyResult<Option<Time>> {
        text.map(|text| self.0.parse_time(text)).transpose().or_raise()
    }

    /// Without `report`, these are the options of `--no-report --format json`.
    fn build_run_options(&self, report: bool) -> RunOptions {
        if report {
            RunOptions::default()
        } else {
            RunOptions { coverage: self.0.forecasts(), ..RunOptions::METRICS_ONLY }
        }
    }
}

#[pymethods]
impl Scenario {
    #[staticmethod]
    fn load(path: PathBuf) -> PyResult<Self> {
        stopsell::Scenario::load(path).map(Self).or_raise()
    }

    #[staticmethod]
    fn from_json(settings: &str) -> PyResult<Self> {
        stopsell::Scenario::from_json(&parse_json(settings)?, "scenario").map(Self).or_raise()
    }

    fn set_log(&mut self, log: LogArgument<'_>) {
        match log {
            LogArgument::Frame(frame) => self.0.set_frame(frame.get().0.clone()),
            LogArgument::Paths(paths) => self.0.set_log(paths),
        }
    }

    fn set_distributed_log(&mut self, log: &Bound<'_, PyAny>) -> PyResult<()> {
        self.0.set_distributed_log(crate::cluster::to_distributed_log(log)?);
        Ok(())
    }

    /// Returns the index of the new rule set.
    fn add_rule_set(&mut self, entry: &str) -> PyResult<usize> {
        self.0.add_rule_set(&parse_json(entry)?).or_raise()?;
        Ok(self.0.rule_sets.len() - 1)
    }

    fn insert_rule(
        &mut self,
        rule_set_index: usize,
        rule_index: usize,
        binding: Binding,
        worker: &Worker,
    ) -> PyResult<()> {
        let mut wiring = self.0.read_wiring(&parse_json(&binding.wiring)?).or_raise()?;
        wiring.name = binding.name.clone();
        self.0.insert_rule(
            rule_set_index,
            rule_index,
            Arc::new(PythonRule { binding, wiring, cancellation_token: worker.cancellation_token.clone() }),
        );
        Ok(())
    }

    fn replace_rule_sets(&mut self, baseline: Option<PathBuf>, candidates: Vec<PathBuf>) -> PyResult<()> {
        self.0.replace_rule_sets(baseline.as_deref(), &candidates).or_raise()
    }

    /// A copy with no rule sets, whose rule sets are then read with this scenario's settings.
    fn copy_without_rule_sets(&self) -> Self {
        let mut scenario = self.0.clone();
        scenario.rule_sets.clear();
        Self(scenario)
    }

    fn set_max_memory(&mut self, size: &str) -> PyResult<()> {
        self.0.max_memory = Some(parse_byte_size(size).or_raise()?);
        Ok(())
    }

    fn break_down_by(&mut self, columns: Vec<String>) {
        self.0.break_down_by(columns);
    }

    fn split_at(&mut self, time: &str) -> PyResult<()> {
        self.0.split_at(self.0.parse_time(time).or_raise()?);
        Ok(())
    }

    fn run(&self, py: Python<'_>, gates: bool, report: bool, worker: &Worker) -> PyResult<Backtest> {
        worker
            .run_task(py, |progress| self.0.run_with(RunOptions { gates, ..self.build_run_options(report) }, progress))
            .map(Backtest)
    }

    fn audit(&self, py: Python<'_>, promised: Option<PathBuf>, report: bool, worker: &Worker) -> PyResult<Backtest> {
        let options = RunOptions { coverage: true, ..self.build_run_options(report) };
        worker.run_task(py, |progress| self.0.audit_with(promised.as_deref(), options, progress)).map(Backtest)
    }

    #[expect(clippy::too_many_arguments, reason = "each is a keyword argument of `stopsell.tune`")]
    fn tune(
        &self,
        py: Python<'_>,
        budget: Option<&str>,
        kinds: Vec<String>,
        score: Option<String>,
        pins: Vec<(String, String)>,
        folds: usize,
        candidates: &Self,
        worker: &Worker,
    ) -> PyResult<Tuning> {
        let budget = budget.map(Fraction::parse_share).transpose().or_raise()?;
        let options = TuneOptions { budget, kinds, score, pins, folds, candidates: candidates.0.rule_sets.clone() };
        worker.run_task(py, |progress| self.0.tune_with(&options, progress)).map(Tuning)
    }

    fn explain(
        &self,
        py: Python<'_>,
        provider: String,
        hotel: Option<String>,
        at: Option<&str>,
        rule_set: Option<String>,
        worker: &Worker,
    ) -> PyResult<Printed> {
        let options = ExplainOptions { provider, hotel, at: self.parse_optional_time(at)?, rule_set };
        let explanations = worker.run_task(py, |progress| self.0.explain(&options, progress))?;
        Printed::new(&explanations, serde_json::to_string(&explanations))
    }

    fn check(&self, py: Python<'_>, worker: &Worker) -> PyResult<Printed> {
        let report = worker.run_task(py, |progress| Ok(self.0.check(progress)))?;
        Printed::new(&report, serde_json::to_string(&report))
    }

    fn plan(
        &self,
        py: Python<'_>,
        rule_set: Option<String>,
        width: Option<&str>,
        max_days: Option<u32>,
        worker: &Worker,
    ) -> PyResult<Printed> {
        let defaults = PlanOptions::default();
        let width = width.map_or(Ok(defaults.width), Fraction::parse_share).or_raise()?;
        let options = PlanOptions { rule_set, width, max_days: max_days.unwrap_or(defaults.max_days) };
        let plan = worker.run_task(py, |progress| self.0.plan(&options, progress))?;
        Printed::new(&plan, serde_json::to_string(&plan))
    }

    #[expect(clippy::too_many_arguments, reason = "each is a keyword argument of `stopsell.blocklist`")]
    fn blocklist(
        &self,
        py: Python<'_>,
        rule_set: Option<String>,
        at: Option<&str>,
        state: Option<PathBuf>,
        shadow: bool,
        metrics: Option<PathBuf>,
        worker: &Worker,
    ) -> PyResult<Printed> {
        let options = BlocklistOptions { rule_set, at: self.parse_optional_time(at)?, state, shadow, metrics };
        let blocklist = worker.run_task(py, |progress| self.0.blocklist(&options, progress))?;
        Printed::new(&blocklist, serde_json::to_string(&blocklist))
    }
}
