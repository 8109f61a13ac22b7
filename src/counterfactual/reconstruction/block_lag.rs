//! Measures how late production enforces a rule's blocks, as when a list is slow to reach the service.
//!
//! Until a block takes effect, its key has the usual traffic. So the lag is a change point in the rate of unsampled
//! calls, by the time since the start of their blocks.

use stopsell_core::units::Span;
use stopsell_log::store::Log;

use super::block_windows::BlockWindow;
use super::live_blocks::RuleBlocks;

/// The change point is the best of many, so its log-likelihood ratio must exceed this.
const MIN_LOG_LIKELIHOOD_RATIO: f64 = 12.0;
/// Retries also thin out after a block starts. A lag is a fall of at least this share of the usual traffic.
const MIN_RATE_DECREASE: f64 = 0.25;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct BlockLag {
    pub mean: Span,
    /// The time after which nearly every block is in effect.
    pub max: Span,
    /// Whether blocks end late too.
    pub delays_end: bool,
}

impl BlockLag {
    /// `windows` are those of `rule`. `marked_share` is the share of a key's calls that are marked as sampled, and
    /// `unmarked_share` the share that is sampled without a mark.
    pub fn measure(
        log: &Log,
        rule: &RuleBlocks,
        windows: &[BlockWindow],
        marked_share: f64,
        unmarked_share: f64,
    ) -> Self {
        let windows = Vec::from_iter(windows.iter().filter(|window| window.usual.duration > 0.0));
        let mut offsets = Vec::from_iter(windows.iter().flat_map(|window| {
            window.recorded_calls.iter().filter(|call| !call.is_marked).map(|call| call.time - window.start)
        }));
        offsets.sort_unstable();
        // If the customer whose error started a block is in the sample, their retry is recorded early in it.
        let retry_count = (unmarked_share * windows.len() as f64) as usize;
        offsets.drain(..retry_count.min(offsets.len()));
        let get_traffic =
            |window: &&BlockWindow| (window.end - window.start, (1.0 - marked_share) * window.usual.compute_rate());
        let Some(lag) = find_change_point(offsets, windows.iter().map(get_traffic).collect()) else {
            return Self::default();
        };

        let (mut later_count, mut expected_count) = (0.0, 0.0);
        for window in windows {
            let key = rule.intervals[window.block_id.1].key;
            for part in rule.iter_unblocked_parts(key, (window.end, window.end + lag.mean)) {
                later_count += rule.groups.get_rows_between(log, key, part).len() as f64;
                expected_count +=
                    window.usual.compute_rate() * (part.1 - part.0) as f64 / (window.end - window.start) as f64;
            }
        }
        Self { delays_end: 2.0 * later_count < expected_count, ..lag }
    }
}

/// `offsets` has the time of each call since its block started, sorted. `blocks` has each block's duration and
/// expected calls.
fn find_change_point(offsets: Vec<Span>, mut blocks: Vec<(Span, f64)>) -> Option<BlockLag> {
    blocks.sort_by_key(|(duration, _)| *duration);
    let (total_count, total_expected) = (offsets.len() as f64, blocks.iter().map(|(_, count)| count).sum::<f64>());
    let compute_term = |count: f64, expected: f64| if count > 0.0 { count * libm::log(count / expected) } else { 0.0 };
    // The calls that are expected up to an offset are all those of the shorter blocks, and a share of the others'.
    let mut open_rate: f64 = blocks.iter().map(|(duration, count)| count / *duration as f64).sum();
    let mut ended_count = 0.0;
    let mut open_blocks = blocks.iter().peekable();
    let mut best = (MIN_LOG_LIKELIHOOD_RATIO, None);
    for (early_count, offset) in (1..).map(f64::from).zip(offsets) {
        while let Some((duration, count)) = open_blocks.next_if(|(duration, _)| *duration <= offset) {
            open_rate -= count / *duration as f64;
            ended_count += count;
        }
        let early_expected = ended_count + open_rate * offset as f64;
        let (late_count, late_expected) = (total_count - early_count, total_expected - early_expected);
        if open_blocks.peek().is_none() || early_expected <= 0.0 || late_expected <= 0.0 {
            continue;
        }
        let ratio = compute_term(early_count, early_expected) + compute_term(late_count, late_expected)
            - compute_term(total_count, total_expected);
        let (early_rate, late_rate) = ((early_count / early_expected).min(1.0), late_count / late_expected);
        if ratio > best.0 && early_rate - late_rate >= MIN_RATE_DECREASE {
            let mean = (offset as f64 * (early_rate - late_rate) / (1.0 - late_rate)).round() as Span;
            best = (ratio, Some(BlockLag { mean, max: offset, delays_end: false }));
        }
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 100 blocks of 1,000 µs, each with one expected call in every 100 µs.
    fn find_lag(offsets: impl Iterator<Item = Span>) -> Option<Span> {
        find_change_point(offsets.collect(), vec![(1000, 10.0); 100]).map(|lag| lag.mean)
    }

    #[test]
    fn lag_is_the_time_with_the_usual_traffic() {
        assert_eq!(find_lag((1..=200).chain((220..1000).step_by(20))), Some(200));
    }

    #[test]
    fn constant_sample_and_unenforced_blocks_are_no_lag() {
        assert_eq!(find_lag((10..1000).step_by(10)), None);
        assert_eq!(find_lag(1..=1000), None);
    }
}
