//! Rejects a `log.decision` that omits the log's value for a blocked or sampled call. A blocked call would then count
//! as an error, and a sampled one as evidence for the live rules.

use std::collections::BTreeMap;

use stopsell_core::column_role::ColumnRole;
use stopsell_core::declare_codes;
use stopsell_core::error::{Error, bail};
use stopsell_core::format::quote_text;
use stopsell_core::parse::typo::is_typo;
use stopsell_core::parse::value::{ValueMatcher, canonicalize_outcome};

use super::{CheckContext, CheckResult};
use crate::store::NULL_LABEL_CODE;

declare_codes! {
    /// A value under `log.decision` matches no row and looks like a typo of an unlisted decision, or no row is blocked
    /// although no row with some decision has an outcome. List the log's own values under `blocked` and `sampled`.
    UNLISTED_DECISION = "unlisted_decision";
}

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { log, source, .. } = context;
    let Some(decision) = &source.decision else { return Ok(None) };
    let decision_index = log.find_label_index(&decision.column)?;
    let outcome_index = log.find_label_index(ColumnRole::Outcome.name())?;
    let mut has_outcome_by_value = BTreeMap::<&str, bool>::new();
    for profile in log.iter_profile_ids().filter(|profile| log.get_class(*profile).is_stored()) {
        *has_outcome_by_value.entry(log.get_label_value(profile, decision_index)).or_default() |=
            log.get_label_code(profile, outcome_index) != NULL_LABEL_CODE;
    }
    let is_observed = |listed_values: &[String]| {
        let matcher = ValueMatcher::new(listed_values, true);
        has_outcome_by_value.keys().any(|value| matcher.matches(value))
    };
    let listed_values = [&decision.blocked[..], &decision.sampled].concat();
    let listed_matcher = ValueMatcher::new(&listed_values, true);
    let unlisted = has_outcome_by_value.iter().filter(|(value, _)| !value.is_empty() && !listed_matcher.matches(value));

    for listed_value in listed_values.iter().filter(|value| !is_observed(std::slice::from_ref(value))) {
        let is_intended = |value: &str| is_typo(&canonicalize_outcome(listed_value), &canonicalize_outcome(value));
        if let Some((intended, _)) = unlisted.clone().find(|(value, _)| is_intended(value)) {
            let message =
                format!("no row has the decision {}; did you mean {}?", quote_text(listed_value), quote_text(intended));
            return Err(Error::from_code(UNLISTED_DECISION, message).with_listed_value(listed_value));
        }
    }
    // A log may record a success as an empty outcome, and then a decision with no outcome is no sign.
    let is_empty_outcome_listed =
        ValueMatcher::new(&Vec::from_iter(source.outcome.iter_listed_values().cloned()), true).matches("");
    if source.outcome.success.is_some()
        && !is_empty_outcome_listed
        && !is_observed(&decision.blocked)
        && let Some((value, _)) = unlisted.clone().find(|(_, has_outcome)| !**has_outcome)
    {
        bail!(
            UNLISTED_DECISION,
            "no row with the decision {} has an outcome; if those calls were blocked, list it under \
             `log.decision.blocked`",
            quote_text(value)
        );
    }
    Ok(None)
}
