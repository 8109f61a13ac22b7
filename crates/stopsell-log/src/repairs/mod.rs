//! The modifications of a scanned log that its settings ask for. Unlike a check, a repair never rejects the content.

pub mod aggregated_rows;
pub mod decisions;
pub mod duplicate_ids;
pub mod missing_hotels;
pub mod overlaps;
pub mod revenue;
