//! The command line: arguments, progress bars, tracing output and exit status. No other module uses clap or indicatif.

mod args;
mod audit;
mod backtest;
mod check;
mod compare;
mod console;
mod explain_blocklist;
mod hints;
mod init;
mod init_prompt;
mod outputs;
mod plan;
mod shards;
#[cfg(unix)]
mod signals;
mod simulate;
mod tune;

use std::ffi::OsString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use clap::{CommandFactory, Parser};
use stopsell_core::error::{Context, Error, INTERNAL_ERROR, INVALID_ARGUMENT, IO_ERROR, Result, bail};
use stopsell_core::lock::lock_ignoring_poison;
use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;
use tracing_subscriber::fmt::time::Uptime;

use self::args::{Cli, Command, CompareArgs, RunArgs};
pub use self::console::CapturedOutput;
use self::console::Console;
use crate::cluster::DistributedLog;

/// Where several scenarios give different statuses, the highest is returned.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ExitStatus {
    Success = 0,
    GateFailed = 1,
    NotEvaluated = 2,
    NeedsAnotherRound = 3,
}

/// Runs the command line as the main program, and returns its exit status. `arguments` starts with the program name.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    // Some decoders panic on a corrupt file, and the reader converts that to an error, so the hook must print nothing.
    static PANIC_MESSAGE: Mutex<String> = Mutex::new(String::new());
    std::panic::set_hook(Box::new(|panic| *lock_ignoring_poison(&PANIC_MESSAGE) = panic.to_string()));
    let cli = Cli::parse_from(arguments);
    #[cfg(unix)]
    signals::install_signal_handlers();
    install_tracing(cli.verbose);
    let console = Console::new(&cli);
    let result = catch_unwind(AssertUnwindSafe(|| execute_in_thread_pool(&cli, &console)));
    let result = result.unwrap_or_else(|_| {
        Err(Error::from_code(
            INTERNAL_ERROR,
            format!("this is a bug in stopsell: {}", lock_ignoring_poison(&PANIC_MESSAGE)),
        ))
    });
    result.unwrap_or_else(|error| console.report_error(&error)) as u8
}

/// Runs `run`, `compare` or `tune` on `log`, inside the driver of its cluster. It captures the output, and installs no
/// signal or panic handler.
pub fn run_on_cluster(arguments: impl IntoIterator<Item = OsString>, log: DistributedLog) -> CapturedOutput {
    let mut cli = match Cli::try_parse_from(arguments) {
        Ok(cli) => cli,
        Err(usage_error) => {
            return CapturedOutput {
                exit_code: ExitStatus::NotEvaluated as u8,
                stderr: usage_error.to_string(),
                ..CapturedOutput::default()
            };
        }
    };
    let console = Console::with_capture(&cli);
    let result = set_distributed_log(&mut cli.command, log).and_then(|()| execute_in_thread_pool(&cli, &console));
    let exit_code = result.unwrap_or_else(|error| console.report_error(&error)) as u8;
    CapturedOutput { exit_code, ..console.take_output() }
}

fn set_distributed_log(command: &mut Command, log: DistributedLog) -> Result<()> {
    let (common, sharding) = match command {
        Command::Run(RunArgs { replay_args, .. }) | Command::Compare(CompareArgs { replay_args, .. }) => {
            (&mut replay_args.common, &replay_args.sharding)
        }
        Command::Tune(tune) => (&mut tune.common, &tune.sharding),
        _ => bail!(INVALID_ARGUMENT, "only run, compare and tune run on a cluster"),
    };
    if !common.log.is_empty() || sharding.is_enabled() {
        bail!(INVALID_ARGUMENT, "the cluster reads and splits the log, so omit --log, --shard, --merge and --plan");
    }
    common.distributed_log = Some(log);
    Ok(())
}

fn execute_in_thread_pool(cli: &Cli, console: &Console) -> Result<ExitStatus> {
    let pool_builder = rayon::ThreadPoolBuilder::new().num_threads(cli.threads.map_or(0, usize::from));
    pool_builder
        .build()
        .context(IO_ERROR, "cannot start the thread pool")?
        .install(|| tracing::info_span!("command").in_scope(|| dispatch_command(&cli.command, console)))
}

/// Prints each span's duration to standard error when it closes: the whole command at verbosity 1, and every stage from
/// 2.
fn install_tracing(verbosity: u8) {
    let max_level = match verbosity {
        0 => return,
        1 => Level::INFO,
        _ => Level::DEBUG,
    };
    let subscriber = tracing_subscriber::fmt().with_writer(std::io::stderr).with_timer(Uptime::default());
    // This fails only if the host program has a subscriber already, which then receives the spans.
    _ = subscriber.with_max_level(max_level).with_target(false).with_span_events(FmtSpan::CLOSE).try_init();
}

fn dispatch_command(command: &Command, console: &Console) -> Result<ExitStatus> {
    match command {
        Command::Run(run) => return backtest::run_backtest(run, console),
        Command::Compare(compare) => return compare.run_compare(console),
        Command::Tune(tune) => return tune::run_tune(tune, console),
        Command::Audit(audit) => return audit::run_audit(audit, console),
        Command::Check(check) => return check::run_check(check, console),
        Command::Init(init) => init.run_init(console)?,
        Command::Explain(explain) => explain_blocklist::run_explain(explain, console)?,
        Command::Blocklist(blocklist) => explain_blocklist::run_blocklist(blocklist, console)?,
        Command::Plan(plan) => plan::run_plan(plan, console)?,
        Command::Simulate(settings) => settings.run_simulate(console)?,
        Command::Schema => {
            console.write_stdout(crate::report::format_pretty_json(&crate::scenario::Scenario::schema()))?
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "stopsell", &mut script);
            console.write_stdout(script)?;
        }
    }
    Ok(ExitStatus::Success)
}
