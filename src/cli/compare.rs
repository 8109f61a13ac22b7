//! The `compare` command.

use std::path::{Path, PathBuf};

use stopsell_core::error::{INVALID_ARGUMENT, Result, bail};

use super::ExitStatus;
use super::args::CompareArgs;
use super::console::Console;
use super::outputs::check_output_paths;
use crate::backtest::{Backtest, RunOptions};
use crate::report::{ScenarioComparisons, atomic_output, format_gate_summary, junit};
use crate::scenario::Scenario;

stopsell_core::declare_codes! {
    /// `compare` or `audit` has no gate that could be evaluated, or has one whose metric is undefined or cannot be
    /// measured on this log. The exit status is 2, so that CI does not pass by default.
    pub GATES_NOT_EVALUATED = "gates_not_evaluated";
}

impl CompareArgs {
    pub fn run_compare(&self, console: &Console) -> Result<ExitStatus> {
        let report_directories = self.resolve_report_directories()?;
        let scenarios: Vec<Result<Scenario>> = self.scenarios.iter().map(|path| self.load_scenario(path)).collect();
        self.check_junit_path(&scenarios)?;

        let options = RunOptions { gates: true, ..RunOptions::METRICS_ONLY };
        // An error in one scenario does not stop the others.
        let mut results: Vec<(String, Result<Backtest>)> = Vec::new();
        for ((path, scenario), report_directory) in self.scenarios.iter().zip(scenarios).zip(&report_directories) {
            let result = scenario.and_then(|scenario| {
                self.replay_args.execute_backtest(scenario, options, report_directory.as_deref(), console)
            });
            let Some(result) = result.transpose() else {
                return Ok(self.replay_args.sharding.get_incomplete_exit_status());
            };
            results.push((path.display().to_string(), result));
        }
        self.print_results(&results, console)?;
        if let Some(path) = &self.junit {
            let named_results = results.iter().map(|(name, result)| (name.as_str(), result.as_ref()));
            atomic_output::write_bytes_atomically(path, junit::render_xml(named_results)?.as_bytes())?;
        }
        let mut exit_status = ExitStatus::Success;
        for ((_, result), report_directory) in results.into_iter().zip(&report_directories) {
            let gate_status = result
                .and_then(|backtest| self.save_report_and_check_gates(&backtest, report_directory.as_deref(), console));
            exit_status = exit_status.max(gate_status.unwrap_or_else(|error| console.report_error(&error)));
        }
        Ok(exit_status)
    }

    fn resolve_report_directories(&self) -> Result<Vec<Option<PathBuf>>> {
        let has_several_scenarios = self.scenarios.len() > 1;
        if has_several_scenarios && (self.replay_args.decisions.is_some() || self.replay_args.sharding.is_enabled()) {
            bail!(INVALID_ARGUMENT, "--decisions and shards take one scenario at a time");
        }
        let mut directories = Vec::new();
        for directory in self
            .scenarios
            .iter()
            .map(|path| self.replay_args.common.resolve_report_directory(path, has_several_scenarios))
        {
            if let Some(duplicate) = directory.as_ref().filter(|_| directories.contains(&directory)) {
                bail!(
                    INVALID_ARGUMENT,
                    "two scenarios would both report to {}; rename one, or pass --no-report",
                    duplicate.display()
                );
            }
            directories.push(directory);
        }
        Ok(directories)
    }

    fn load_scenario(&self, path: &Path) -> Result<Scenario> {
        let mut scenario = self.replay_args.common.load_scenario(path)?;
        scenario.replace_rule_sets(self.baseline.as_deref(), &self.candidate)?;
        Ok(scenario)
    }

    /// Runs before any backtest, because the JUnit file is written even if a scenario fails.
    fn check_junit_path(&self, scenarios: &[Result<Scenario>]) -> Result<()> {
        scenarios.iter().flatten().try_for_each(|scenario| check_output_paths(scenario, &self.junit))?;
        if self.junit.is_some() && self.junit == self.replay_args.decisions {
            bail!(INVALID_ARGUMENT, "--junit and --decisions name the same file");
        }
        self.replay_args.common.check_replaceable(self.junit.as_ref(), junit::FILE_SIGNATURE)
    }

    fn print_results(&self, results: &[(String, Result<Backtest>)], console: &Console) -> Result<()> {
        let format = self.replay_args.common.format;
        match results {
            [(_, Ok(backtest))] => console.print_result(backtest, format),
            [_] => Ok(()),
            several => console.print_result(&ScenarioComparisons(several), format),
        }
    }

    fn save_report_and_check_gates(
        &self,
        backtest: &Backtest,
        report_directory: Option<&Path>,
        console: &Console,
    ) -> Result<ExitStatus> {
        self.replay_args.common.save_report(backtest, report_directory, console)?;
        match backtest.passed() {
            Some(true) => Ok(ExitStatus::Success),
            Some(false) => Ok(ExitStatus::GateFailed),
            None => bail!(GATES_NOT_EVALUATED, "{}: {}", backtest.name, format_gate_summary(backtest)),
        }
    }
}
