//! The [`BlockingRule`] of a threshold rule.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::state::ThresholdState;
use super::{Distinct, MaxBlocked, PreviousBlock, Recovery, TimesUsual, Trigger, WindowCounts};
use crate::config::codes::CONFLICTING_SETTINGS;
use crate::error::{ErrorKind, Result, ResultExt, bail};
use crate::format::{format_count_with_noun, format_duration};
use crate::rule::search::RuleFeature;
use crate::rule::{Block, BlockingRule, Capabilities, RuleState, Wiring};
use crate::units::{Fraction, Time, format_span};

const EVIDENCE_FILTER: RuleFeature = RuleFeature { rank: 0, key: "evidence", label: "Filtering the evidence" };
const DISTINCT: RuleFeature = RuleFeature { rank: 2, key: "distinct", label: "Requiring errors at several hotels" };
const TIMES_USUAL: RuleFeature =
    RuleFeature { rank: 3, key: "times_usual", label: "Comparing a key with its baseline rate" };
const ADDITIONAL_SCOPE: RuleFeature = RuleFeature { rank: 4, key: "further_scope", label: "An additional scope" };
const RECOVERY: RuleFeature = RuleFeature { rank: 5, key: "recovery", label: "Probation and backoff" };

/// A threshold rule with a scope of any columns.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ThresholdRule {
    pub wiring: Wiring,
    pub trigger: Trigger,
    pub recovery: Recovery,
    pub distinct: Vec<Distinct>,
    pub times_usual: Option<TimesUsual>,
    pub max_blocked: Option<MaxBlocked>,
}

impl ThresholdRule {
    /// Rejects settings that are out of range or contradict each other, such as a rule that could never trip.
    pub fn new(wiring: Wiring, trigger: Trigger, recovery: Recovery) -> Result<Self> {
        Self::validate_parameters(&wiring, &trigger, &recovery).with_default_kind(ErrorKind::Conflict)?;
        Ok(Self { wiring, trigger, recovery, distinct: Vec::new(), times_usual: None, max_blocked: None })
    }

    /// Adds the condition that the window's errors have several distinct values in a column.
    pub fn with_distinct(mut self, distinct: Distinct) -> Result<Self> {
        distinct.validate(&self).with_default_kind(ErrorKind::Conflict)?;
        self.distinct.push(distinct);
        Ok(self)
    }

    /// Adds the condition that the window's error rate is a multiple of the key's baseline rate.
    pub fn with_times_usual(self, times_usual: TimesUsual) -> Result<Self> {
        times_usual.validate(&self.trigger).with_default_kind(ErrorKind::Conflict)?;
        Ok(Self { times_usual: Some(times_usual), ..self })
    }

    /// Limits the number of keys that are blocked at once.
    pub fn with_max_blocked(self, limit: MaxBlocked) -> Result<Self> {
        limit.validate().with_default_kind(ErrorKind::Settings)?;
        Ok(Self { max_blocked: Some(limit), ..self })
    }

    /// Whether a key's successes affect no decision while its window holds no error.
    pub(super) fn can_ignore_successes(&self) -> bool {
        self.trigger.error_rate == Fraction::default() && self.trigger.transactions <= 1 && self.times_usual.is_none()
    }

    fn validate_parameters(wiring: &Wiring, trigger: &Trigger, recovery: &Recovery) -> Result<()> {
        wiring.validate().with_default_kind(ErrorKind::Settings)?;
        trigger.validate().with_path("when")?;
        recovery.validate()?;
        if let (Some(within), Some(step)) = (trigger.within, wiring.update_every)
            && within < step
        {
            let (within, step) = (format_span(within), format_span(step));
            bail!(
                CONFLICTING_SETTINGS,
                "`within: {within}` is shorter than `update_every: {step}`, so some outcomes would never be evaluated"
            );
        }
        Ok(())
    }

    /// The trip that starts a block at `now`.
    #[inline]
    pub fn build_trip(
        &self,
        window: WindowCounts,
        is_triggered: bool,
        previous_block: Option<PreviousBlock>,
        now: Time,
    ) -> Trip {
        let duration = self.recovery.compute_block_duration(previous_block, now);
        Trip { window, is_triggered, block: PreviousBlock { end: now + duration, duration } }
    }
}

/// A block of a threshold rule, with its cause.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Trip {
    pub window: WindowCounts,
    /// Whether the conditions held. Otherwise the key failed its probation.
    pub is_triggered: bool,
    pub block: PreviousBlock,
}

impl Trip {
    #[inline]
    pub fn get_start_time(&self) -> Time {
        self.block.end - self.block.duration
    }

    #[inline]
    pub fn to_block(self, key: usize) -> Block {
        let WindowCounts { error_count: errors, outcome_count: outcomes, .. } = self.window;
        let cause = if self.is_triggered { "threshold" } else { "probation" };
        Block { key, start: self.get_start_time(), end: Some(self.block.end), cause, errors, outcomes }
    }
}

