//! Writes results to standard output, and progress and diagnostics to standard error.

use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::{Context, Error, IO_ERROR, Result};
use stopsell_core::format::escape_unprintable;
use stopsell_core::lock::lock_ignoring_poison;
use stopsell_log::progress::Progress;

use super::ExitStatus;
use super::args::{Cli, OutputFormat};
use super::hints::find_hint;
use crate::report::{Printable, format_pretty_json};

/// A command that ends sooner shows no progress bar, which would only flicker.
const PROGRESS_DELAY: Duration = Duration::from_millis(300);

pub struct Console {
    is_quiet: bool,
    is_verbose: bool,
    /// When progress bars start to be shown. `None` if quiet, or if standard error is not a terminal.
    progress_start_time: Option<Instant>,
    progress_bar: Mutex<ProgressBar>,
    /// If set, it receives all output in place of the standard streams.
    captured_output: Option<Mutex<CapturedOutput>>,
}

/// What a command would have printed, and its exit status.
#[derive(Debug, Default)]
pub struct CapturedOutput {
    pub exit_code: u8,
    /// Standard output.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

impl Console {
    pub fn new(cli: &Cli) -> Self {
        let (is_quiet, is_verbose) = (cli.quiet, cli.verbose > 0);
        let progress_start_time =
            (!is_quiet && std::io::stderr().is_terminal()).then(|| Instant::now() + PROGRESS_DELAY);
        Self {
            is_quiet,
            is_verbose,
            progress_start_time,
            progress_bar: Mutex::new(ProgressBar::hidden()),
            captured_output: None,
        }
    }

    /// A console that captures its output for [`Self::take_output`].
    pub fn with_capture(cli: &Cli) -> Self {
        Self { progress_start_time: None, captured_output: Some(Mutex::default()), ..Self::new(cli) }
    }

    pub fn take_output(&self) -> CapturedOutput {
        self.captured_output
            .as_ref()
            .map(|captured| std::mem::take(&mut *lock_ignoring_poison(captured)))
            .unwrap_or_default()
    }

    fn clear_progress_bar(&self) {
        std::mem::replace(&mut *lock_ignoring_poison(&self.progress_bar), ProgressBar::hidden()).finish_and_clear();
    }

    /// A broken pipe, as with `| head`, is not an error.
    pub fn write_stdout(&self, bytes: impl AsRef<[u8]>) -> Result<()> {
        if let Some(captured) = &self.captured_output {
            lock_ignoring_poison(captured).stdout += &String::from_utf8_lossy(bytes.as_ref());
            return Ok(());
        }
        self.clear_progress_bar();
        match std::io::stdout().write_all(bytes.as_ref()).and_then(|()| std::io::stdout().flush()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            result => result.context(IO_ERROR, "cannot write to standard output"),
        }
    }

    pub fn print_result(&self, result: &impl Printable, format: Option<OutputFormat>) -> Result<()> {
        self.write_stdout(match format.unwrap_or(OutputFormat::Table) {
            OutputFormat::Table if self.is_verbose => result.to_page().to_text().into_bytes(),
            OutputFormat::Table => result.to_brief_text().into_bytes(),
            OutputFormat::Markdown => result.to_page().to_markdown().into_bytes(),
            OutputFormat::Json => format_pretty_json(result).into_bytes(),
            OutputFormat::Csv => result.to_csv_buffer().into_bytes(),
        })
    }

    /// Whether a user can see a prompt and answer it.
    pub fn is_interactive(&self) -> bool {
        self.captured_output.is_none() && std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
    }

    /// Shows `prompt`, and returns the trimmed line that the user types. `None` at the end of the input.
    pub fn read_line(&self, prompt: &str) -> Option<String> {
        write!(std::io::stderr(), "{}> ", escape_unprintable(prompt)).ok()?;
        Some(std::io::stdin().lines().next()?.ok()?.trim().to_owned())
    }

    pub fn write_stderr(&self, message: impl Display) {
        self.clear_progress_bar();
        for line in message.to_string().split('\n').map(escape_unprintable) {
            match &self.captured_output {
                Some(captured) => lock_ignoring_poison(captured).stderr += &format!("{line}\n"),
                // A failure to write to standard error cannot be reported.
                None => _ = writeln!(std::io::stderr(), "{line}"),
            }
        }
    }

    pub fn print_info(&self, message: impl Display) {
        if !self.is_quiet {
            self.write_stderr(message);
        }
    }

    /// Names the first file, which is the main one, and counts the rest.
    pub fn print_written_files(&self, files: &[PathBuf]) {
        if let [first, others @ ..] = files {
            self.print_info(format_args!("\nWrote {} and {} more files.", first.display(), others.len()));
        }
    }

    pub fn print_diagnostic(&self, diagnostic: &Diagnostic) {
        self.write_stderr(diagnostic);
        if let Some(hint) = find_hint(diagnostic.code) {
            self.write_stderr(format_args!("help: {hint}"));
        }
    }

    pub(super) fn report_error(&self, error: &Error) -> ExitStatus {
        self.print_diagnostic(error.diagnostic());
        ExitStatus::NotEvaluated
    }

    fn show_progress_after_delay(&self, bar: &ProgressBar) {
        if bar.is_hidden() && self.progress_start_time.is_some_and(|start_time| Instant::now() > start_time) {
            bar.set_draw_target(indicatif::ProgressDrawTarget::stderr());
            bar.enable_steady_tick(Duration::from_millis(100));
        }
    }
}

impl Progress for Console {
    fn stage(&self, name: &str, total: u64) {
        if self.progress_start_time.is_some() {
            self.clear_progress_bar();
            let template =
                if total == 0 { "{spinner} {msg}" } else { "{spinner} {msg} {wide_bar} {percent}%, {eta} left" };
            let bar = ProgressBar::hidden()
                .with_style(ProgressStyle::with_template(template).expect("both templates are valid"));
            bar.set_length(total);
            bar.set_message(escape_unprintable(name));
            self.show_progress_after_delay(&bar);
            *lock_ignoring_poison(&self.progress_bar) = bar;
        }
    }

    fn advance(&self, units: u64) {
        if self.progress_start_time.is_some() {
            let bar = lock_ignoring_poison(&self.progress_bar);
            bar.inc(units);
            self.show_progress_after_delay(&bar);
        }
    }
}
