//! Applies `log.decision`: separates the blocked calls from the calls that were made, and marks the sampled ones.

use stopsell_core::error::Result;
use stopsell_core::parse::value::ValueMatcher;

use crate::source::DecisionConfig;
use crate::store::{Log, RowClass};

/// `log` must be sorted by time, and stays so. Until this step, a blocked call is deduplicated like any other row.
pub fn apply_decisions(log: &mut Log, decision: &DecisionConfig) -> Result<()> {
    let label_index = log.find_label_index(&decision.column)?;
    let matcher = ValueMatcher::new(&decision.sampled, true);
    let is_sampled_by_code = Vec::from_iter(log.labels[label_index].iter_values().map(|value| matcher.matches(value)));
    let is_sampled = |profile: u32| is_sampled_by_code[log.get_label_code(profile, label_index) as usize];
    log.is_sampled_by_profile = Some(log.iter_profile_ids().map(is_sampled).collect());

    let classes = &log.profile_classes;
    log.blocked_rows = log.rows.extract_if(.., |row| classes[row.profile() as usize] == RowClass::Blocked).collect();
    log.sort_by_time();
    Ok(())
}
