//! Two tests of whether chance explains a log's identical rows.
//!
//! - **Collisions.** Rows with the same timestamp are identical by chance as often as nearby rows with different
//!   timestamps are. Copies add to that. This finds any copy of a distinctive row.
//! - **Parity.** Where chance makes identical rows common, their number is even at most half of the time. In a period
//!   that the input has twice, it is always even.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use rayon::prelude::*;
use stopsell_core::error::Result;
use stopsell_core::units::{Period, SECOND, Span, Time};

use super::comparer::{Clock, RowComparer, RowEntry, count_by_precision, count_copies};
use crate::checks::evidence::{MIN_OBSERVATION_COUNT, TOLERANCE, is_negligible};
use crate::checks::{LogChunks, Stage};
use crate::store::Row;

/// Rows are nearby if they are in one block, which has at least this many rows and [`NEARBY_TICK_COUNT`] ticks.
const MIN_BLOCK_ROW_COUNT: usize = 1024;
const NEARBY_TICK_COUNT: usize = 10;
/// Bounds the memory for the ticks of the blocks that are processed in parallel.
const BLOCKS_PER_BATCH: usize = 64;
/// So many even ticks in succession have a probability of 2^-64, which is significant in a log of any length.
const MIN_RUN_TICK_COUNT: usize = 64;

/// The evidence among the successes, or among the errors.
#[derive(Default)]
pub(super) struct ClassStatistics {
    collisions: Collisions,
    runs: Vec<EvenRun>,
    open_run: EvenRun,
    previous_tick: (Time, u64),
    /// The odd and the even groups of identical rows, including those in runs.
    group_counts: [usize; 2],
    /// The ticks with a copy in another file than its original.
    cross_file_count: usize,
    has_subsecond_clock: bool,
}

/// Counts of pairs of rows in the same block.
#[derive(Default, derive_more::AddAssign)]
struct Collisions {
    identical_count: f64,
    expected_count: f64,
    /// Among the pairs with different timestamps, those with equal and with different content.
    untied_equal_count: f64,
    untied_different_count: f64,
    /// The groups of identical rows that have a copy.
    repeated_count: usize,
    /// Those whose content recurs within [`NEARBY_TICK_COUNT`] steps of the clock, as in a client's burst of calls.
    burst_count: usize,
}

/// The rows of one class in one tick.
struct TickParity {
    time: Time,
    group_counts: [usize; 2],
    content_hash: u64,
    has_copy_in_another_file: bool,
}

/// Consecutive ticks in which every group is even.
#[derive(Default)]
struct EvenRun {
    ticks: Option<Period>,
    group_count: usize,
    /// At most [`MIN_RUN_TICK_COUNT`] distinct transitions between ticks. Regular traffic, such as two probes each
    /// second, is even by design, and repeats the same few transitions.
    transition_hashes: Vec<u64>,
}

impl ClassStatistics {
    /// The statistics of the successes and of the errors.
    pub fn from_chunks(chunks: &dyn LogChunks, clock: Clock, unused_columns: &[String]) -> Result<[Self; 2]> {
        let mut statistics = <[Self; 2]>::default();
        chunks.visit_chunks(Stage::Deduplicated, &mut |log, scan| {
            let comparer = RowComparer::new(log, scan, clock, unused_columns)?;
            let min_interval = compute_min_interval(&log.rows);
            let burst_duration = NEARBY_TICK_COUNT as Span * clock.step.max(min_interval);
            statistics.iter_mut().for_each(|class| class.has_subsecond_clock |= (1..SECOND).contains(&min_interval));
            let measure_block = |rows: &&[Row]| {
                let mut entries = comparer.sort_rows(rows);
                let success_count = entries.partition_point(|entry| !entry.is_error);
                <[_; 2]>::from(entries.split_at_mut(success_count)).map(|entries| {
                    (list_tick_parities(&comparer, entries), count_collisions(clock, entries, burst_duration))
                })
            };
            for blocks in split_into_blocks(&log.rows, clock).chunks(BLOCKS_PER_BATCH) {
                for block in blocks.par_iter().map(measure_block).collect::<Vec<_>>() {
                    for (class, (ticks, collisions)) in statistics.iter_mut().zip(block) {
                        class.collisions += collisions;
                        ticks.into_iter().for_each(|tick| class.add_tick(tick));
                    }
                }
            }
            Ok(())
        })?;
        statistics.iter_mut().for_each(Self::close_run);
        Ok(statistics)
    }

