//! The `explain` and `blocklist` commands.

use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::Result;
use stopsell_core::units::Time;

use super::args::{self, OutputFormat};
use super::console::Console;
use super::outputs::check_output_paths;
use crate::blocklist::BlocklistOptions;
use crate::explain::ExplainOptions;
use crate::scenario::Scenario;

stopsell_core::declare_codes! {
    /// `explain`, `blocklist` and `plan` accept `--out` but write no report.
    IGNORED_ARGUMENT = "ignored_argument";
}

fn parse_at_flag(text: Option<&String>, scenario: &Scenario) -> Result<Option<Time>> {
    text.map(|text| scenario.parse_time(text).map_err(|error| error.with_location("--at"))).transpose()
}

/// These commands accept the report flags, so that a script can pass the same flags to every command.
pub fn warn_if_out_ignored(common: &args::CommonArgs, console: &Console) {
    if let Some(out) = &common.out {
        let message =
            format!("this command writes no report, so --out {} is ignored; redirect its output", out.display());
        console.print_diagnostic(&Diagnostic::warning(IGNORED_ARGUMENT, message));
    }
}

pub fn run_explain(args: &args::ExplainArgs, console: &Console) -> Result<()> {
    warn_if_out_ignored(&args.common, console);
    let scenario = args.common.load_scenario(&args.scenario)?;
    let options = ExplainOptions {
        provider: args.provider.clone(),
        hotel: args.hotel.clone(),
        at: parse_at_flag(args.at.as_ref(), &scenario)?,
        rule_set: args.rule_set.clone(),
    };
    console.print_result(&scenario.explain(&options, console)?, args.common.format)
}

pub fn run_blocklist(args: &args::BlocklistArgs, console: &Console) -> Result<()> {
    warn_if_out_ignored(&args.common, console);
    let scenario = args.common.load_scenario(&args.scenario)?;
    check_output_paths(&scenario, args.state.iter().chain(&args.metrics))?;
    let at = parse_at_flag(args.at.as_ref(), &scenario)?;
    let options = BlocklistOptions {
        rule_set: args.rule_set.clone(),
        at,
        state: args.state.clone(),
        shadow: args.shadow,
        metrics: args.metrics.clone(),
    };
    let blocklist = scenario.blocklist(&options, console)?;
    blocklist.diagnostics.iter().for_each(|diagnostic| console.print_diagnostic(diagnostic));
    console.print_result(&blocklist, args.common.format.or(Some(OutputFormat::Json)))
}
