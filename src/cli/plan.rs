//! The `plan` command.

use stopsell_core::error::Result;

use super::args::PlanArgs;
use super::console::Console;
use super::explain_blocklist::warn_if_out_ignored;
use crate::plan::PlanOptions;

pub fn run_plan(args: &PlanArgs, console: &Console) -> Result<()> {
    warn_if_out_ignored(&args.common, console);
    let scenario = args.common.load_scenario(&args.scenario)?;
    let defaults = PlanOptions::default();
    let options = PlanOptions {
        rule_set: args.rule_set.clone(),
        width: args.width.unwrap_or(defaults.width),
        max_days: args.max_days.unwrap_or(defaults.max_days),
    };
    console.print_result(&scenario.plan(&options, console)?, args.common.format)
}
