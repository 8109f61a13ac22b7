//! The JSON that `explain` prints.

use serde::Serialize;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::engine::Decision;

use super::header::SCHEMA_VERSION;
use super::values::{Number, Timestamp};
use crate::backtest::BlockResult;
use crate::checks::RECONSTRUCTED_LOG;
use crate::explain::{Explanations, GuardIntervention, RuleSetExplanation};
use crate::score::breakdowns::Tradeoff;

#[derive(Serialize)]
pub struct ExplanationsModel<'a> {
    schema: u32,
    provider: &'a str,
    hotel: Option<&'a str>,
    pub at: Option<Timestamp>,
    simulated: bool,
    pub rule_sets: Vec<RuleSetExplanationModel<'a>>,
    pub diagnostics: Vec<Diagnostic>,
}

impl<'a> ExplanationsModel<'a> {
    pub fn new(explanations: &'a Explanations) -> Self {
        let options = &explanations.options;
        // Every rule set has the same warning.
        let warning = explanations.sets.first().and_then(|explanation| explanation.censoring_warning.as_ref());
        let reconstruction_note = explanations.is_reconstructed.then(|| {
            Diagnostic::note(
                RECONSTRUCTED_LOG,
                "The calls that production blocked are imputed, so the effect of each block is an estimate. So is any \
                 block that those calls would have started.",
            )
        });
        Self {
            schema: SCHEMA_VERSION,
            provider: &options.provider,
            hotel: options.hotel.as_deref(),
            at: options.at.map(Timestamp),
            simulated: explanations.log_summary.is_simulated,
            rule_sets: explanations.sets.iter().map(RuleSetExplanationModel::new).collect(),
            diagnostics: explanations
                .log_summary
                .iter_warnings()
                .chain(warning.map(|issue| issue.diagnostic.clone()))
                .chain(reconstruction_note)
                .collect(),
        }
    }
}

#[derive(Serialize)]
pub struct RuleSetExplanationModel<'a> {
    pub name: &'a str,
    /// The key of the reason why the impact of the blocks is unknown. `diagnostics` has the message.
    #[serde(rename = "doubt")]
    pub validity_issue: Option<&'static str>,
    pub blocks: Vec<ExplainedBlock<'a>>,
    #[serde(rename = "guards")]
    pub interventions: Vec<InterventionModel>,
    /// The keys that have no block at the requested time.
    pub other_keys: Vec<KeyStatusModel<'a>>,
}

impl<'a> RuleSetExplanationModel<'a> {
    fn new(explanation: &'a RuleSetExplanation) -> Self {
        let rule_set = &explanation.set;
        let blocks = explanation.blocks.iter().map(|(entry, reason)| {
            let tradeoff = entry.get_tradeoff(explanation.impact_by_block.as_ref());
            let block = BlockResult::from_entry(rule_set, rule_set.get_rule_name(entry.rule_index), entry, tradeoff);
            ExplainedBlock { block: BlockModel::new(block), reason, tradeoff }
        });
        let other_keys = explanation.key_statuses.iter().map(|entry| KeyStatusModel {
            rule: rule_set.get_rule_name(entry.rule),
            key: entry.key.join(" / "),
            blocked: entry.status.blocked,
            reason: &entry.status.why,
        });
        Self {
            name: &rule_set.name,
            validity_issue: explanation.censoring_warning.as_ref().map(|issue| issue.as_key()),
            blocks: blocks.collect(),
            interventions: explanation.interventions.iter().map(InterventionModel::new).collect(),
            other_keys: other_keys.collect(),
        }
    }
}

#[derive(Serialize)]
pub struct ExplainedBlock<'a> {
    #[serde(flatten)]
    pub block: BlockModel<'a>,
    #[serde(rename = "why")]
    pub reason: &'a str,
    /// The block's impact as integers, which can be summed exactly.
    #[serde(skip)]
    pub tradeoff: Tradeoff,
}

/// One block, as in the JSON of `explain` and in `blocks.csv`. [`BlockResult`] documents the fields.
#[derive(Serialize)]
pub struct BlockModel<'a> {
    pub rule: String,
    pub key: String,
    pub start: Timestamp,
    pub end: Timestamp,
    pub cause: &'a str,
    pub window_errors: u64,
    pub window_outcomes: u64,
    pub blocked: u64,
    pub blocked_errors: u64,
    blocked_revenue: Number,
    pub lost_revenue: Number,
}

impl<'a> BlockModel<'a> {
    pub fn new(block: BlockResult<'a>) -> Self {
        Self {
            rule: block.rule,
            key: block.key.join(" / "),
            start: Timestamp(block.start),
            end: Timestamp(block.end),
            cause: block.cause,
            window_errors: block.window_errors,
            window_outcomes: block.window_outcomes,
            blocked: block.blocked,
            blocked_errors: block.blocked_errors,
            blocked_revenue: Number(block.blocked_revenue),
            lost_revenue: Number(block.lost_revenue),
        }
    }
}

#[derive(Clone, Copy, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum GuardName {
    KeepOpen,
    Budget,
}

/// A period in which a guard allowed transactions that a rule blocked.
#[derive(Serialize)]
pub struct InterventionModel {
    pub guard: GuardName,
    pub from: Timestamp,
    pub to: Timestamp,
    #[serde(rename = "went")]
    pub allowed: u64,
    pub errors: u64,
}

impl InterventionModel {
    fn new(intervention: &GuardIntervention) -> Self {
        Self {
            guard: if intervention.decision == Decision::KeptOpen { GuardName::KeepOpen } else { GuardName::Budget },
            from: Timestamp(intervention.first_time),
            to: Timestamp(intervention.last_time),
            allowed: intervention.allowed_counts.row_count,
            errors: intervention.allowed_counts.error_count,
        }
    }
}

#[derive(Serialize)]
pub struct KeyStatusModel<'a> {
    pub rule: String,
    pub key: String,
    pub blocked: bool,
    #[serde(rename = "why")]
    pub reason: &'a str,
}
