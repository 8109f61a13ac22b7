//! Writes output so that neither a failure nor a signal leaves a partial file or report.

mod directory;
mod file;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use stopsell_core::lock::lock_ignoring_poison;

pub use self::directory::{OUTPUT_CONFLICT, Overwrite, publish_files};
pub use self::file::{write_bytes_atomically, write_file_atomically};

/// This process's staging directories and temporary files. Holding the lock defers [`clean_up_and_exit`].
static TEMPORARY_PATHS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// Takes an advisory lock on `directory`, waiting for other processes. `None` if the file system has no such locks.
fn lock_directory(directory: &Path) -> Option<File> {
    File::open(directory).ok().filter(|handle| handle.lock().is_ok())
}

/// Handles a termination signal: waits for a report's renames to finish, removes the temporary paths, and calls `exit`.
pub fn clean_up_and_exit(exit: impl FnOnce()) {
    let temporary_paths = lock_ignoring_poison(&TEMPORARY_PATHS);
    for path in &*temporary_paths {
        if path.is_dir() {
            // Renaming the directory first stops other threads from creating files in it during the removal.
            let renamed_path = path.with_added_extension("removed");
            _ = fs::rename(path, &renamed_path).and_then(|()| fs::remove_dir_all(&renamed_path));
        } else {
            _ = fs::remove_file(path);
        }
    }
    exit();
}
