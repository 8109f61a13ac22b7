//! `stopsell._native`: bindings to the library's public API. The Python package adds defaults and docstrings.
//!
//! Settings arrive as JSON and tables as Arrow C streams, so the library's parsers validate both.

mod cluster;
mod errors;
mod frame;
mod results;
mod rule;
mod scenario;
mod service;
mod worker;

use pyo3::prelude::*;

/// The binary's allocator. Its huge pages avoid most of the page faults of a large log.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::cluster::{list_log_files, process_messages, read_part, select_log_files};
    use crate::errors::OrRaise;
    #[pymodule_export]
    use crate::frame::Frame;
    #[pymodule_export]
    use crate::results::{Backtest, Draft, Printed, Tuning};
    #[pymodule_export]
    use crate::rule::{Attempt, Batch, Outcome};
    #[pymodule_export]
    use crate::scenario::Scenario;
    #[pymodule_export]
    use crate::service::{BlocklistClient, Live, Permit, Rules};
    #[pymodule_export]
    use crate::worker::Worker;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the command line as the process's entry point, with its signal handlers, and returns its exit status.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| stopsell::cli::main(arguments))
    }

    /// [`main`] for the driver of a `DistributedLog`. Returns the exit status, stdout and stderr.
    #[pyfunction]
    fn main_on_cluster(
        py: Python<'_>,
        arguments: Vec<OsString>,
        log: &Bound<'_, PyAny>,
    ) -> PyResult<(u8, String, String)> {
        let log = crate::cluster::to_distributed_log(log)?;
        let output = py.detach(|| stopsell::cli::run_on_cluster(arguments, log));
        Ok((output.exit_code, output.stdout, output.stderr))
    }

    #[pyfunction]
    fn simulate(py: Python<'_>, settings: &str, worker: &Worker) -> PyResult<Frame> {
        let simulation = stopsell::simulate::parse_settings(&crate::scenario::parse_json(settings)?).or_raise()?;
        worker.run_task(py, |progress| stopsell::simulate::generate_frame(&simulation, progress)).map(Frame)
    }

    /// Converts a scenario or rule file that stopsell generated to JSON.
    #[pyfunction]
    fn yaml_to_json(yaml: &str) -> PyResult<String> {
        Ok(serde_yaml::from_str::<serde_json::Value>(yaml).map_err(crate::errors::to_value_error)?.to_string())
    }
}
