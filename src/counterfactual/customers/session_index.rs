//! Links the rows of each session into a circular list.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use rayon::prelude::*;
use stopsell_core::units::Time;
use stopsell_log::store::{Log, SESSION_TIMEOUT};

const MIN_EVICTION_LEN: usize = 1 << 10;
/// Each partition scans every row, so more partitions than this give no speed-up.
const MAX_PARTITIONS: usize = 8;

pub struct SessionIndex {
    /// For each row, the index of the next row of its session. The last row links to the first, so a row is the last
    /// exactly if `next <= index`. Empty if the log has no sessions: each row is then a session.
    next_rows: Vec<AtomicU32>,
}

impl SessionIndex {
    pub fn from_log(log: &Log) -> Self {
        if !log.has_sessions() {
            return Self { next_rows: Vec::new() };
        }
        let sessions = Self { next_rows: (0..log.rows.len() as u32).into_par_iter().map(AtomicU32::new).collect() };
        // Sessions are partitioned by hash, so no two threads write the same link.
        let partition_count = rayon::current_num_threads().min(MAX_PARTITIONS) as u64;
        (0..partition_count)
            .into_par_iter()
            .for_each(|partition_index| sessions.link_partition(log, partition_index, partition_count));
        sessions
    }

    fn link_partition(&self, log: &Log, partition_index: u64, partition_count: u64) {
        // The latest row of each active id. Expired ids are dropped whenever the map has doubled, so it stays as small
        // as the concurrent sessions, and in the cache.
        let mut latest_rows = HashMap::<u64, (usize, Time)>::default();
        let mut max_len = MIN_EVICTION_LEN;
        for (row_index, row) in log.rows.iter().enumerate() {
            let is_in_partition = |hash: &u64| ((hash & 0xffff) * partition_count) >> 16 == partition_index;
            let Some(hash) = log.get_session_hash(row).filter(is_in_partition) else { continue };
            let is_active = |latest_time: Time| row.time - latest_time <= SESSION_TIMEOUT;
            if let Some((latest_index, latest_time)) = latest_rows.insert(hash, (row_index, row.time))
                && is_active(latest_time)
            {
                let latest_link = &self.next_rows[latest_index];
                self.next_rows[row_index].store(latest_link.load(Relaxed), Relaxed);
                latest_link.store(row_index as u32, Relaxed);
            }
            if latest_rows.len() > max_len {
                latest_rows.retain(|_, (_, latest_time)| is_active(*latest_time));
                max_len = MIN_EVICTION_LEN.max(2 * latest_rows.len());
            }
        }
    }

    #[inline]
    fn get_next_row(&self, row_index: usize) -> usize {
        self.next_rows.get(row_index).map_or(row_index, |next| next.load(Relaxed) as usize)
    }

    #[inline]
    pub fn is_last_row(&self, row_index: usize) -> bool {
        self.get_next_row(row_index) <= row_index
    }

    /// The row indices of the session that contains `row_index`, in ascending order.
    #[inline]
    pub fn iter_session_rows(&self, row_index: usize) -> impl Iterator<Item = usize> {
        let mut last_index = row_index;
        while !self.is_last_row(last_index) {
            last_index = self.get_next_row(last_index);
        }
        std::iter::successors(Some(self.get_next_row(last_index)), move |index| {
            (*index != last_index).then(|| self.get_next_row(*index))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_row_yields_its_whole_session_in_order() {
        let sessions = SessionIndex { next_rows: [2, 1, 3, 0].map(AtomicU32::new).into() };
        assert_eq!(Vec::from_iter(sessions.iter_session_rows(2)), [0, 2, 3]);
        assert_eq!(Vec::from_iter(sessions.iter_session_rows(1)), [1]);
    }
}
