//! The documented commands of [`Scenario`]. Each calls the function of the module that implements the command.

use std::path::Path;

use stopsell_core::error::{Context, INVALID_ARGUMENT, Result, bail};
use stopsell_core::normalization::Normalization;
use stopsell_core::rule_set::RuleSet;
use stopsell_log::files::resolve_path;
use stopsell_log::progress::{Progress, Silent};
use stopsell_log::store::Log;

use crate::backtest::{self, Backtest, CheckReport, RunOptions, passes};
use crate::blocklist::{self, Blocklist, BlocklistOptions};
use crate::explain::{self, ExplainOptions, Explanations};
use crate::input::{self, ReadMode, ReferencedColumns};
use crate::plan::{self, Plan, PlanOptions};
use crate::report::atomic_output::write_file_atomically;
use crate::report::prometheus::format_metrics;
use crate::scenario::Scenario;
use crate::tune::{self, TuneOptions, Tuning};

impl Scenario {
    /// Reads the log, with the columns that the rule sets reference.
    pub fn read_log(&self, progress: &dyn Progress) -> Result<Log> {
        input::read_log(self.as_view(), &ReferencedColumns::from_view(self.as_view()), ReadMode::Strict, progress)
    }

    /// Reads the log and replays every rule set, as `stopsell run` does.
    pub fn run(&self) -> Result<Backtest> {
        self.run_with(RunOptions::default(), &Silent)
    }

    /// [`Self::run`], showing the gates, as `stopsell compare` does. [`Backtest::passed`] has the verdict.
    pub fn compare(&self) -> Result<Backtest> {
        self.run_with(RunOptions { gates: true, ..RunOptions::default() }, &Silent)
    }

    /// [`Self::run`], keeping only what `options` selects.
    pub fn run_with(&self, options: RunOptions, progress: &dyn Progress) -> Result<Backtest> {
        passes::read_and_run(self, options, || passes::create_sharded_job(self), progress)
    }

    /// Replays every rule set over a log that is already read, with [`RunOptions::METRICS_ONLY`].
    pub fn backtest(&self, log: &Log, progress: &dyn Progress) -> Result<Backtest> {
        self.backtest_with(log, RunOptions::METRICS_ONLY, progress)
    }

    /// Replays every rule set over a log that is already read.
    pub fn backtest_with(&self, log: &Log, options: RunOptions, progress: &dyn Progress) -> Result<Backtest> {
        backtest::run(self.as_view(), log, options, progress)
    }

    /// Reads the log and measures the rule set in `log.recorded_behind`, as `stopsell audit` does. `promised` is the
    /// `result.json` or `tune.json` on which its deployment was based.
    ///
    /// [`Backtest::passed`] says whether the rule set passes its gates, and [`Backtest::differences`] lists where
    /// production differs from the rule file.
    pub fn audit(&self, promised: Option<&Path>) -> Result<Backtest> {
        self.audit_with(promised, RunOptions::default(), &Silent)
    }

    /// [`Self::audit`], keeping only what `options` selects. An audit shows the gates if there are any.
    pub fn audit_with(
        &self,
        promised: Option<&Path>,
        options: RunOptions,
        progress: &dyn Progress,
    ) -> Result<Backtest> {
        backtest::audit(self, promised, options, progress)
    }

    /// Reads the log and lists every finding of the data checks, as `stopsell check` does.
    pub fn check(&self, progress: &dyn Progress) -> CheckReport {
        backtest::check_scenario(self, progress)
    }

    /// Reads the log and explains why a provider or pair was or was not blocked, as `stopsell explain` does.
    pub fn explain(&self, options: &ExplainOptions, progress: &dyn Progress) -> Result<Explanations> {
        explain::explain(self, options, progress)
    }

    /// Lists the keys that a rule set blocks at one time, as `stopsell blocklist` does. It is an error if the log is
    /// stale, or has rows from the future.
    pub fn blocklist(&self, options: &BlocklistOptions, progress: &dyn Progress) -> Result<Blocklist> {
        let Some(path) = &options.metrics else { return blocklist::build_blocklist(self, options, progress) };
        if options.state.as_deref().is_some_and(|state| resolve_path(state) == resolve_path(path)) {
            bail!(INVALID_ARGUMENT, "{}: the metrics and the state must be in different files", path.display());
        }
        // The file is opened first, so that a path that cannot be written fails before the state advances.
        let mut result = None;
        write_file_atomically(path, |output| {
            let blocklist = result.insert(blocklist::build_blocklist(self, options, progress)?);
            output.write_all(format_metrics(blocklist)?.as_bytes()).file_context(path)
        })?;
        Ok(result.expect("the file was written"))
    }

    /// The settings of `log` that [`Live::with_normalization`](crate::Live::with_normalization) takes.
    pub fn normalization(&self) -> Normalization {
        self.source.to_normalization()
    }

    /// The rule set called `name`, or the only one.
    pub fn select_rule_set(&self, name: Option<&str>) -> Result<&RuleSet> {
        blocklist::get_only_rule_set(self.as_view().select_rule_set(name)?)
    }

    /// Reads the log and estimates how much to let through, for how long, and how long an A/B test would need, as
    /// `stopsell plan` does.
    pub fn plan(&self, options: &PlanOptions, progress: &dyn Progress) -> Result<Plan> {
        plan::build_plan(self, options, progress)
    }

    /// Reads the log and searches for the best rule set, as `stopsell tune` does.
    pub fn tune(&self) -> Result<Tuning> {
        self.tune_with(&TuneOptions::default(), &Silent)
    }

    /// [`Self::tune`], with the options of the command.
    pub fn tune_with(&self, options: &TuneOptions, progress: &dyn Progress) -> Result<Tuning> {
        tune::tune(self, options, true, progress)
    }
}