    fn add_tick(&mut self, tick: TickParity) {
        let [odd_count, even_count] = tick.group_counts;
        self.group_counts = [self.group_counts[0] + odd_count, self.group_counts[1] + even_count];
        let (previous_time, previous_hash) = std::mem::replace(&mut self.previous_tick, (tick.time, tick.content_hash));
        self.cross_file_count += usize::from(tick.has_copy_in_another_file);
        if odd_count > 0 {
            return self.close_run();
        }
        let run = &mut self.open_run;
        run.ticks = Some(Period { from: run.ticks.map_or(tick.time, |ticks| ticks.from), to: tick.time + 1 });
        run.group_count += even_count;
        // Regular traffic is no reason for two files to agree, so each such tick counts.
        let interval = if tick.has_copy_in_another_file { tick.time } else { tick.time - previous_time };
        let hash = FixedState::default().hash_one((previous_hash, interval, tick.content_hash));
        if run.transition_hashes.len() < MIN_RUN_TICK_COUNT && !run.transition_hashes.contains(&hash) {
            run.transition_hashes.push(hash);
        }
    }

    fn close_run(&mut self) {
        let run = std::mem::take(&mut self.open_run);
        self.runs.extend((run.transition_hashes.len() == MIN_RUN_TICK_COUNT).then_some(run));
    }

    /// The identical pairs that chance explains. The second term is for a log with no ties other than identical rows.
    fn compute_expected_count(&self) -> f64 {
        let Collisions { expected_count, untied_equal_count, untied_different_count, .. } = self.collisions;
        expected_count + (untied_equal_count + 1.0) / (untied_different_count + 1.0)
    }

    /// Whether there is any sign of duplicates, which further columns may confirm or refute.
    pub fn exceeds_chance(&self) -> bool {
        !self.runs.is_empty() || self.collisions.identical_count > (1.0 + TOLERANCE) * self.compute_expected_count()
    }

    /// The number of repeated rows, or 0 if chance or bursts explain them.
    pub fn count_improbable_rows(&self) -> usize {
        let Collisions { identical_count, repeated_count, burst_count, .. } = self.collisions;
        let is_improbable =
            is_negligible(self.compute_expected_count(), identical_count) && 2 * burst_count < repeated_count;
        if is_improbable { repeated_count } else { 0 }
    }

    /// Whether the class has improbable rows, or too few rows to refute the evidence of the other class.
    pub fn may_have_copies(&self) -> bool {
        self.count_improbable_rows() > 0 || self.group_counts.iter().sum::<usize>() < MIN_OBSERVATION_COUNT
    }

    /// Whether the repeated rows could be calls that a few clients repeated within one tick of a coarse clock.
    pub fn may_be_repeated_calls(&self) -> bool {
        let repeated_count = self.count_improbable_rows();
        repeated_count == 0
            || !self.has_subsecond_clock
                && 2 * self.cross_file_count < repeated_count
                && is_negligible(repeated_count as f64, self.group_counts.iter().sum::<usize>() as f64)
    }

    /// The ticks of each run. There are none if most other groups are even too, as when two probes usually agree.
    pub fn into_doubled_periods(self) -> Vec<Period> {
        let even_count = self.group_counts[1] - self.runs.iter().map(|run| run.group_count).sum::<usize>();
        let is_even_usual = even_count as f64 > (0.5 + TOLERANCE) * (even_count + self.group_counts[0]) as f64;
        self.runs.into_iter().filter_map(|run| run.ticks.filter(|_| !is_even_usual)).collect()
    }
}

