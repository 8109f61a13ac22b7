//! Resolves paths, directories and globs to the list of files to read.

use std::fs::File;
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;
use stopsell_core::declare_codes;
use stopsell_core::error::{Context, IO_ERROR, Result, bail};

use crate::source::FILE_NAME_COLUMN;

declare_codes! {
    /// A path or glob under `log.path` matches nothing, or a directory contains no log file. Hidden files, checksums
    /// and manifests do not count.
    LOG_NOT_FOUND = "log_not_found";
    /// The log's directory belongs to a Delta, Hudi or Iceberg table, which also keeps replaced files, so rows would be
    /// counted twice. Export the table's current rows, or pipe them to standard input.
    LAKEHOUSE_TABLE = "lakehouse_table";
}

/// One file of a log.
#[derive(Debug, Clone)]
pub struct InputFile {
    pub path: PathBuf,
    /// The name of the file in messages.
    pub name: String,
    /// The columns with one value for the whole file: its `key=value` directories (Hive partitions) and its name.
    pub constant_columns: Vec<(String, String)>,
    /// A copy of a pipe's content, because a log may be scanned twice. It is unlinked, so it never outlives the
    /// process.
    spool_file: Option<Arc<File>>,
}

pub fn find_input_files(paths: &[PathBuf]) -> Result<Vec<InputFile>> {
    let mut files = Vec::new();
    let mut canonical_paths = HashSet::default();
    for path in paths {
        if path.as_os_str() == "-" {
            files.push(InputFile::from_pipe(std::io::stdin().lock(), "standard input")?);
        } else if path.exists() && !path.is_file() && !path.is_dir() {
            files.push(InputFile::from_pipe(File::open(path).file_context(path)?, &path.to_string_lossy())?);
        } else {
            for file_path in expand_path(path)? {
                // A file that several patterns match is read once.
                if canonical_paths.insert(file_path.canonicalize().file_context(&file_path)?) {
                    files.push(InputFile::from_path(file_path));
                }
            }
        }
    }
    Ok(files)
}

fn expand_path(path: &Path) -> Result<Vec<PathBuf>> {
    let mut roots = vec![path.to_owned()];
    if !path.exists() {
        roots =
            glob::glob(&build_glob_pattern(path)).file_context(path)?.collect::<Result<_, _>>().file_context(path)?;
        roots.retain(|root| is_data_path(root));
        if roots.is_empty() {
            bail!(LOG_NOT_FOUND, "{}: no such file or directory", path.display());
        }
    }
    let mut file_paths = Vec::new();
    let mut visited_directories = HashSet::default();
    let mut checked_directories = HashSet::default();
    for root in roots {
        let walker = walkdir::WalkDir::new(&root).follow_links(true).sort_by_file_name().into_iter();
        for entry in walker.filter_entry(|entry| entry.depth() == 0 || is_data_path(entry.path())) {
            let entry = entry.file_context(&root)?;
            // A file that is named explicitly may be one of a table's current files, so it is not checked.
            let directory = if entry.file_type().is_dir() { Some(entry.path()) } else { entry.path().parent() };
            if let Some(directory) =
                directory.filter(|directory| !path.is_file() && visited_directories.insert(directory.to_path_buf()))
            {
                reject_lakehouse_table(directory, &mut checked_directories)?;
            }
            file_paths.extend(entry.file_type().is_file().then(|| entry.into_path()));
        }
    }
    if file_paths.is_empty() {
        bail!(LOG_NOT_FOUND, "{}: the directory has no log files", path.display());
    }
    Ok(file_paths)
}

