//! Runs `run`, `compare` and `tune` on a cluster, such as Spark, with the result of one process.
//!
//! The cluster only distributes tasks and shuffles their output. Implement [`Cluster`] and [`Dataset`], call
//! [`execute_task`] on the executors, and pass a [`DistributedLog`] to
//! [`Scenario::set_distributed_log`](crate::Scenario::set_distributed_log). Tasks and messages are opaque bytes, and
//! every process must have the same version of stopsell.

mod driver;
mod executor;
mod task;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stopsell_core::error::{ErrorKind, Result, ResultExt};
use stopsell_log::files;
pub use stopsell_log::reader::parts::LogPart;

pub(crate) use self::driver::ClusterRunner;
pub use self::executor::execute_task;

stopsell_core::declare_codes! {
    /// Spark could not run a task, as when an executor runs out of memory or has another version of stopsell. The
    /// message has Spark's reason.
    pub CLUSTER_FAILURE = "cluster_failure";
}

/// A log that only the executors of a cluster read.
#[derive(Clone, derive_more::Debug)]
pub struct DistributedLog {
    /// The log's path or table name, for reports.
    pub name: String,
    /// The maximum number of shards in a round.
    pub shard_count: u32,
    /// Keys that override those of the scenario's `log.csv`.
    pub csv_settings: BTreeMap<String, String>,
    /// Where the log is.
    #[debug(skip)]
    pub cluster: Arc<dyn Cluster>,
}

/// The executors that can read one log.
pub trait Cluster: Send + Sync {
    /// The columns of a table, with a dotted name for each field of a struct. Empty for files.
    fn list_columns(&self) -> Vec<String>;

    /// Executes `task` on each [`TaskInput::Part`] of the log. A table's other `columns` may be omitted.
    fn read_parts(&self, task: &[u8], columns: Option<&[String]>) -> Result<StageOutput>;
}

/// The messages that one stage left on the cluster. Dropping it frees them.
pub trait Dataset: Send + Sync {
    /// Moves the messages of each of `keys`, which are all the keys in use, to a partition of their own.
    fn group_by_key(&mut self, keys: &[u32]) -> Result<()>;

    /// Executes `task` on the [`TaskInput::Messages`] of each key in each partition.
    fn transform(&self, task: &[u8]) -> Result<StageOutput>;

    /// [`Self::transform`] for a task that has only a reply.
    fn collect(&self, task: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(self.transform(task)?.replies)
    }
}

/// The outputs of all tasks of one stage.
#[derive(derive_more::Debug)]
pub struct StageOutput {
    /// Each [`TaskOutput::reply`], in any order.
    pub replies: Vec<Vec<u8>>,
    /// All [`TaskOutput::messages`].
    #[debug(skip)]
    pub dataset: Box<dyn Dataset>,
}

/// The argument of [`execute_task`].
#[derive(Debug)]
pub enum TaskInput {
    /// A part of the log, with an index that increases in the log's order.
    Part(u64, LogPart),
    /// A key, with some or all of its messages in any order.
    Messages(u32, Vec<Vec<u8>>),
}

/// The result of [`execute_task`].
#[derive(Debug)]
pub struct TaskOutput {
    /// For the driver. It includes any diagnostic, so that the cluster does not retry a task on an invalid log.
    pub reply: Vec<u8>,
    /// For the next stage, each with its key.
    pub messages: Vec<(u32, Vec<u8>)>,
}

/// The files that one process would read for a file, directory or glob, in order.
pub fn list_log_files(path: &Path) -> Result<Vec<PathBuf>> {
    let files = files::find_input_files(&[path.to_owned()]).with_default_kind(ErrorKind::Log)?;
    Ok(files.into_iter().map(|file| file.path).collect())
}

/// Of the files in a directory of another file system, those that one process would read, in order.
pub fn select_log_files(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.retain(|path| files::is_data_path(path));
    paths.sort();
    paths
}
