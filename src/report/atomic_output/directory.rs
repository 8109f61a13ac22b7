//! Replaces the files of a report directory as a unit, without overwriting a file that stopsell did not write.
//!
//! Files are written to a staging directory inside the report directory, and then renamed. Two locks make the renames
//! one unit: the directory lock excludes other processes, and [`TEMPORARY_PATHS`] defers this process's signal handler.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use stopsell_core::declare_codes;
use stopsell_core::error::{Context, Result, bail};
use stopsell_core::lock::lock_ignoring_poison;

use super::{TEMPORARY_PATHS, lock_directory};
use crate::report::ReportFiles;

declare_codes! {
    /// The report directory has a file with the name of a report file, and stopsell did not write it, or it was edited
    /// afterwards. Move the file, choose another directory with `--out`, or overwrite it with `--force`
    /// (`Overwrite::Anything` in Rust, `force=True` in Python).
    pub OUTPUT_CONFLICT = "output_conflict";
}

const STAGING_PREFIX: &str = ".stopsell-staging-";

/// Which existing files a save may replace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Overwrite {
    /// Only the unmodified files of an earlier report.
    #[default]
    OwnFiles,
    /// Any file with the name of a report file, as `--force` does.
    Anything,
}

/// The name and content hash of each file that one command wrote to a report directory.
///
/// It is stored in `.stopsell-COMMAND`, as `NAME XXH3` lines. That format is fixed, so that the reports of earlier
/// releases are recognized.
struct Manifest(BTreeSet<(String, String)>);

impl Manifest {
    fn build_entry(name: &str, content: &[u8]) -> (String, String) {
        (name.to_owned(), format!("{:016x}", xxhash_rust::xxh3::xxh3_64(content)))
    }

    /// An unreadable manifest is empty. An entry that is a path, and not a file name, is ignored.
    fn read(path: &Path) -> Self {
        let text = fs::read_to_string(path).unwrap_or_default();
        let entries = text
            .lines()
            .filter_map(|line| line.split_once(' '))
            .filter(|(name, _)| Path::new(name).file_name() == Some(name.as_ref()));
        Self(entries.map(|(name, hash)| (name.to_owned(), hash.to_owned())).collect())
    }

    fn to_text(&self) -> String {
        self.0.iter().map(|(name, hash)| format!("{name} {hash}\n")).collect()
    }

    /// Whether `name` in `directory` is a regular file with the recorded hash.
    fn matches_file(&self, directory: &Path, name: &str) -> bool {
        let path = directory.join(name);
        !path.is_symlink() && fs::read(path).is_ok_and(|content| self.0.contains(&Self::build_entry(name, &content)))
    }
}

/// A directory for unpublished files. It is locked while in use, so an unlocked one was left by a killed process.
struct StagingDirectory {
    directory: tempfile::TempDir,
    _lock: Option<File>,
}

impl StagingDirectory {
    /// Also removes stale staging directories. The caller must hold the lock on `parent`, so that no other process is
    /// between creating its staging directory and locking it.
    fn new(parent: &Path) -> Result<Self> {
        for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
            let is_staging = entry.file_name().to_string_lossy().starts_with(STAGING_PREFIX);
            if is_staging && File::open(entry.path()).is_ok_and(|handle| handle.try_lock().is_ok()) {
                _ = fs::remove_dir_all(entry.path());
            }
        }
        let mut temporary_paths = lock_ignoring_poison(&TEMPORARY_PATHS);
        let directory = tempfile::Builder::new().prefix(STAGING_PREFIX).tempdir_in(parent).file_context(parent)?;
        temporary_paths.insert(directory.path().to_owned());
        Ok(Self { _lock: lock_directory(directory.path()), directory })
    }

    fn get_file_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

impl Drop for StagingDirectory {
    fn drop(&mut self) {
        // The lock spans both steps, so that the signal handler never sees a directory that exists and is unregistered.
        let mut temporary_paths = lock_ignoring_poison(&TEMPORARY_PATHS);
        _ = fs::remove_dir_all(self.directory.path());
        temporary_paths.remove(self.directory.path());
    }
}

