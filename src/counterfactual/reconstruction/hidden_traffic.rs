//! Infers the calls that a live rule set hid, by comparing its replayed blocks with the recorded traffic.

use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::Result;
use stopsell_core::filter::Filter;
use stopsell_core::units::{Period, Time};
use stopsell_log::store::Log;

use super::activity_clock::ActivityClock;
use super::block_lag::BlockLag;
use super::block_windows::{WindowSurvey, find_blockable_profiles};
use super::journey_replacement::DeprivedSessions;
use super::live_blocks::RuleBlocks;
use super::random::Seed;
use super::sample_marks::{SampleMarks, SampleSource};
use super::sessions::SessionLinks;
use super::summary::ReconstructionSummary;
use super::traffic_model::{BlockTraffic, HiddenCall, TrafficModel};
use super::untimed_blocks::UntimedSample;
use crate::counterfactual::live_rule_set::LiveRuleSet;
use crate::replay::keys::ProfileKeyMap;
use crate::replay::{EvaluationFilter, Replayer};

/// A block counts as unenforced above this posterior probability, as a mean over its slices.
const MIN_UNENFORCED_PROBABILITY: f32 = 0.9;

pub struct HiddenTraffic<'a> {
    pub marks: SampleMarks<'a>,
    /// The recorded calls that are, or may be, in the sample, in order.
    pub sampled_row_indices: Vec<u32>,
    pub summary: ReconstructionSummary,
    pub deprived_sessions: Option<DeprivedSessions>,
    /// Those among them that are a random sample of the hidden calls.
    pub calibration_row_indices: Vec<u32>,
    pub rules: Vec<RuleBlocks>,
    clock: ActivityClock,
    timed_model: TrafficModel,
    untimed_sample: Option<UntimedSample>,
}

