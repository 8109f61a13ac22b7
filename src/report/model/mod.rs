//! Results as typed structs, which serialize to the JSON formats and are the input of every renderer.
//!
//! The serialized fields, in declaration order, are the keys that `docs/reports.md` and `docs/tuning.md` list. A field
//! marked `#[serde(skip)]` is context that only the other renderers use.

pub mod audit;
pub mod backtest;
pub mod blocklist;
pub mod changes;
pub mod explain;
pub mod forecast;
pub mod gates;
pub mod header;
pub mod incidents;
pub mod plan;
pub mod recommendation;
pub mod rule_set;
pub mod tuning;
pub mod values;
