//! Detects production blocks that the live rule set's file does not have, or that outlast those that it has.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::Result;
use stopsell_log::store::Log;

use crate::counterfactual::live_rule_set::LiveRuleSet;
use crate::metrics::stable_hash::LabelHashes;
use crate::replay::Replayer;
use crate::scenario::ScenarioView;
use crate::score::censoring::{DeclaredBlocks, GapStatistics};

declare_codes! {
    /// In an audit, traffic stops after errors that start no block of the live rule set, or does not resume when its
    /// blocks should end, too often to be a coincidence. Production probably runs another rule, a lower threshold or a
    /// longer block. Compare the deployment with the rule set that `log.recorded_behind` names.
    UNEXPLAINED_GAPS = "unexplained_gaps";
}

/// Replays `live` over `log`, and compares its blocks with the traffic in the view's period.
pub fn check(view: ScenarioView<'_>, log: &Log, live: &LiveRuleSet) -> Result<Vec<Diagnostic>> {
    let live_rule_set = &live.to_period_limited_set();
    let replay = &Replayer::new(log, &view.build_evaluation_filter(log)?).replay_live_rule_set(live_rule_set)?;
    let label_hashes = LabelHashes::new(log);
    let declared_blocks = DeclaredBlocks::from_replay(&label_hashes, live_rule_set, replay)?;
    let evidence = GapStatistics::from_log(log, view.period, Some(&declared_blocks)).find_evidence();
    view.scenario.source.check_policy.resolve_diagnostics(evidence.map(|evidence| {
        let message = format!("Production blocks where the rule file does not. {}", evidence.describe_gaps());
        Diagnostic::warning(UNEXPLAINED_GAPS, message)
    }))
}
