//! Produces the log of a [`Simulation`], in memory or as a file.

use std::path::Path;

use serde_json::{Value, json};
use stopsell_core::config::codes::MISSING_SETTING;
use stopsell_core::declare_codes;
use stopsell_core::error::{Result, bail};
use stopsell_log::frame::Frame;
use stopsell_log::progress::Progress;
use stopsell_log::simulate::Simulation;
use stopsell_log::simulation_output;
use stopsell_log::source::LogOrigin;

use crate::report::{Overwrite, atomic_output, frames};
use crate::scenario::Scenario;

declare_codes! {
    /// The path for a simulated log already exists. Choose another path, or enable overwriting.
    LOG_FILE_EXISTS = "log_file_exists";
}

/// Parses the settings of a scenario's `log.simulate`.
pub fn parse_settings(settings: &Value) -> Result<Simulation> {
    match Scenario::from_settings(&json!({ "log": { "simulate": settings } }))?.source.origin {
        LogOrigin::Simulated(simulation) => Ok(simulation),
        _ => bail!(MISSING_SETTING, "the settings of a simulation must be a map, got {settings}"),
    }
}

/// Generates the log in memory.
pub fn generate_frame(simulation: &Simulation, progress: &dyn Progress) -> Result<Frame> {
    let input = simulation_output::open_input(simulation)?;
    let mut batches = Vec::new();
    simulation_output::scan_arrays(&input, progress, |arrays| {
        batches.push(frames::build_record_batch(input.header.iter().cloned().zip(arrays)));
        Ok(())
    })?;
    Frame::from_batches(batches)
}

/// Writes the log to a `.csv`, `.csv.gz` or `.parquet` file, as `stopsell simulate` does.
pub fn write_log(
    simulation: &Simulation,
    path: impl AsRef<Path>,
    overwrite: Overwrite,
    progress: &dyn Progress,
) -> Result<()> {
    let path = path.as_ref();
    if path.exists() && overwrite != Overwrite::Anything {
        bail!(LOG_FILE_EXISTS, "{}: the file exists, and overwriting is not enabled", path.display());
    }
    atomic_output::write_file_atomically(path, |writer| {
        simulation_output::write_log(simulation, path, writer, progress)
    })
}
