//! The `let_through` guard: allows a deterministic random sample of the calls that would be blocked.

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::traits::{BlockedCall, Guard, GuardConfig, GuardContext, Verdict};
use super::{CallAnnotations, Decision};
use crate::call::SampleStatus;
use crate::column_role::ColumnRole;
use crate::columns::{CellAccessor, ColumnRegistry, ColumnUsage};
use crate::config::codes::INVALID_SETTING;
use crate::error::{Result, bail};
use crate::units::{Fraction, Time};

pub(super) struct LetThrough {
    pub sample_rate: Fraction,
}

impl GuardConfig for LetThrough {
    fn name(&self) -> &'static str {
        "let_through"
    }

    fn validate(&self) -> Result<()> {
        if self.sample_rate == Fraction::default() || self.sample_rate > Fraction::ONE {
            let sample_rate = self.sample_rate.format_percent();
            bail!(INVALID_SETTING, "`let_through` must be above 0% and at most 100%, got {sample_rate}");
        }
        Ok(())
    }

    fn describe(&self) -> String {
        format!("lets {} through", self.sample_rate.format_percent())
    }

    fn is_sampler(&self) -> bool {
        true
    }

    fn start(&self, _context: &GuardContext<'_>, columns: &mut ColumnRegistry) -> Box<dyn Guard> {
        Box::new(LetThroughGuard { sample_rate: self.sample_rate, call_hasher: CallHasher::new(columns) })
    }
}

struct LetThroughGuard {
    sample_rate: Fraction,
    call_hasher: CallHasher,
}

impl LetThroughGuard {
    fn is_sampled(&self, time: Time, cells: &dyn CellAccessor) -> bool {
        is_hash_sampled(self.sample_rate, self.call_hasher.hash_call(time, cells))
    }
}

/// Computes the hash that [`is_call_sampled`] describes, from a call's cells.
pub(crate) struct CallHasher {
    hashed_columns: [usize; 2],
}

impl CallHasher {
    pub fn new(columns: &mut ColumnRegistry) -> Self {
        let roles = [ColumnRole::Provider, ColumnRole::Hotel];
        Self { hashed_columns: roles.map(|role| columns.register_column(role.name(), ColumnUsage::Optional)) }
    }

    pub fn hash_call(&self, time: Time, cells: &dyn CellAccessor) -> u64 {
        let pair = self.hashed_columns.map(|column| cells.get_text(column));
        hash_call(cells.get_logged_time().unwrap_or(time), cells.get_session_hash(), pair)
    }
}

/// Whether `let_through` samples a call to `pair`, a provider and a hotel.
///
/// It samples by the hash of the session, so that a sampled customer is never blocked. A call with no session is
/// sampled by a hash of its time, provider and hotel. Neither hash depends on row order or on the outcome.
pub fn is_call_sampled(sample_rate: Fraction, time: Time, session_hash: Option<u64>, pair: [&str; 2]) -> bool {
    is_hash_sampled(sample_rate, hash_call(time, session_hash, pair))
}

fn hash_call(time: Time, session_hash: Option<u64>, pair: [&str; 2]) -> u64 {
    session_hash.unwrap_or_else(|| {
        pair.into_iter().fold(xxh3_64(&time.to_le_bytes()), |hash, value| xxh3_64_with_seed(value.as_bytes(), hash))
    })
}

fn is_hash_sampled(sample_rate: Fraction, hash: u64) -> bool {
    sample_rate == Fraction::ONE || !sample_rate.is_reached_by(hash, u64::MAX)
}

impl Guard for LetThroughGuard {
    fn decide_call(
        &mut self,
        call: &BlockedCall<'_>,
        _key: Option<usize>,
        _annotations: &mut CallAnnotations,
    ) -> Option<Verdict> {
        match call.sample_status {
            SampleStatus::NotSampled | SampleStatus::Allowed => {
                self.is_sampled(call.time, call.cells).then(|| Verdict::allow(Decision::LetThrough))
            }
            // For each call that production sampled at rate p, it blocked (1 - p) / p calls that the log omits.
            SampleStatus::SampledIfBlocked => Some(Verdict {
                decision: Decision::LetThrough,
                blocked_call_weight: self.sample_rate.to_complement().to_f64() / self.sample_rate.to_f64(),
            }),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::columns::tests::TestCells;

    fn decide_at_20_percent(session_hash: u64, sample_status: SampleStatus) -> Option<Verdict> {
        let cells = TestCells { values: &["acme", "H1"], session_hash: Some(session_hash) };
        let call = BlockedCall {
            time: 0,
            cells: &cells,
            sample_status,
            has_alternative_provider: false,
            estimate_risk: &|| None,
        };
        let mut guard =
            LetThroughGuard { sample_rate: Fraction::percent(20), call_hasher: CallHasher { hashed_columns: [0, 1] } };
        guard.decide_call(&call, None, &mut CallAnnotations::default())
    }

    #[test]
    fn session_is_sampled_if_its_hash_is_below_the_sample_rate() {
        let expected = Verdict::allow(Decision::LetThrough);
        assert_eq!(decide_at_20_percent(u64::MAX / 5 - 1, SampleStatus::NotSampled), Some(expected));
        assert_eq!(decide_at_20_percent(u64::MAX / 5, SampleStatus::NotSampled), None);
    }

    #[test]
    fn call_sampled_in_production_represents_the_omitted_calls() {
        let expected = Verdict { decision: Decision::LetThrough, blocked_call_weight: 4.0 };
        assert_eq!(decide_at_20_percent(u64::MAX, SampleStatus::SampledIfBlocked), Some(expected));
    }
}