fn compute_min_interval(rows: &[Row]) -> Span {
    let intervals = rows.par_windows(2).map(|pair| pair[1].time - pair[0].time);
    intervals.filter(|interval| *interval > 0).min().unwrap_or(0)
}

fn split_into_blocks(mut rows: &[Row], clock: Clock) -> Vec<&[Row]> {
    let mut blocks = Vec::new();
    while !rows.is_empty() {
        let mut row_count = 0;
        for (tick_index, tied_rows) in rows.chunk_by(clock.is_tied()).enumerate() {
            if row_count >= MIN_BLOCK_ROW_COUNT && tick_index >= NEARBY_TICK_COUNT {
                break;
            }
            row_count += tied_rows.len();
        }
        blocks.extend(rows.split_off(..row_count));
    }
    blocks
}

/// `entries` must be sorted by tick.
fn list_tick_parities(comparer: &RowComparer<'_>, entries: &[RowEntry<'_>]) -> Vec<TickParity> {
    let get_file_index = |entry: &RowEntry<'_>| comparer.scan.find_file_index(entry.row);
    let summarize_tick = |entries: &[RowEntry<'_>]| {
        let mut tick = TickParity {
            time: entries[0].tick,
            group_counts: [0; 2],
            content_hash: 0,
            has_copy_in_another_file: false,
        };
        for group in entries.chunk_by(RowEntry::is_identical) {
            let is_even = group.len().is_multiple_of(2) && 2 * count_copies(comparer.clock, group) >= group.len();
            tick.group_counts[usize::from(is_even)] += 1;
            tick.content_hash ^= group[0].content_hash.wrapping_mul(group.len() as u64);
            tick.has_copy_in_another_file |=
                is_even && get_file_index(&group[0]) != get_file_index(&group[group.len() - 1]);
        }
        tick
    };
    entries.chunk_by(|left, right| left.tick == right.tick).map(summarize_tick).collect()
}

/// `entries` must be sorted by tick, and are reordered.
fn count_collisions(clock: Clock, entries: &mut [RowEntry<'_>], burst_duration: Span) -> Collisions {
    let count_pairs = |entries: &[RowEntry<'_>]| {
        let [fine_count, coarse_count] = count_by_precision(entries).map(|count| count as f64);
        if clock == Clock::EXACT { fine_count * (fine_count - 1.0) / 2.0 } else { fine_count * coarse_count }
    };
    let tied_count: f64 = entries.chunk_by(|left, right| left.tick == right.tick).map(count_pairs).sum();
    entries.sort_unstable_by_key(|entry| (entry.content_hash, entry.tick));
    let mut collisions = Collisions::default();
    for equal_rows in entries.chunk_by(|left, right| left.content_hash == right.content_hash) {
        collisions.untied_equal_count += count_pairs(equal_rows);
        for group in equal_rows.chunk_by(RowEntry::is_identical).filter(|group| count_copies(clock, group) > 0) {
            let count_before = |offset: Span| equal_rows.partition_point(|entry| entry.tick < group[0].tick + offset);
            let nearby_count = count_before(burst_duration + 1) - count_before(-burst_duration);
            collisions.identical_count += count_pairs(group);
            collisions.repeated_count += 1;
            // A coarse copy has one original. More fine rows than that are calls that follow a scheduled one.
            let [fine_count, coarse_count] = count_by_precision(group);
            let has_later_calls = clock != Clock::EXACT && fine_count > coarse_count;
            collisions.burst_count += usize::from(nearby_count > group.len() || has_later_calls);
        }
    }
    collisions.untied_equal_count -= collisions.identical_count;
    collisions.untied_different_count = count_pairs(entries) - tied_count - collisions.untied_equal_count;
    // Copies add no tied pair with different content, so those pairs measure how often rows tie by chance.
    let chance_odds = collisions.untied_equal_count / (collisions.untied_different_count + 1.0);
    Collisions { expected_count: (tied_count - collisions.identical_count) * chance_odds, ..collisions }
}
