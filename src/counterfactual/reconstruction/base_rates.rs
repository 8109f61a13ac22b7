//! Divides calls into the strata that each have one base error rate.
//!
//! The stratum is the provider. A rule on a score blocks calls that fail more often at any time, so behind such a rule
//! the blocked and sampled calls have strata of their own, by quantile of the score.

use stopsell_log::store::{Log, Row};
use xxhash_rust::xxh3::xxh3_64;

const SCORE_STRATUM_COUNT: usize = 4;

pub struct BaseRateStrata<'a> {
    log: &'a Log,
    provider_label: usize,
    score_strata: Option<ScoreStrata<'a>>,
    /// The recorded calls of each stratum. The strata of scores follow those of providers.
    pub call_counts: Vec<u64>,
    /// A name for each stratum that does not depend on how the log was read.
    pub hashes: Vec<u64>,
}

struct ScoreStrata<'a> {
    scores: &'a [f64],
    boundaries: Vec<f64>,
    sampled_row_indices: Vec<u32>,
}

impl<'a> BaseRateStrata<'a> {
    /// `scores` is the column of the live rule on a score, if there is one. `sampled_row_indices` must be sorted.
    pub fn new(log: &'a Log, provider_label: usize, scores: Option<&'a [f64]>, sampled_row_indices: &[u32]) -> Self {
        let providers = &log.labels[provider_label].values;
        let provider_hashes = (0..providers.len() as u32).map(|code| xxh3_64(providers.get(code)));
        let hashes = Vec::from_iter(provider_hashes.chain(0..SCORE_STRATUM_COUNT as u64));
        let mut call_counts = vec![0; hashes.len()];
        for profile in log.iter_profile_ids() {
            call_counts[log.get_label_code(profile, provider_label) as usize] +=
                log.row_statistics.count_profile_rows(profile);
        }
        let score_strata = scores.map(|scores| {
            let get_score = |index: &u32| scores[log.rows[*index as usize].position as usize];
            let mut sampled_scores = Vec::from_iter(sampled_row_indices.iter().map(get_score));
            sampled_scores.sort_unstable_by(f64::total_cmp);
            let get_quantile =
                |index: usize| sampled_scores.get(sampled_scores.len() * index / SCORE_STRATUM_COUNT).copied();
            let boundaries = (1..SCORE_STRATUM_COUNT).filter_map(get_quantile).collect();
            ScoreStrata { scores, boundaries, sampled_row_indices: sampled_row_indices.to_vec() }
        });
        let mut strata = Self { log, provider_label, score_strata, call_counts, hashes };
        for row in sampled_row_indices.iter().map(|index| &log.rows[*index as usize]) {
            let (provider_stratum, stratum) = (strata.get_provider_stratum(row), strata.find_hidden_stratum(row));
            strata.call_counts[provider_stratum as usize] -= 1;
            strata.call_counts[stratum as usize] += 1;
        }
        strata
    }

    fn get_provider_stratum(&self, row: &Row) -> u32 {
        self.log.get_label_code(row.profile(), self.provider_label)
    }

    pub fn find_recorded_stratum(&self, row_index: u32) -> u32 {
        let row = &self.log.rows[row_index as usize];
        match &self.score_strata {
            Some(strata) if strata.sampled_row_indices.binary_search(&row_index).is_ok() => {
                self.find_hidden_stratum(row)
            }
            _ => self.get_provider_stratum(row),
        }
    }

    /// The stratum of a call that the live rule set would block.
    #[inline]
    pub fn find_hidden_stratum(&self, call: &Row) -> u32 {
        let Some(strata) = &self.score_strata else { return self.get_provider_stratum(call) };
        let score = strata.scores[call.position as usize];
        (self.hashes.len() - SCORE_STRATUM_COUNT + strata.boundaries.partition_point(|boundary| *boundary <= score))
            as u32
    }
}
