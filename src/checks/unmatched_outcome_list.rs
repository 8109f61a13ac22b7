//! Rejects a list of outcomes that matches no row.

use stopsell_core::declare_codes;
use stopsell_core::error::{Error, Result};
use stopsell_core::format::{format_suggestion, format_truncated_list};
use stopsell_core::parse::value::{canonicalize_outcome, matches_outcome};

use super::LogContext;

declare_codes! {
    /// No row has any of the outcomes in `log.outcome.success` (or in `log.outcome.error`, if that is the only list),
    /// so every row would fall into the other class. Correct the list; the message suggests the closest value in the
    /// log.
    UNMATCHED_OUTCOME_LIST = "unmatched_outcome_list";
}

pub fn check(context: &LogContext<'_>) -> Result<()> {
    let scenario = context.view.scenario;
    let config = &scenario.source.outcome;
    let (key, listed_outcomes) = match (&config.success, &config.error) {
        // With both lists and no default class, the reader has already rejected any unlisted outcome.
        (Some(_), Some(_)) if config.otherwise.is_none() => return Ok(()),
        (Some(success), _) => ("success", success),
        (None, Some(error)) => ("error", error),
        (None, None) => return Ok(()),
    };
    let log_outcomes: Vec<&String> =
        context.log_summary.outcome_counts.values().flat_map(|counts| counts.keys()).collect();
    let is_in_log =
        |listed: &String| log_outcomes.iter().any(|outcome| matches_outcome(&canonicalize_outcome(listed), outcome));
    if let Some(first_listed) = listed_outcomes.first()
        && !listed_outcomes.iter().any(is_in_log)
    {
        let message = format!(
            "no row of {} has an outcome listed under `{key}` ({}); {}",
            context.log_summary.title,
            format_truncated_list(listed_outcomes),
            format_suggestion(first_listed, &log_outcomes)
        );
        let error = Error::from_code(UNMATCHED_OUTCOME_LIST, message).with_listed_value(first_listed);
        return Err(scenario.locate_error(error));
    }
    Ok(())
}
