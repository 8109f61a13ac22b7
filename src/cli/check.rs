//! The `check` command.

use stopsell_core::error::Result;

use super::ExitStatus;
use super::args::CheckArgs;
use super::console::Console;
use super::explain_blocklist::warn_if_out_ignored;

pub fn run_check(args: &CheckArgs, console: &Console) -> Result<ExitStatus> {
    warn_if_out_ignored(&args.common, console);
    let mut scenario = args.common.load_scenario(&args.scenario)?;
    scenario.max_memory = args.max_memory;
    let report = scenario.check(console);
    console.print_result(&report, args.common.format)?;
    Ok(if report.passed() { ExitStatus::Success } else { ExitStatus::NotEvaluated })
}