/// Rejects a directory of a Delta, Hudi or Iceberg table, where only the table's metadata says which files are current.
/// Skips the ancestors in `checked_directories`, and adds the others to it.
fn reject_lakehouse_table(directory: &Path, checked_directories: &mut HashSet<PathBuf>) -> Result<()> {
    let is_iceberg = |table_root: &Path| {
        let mut entries = table_root.join("metadata").read_dir().into_iter().flatten().flatten();
        entries.any(|entry| entry.file_name().to_string_lossy().contains(".metadata.json"))
    };
    // Partitions, and Iceberg's `data` directory, are below the table's root.
    for table_root in resolve_path(directory)
        .ancestors()
        .take_while(|table_root| checked_directories.insert(table_root.to_path_buf()))
    {
        let table_format = match () {
            () if table_root.join("_delta_log").is_dir() => Some("a Delta"),
            () if table_root.join(".hoodie").is_dir() => Some("a Hudi"),
            () => is_iceberg(table_root).then_some("an Iceberg"),
        };
        if let Some(table_format) = table_format {
            bail!(
                LAKEHOUSE_TABLE,
                "{}: this is {table_format} table, whose directory also keeps replaced files, so rows would be counted \
                 twice; pipe in its current rows from a reader of such tables, as docs/warehouses.md shows",
                directory.display()
            );
        }
    }
    Ok(())
}

/// Splits `path` into its longest prefix that exists, and the rest.
fn split_at_existing(path: &Path) -> (&Path, &Path) {
    let existing = path.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new(""));
    (existing, path.strip_prefix(existing).unwrap_or(path))
}

/// Escapes the prefix of `path` that exists, because a directory may have brackets in its name.
fn build_glob_pattern(path: &Path) -> String {
    let (existing, rest) = split_at_existing(path);
    let literal = PathBuf::from(glob::Pattern::escape(&existing.to_string_lossy()));
    literal.components().chain(rest.components()).collect::<PathBuf>().to_string_lossy().into_owned()
}

/// The absolute path with symbolic links resolved, whether or not it exists.
pub fn resolve_path(path: &Path) -> PathBuf {
    let path = Path::new(".").join(path);
    let (existing, rest) = split_at_existing(&path);
    existing.canonicalize().unwrap_or(existing.to_owned()).components().chain(rest.components()).collect()
}

/// Whether `file`, a result of [`resolve_path`], would be read as part of the log at `log_path`.
pub fn is_log_input(log_path: &Path, file: &Path) -> bool {
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    glob::Pattern::new(&build_glob_pattern(&resolve_path(log_path))).is_ok_and(|pattern| {
        file.ancestors()
            .position(|root| pattern.matches_path_with(root, options))
            .is_some_and(|depth| file.ancestors().take(depth).all(is_data_path))
    })
}

/// `false` for hidden files and directories, and for the markers, checksums and manifests that exporters write beside
/// the data.
pub fn is_data_path(path: &Path) -> bool {
    const SIDECAR_SUFFIXES: [&str; 7] = [".crc", ".md5", ".sha1", ".sha256", ".checksum", ".metadata", "_$folder$"];
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    if path.is_dir() {
        // As in Spark, the name of a partition column may start with an underscore.
        return !name.starts_with('.') && (!name.starts_with('_') || name.contains('='));
    }
    let is_hidden =
        name.starts_with(['_', '.']) || name.starts_with("~$") || ["thumbs.db", "desktop.ini"].contains(&&*name);
    let is_sidecar = SIDECAR_SUFFIXES.iter().any(|suffix| name.ends_with(suffix));
    !(is_hidden || is_sidecar || name.contains("manifest") && is_manifest(path))
}

/// Whether a file lists other files: one path on each line, as Athena writes them, or in JSON, as Redshift does.
fn is_manifest(path: &Path) -> bool {
    let mut head = Vec::new();
    if !path.is_file() || File::open(path).and_then(|file| file.take(4 << 10).read_to_end(&mut head)).is_err() {
        return false;
    }
    let head = String::from_utf8_lossy(&head);
    let is_path = |line: &str| !line.contains(|character: char| character.is_control() || ",;|{[".contains(character));
    let has_keys = |keys: [&str; 2]| keys.iter().all(|key| head.contains(&format!("\"{key}\"")));
    if head.trim_start().starts_with('{') {
        has_keys(["entries", "url"]) || has_keys(["files", "key"])
    } else {
        head.lines().all(is_path)
    }
}

