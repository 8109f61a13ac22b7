//! Rejects a rule that decides by a column whose role, such as outcome or latency, is known only after the call.

use stopsell_core::declare_codes;
use stopsell_core::error::{Error, Result};
use stopsell_core::format::quote_text;

use super::SettingsContext;

declare_codes! {
    /// A rule's scope, filter or score reads a column that is known only after the call, such as the outcome or the
    /// latency. To select which outcomes a rule counts as evidence, use `learn_from`.
    POST_OUTCOME_COLUMN = "post_outcome_column";
}

pub fn check(context: &SettingsContext<'_>) -> Result<()> {
    let scenario = context.view.scenario;
    for column in context.decision_columns {
        if let Some(role) = scenario.source.find_post_outcome_role(column) {
            let message = format!(
                "{} is the {role} column, so it is not known before the transaction and a rule cannot decide by it; \
                 to select which outcomes are evidence, use `learn_from`",
                quote_text(column)
            );
            return Err(scenario.locate_error(Error::from_code(POST_OUTCOME_COLUMN, message).with_column(column)));
        }
    }
    Ok(())
}