/// Replaces the files that `command` last wrote to `directory` by `files`, and returns their paths.
pub fn publish_files(
    directory: &Path,
    command: &str,
    files: &ReportFiles,
    overwrite: Overwrite,
) -> Result<Vec<PathBuf>> {
    fs::create_dir_all(directory).file_context(directory)?;
    let _directory_lock = lock_directory(directory);
    let manifest_name = format!(".stopsell-{command}");
    let manifest_path = directory.join(&manifest_name);
    let old_manifest = Manifest::read(&manifest_path);
    let new_manifest = Manifest(files.iter().map(|(name, content)| Manifest::build_entry(name, content)).collect());
    // Both commands write `summary.png`, so each may replace the other's.
    let manifests = ["run", "tune"].map(|command| Manifest::read(&directory.join(format!(".stopsell-{command}"))));
    let old_names = old_manifest.0.iter().map(|(name, _)| name.as_str());
    let mut removed_names: BTreeSet<&str> =
        old_names.filter(|name| old_manifest.matches_file(directory, name)).collect();
    for (name, _) in files.iter().filter(|(name, _)| directory.join(name).symlink_metadata().is_ok()) {
        let path = directory.join(name);
        let is_replaceable = overwrite == Overwrite::Anything
            || removed_names.contains(name.as_str())
            || new_manifest.matches_file(directory, name)
            || manifests.iter().any(|manifest| manifest.matches_file(directory, name));
        if !is_replaceable || path.is_dir() {
            bail!(
                OUTPUT_CONFLICT,
                "{}: cannot overwrite a file that stopsell did not write, or that was edited afterwards",
                path.display()
            );
        }
        removed_names.insert(name);
    }

    let staging = StagingDirectory::new(directory)?;
    for (name, content) in files {
        fs::write(staging.get_file_path(name), content).file_context(&directory.join(name))?;
    }
    fs::write(staging.get_file_path(&manifest_name), new_manifest.to_text()).file_context(directory)?;
    // The order is: old files, old manifest, new manifest, new files. So after a `SIGKILL` at any point, the directory
    // has the files of only one report, and the manifest lists all of them.
    let removed_names = removed_names.into_iter().chain(manifest_path.is_file().then_some(manifest_name.as_str()));
    let added_names = [&manifest_name].into_iter().chain(files.iter().map(|(name, _)| name));
    let mut renames: Vec<_> =
        removed_names.map(|name| (directory.join(name), staging.get_file_path(&format!("old-{name}")))).collect();
    renames.extend(added_names.map(|name| (staging.get_file_path(name), directory.join(name))));
    rename_all(&renames).file_context(directory)?;
    Ok(files.iter().map(|(name, _)| directory.join(name)).collect())
}

/// Renames each source to its destination. If one rename fails, the earlier ones are rolled back.
fn rename_all(renames: &[(PathBuf, PathBuf)]) -> io::Result<()> {
    let _signal_guard = lock_ignoring_poison(&TEMPORARY_PATHS);
    for (completed_count, (source, destination)) in renames.iter().enumerate() {
        if let Err(error) = fs::rename(source, destination) {
            for (source, destination) in renames[..completed_count].iter().rev() {
                _ = fs::rename(destination, source);
            }
            return Err(error);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn publish(directory: &Path, files: &[(&str, &str)], overwrite: Overwrite) -> Result<Vec<PathBuf>> {
        let files = files.iter().map(|&(name, content)| (name.to_owned(), content.into())).collect();
        publish_files(directory, "run", &files, overwrite)
    }

    fn list_file_names(directory: &Path) -> Vec<String> {
        let entries = fs::read_dir(directory).unwrap().flatten();
        BTreeSet::from_iter(entries.map(|entry| entry.file_name().into_string().unwrap())).into_iter().collect()
    }

    #[test]
    fn files_in_released_manifest_are_replaced_and_others_kept() {
        let directory = tempfile::tempdir().unwrap();
        // 2d06800538d394c2 is the XXH3 hash of an empty file.
        let manifest = "pairs.png 2d06800538d394c2\nreport.md 2d06800538d394c2\n";
        for (name, content) in [(".stopsell-run", manifest), ("pairs.png", ""), ("report.md", ""), ("notes.txt", "")] {
            fs::write(directory.path().join(name), content).unwrap();
        }
        publish(directory.path(), &[("report.md", "new")], Overwrite::OwnFiles).unwrap();
        assert_eq!(list_file_names(directory.path()), [".stopsell-run", "notes.txt", "report.md"]);
    }

    #[test]
    fn edited_file_is_replaced_only_with_overwrite_anything() {
        let directory = tempfile::tempdir().unwrap();
        let paths = publish(directory.path(), &[("report.md", "old")], Overwrite::OwnFiles).unwrap();
        fs::write(&paths[0], "edited").unwrap();
        let error = publish(directory.path(), &[("report.md", "new")], Overwrite::OwnFiles).unwrap_err();
        assert_eq!(error.code(), OUTPUT_CONFLICT);
        assert_eq!(fs::read(&paths[0]).unwrap(), b"edited");
        publish(directory.path(), &[("report.md", "new")], Overwrite::Anything).unwrap();
        assert_eq!(fs::read(&paths[0]).unwrap(), b"new");
    }

    #[test]
    fn failed_rename_rolls_back_earlier_ones() {
        let directory = tempfile::tempdir().unwrap();
        let to_paths = |(source, destination)| (directory.path().join(source), directory.path().join(destination));
        fs::write(directory.path().join("a"), "").unwrap();
        assert!(rename_all(&[("a", "b"), ("missing", "c")].map(to_paths)).is_err());
        assert_eq!(list_file_names(directory.path()), ["a"]);
    }
}
