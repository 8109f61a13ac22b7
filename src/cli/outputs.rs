//! Resolves output paths, and prevents a command from overwriting its inputs or unrelated files.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use stopsell_core::error::{Context, Result, bail};
use stopsell_log::files;
use stopsell_log::progress::Progress;
use stopsell_log::source::LogOrigin;

use super::args::CommonArgs;
use super::console::Console;
use crate::backtest::Backtest;
use crate::report::atomic_output::OUTPUT_CONFLICT;
use crate::report::{Overwrite, decisions};
use crate::scenario::Scenario;

stopsell_core::declare_codes! {
    /// An output path is a scenario file, a rule file or part of the log, or is where the next run would read it as
    /// part of the log. `--force` does not override this.
    OUTPUT_OVERWRITES_INPUT = "output_overwrites_input";
}

impl CommonArgs {
    pub fn load_scenario(&self, path: &Path) -> Result<Scenario> {
        let mut scenario = Scenario::load(path)?;
        if !self.log.is_empty() {
            scenario.set_log(self.log.clone());
        }
        if let Some(log) = &self.distributed_log {
            scenario.set_distributed_log(log.clone());
        }
        Ok(scenario)
    }

    /// The directory is named after the scenario's file, never its `name`, which could contain a path.
    pub fn resolve_report_directory(&self, scenario: &Path, is_one_of_several: bool) -> Option<PathBuf> {
        let stem = scenario.file_stem().unwrap_or_default();
        let directory = match &self.out {
            Some(out) if !is_one_of_several => out.clone(),
            out => out.as_deref().unwrap_or(Path::new("reports")).join(stem),
        };
        (!self.no_report).then_some(directory)
    }

    pub fn get_overwrite_policy(&self) -> Overwrite {
        select_overwrite_policy(self.force)
    }

    pub fn save_report(&self, backtest: &Backtest, directory: Option<&Path>, console: &Console) -> Result<()> {
        if let Some(directory) = directory {
            console.stage("Drawing the report", 0);
            console.print_written_files(&backtest.save(directory, self.get_overwrite_policy())?);
        }
        Ok(())
    }

    /// Rejects an existing file unless it is empty or its header contains `signature`, which marks stopsell's own
    /// output.
    pub fn check_replaceable(&self, path: Option<&PathBuf>, signature: &str) -> Result<()> {
        let Some(path) = path.filter(|path| path.is_file() && !self.force) else { return Ok(()) };
        let header = read_header_bytes(path).file_context(path)?;
        if !header.is_empty() && !String::from_utf8_lossy(&header).contains(signature) {
            bail!(OUTPUT_CONFLICT, "{}: the file exists, and is not this kind of output", path.display());
        }
        Ok(())
    }
}

/// The part of an output that names its columns: its start, or the end of a Parquet file.
fn read_header_bytes(path: &Path) -> std::io::Result<Vec<u8>> {
    const MAX_HEADER_BYTES: u64 = 1 << 16;
    let mut file = File::open(path)?;
    let mut bytes = Vec::new();
    match decisions::DecisionFileFormat::from_path(path) {
        Ok(decisions::DecisionFileFormat::Parquet) => {
            file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(MAX_HEADER_BYTES)))?;
            file.read_to_end(&mut bytes)?
        }
        Ok(decisions::DecisionFileFormat::Gzip) if is_gzip(&mut file)? => {
            flate2::read::GzDecoder::new(file).take(MAX_HEADER_BYTES).read_to_end(&mut bytes)?
        }
        _ => file.take(MAX_HEADER_BYTES).read_to_end(&mut bytes)?,
    };
    Ok(bytes)
}

/// Checks the magic bytes, since a file named `.gz` may be an empty one from `mktemp`.
fn is_gzip(file: &mut File) -> std::io::Result<bool> {
    let mut magic = Vec::new();
    file.by_ref().take(2).read_to_end(&mut magic)?;
    file.rewind()?;
    Ok(magic == [0x1f, 0x8b])
}

pub fn select_overwrite_policy(force: bool) -> Overwrite {
    if force { Overwrite::Anything } else { Overwrite::OwnFiles }
}

/// Rejects an output that would overwrite an input, or that the next run would read as part of the log.
pub fn check_output_paths<'a>(scenario: &Scenario, outputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let log_paths = if let LogOrigin::Paths(paths) = &scenario.source.origin { &paths[..] } else { &[] };
    for output in outputs {
        let resolved_output = files::resolve_path(output);
        if scenario.files.iter().any(|(input, _)| files::resolve_path(input) == resolved_output) {
            bail!(
                OUTPUT_OVERWRITES_INPUT,
                "{}: this is a scenario or rule file; choose another path",
                output.display()
            );
        } else if let Some(log) = log_paths.iter().find(|log| files::is_log_input(log, &resolved_output)) {
            bail!(
                OUTPUT_OVERWRITES_INPUT,
                "{}: the log is read from this path ({}); choose another",
                output.display(),
                log.display()
            );
        }
    }
    Ok(())
}
