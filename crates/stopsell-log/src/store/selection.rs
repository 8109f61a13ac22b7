//! Copies some of a log's rows to a log of their own.

use rayon::prelude::*;

use super::row_statistics::RowStatistics;
use super::time_index::TimeIndex;
use super::{Latency, LatencyColumn, Log, Row};

const NO_PROFILE: u32 = u32::MAX;

#[doc(hidden)]
impl Log {
    /// A log for replays, of the rows at the ascending `row_indices`. Its profiles and positions are numbered anew, so
    /// its size does not depend on the other rows. Also returns, for each of its profiles, the id in this log.
    pub fn select_rows(&self, row_indices: &[u32]) -> (Self, Vec<u32>) {
        let mut rows: Vec<Row> = row_indices.par_iter().map(|row_index| self.rows[*row_index as usize]).collect();
        let positions = Vec::from_iter(rows.iter().map(|row| row.position));
        let mut original_profiles = Vec::new();
        let mut new_profiles = vec![NO_PROFILE; self.profile_classes.len()];
        for (position, row) in (0..).zip(&mut rows) {
            let new_profile = &mut new_profiles[row.profile() as usize];
            if *new_profile == NO_PROFILE {
                *new_profile = original_profiles.len() as u32;
                original_profiles.push(row.profile());
            }
            row.set_profile(*new_profile);
            row.position = position;
        }
        let iter_codes =
            |profile: &u32| &self.label_codes[*profile as usize * self.labels.len()..][..self.labels.len()];
        let mut log = Self {
            time_index: TimeIndex::sort_and_build(&mut rows),
            input_row_count: rows.len(),
            rows,
            blocked_rows: Vec::new(),
            row_statistics: RowStatistics::default(),
            labels: self.labels.clone(),
            label_codes: original_profiles.iter().flat_map(iter_codes).copied().collect(),
            profile_classes: gather_values(&self.profile_classes, &original_profiles),
            is_sampled_by_profile: (self.is_sampled_by_profile.as_ref())
                .map(|is_sampled| gather_values(is_sampled, &original_profiles)),
            is_revenue_eligible_by_profile: gather_values(&self.is_revenue_eligible_by_profile, &original_profiles),
            dropped_row_counts: vec![0; original_profiles.len()],
            latency: match &self.latency {
                Latency::Fixed(latency) => Latency::Fixed(*latency),
                Latency::ByPosition(LatencyColumn::Narrow(values)) => {
                    Latency::ByPosition(LatencyColumn::Narrow(gather_values(values, &positions)))
                }
                Latency::ByPosition(LatencyColumn::Wide(values)) => {
                    Latency::ByPosition(LatencyColumn::Wide(gather_values(values, &positions)))
                }
            },
            session_hashes: self.session_hashes.as_ref().map(|hashes| gather_values(hashes, &positions)),
            search_hashes: self.search_hashes.as_ref().map(|hashes| gather_values(hashes, &positions)),
            id_hashes: Vec::new(),
            scores: self
                .scores
                .iter()
                .map(|(name, scores)| (name.clone(), gather_values(scores, &positions)))
                .collect(),
            input: self.input.clone(),
            skipped_rows: Default::default(),
            findings: Vec::new(),
            title: self.title.clone(),
            currency: self.currency.clone(),
            ..*self
        };
        log.row_statistics = RowStatistics::from_log(&log);
        (log, original_profiles)
    }
}

fn gather_values<T: Copy>(values: &[T], indices: &[u32]) -> Vec<T> {
    indices.iter().map(|index| values[*index as usize]).collect()
}

#[cfg(test)]
mod tests {
    use crate::test_support::TestLog;

    #[test]
    fn selected_rows_keep_their_labels_under_new_profiles() {
        let log = TestLog::new("provider,status", ["a,ok", "b,error", "c,ok", "b,error"]).read().unwrap();
        let (selected, original_profiles) = log.select_rows(&[1, 2, 3]);
        let rows =
            selected.rows.iter().map(|row| (row.profile(), selected.get_label_value(row.profile(), 0), row.is_error()));
        assert_eq!(Vec::from_iter(rows), [(0, "b", true), (1, "c", false), (0, "b", true)]);
        assert_eq!(original_profiles, [log.rows[1].profile(), log.rows[2].profile()]);
        assert_eq!(selected.count_rows_through(log.rows[2].time), 2);
    }
}
