//! Runs long tasks on a thread pool, with the GIL released.
//!
//! Python runs signal handlers only on its main thread, so the calling thread polls for Ctrl-C and forwards progress
//! every `POLL_INTERVAL`. A cancelled task unwinds at its next progress report or call to a Python rule.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadBuilder, ThreadPool, ThreadPoolBuilder};
use stopsell::Progress;

use crate::errors::OrRaise;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Shared by all the threads of one call, and by its Python rules.
#[derive(Default)]
pub struct CancellationToken {
    is_cancelled: AtomicBool,
    /// The first exception, which the call raises.
    cause: Mutex<Option<PyErr>>,
}

impl CancellationToken {
    pub fn cancel(&self, cause: PyErr) {
        self.cause.lock().expect("no thread panics while it holds the lock").get_or_insert(cause);
        self.is_cancelled.store(true, Ordering::Relaxed);
    }

    /// Unlike a panic, `resume_unwind` prints nothing.
    pub fn unwind_if_cancelled(&self) {
        if self.is_cancelled.load(Ordering::Relaxed) {
            resume_unwind(Box::new(()));
        }
    }

    fn take_cause(&self) -> Option<PyErr> {
        self.cause.lock().expect("no thread panics while it holds the lock").take()
    }
}

#[derive(Clone, Default)]
struct WorkerProgress {
    name: String,
    completed_units: u64,
    total_units: u64,
}

/// The thread count, progress callback and cancellation token of one call from Python.
#[pyclass(frozen, module = "stopsell._native")]
pub struct Worker {
    /// 0 means one thread per core.
    thread_count: usize,
    on_progress: Option<Py<PyAny>>,
    stage: Mutex<WorkerProgress>,
    pub cancellation_token: Arc<CancellationToken>,
}

#[pymethods]
impl Worker {
    #[new]
    fn new(threads: usize, on_progress: Option<Py<PyAny>>) -> Self {
        Self { thread_count: threads, on_progress, stage: Mutex::default(), cancellation_token: Arc::default() }
    }
}

impl Worker {
    /// The thread pool lives only for this call, because its threads would not survive a later `fork`.
    pub fn run_task<T: Send>(
        &self,
        py: Python<'_>,
        task: impl FnOnce(&dyn Progress) -> stopsell::Result<T> + Send,
    ) -> PyResult<T> {
        // Each thread keeps its Python thread state, which would otherwise be recreated for every call to a rule.
        let run_with_thread_state = |thread: ThreadBuilder| Python::attach(|py| py.detach(|| thread.run()));
        let create_pool_builder = || ThreadPoolBuilder::new().num_threads(self.thread_count);
        let task_result = py.detach(|| {
            catch_unwind(AssertUnwindSafe(|| {
                create_pool_builder().build_scoped(run_with_thread_state, |pool| self.run_and_poll(pool, task))
            }))
        });
        match (self.cancellation_token.take_cause(), task_result) {
            (Some(cause), _) => Err(cause),
            (None, Ok(Ok(result))) => result.or_raise(),
            (None, Ok(Err(error))) => Err(PyRuntimeError::new_err(format!("cannot start the thread pool: {error}"))),
            (None, Err(panic)) => resume_unwind(panic),
        }
    }

    fn run_and_poll<T: Send>(&self, pool: &ThreadPool, task: impl FnOnce(&dyn Progress) -> T + Send) -> T {
        let (sender, receiver) = channel();
        // If the task unwinds, so does the scope.
        let result = pool.in_place_scope(|scope| {
            scope.spawn(move |_| _ = sender.send(task(self)));
            loop {
                match receiver.recv_timeout(POLL_INTERVAL) {
                    Err(RecvTimeoutError::Timeout) => self.poll_signals_and_progress(),
                    received => break received,
                }
            }
        });
        result.expect("a task that returns sends its result")
    }

    fn poll_signals_and_progress(&self) {
        let WorkerProgress { name, completed_units, total_units } = self.lock_stage().clone();
        let poll_result = Python::attach(|py| {
            py.check_signals()?;
            let on_progress = self.on_progress.as_ref().filter(|_| !name.is_empty());
            on_progress
                .map(|on_progress| on_progress.call1(py, (name, completed_units, total_units)).map(drop))
                .transpose()
        });
        if let Err(cause) = poll_result {
            self.cancellation_token.cancel(cause);
        }
    }

    fn lock_stage(&self) -> std::sync::MutexGuard<'_, WorkerProgress> {
        self.stage.lock().expect("no thread panics while it holds the lock")
    }
}

impl Progress for Worker {
    fn stage(&self, name: &str, total: u64) {
        self.cancellation_token.unwind_if_cancelled();
        *self.lock_stage() = WorkerProgress { name: name.to_owned(), completed_units: 0, total_units: total };
    }

    fn advance(&self, units: u64) {
        self.cancellation_token.unwind_if_cancelled();
        self.lock_stage().completed_units += units;
    }
}