impl InputFile {
    pub(crate) fn from_path(path: PathBuf) -> Self {
        let partitions =
            path.ancestors().skip(1).filter_map(|directory| directory.file_name()?.to_str()?.split_once('='));
        let mut constant_columns: Vec<_> =
            partitions.map(|(key, value)| (key.to_owned(), decode_partition_value(value))).collect();
        constant_columns.push((FILE_NAME_COLUMN.to_owned(), strip_extensions(&path)));
        Self { name: path.display().to_string(), path, constant_columns, spool_file: None }
    }

    fn from_pipe(mut pipe: impl Read, name: &str) -> Result<Self> {
        let mut file = tempfile::tempfile().context(IO_ERROR, name)?;
        std::io::copy(&mut pipe, &mut file).context(IO_ERROR, name)?;
        Ok(Self {
            path: name.into(),
            name: name.to_owned(),
            constant_columns: Vec::new(),
            spool_file: Some(Arc::new(file)),
        })
    }

    /// Opens the file at offset 0. All handles to a spooled pipe share one offset, so only the latest may be used.
    pub fn open(&self) -> Result<File> {
        match &self.spool_file {
            Some(spool_file) => spool_file.try_clone().and_then(|mut file| file.rewind().map(|()| file)),
            None => File::open(&self.path),
        }
        .context(IO_ERROR, "cannot open the file")
    }

    pub fn get_size_bytes(&self) -> u64 {
        self.spool_file
            .as_ref()
            .map_or_else(|| self.path.metadata(), |spool_file| spool_file.metadata())
            .map_or(0, |metadata| metadata.len())
    }
}

fn decode_partition_value(escaped: &str) -> String {
    match escaped {
        "__HIVE_DEFAULT_PARTITION__" => String::new(),
        _ => percent_encoding::percent_decode_str(escaped).decode_utf8_lossy().into_owned(),
    }
}

/// A file's name without its format and compression extensions: `booking.com` for `booking.com.csv.gz`.
pub fn strip_extensions(path: &Path) -> String {
    const EXTENSIONS: [&str; 20] = [
        "arrow", "arrows", "feather", "ipc", "gz", "zst", "zstd", "bz2", "xz", "snappy", "csv", "tsv", "psv", "txt",
        "log", "parquet", "json", "jsonl", "ndjson", "xlsx",
    ];
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut stem = &*name;
    while let Some((rest, extension)) = stem.rsplit_once('.')
        && !rest.is_empty()
        && EXTENSIONS.contains(&&*extension.to_lowercase())
    {
        stem = rest;
    }
    stem.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directory_gives_data_files_with_partition_values() {
        let directory = tempfile::tempdir().unwrap();
        let partition = directory.path().join("provider=a%2Fb");
        std::fs::create_dir(&partition).unwrap();
        for name in ["booking.com.csv.gz", "_SUCCESS", "part.crc"] {
            File::create(partition.join(name)).unwrap();
        }
        let paths = [directory.path().to_owned()];
        let files = find_input_files(&paths).unwrap();
        let expected =
            [("provider", "a/b"), (FILE_NAME_COLUMN, "booking.com")].map(|(name, value)| (name.into(), value.into()));
        assert_eq!(files.len(), 1);
        assert_eq!(files[0].constant_columns, expected);
        std::fs::create_dir(directory.path().join("_delta_log")).unwrap();
        assert_eq!(find_input_files(&paths).unwrap_err().code(), LAKEHOUSE_TABLE);
    }

    #[test]
    fn manifest_is_recognized_by_its_content() {
        let directory = tempfile::tempdir().unwrap();
        let rows = "time,provider\n1,a\n";
        for (name, content) in [
            ("flight_manifest.csv", rows),
            ("_kind=manifest/manifest", rows),
            ("_temporary/part-0", rows),
            ("query-manifest.csv", "s3://exports/part-0.gz\ns3://exports/part-1.gz\n"),
            ("unload_manifest", r#"{ "entries": [{ "url": "s3://exports/part-0.gz" }] }"#),
        ] {
            let path = directory.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, content).unwrap();
        }
        let files = find_input_files(&[directory.path().to_owned()]).unwrap();
        let expected = ["_kind=manifest/manifest", "flight_manifest.csv"].map(|name| directory.path().join(name));
        assert_eq!(Vec::from_iter(files.into_iter().map(|file| file.path)), expected);
    }
}
