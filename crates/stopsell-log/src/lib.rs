//! Reads a transaction log into compact rows in time order, and checks the data.
//!
//! Programs should depend on `stopsell`, which re-exports the stable paths. Each module uses only those in earlier
//! items of this list:
//!
//! 1. [`frame`], [`preset`], [`progress`], [`simulate`], [`skipped_rows`], [`nearly_sorted`], [`memory`] and `attempt_list`.
//! 2. [`source`] holds the settings of a log.
//! 3. [`files`] resolves paths to input files.
//! 4. [`mod@format`] decodes one file into chunks of columns.
//! 5. [`input`] scans all files in parallel, as one table.
//! 6. [`store`] holds the rows, and [`simulation_output`] writes a simulated log.
//! 7. `currency` and `outcome` interpret those columns.
//! 8. [`checks`] rejects content that would make the results wrong.
//! 9. `repairs` modifies the rows as the settings ask.
//! 10. [`reader`] parses the cells, and runs the checks and repairs.

#![forbid(unsafe_code)]

mod attempt_list;
pub mod checks;
mod currency;
pub mod files;
pub mod format;
pub mod frame;
pub mod input;
pub mod memory;
pub mod nearly_sorted;
mod outcome;
pub mod preset;
pub mod progress;
pub mod reader;
mod repairs;
pub mod simulate;
pub mod simulation_output;
pub mod skipped_rows;
pub mod source;
pub mod store;
#[cfg(test)]
mod test_support;
