//! Measures an interval by the opportunities that it gives a key to be called.
//!
//! That is usually its duration. In a log of polls, calls occur only at the polls, which may be irregular, so an
//! interval is measured by its polls. The other keys show when those were, even while one key is blocked.

use rand::RngExt;
use stopsell_core::units::Time;
use stopsell_log::store::Log;

use super::random::Generator;

/// With this many rows for each timestamp, a block of some keys hides no timestamp.
const MIN_ROWS_PER_POLL: usize = 10;

pub enum ActivityClock {
    Continuous,
    /// The distinct timestamps, in order.
    Polls(Vec<Time>),
}

impl ActivityClock {
    pub fn from_log(log: &Log) -> Self {
        let max_poll_count = log.rows.len() / MIN_ROWS_PER_POLL;
        let polls = log.rows.chunk_by(|left, right| left.time == right.time).map(|rows| rows[0].time);
        let polls = Vec::from_iter(polls.take(max_poll_count + 1));
        if polls.len() <= max_poll_count { Self::Polls(polls) } else { Self::Continuous }
    }

    /// The size of `(from, to]`. Only the ratio of two sizes is meaningful.
    pub fn measure_interval(&self, (from, to): (Time, Time)) -> f64 {
        match self {
            Self::Continuous => (to - from) as f64,
            Self::Polls(polls) => slice_polls(polls, (from, to)).len() as f64,
        }
    }

    /// A uniform time in `(from, to]`, which must not be empty.
    pub fn draw_time(&self, (from, to): (Time, Time), rng: &mut Generator) -> Time {
        match self {
            Self::Polls(polls) if let polls @ [_, ..] = slice_polls(polls, (from, to)) => {
                polls[rng.random_range(0..polls.len())]
            }
            _ => rng.random_range(from + 1..=to),
        }
    }
}

fn slice_polls(polls: &[Time], (from, to): (Time, Time)) -> &[Time] {
    let [start, end] = [from, to].map(|time| polls.partition_point(|poll| *poll <= time));
    &polls[start..end.max(start)]
}
