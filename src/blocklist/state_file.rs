//! The file that keeps a job's state between runs. It is locked while in use, and replaced atomically.

use std::fs::{self, DirEntry, File};
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use stopsell_core::error::{Context, Result};

/// `AtomicWriteFile` stages `name` in `.name.` followed by this many random letters and digits.
const TEMPORARY_SUFFIX_LENGTH: usize = 6;

/// While this is open, any other job that opens the same path waits.
pub struct StateFile {
    path: PathBuf,
    /// A separate file, because the state file is replaced. The system releases the lock however the process ends.
    /// During a write, the file contains the suffix of the temporary file.
    lock_file: File,
}

impl StateFile {
    pub fn open(path: &Path) -> Result<Self> {
        // Symbolic links are resolved, so that two paths to one state file share one lock.
        let path = path.canonicalize().unwrap_or(path.to_owned());
        let directory = get_parent_directory(&path);
        fs::create_dir_all(directory).file_context(&path)?;
        let lock_path = directory.join(format_sibling_prefix(&path) + "lock");
        let lock_file =
            File::options().create(true).truncate(false).read(true).write(true).open(lock_path).file_context(&path)?;
        lock_file.lock().file_context(&path)?;
        Ok(Self { path, lock_file })
    }

    /// Returns `None` if the file is absent, or is empty as `touch` and `mktemp` leave it.
    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        match fs::read(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            result => Ok(Some(result.file_context(&self.path)?).filter(|bytes| !bytes.is_empty())),
        }
    }

    /// Replaces the file's contents, and keeps its permissions.
    pub fn replace(&self, state: &[u8]) -> Result<()> {
        let write_state = || {
            let mut file = self.start_write()?;
            file.write_all(state)?;
            file.commit()?;
            self.lock_file.set_len(0)
        };
        write_state().file_context(&self.path)
    }

    /// Removes the temporary file of a killed run, and creates a new one.
    ///
    /// A user's file, such as `.name.backup`, can have the name of a temporary file. A file is therefore removed only
    /// if the lock file has its suffix, or if it is empty, as it is until that suffix has been recorded.
    fn start_write(&self) -> io::Result<AtomicWriteFile> {
        let is_empty = |entry: &DirEntry| entry.metadata().is_ok_and(|metadata| metadata.len() == 0);
        let mut lock_file = &self.lock_file;
        let mut recorded_suffix = Vec::new();
        lock_file.rewind()?;
        lock_file.read_to_end(&mut recorded_suffix)?;
        for (suffix, entry) in self.list_temporary_files()? {
            if suffix.as_bytes() == recorded_suffix || is_empty(&entry) {
                // A file that cannot be removed must not stop the job.
                _ = fs::remove_file(entry.path());
            }
        }
        let file = AtomicWriteFile::open(&self.path)?;
        if let Some((suffix, _)) = self.list_temporary_files()?.into_iter().find(|(_, entry)| is_empty(entry)) {
            lock_file.rewind()?;
            lock_file.write_all(suffix.as_bytes())?;
        }
        Ok(file)
    }

    /// The files that are named like a temporary file of the state file, each with its suffix.
    fn list_temporary_files(&self) -> io::Result<Vec<(String, DirEntry)>> {
        let prefix = format_sibling_prefix(&self.path);
        let mut files = Vec::new();
        for entry in fs::read_dir(get_parent_directory(&self.path))?.flatten() {
            if let Some(suffix) = entry.file_name().to_string_lossy().strip_prefix(&prefix)
                && suffix.len() == TEMPORARY_SUFFIX_LENGTH
                && suffix.bytes().all(|byte| byte.is_ascii_alphanumeric())
            {
                files.push((suffix.to_owned(), entry));
            }
        }
        Ok(files)
    }
}

fn get_parent_directory(path: &Path) -> &Path {
    path.parent().filter(|directory| *directory != Path::new("")).unwrap_or(Path::new("."))
}

/// The leading dot hides the lock file and temporary files, so that they are never read as part of a log.
fn format_sibling_prefix(path: &Path) -> String {
    format!(".{}.", path.file_name().unwrap_or_default().display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interrupted_writes_keep_the_state_and_leave_no_files_after_the_next_write() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state");
        fs::write(&path, "old").unwrap();
        fs::write(directory.path().join(".state.backup"), "a user's file").unwrap();
        // A kill skips the destructor, either before or after the suffix is recorded.
        for _ in 0..2 {
            let mut file = StateFile::open(&path).unwrap().start_write().unwrap();
            file.write_all(b"partial").unwrap();
            std::mem::forget(file);
            std::mem::forget(AtomicWriteFile::open(&path).unwrap());
        }
        let state_file = StateFile::open(&path).unwrap();
        assert_eq!(state_file.read().unwrap().unwrap(), b"old");
        state_file.replace(b"new").unwrap();
        assert_eq!(state_file.read().unwrap().unwrap(), b"new");
        let mut names = Vec::from_iter(fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().file_name()));
        names.sort();
        assert_eq!(names, [".state.backup", ".state.lock", "state"]);
    }

    #[cfg(unix)]
    #[test]
    fn replacement_keeps_the_permissions() {
        use std::os::unix::fs::PermissionsExt;

        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("state");
        File::create(&path).unwrap().set_permissions(fs::Permissions::from_mode(0o640)).unwrap();
        StateFile::open(&path).unwrap().replace(b"new").unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o640);
    }
}
