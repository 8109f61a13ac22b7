//! Which providers could have served a transaction: those that sell its hotel, minus those that a rule set blocks.
//!
//! These types are keyed by [`StableHash`](crate::metrics::stable_hash::StableHash) and do not borrow the log. A
//! hotel's providers may be in different shards, so the results of shards are merged before they are queried.

mod available_totals;
mod block_index;
mod coverage;
mod interval_set;
mod interval_summary;
mod partial_key;
mod provider_availability;
mod segments;
mod stranded;
mod unavailability;

pub use self::available_totals::{AvailabilityQuery, AvailableTotals};
pub use self::block_index::{BlockId, BlockIndex, group_blocks_by_rule};
pub use self::coverage::{CoverageInputs, CoverageMetrics};
pub use self::partial_key::PartialKeyResolver;
pub use self::provider_availability::{AvailabilityWindow, ProviderActivity, ProviderAvailability};