impl BlockingRule for ThresholdRule {
    fn wiring(&self) -> &Wiring {
        &self.wiring
    }

    fn describe(&self) -> String {
        let mut conditions = self.trigger.describe();
        for Distinct { column, values } in &self.distinct {
            conditions += &format!(", at {} or more", format_count_with_noun(*values, column));
        }
        if let Some(TimesUsual { factor, over }) = self.times_usual {
            conditions += &format!(", at {}× its baseline rate over {}", factor.to_f64(), format_duration(over));
        }
        format!(
            "blocks a {} for {} after {conditions}{}{}",
            self.wiring.format_key_noun(),
            format_duration(self.recovery.block_for),
            self.recovery.describe(),
            self.max_blocked.map(MaxBlocked::describe).unwrap_or_default()
        )
    }

    fn start(&self) -> Box<dyn RuleState + '_> {
        Box::new(ThresholdState::new(self))
    }

    fn partition(&self) -> Option<&[String]> {
        Some(if self.max_blocked.is_some() { &[] } else { &self.wiring.scope })
    }

    fn fingerprinted_columns(&self) -> Vec<&str> {
        self.distinct.iter().map(|distinct| distinct.column.as_str()).collect()
    }

    fn config(&self) -> Option<Value> {
        let Trigger { within, last, errors, error_rate, transactions, consecutive_errors } = self.trigger;
        let Recovery { block_for, backoff, probation } = self.recovery;
        Some(json!({
            "within": within,
            "last": last,
            "errors": errors,
            "error_rate": error_rate.to_f64(),
            "transactions": transactions,
            "consecutive_errors": consecutive_errors,
            "distinct": Vec::from_iter(self.distinct.iter().map(|distinct| (&distinct.column, distinct.values))),
            "times_usual": self.times_usual.map(|condition| (condition.factor.to_f64(), condition.over)),
            "block_for": block_for,
            "backoff": backoff.map(|backoff| (backoff.factor.to_f64(), backoff.max, backoff.reset_after)),
            "probation": probation,
            "max_blocked": self.max_blocked.map(|limit| match limit {
                MaxBlocked::Keys(key_count) => json!({ "keys": key_count }),
                MaxBlocked::Share(share) => json!({ "share": share.to_f64() }),
            }),
        }))
    }

    fn state_layout(&self) -> String {
        "threshold".to_owned()
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            learns_from_outcomes: true,
            has_timed_blocks: true,
            has_separable_keys: true,
            base_block_duration: (!self.wiring.has_several_instances()).then_some(self.recovery.block_for),
            depends_on_streaks: self.trigger.consecutive_errors > 1,
            cross_key_setting: self.max_blocked.map(|_| "max_blocked"),
            ..Capabilities::default()
        }
    }

    fn summarize(&self) -> String {
        let Trigger { within, last, errors, error_rate, transactions, consecutive_errors } = self.trigger;
        let recovery = self.recovery;
        let parts = [
            (errors > 0).then(|| format_count_with_noun(errors, "error")),
            (consecutive_errors > 0).then(|| format!("{consecutive_errors} in a row")),
            (error_rate > Fraction::default()).then(|| format!("≥{}", error_rate.format_percent())),
            (transactions > 1).then(|| format!("of ≥{transactions}")),
            self.distinct
                .first()
                .map(|distinct| format!("at {}", format_count_with_noun(distinct.values, &distinct.column))),
            self.times_usual.map(|condition| format!("≥{}× baseline", condition.factor.to_f64())),
            last.map(|last| format!("in the last {last}")),
            within.map(|within| format!("in {}", format_span(within))),
            Some(format!("→ {}", format_span(recovery.block_for))),
            (recovery.probation > 0).then(|| format!("+probation {}", recovery.probation)),
            recovery.backoff.map(|backoff| format!("+backoff to {}", format_span(backoff.max))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    fn list_search_features(&self) -> Vec<RuleFeature> {
        let has_preset_scope = [Wiring::provider().scope, Wiring::provider_hotel().scope].contains(&self.wiring.scope);
        let features = [
            (!self.wiring.has_unfiltered_evidence()).then_some(EVIDENCE_FILTER),
            (!self.distinct.is_empty()).then_some(DISTINCT),
            self.times_usual.map(|_| TIMES_USUAL),
            (!has_preset_scope).then_some(ADDITIONAL_SCOPE),
            (self.recovery.probation > 0 || self.recovery.backoff.is_some()).then_some(RECOVERY),
        ];
        features.into_iter().flatten().collect()
    }

    fn lazy_equivalent(&self) -> Option<&ThresholdRule> {
        (!self.wiring.has_several_instances()).then_some(self)
    }
}
