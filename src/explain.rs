//! Explains why a provider or provider-hotel pair was or was not blocked, using the same engine as a backtest.

use std::collections::{BTreeMap, BTreeSet};

use stopsell_core::column_role::ColumnRole;
use stopsell_core::engine::{Decision, KeyStatus};
use stopsell_core::error::{INVALID_ARGUMENT, Result, bail};
use stopsell_core::format::{format_suggestion, quote_text};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{HOUR, Span, Time};
use stopsell_log::progress::Progress;
use stopsell_log::store::Log;

use crate::checks::ValidityIssue;
use crate::counterfactual::availability::BlockId;
use crate::replay::{Counts, EvaluationFilter, Replay, Replayer};
use crate::scenario::Scenario;
use crate::score::blocks::{BlockListEntry, KeyValues};
use crate::score::breakdowns::Tradeoff;
use crate::score::log_summary::LogSummary;
use crate::score::scorer::Scorer;
use crate::{backtest, checks, input};

stopsell_core::declare_codes! {
    /// The provider to explain is not in the log, or the hotel is not among that provider's rows. The message suggests
    /// the closest value.
    UNKNOWN_EXPLAIN_KEY = "unknown_explain_key";
}

/// Overrides by one guard that are at most this far apart are one intervention.
const MAX_INTERVENTION_GAP: Span = HOUR;

/// The options of `stopsell explain`.
#[derive(Debug, Clone, Default)]
pub struct ExplainOptions {
    /// The provider to explain.
    pub provider: String,
    /// Explains only this hotel at the provider.
    pub hotel: Option<String>,
    /// Explains only the blocks that are active at this time, or why there are none.
    pub at: Option<Time>,
    /// Explains only the rule set with this name.
    pub rule_set: Option<String>,
}

/// How each rule set treated a provider or pair. It serializes to the JSON that `stopsell explain` prints.
#[derive(derive_more::Debug)]
pub struct Explanations {
    pub(crate) options: ExplainOptions,
    #[debug(skip)]
    pub(crate) log_summary: LogSummary,
    pub(crate) has_forecasts: bool,
    /// Whether the calls that a live rule set blocked are imputed.
    pub(crate) is_reconstructed: bool,
    #[debug(skip)]
    pub(crate) sets: Vec<RuleSetExplanation>,
}

pub(crate) struct RuleSetExplanation {
    pub set: RuleSet,
    /// Each block with its reason. With [`ExplainOptions::at`], only the blocks that are active then.
    pub blocks: Vec<(BlockListEntry, String)>,
    /// The effect of each block, if that differs from the totals of the rows that the block covers.
    pub impact_by_block: Option<BTreeMap<BlockId, Tradeoff>>,
    /// With [`ExplainOptions::at`], the keys that have no block then. Without it, those with suppressed blocks.
    pub key_statuses: Vec<KeyStatus>,
    pub interventions: Vec<GuardIntervention>,
    /// Set if the log omits the calls that would show the effect of the blocks.
    pub censoring_warning: Option<ValidityIssue>,
}

/// An interval in which one guard allowed calls of the provider or pair that a rule blocked.
pub(crate) struct GuardIntervention {
    pub decision: Decision,
    pub first_time: Time,
    pub last_time: Time,
    pub allowed_counts: Counts,
}

/// Reads the log, and explains the provider or pair in `options` for each selected rule set.
pub fn explain(scenario: &Scenario, options: &ExplainOptions, progress: &dyn Progress) -> Result<Explanations> {
    let view = scenario.as_view().select_rule_set(options.rule_set.as_deref())?;
    let (log, log_summary) = input::read_checked_log(view, progress)?;
    let censoring_warning = checks::find_censoring_issue(&checks::compute_gap_statistics(view, &log));
    let completed_log = backtest::complete_log(scenario, &log, progress)?;
    let is_reconstructed = completed_log.is_some();
    let log = completed_log.unwrap_or(log);
    progress.stage("Replaying", 0);
    let evaluation_filter = view.build_evaluation_filter(&log)?;
    let scorer = backtest::build_scorer(scenario, &log, &log.rows, &evaluation_filter)?;
    let explainer = KeyExplainer {
        log: &log,
        evaluation_filter: &evaluation_filter,
        scorer: &scorer,
        label_codes: options.resolve_label_codes(&log)?,
        at: options.at,
    };
    let mut sets =
        view.rule_sets.iter().map(|rule_set| explainer.explain_rule_set(rule_set)).collect::<Result<Vec<_>>>()?;
    sets.iter_mut().for_each(|explanation| explanation.censoring_warning.clone_from(&censoring_warning));
    Ok(Explanations {
        options: options.clone(),
        log_summary,
        has_forecasts: scorer.uses_forecast(),
        is_reconstructed,
        sets,
    })
}

impl ExplainOptions {
    /// `provider`, or `provider / hotel`.
    pub(crate) fn format_name(&self) -> String {
        self.hotel.as_ref().map_or(self.provider.clone(), |hotel| format!("{} / {hotel}", self.provider))
    }

