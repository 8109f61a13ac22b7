//! The `audit` command.

use stopsell_core::error::{INVALID_ARGUMENT, Result, bail};
use stopsell_log::files::resolve_path;

use super::ExitStatus;
use super::args::AuditArgs;
use super::compare::GATES_NOT_EVALUATED;
use super::console::Console;
use super::outputs::check_output_paths;
use crate::backtest::RunOptions;
use crate::report::format_gate_summary;

stopsell_core::declare_codes! {
    /// `audit` found that production does not behave as the live rule set's file specifies. The message lists each
    /// difference.
    AUDIT_FAILED = "audit_failed";
}

pub fn run_audit(args: &AuditArgs, console: &Console) -> Result<ExitStatus> {
    let mut scenario = args.common.load_scenario(&args.scenario)?;
    scenario.break_down_by(&args.by);
    // The scenario's report directory holds the expected metrics, so the audit writes to a subdirectory.
    let is_default_directory = args.common.out.is_none();
    let report_directory = args
        .common
        .resolve_report_directory(&args.scenario, false)
        .map(|directory| if is_default_directory { directory.join("audit") } else { directory });
    let result_path = report_directory.as_ref().map(|directory| directory.join("result.json"));
    check_output_paths(&scenario, &result_path)?;
    if let Some(promised) = &args.promised
        && result_path.is_some_and(|result_path| resolve_path(&result_path) == resolve_path(promised))
    {
        bail!(
            INVALID_ARGUMENT,
            "{}: the audit would overwrite the --promised file; choose another --out",
            promised.display()
        );
    }

    let options = RunOptions { report: report_directory.is_some(), coverage: true, ..RunOptions::METRICS_ONLY };
    let audit = scenario.audit_with(args.promised.as_deref(), options, console)?;
    console.print_result(&audit, args.common.format)?;
    args.common.save_report(&audit, report_directory.as_deref(), console)?;
    match audit.passed() {
        _ if !audit.differences().is_empty() => {
            bail!(AUDIT_FAILED, "production differs from the live rule set's file. {}", audit.differences().join(" "))
        }
        Some(false) => Ok(ExitStatus::GateFailed),
        None if !audit.gate_results.is_empty() => {
            bail!(GATES_NOT_EVALUATED, "{}: {}", audit.name, format_gate_summary(&audit))
        }
        _ => Ok(ExitStatus::Success),
    }
}