impl<'a> HiddenTraffic<'a> {
    pub fn from_log(
        log: &'a Log,
        live: &LiveRuleSet,
        sessions: Option<&SessionLinks<'_>>,
        time_range: (Time, Time),
    ) -> Result<Self> {
        let _span = tracing::debug_span!("hidden_traffic").entered();
        let rule_set = &live.to_period_limited_set();
        let unfiltered = EvaluationFilter::new(log, Period::ALWAYS, &Filter::default())?;
        let replay = Replayer::new(log, &unfiltered).replay_live_rule_set(rule_set)?;
        let live_range = (time_range.0.max(live.period.from), time_range.1.min(live.period.to));
        let rules = RuleBlocks::from_replay(log, rule_set, &replay, live_range)?;

        let iter_covered_rows =
            || replay.blocked_rows.iter_indices().filter(|index| live.period.contains(log.rows[*index].time));
        let marks = SampleMarks::detect(log, rule_set.guards.let_through.unwrap_or_default(), iter_covered_rows());
        let sample_rate = marks.sampler.sample_rate.to_f64();
        let may_be_sampled = |index: &usize| match marks.source {
            SampleSource::Unmarked => sample_rate > 0.0,
            _ => marks.is_marked(&log.rows[*index]),
        };
        let sampled_row_indices = Vec::from_iter(iter_covered_rows().filter(may_be_sampled).map(|index| index as u32));

        let provider_label = log.find_label_index(ColumnRole::Provider.name())?;
        let is_blockable_by_profile =
            &find_blockable_profiles(log, provider_label, rule_set.guards.keep_open.as_deref())?;
        let clock = ActivityClock::from_log(log);
        let survey = WindowSurvey {
            clock: &clock,
            log,
            rules: &rules,
            marks: &marks,
            sessions,
            is_blockable_by_profile,
            time_range,
        };
        let windows = survey.list_windows();
        let marked_share = if marks.source == SampleSource::Hash { sample_rate } else { 0.0 };
        let unmarked_share = if marks.source == SampleSource::Unmarked { sample_rate } else { 0.0 };
        let lags = Vec::from_iter(
            (windows.chunk_by(|left, right| left.block_id.0 == right.block_id.0).zip(&rules))
                .map(|(rule_windows, rule)| BlockLag::measure(log, rule, rule_windows, marked_share, unmarked_share)),
        );
        let blocks = Vec::from_iter(windows.into_iter().flat_map(|window| {
            let lag = lags[window.block_id.0];
            BlockTraffic::from_window(window, lag, sample_rate)
        }));

        let compared_blocks = blocks.iter().filter(|block| block.window.usual.duration > 0.0);
        let mut summary = ReconstructionSummary {
            sample_source: (sample_rate > 0.0).then_some(marks.source),
            sampled_count: sampled_row_indices.len() as u64,
            recorded_count: compared_blocks.clone().map(|block| block.recorded_count).sum::<f64>() as u64,
            usual_count: compared_blocks.map(BlockTraffic::compute_usual_count).sum::<f64>() as u64,
            lag: lags.iter().map(|lag| lag.mean).max().unwrap_or(0),
            ..ReconstructionSummary::default()
        };
        // With the rate in the file, a sample that production does not take would look like traffic that stopped.
        let sample_rate =
            if summary.is_sample_too_small(sample_rate) { summary.compute_recorded_share() } else { sample_rate };
        let timed_model = TrafficModel::fit(blocks, marks.source, sample_rate, sessions.is_some());
        let is_unenforced = |slices: &&[BlockTraffic]| {
            let probability = slices.iter().map(BlockTraffic::compute_unenforced_probability).sum::<f32>();
            probability > MIN_UNENFORCED_PROBABILITY * slices.len() as f32
        };
        let slices_by_block = timed_model.blocks.chunk_by(|left, right| left.window.block_id == right.window.block_id);
        let unenforced_starts = slices_by_block.filter(is_unenforced).map(|slices| slices[0].window.start);
        summary.unenforced_block_count = unenforced_starts.clone().count() as u64;
        summary.first_unenforced_time = unenforced_starts.min();

        let is_timed = |index: &usize| {
            rule_set.rules[*index].capabilities().has_timed_blocks || rules.iter().any(|rule| rule.rule_index == *index)
        };
        let untimed_rules = (0..rule_set.rules.len()).filter(|index| !is_timed(index));
        let is_covered = |profile: u32, time: Time| rules.iter().any(|rule| rule.covers(profile, time));
        // A proxy's blocked rows name no provider, so no block covers them.
        let has_blocked_keys = log.input.get_preset().is_none();
        if has_blocked_keys && rule_set.rules.iter().all(|rule| rule.capabilities().base_block_duration.is_some()) {
            let max_lag = lags.iter().map(|lag| lag.max).max().unwrap_or(0);
            let is_explained = |profile, time| is_covered(profile, time) || is_covered(profile, time - max_lag);
            let unexplained_rows = log.blocked_rows.iter().filter(|row| !is_explained(row.profile(), row.time));
            summary.unexplained_blocked_count = unexplained_rows.count() as u64;
        }
        let is_live_in_log = live.period.from <= time_range.1 && time_range.0 < live.period.to;
        if sample_rate == 0.0 && log.blocked_rows.is_empty() && is_live_in_log {
            summary.unrecoverable_rules.extend(untimed_rules);
            // A rule that blocks each of its keys for the rest of the log may leave no donor at all.
            let has_donors = |rule_index: &usize| {
                timed_model
                    .blocks
                    .iter()
                    .any(|block| block.window.block_id.0 == *rule_index && block.window.usual.duration > 0.0)
            };
            summary
                .unrecoverable_rules
                .extend((0..rules.len()).filter(|index| !has_donors(index)).map(|index| rules[index].rule_index));
        }

        let is_untimed = |index: &u32| {
            let row = &log.rows[*index as usize];
            !is_covered(row.profile(), row.time)
                && sessions.is_none_or(|sessions| sessions.is_first_at_provider(*index as usize))
        };
        let untimed_indices = Vec::from_iter(sampled_row_indices.iter().copied().filter(is_untimed));
        let untimed_sample = (sample_rate > 0.0 && !untimed_indices.is_empty()).then(|| {
            let pair_labels =
                Vec::from_iter([provider_label].into_iter().chain(log.find_label_index(ColumnRole::Hotel.name())));
            UntimedSample::new(log, &ProfileKeyMap::from_labels(log, &pair_labels), &untimed_indices, sample_rate)
        });
        let deprived_sessions = (sessions.filter(|_| log.blocked_rows.is_empty()))
            .map(|sessions| DeprivedSessions::from_blocks(log, sessions, &rules));
        let calibration_row_indices = match marks.source {
            SampleSource::Unmarked if sample_rate > 0.0 => timed_model
                .blocks
                .iter()
                .flat_map(BlockTraffic::iter_likely_sampled_rows)
                .chain(untimed_indices)
                .collect(),
            _ => sampled_row_indices.clone(),
        };
        Ok(Self {
            calibration_row_indices,
            rules,
            clock,
            marks,
            sampled_row_indices,
            summary,
            deprived_sessions,
            timed_model,
            untimed_sample,
        })
    }

    /// Whether the live rule set can have hidden any call.
    pub fn hides_calls(&self) -> bool {
        self.marks.sampler.sample_rate.to_f64() < 1.0
            && (!self.timed_model.blocks.is_empty() || self.untimed_sample.is_some())
    }

    /// See [`TrafficModel::draw_calls`].
    pub fn draw_calls(&self, seed: Seed, factor_score: f64) -> Vec<HiddenCall> {
        let mut calls = self.timed_model.draw_calls(&self.clock, seed.for_purpose("timed"), factor_score);
        calls.extend(self.untimed_sample.iter().flat_map(|sample| sample.draw_calls(seed.for_purpose("untimed"))));
        calls
    }
}
