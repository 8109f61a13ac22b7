//! Replaces a single file atomically and durably.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use stopsell_core::error::{Context, Result};
use stopsell_core::lock::lock_ignoring_poison;

use super::{TEMPORARY_PATHS, lock_directory};

/// Calls `write_content` on a temporary file, renames that to `path`, and syncs the directory. On failure, `path` is
/// unchanged. A symbolic link is followed, and a device or pipe is written directly.
pub fn write_file_atomically(
    path: &Path,
    write_content: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
) -> Result<()> {
    let write_buffered = |file: &File| {
        let mut writer = BufWriter::new(file);
        write_content(&mut writer)?;
        writer.flush().file_context(path)
    };
    if path.exists() && !path.is_file() {
        return write_buffered(&File::create(path).file_context(path)?);
    }
    let target = &path.canonicalize().unwrap_or(path.to_owned());
    let directory = target.parent().filter(|parent| !parent.is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(directory).file_context(directory)?;
    let (_registration, file) = open_temporary_file(directory, target).file_context(path)?;
    write_buffered(file.as_file())?;
    file.commit().file_context(path)
}

pub fn write_bytes_atomically(path: &Path, content: &[u8]) -> Result<()> {
    write_file_atomically(path, |output| output.write_all(content).file_context(path))
}

/// Keeps the path of a temporary file in [`TEMPORARY_PATHS`] until it is dropped.
struct CleanupRegistration(Option<PathBuf>);

impl Drop for CleanupRegistration {
    fn drop(&mut self) {
        if let Some(path) = &self.0 {
            lock_ignoring_poison(&TEMPORARY_PATHS).remove(path);
        }
    }
}

/// Opens the temporary file for `target`, and registers it for removal on a signal.
///
/// With Linux's `O_TMPFILE` the file has no name, and the kernel removes it. Elsewhere it is `.NAME.XXXXXX`, with a
/// random suffix that `atomic-write-file` does not expose, so it is found by listing `directory` before and after.
fn open_temporary_file(directory: &Path, target: &Path) -> io::Result<(CleanupRegistration, AtomicWriteFile)> {
    let prefix = format!(".{}.", target.file_name().unwrap_or_default().display());
    let list_matching_paths = || -> BTreeSet<PathBuf> {
        let entries = fs::read_dir(directory).into_iter().flatten().flatten();
        let matching_entries = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
        matching_entries.map(|entry| entry.path()).collect()
    };
    let mut options = AtomicWriteFile::options();
    // Preserving the owner fails for a root user without `CAP_CHOWN`, as in some containers.
    #[cfg(unix)]
    atomic_write_file::unix::OpenOptionsExt::preserve_owner(&mut options, false);

    let _directory_lock = lock_directory(directory);
    let mut temporary_paths = lock_ignoring_poison(&TEMPORARY_PATHS);
    let existing_paths = list_matching_paths();
    let file = options.open(target)?;
    let temporary_path = list_matching_paths().difference(&existing_paths).next().cloned();
    temporary_paths.extend(temporary_path.clone());
    Ok((CleanupRegistration(temporary_path), file))
}

#[cfg(test)]
mod tests {
    use stopsell_core::error::Error;

    use super::*;

    #[test]
    fn failed_write_keeps_previous_content_and_leaves_no_temporary_file() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("new/decisions.csv");
        write_bytes_atomically(&path, b"previous").unwrap();
        let result = write_file_atomically(&path, |output| {
            output.write_all(&[0; 100_000]).unwrap();
            Err(Error::new("interrupted"))
        });
        assert!(result.is_err());
        assert_eq!(fs::read(&path).unwrap(), b"previous");
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
    }

    #[cfg(unix)]
    #[test]
    fn symbolic_link_is_followed() {
        let directory = tempfile::tempdir().unwrap();
        let [target, link] = ["target", "link"].map(|name| directory.path().join(name));
        fs::write(&target, "previous").unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();
        write_bytes_atomically(&link, b"current").unwrap();
        assert!(link.is_symlink());
        assert_eq!(fs::read(&target).unwrap(), b"current");
    }
}
