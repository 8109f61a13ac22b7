//! Adapts a Python `DistributedLog` to the library's cluster traits, and runs tasks on its executors.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use stopsell::cluster::{self, CLUSTER_FAILURE, Cluster, Dataset, DistributedLog, LogPart, StageOutput, TaskInput};

use crate::errors::OrRaise;
use crate::frame::Frame;
use crate::worker::Worker;

/// The reply, and the messages with their keys.
type TaskOutput = (Vec<u8>, Vec<(u32, Vec<u8>)>);

struct PythonCluster {
    log: Py<PyAny>,
    columns: Vec<String>,
}

struct PythonDataset(Py<PyAny>);

pub fn to_distributed_log(log: &Bound<'_, PyAny>) -> PyResult<DistributedLog> {
    Ok(DistributedLog {
        name: log.getattr("name")?.extract()?,
        shard_count: log.getattr("shard_count")?.extract()?,
        csv_settings: log.getattr("csv_settings")?.extract()?,
        cluster: Arc::new(PythonCluster { log: log.clone().unbind(), columns: log.getattr("columns")?.extract()? }),
    })
}

fn call_method<T>(
    object: &Py<PyAny>,
    name: &str,
    arguments: impl for<'py> PyCallArgs<'py>,
    convert: impl FnOnce(Bound<'_, PyAny>) -> PyResult<T>,
) -> stopsell::Result<T> {
    Python::attach(|py| {
        let result = object.bind(py).call_method1(name, arguments).and_then(convert);
        result.map_err(|error| stopsell::Error::from_code(CLUSTER_FAILURE, error.to_string()))
    })
}

fn to_byte_vectors(items: Vec<PyBackedBytes>) -> Vec<Vec<u8>> {
    items.into_iter().map(|bytes| bytes.to_vec()).collect()
}

fn to_stage_output(output: Bound<'_, PyAny>) -> PyResult<StageOutput> {
    let (replies, dataset) = output.extract()?;
    Ok(StageOutput { replies: to_byte_vectors(replies), dataset: Box::new(PythonDataset(dataset)) })
}

impl Cluster for PythonCluster {
    fn list_columns(&self) -> Vec<String> {
        self.columns.clone()
    }

    fn read_parts(&self, task: &[u8], columns: Option<&[String]>) -> stopsell::Result<StageOutput> {
        call_method(&self.log, "read_parts", (task, columns), to_stage_output)
    }
}

impl Dataset for PythonDataset {
    fn group_by_key(&mut self, keys: &[u32]) -> stopsell::Result<()> {
        call_method(&self.0, "group_by_key", (keys,), |_| Ok(()))
    }

    fn transform(&self, task: &[u8]) -> stopsell::Result<StageOutput> {
        call_method(&self.0, "transform", (task,), to_stage_output)
    }

    fn collect(&self, task: &[u8]) -> stopsell::Result<Vec<Vec<u8>>> {
        call_method(&self.0, "collect", (task,), |replies| Ok(to_byte_vectors(replies.extract()?)))
    }
}

impl Drop for PythonDataset {
    fn drop(&mut self) {
        // This fails only if the session has ended, which has freed the data.
        _ = call_method(&self.0, "release", (), |_| Ok(()));
    }
}

#[derive(FromPyObject)]
pub enum PartArgument<'py> {
    Frame(Bound<'py, Frame>),
    /// The file's name in the log, and its local path.
    File(PathBuf, PathBuf),
}

fn execute_task(py: Python<'_>, task: &[u8], input: TaskInput, worker: &Worker) -> PyResult<TaskOutput> {
    worker.run_task(py, |_| cluster::execute_task(task, input)).map(|output| (output.reply, output.messages))
}

#[pyfunction]
pub fn read_part(
    py: Python<'_>,
    task: &[u8],
    index: u64,
    part: PartArgument<'_>,
    worker: &Worker,
) -> PyResult<TaskOutput> {
    let part = match part {
        PartArgument::Frame(frame) => LogPart::Frame(frame.get().0.clone()),
        PartArgument::File(name, path) => LogPart::File { name, path },
    };
    execute_task(py, task, TaskInput::Part(index, part), worker)
}

#[pyfunction]
pub fn process_messages(
    py: Python<'_>,
    task: &[u8],
    key: u32,
    messages: Vec<PyBackedBytes>,
    worker: &Worker,
) -> PyResult<TaskOutput> {
    execute_task(py, task, TaskInput::Messages(key, to_byte_vectors(messages)), worker)
}

/// The paths are strings, here and in `select_log_files`, because `pathlib` would normalize a URI.
#[pyfunction]
pub fn list_log_files(path: PathBuf) -> PyResult<Vec<std::ffi::OsString>> {
    Ok(cluster::list_log_files(&path).or_raise()?.into_iter().map(PathBuf::into_os_string).collect())
}

#[pyfunction]
pub fn select_log_files(paths: Vec<PathBuf>) -> Vec<std::ffi::OsString> {
    cluster::select_log_files(paths).into_iter().map(PathBuf::into_os_string).collect()
}
