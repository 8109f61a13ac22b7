//! The result types of the commands.

use std::fmt::Display;
use std::path::PathBuf;

use pyo3::prelude::*;
use stopsell::Overwrite;
use stopsell::init::{self, InitOptions};

use crate::errors::{OrRaise, to_value_error};
use crate::frame::Frame;
use crate::scenario::LogArgument;
use crate::worker::Worker;

/// A result in the command line's text and JSON formats.
#[pyclass(frozen, get_all, module = "stopsell._native")]
pub struct Printed {
    text: String,
    json: String,
}

impl Printed {
    pub fn new(result: impl Display, json: serde_json::Result<String>) -> PyResult<Self> {
        Ok(Self { text: result.to_string(), json: json.map_err(to_value_error)? })
    }
}

fn to_overwrite_policy(force: bool) -> Overwrite {
    if force { Overwrite::Anything } else { Overwrite::OwnFiles }
}

#[pyclass(frozen, module = "stopsell._native")]
pub struct Backtest(pub stopsell::Backtest);

#[pymethods]
impl Backtest {
    fn printed(&self) -> PyResult<Printed> {
        Printed::new(&self.0, serde_json::to_string(&self.0))
    }

    fn headline(&self) -> String {
        self.0.headline()
    }

    fn passed(&self) -> Option<bool> {
        self.0.passed()
    }

    fn differences(&self) -> Vec<String> {
        self.0.differences().to_vec()
    }

    fn markdown(&self) -> String {
        self.0.to_markdown()
    }

    fn junit(&self) -> PyResult<String> {
        self.0.to_junit().or_raise()
    }

    fn table(&self) -> Frame {
        Frame(self.0.table().to_frame())
    }

    fn blocks(&self, py: Python<'_>) -> Frame {
        Frame(py.detach(|| self.0.blocks_frame()))
    }

    fn incidents(&self) -> Frame {
        Frame(self.0.incidents().to_frame())
    }

    fn changes(&self) -> Frame {
        Frame(self.0.changes().to_frame())
    }

    /// The frame, and the message of its warning.
    fn decisions(&self, py: Python<'_>, worker: &Worker) -> PyResult<Option<(Frame, Option<String>)>> {
        worker.run_task(py, |progress| {
            let export = self.0.decisions().map(|decisions| decisions.to_frame(progress)).transpose()?;
            Ok(export.map(|(frame, warning)| (Frame(frame), warning.map(|warning| warning.message))))
        })
    }

    fn picture(&self, py: Python<'_>, worker: &Worker) -> PyResult<Vec<u8>> {
        worker.run_task(py, |_| self.0.picture())
    }

    fn save(&self, py: Python<'_>, output_directory: PathBuf, force: bool, worker: &Worker) -> PyResult<Vec<PathBuf>> {
        worker.run_task(py, |_| self.0.save(output_directory, to_overwrite_policy(force)))
    }
}

#[pyclass(frozen, module = "stopsell._native")]
pub struct Tuning(pub stopsell::Tuning);

#[pymethods]
impl Tuning {
    fn printed(&self) -> PyResult<Printed> {
        Printed::new(&self.0, serde_json::to_string(&self.0))
    }

    fn pick_yaml(&self) -> Option<String> {
        self.0.pick_yaml()
    }

    fn markdown(&self) -> String {
        self.0.to_markdown()
    }

    fn table(&self) -> Frame {
        Frame(self.0.table().to_frame())
    }

    fn candidates(&self, py: Python<'_>) -> Frame {
        Frame(py.detach(|| self.0.candidates().to_frame()))
    }

    fn picture(&self, py: Python<'_>, worker: &Worker) -> PyResult<Vec<u8>> {
        worker.run_task(py, |_| self.0.picture())
    }

    fn save(&self, py: Python<'_>, output_directory: PathBuf, force: bool, worker: &Worker) -> PyResult<Vec<PathBuf>> {
        worker.run_task(py, |_| self.0.save(output_directory, to_overwrite_policy(force)))
    }
}

#[pyclass(frozen, module = "stopsell._native")]
pub struct Draft(init::Draft);

#[pymethods]
impl Draft {
    #[new]
    fn new(
        py: Python<'_>,
        log: LogArgument<'_>,
        name: &str,
        option_values: Vec<(String, String)>,
        worker: &Worker,
    ) -> PyResult<Self> {
        let mut options = InitOptions::default();
        for (option, value) in option_values {
            options.set_option(&option, &value).or_raise()?;
        }
        let draft = match log {
            LogArgument::Paths(paths) => {
                worker.run_task(py, |progress| init::Draft::from_files(&paths, name, &options, progress))
            }
            LogArgument::Frame(frame) => {
                let frame = frame.get().0.clone();
                worker.run_task(py, |progress| init::Draft::from_frame(frame, name, &options, progress))
            }
        };
        draft.map(Self)
    }

    fn printed(&self) -> PyResult<Printed> {
        Printed::new(&self.0, serde_json::to_string(&self.0.settings))
    }

    fn columns(&self) -> Vec<(&str, Option<&str>)> {
        self.0.columns.iter().map(|assignment| (assignment.role.as_str(), assignment.column.as_deref())).collect()
    }

    fn files(&self) -> Vec<(PathBuf, String)> {
        self.0.files.clone()
    }

    fn save(&self) -> PyResult<()> {
        self.0.save().or_raise()
    }
}