    /// The label index and dictionary code of the provider, followed by those of the hotel if there is one.
    fn resolve_label_codes(&self, log: &Log) -> Result<Vec<(usize, u32)>> {
        let mut label_codes = Vec::new();
        for (role, value) in [(ColumnRole::Provider, Some(&self.provider)), (ColumnRole::Hotel, self.hotel.as_ref())] {
            let Some(value) = value.map(|value| value.trim()) else { continue };
            let role = role.name();
            let Ok(label) = log.find_label_index(role) else {
                bail!(INVALID_ARGUMENT, "the log has no {role} column; name it in `log.{role}`")
            };
            let profiles = log.iter_profile_ids().filter(|profile| has_label_codes(log, *profile, &label_codes));
            let known_values: BTreeSet<&str> = profiles.map(|profile| log.get_label_value(profile, label)).collect();
            let code = log.labels[label].values.find_code(value.as_bytes()).filter(|_| known_values.contains(value));
            let Some(code) = code else {
                let provider_clause =
                    if label_codes.is_empty() { String::new() } else { format!(" at {}", quote_text(&self.provider)) };
                let suggestion = format_suggestion(value, known_values);
                bail!(
                    UNKNOWN_EXPLAIN_KEY,
                    "the log has no {role} {}{provider_clause}; {suggestion}",
                    quote_text(value)
                );
            };
            label_codes.push((label, code));
        }
        Ok(label_codes)
    }
}

fn has_label_codes(log: &Log, profile: u32, label_codes: &[(usize, u32)]) -> bool {
    label_codes.iter().all(|(label, code)| log.get_label_code(profile, *label) == *code)
}

struct KeyExplainer<'a> {
    log: &'a Log,
    evaluation_filter: &'a EvaluationFilter,
    scorer: &'a Scorer<'a>,
    /// See [`ExplainOptions::resolve_label_codes`].
    label_codes: Vec<(usize, u32)>,
    at: Option<Time>,
}

impl KeyExplainer<'_> {
    fn explain_rule_set(&self, rule_set: &RuleSet) -> Result<RuleSetExplanation> {
        let log = self.log;
        let scopes = (rule_set.rules.iter())
            .map(|rule| log.find_label_indices(&rule.wiring().scope))
            .collect::<Result<Vec<_>>>()?;
        // A rule with an empty scope has no keys, so its blocks are selected by provider.
        let provider_scope = [self.label_codes[0].0];
        let get_key = |rule_index: usize, profile: u32| -> Vec<u32> {
            let labels = if scopes[rule_index].is_empty() { &provider_scope[..] } else { &scopes[rule_index] };
            labels.iter().map(|label| log.get_label_code(profile, *label)).collect()
        };
        let selected_profiles: Vec<u32> =
            log.iter_profile_ids().filter(|profile| has_label_codes(log, *profile, &self.label_codes)).collect();
        let selected_keys_by_rule: Vec<BTreeSet<_>> = (0..scopes.len())
            .map(|rule_index| selected_profiles.iter().map(|profile| get_key(rule_index, *profile)).collect())
            .collect();
        let is_selected =
            |rule_index: usize, profile: u32| selected_keys_by_rule[rule_index].contains(&get_key(rule_index, profile));

        let replayer = Replayer::new(log, self.evaluation_filter);
        let (replay, mut key_statuses) = replayer.replay_with_explanations(rule_set, &is_selected, None)?;
        let blocks = self.collect_blocks(&replay, &scopes);
        if self.at.is_some() {
            key_statuses = replayer.replay_with_explanations(rule_set, &is_selected, self.at)?.1;
            key_statuses.retain(|status| {
                !blocks.iter().any(|(block, _)| block.rule_index == status.rule && *block.key.0 == *status.key)
            });
        }
        Ok(RuleSetExplanation {
            set: rule_set.clone(),
            blocks,
            impact_by_block: self.scorer.compute_tradeoffs_by_block(rule_set)?,
            key_statuses,
            interventions: self.collect_interventions(&replay),
            censoring_warning: None,
        })
    }

    /// Whether an interval contains `at`, or with no `at`, whether it starts in the scored period.
    fn is_interval_selected(&self, start: Time, end: Time) -> bool {
        self.at.map_or(self.evaluation_filter.period.contains(start), |time| start <= time && time <= end)
    }

    /// The selected blocks with their reasons, sorted. `scopes` has the label indices of each rule's scope.
    fn collect_blocks(&self, replay: &Replay, scopes: &[Vec<usize>]) -> Vec<(BlockListEntry, String)> {
        let mut blocks = Vec::new();
        for record in &replay.blocks {
            let Some(reason) = record.reason.as_deref() else { continue };
            let scope = &scopes[record.rule_index];
            let key = KeyValues::from_profile(self.log, scope, record.profile);
            let block = BlockListEntry::new(&self.scorer.label_hashes, scope, key, record);
            if self.is_interval_selected(block.start, block.end) {
                blocks.push((block, reason.to_owned()));
            }
        }
        blocks.sort();
        blocks
    }

    fn collect_interventions(&self, replay: &Replay) -> Vec<GuardIntervention> {
        let mut interventions: Vec<GuardIntervention> = Vec::new();
        for guard_override in &replay.guard_overrides {
            let (row, decision) = (&self.log.rows[guard_override.row_index], guard_override.decision);
            // A sampled call is chosen at random, and not because of its provider or hotel.
            if decision == Decision::LetThrough || !has_label_codes(self.log, row.profile(), &self.label_codes) {
                continue;
            }
            let ongoing_intervention = (interventions.iter_mut().rev())
                .take_while(|intervention| row.time - intervention.last_time <= MAX_INTERVENTION_GAP)
                .find(|intervention| intervention.decision == decision);
            match ongoing_intervention {
                Some(intervention) => {
                    intervention.last_time = row.time;
                    intervention.allowed_counts += Counts::from_row(row);
                }
                None => interventions.push(GuardIntervention {
                    decision,
                    first_time: row.time,
                    last_time: row.time,
                    allowed_counts: Counts::from_row(row),
                }),
            }
        }
        interventions.retain(|intervention| self.is_interval_selected(intervention.first_time, intervention.last_time));
        interventions
    }
}
