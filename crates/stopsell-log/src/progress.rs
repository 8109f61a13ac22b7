//! Progress reporting for long operations, independent of any terminal.

/// Receives the progress of a long operation. Both methods do nothing by default.
///
/// To cancel the operation, unwind from either method with [`std::panic::resume_unwind`], and catch that around the
/// call. No file is left partly written.
pub trait Progress: Sync {
    /// Starts a stage with `total` units of work, or 0 if the total is unknown.
    fn stage(&self, _name: &str, _total: u64) {}

    /// Reports that `units` more units of the current stage are complete.
    fn advance(&self, _units: u64) {}
}

/// Ignores progress.
#[derive(Debug)]
pub struct Silent;

impl Progress for Silent {}
