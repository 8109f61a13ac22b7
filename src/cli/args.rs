//! The commands and flags. Their doc comments are the `--help` text.

use std::path::PathBuf;

use clap::builder::PossibleValuesParser;
use clap::{ArgAction, Args, Parser, Subcommand, ValueEnum, value_parser};
use stopsell_core::rule::Kind;
use stopsell_core::units::{Fraction, parse_byte_size};

use super::simulate::SimulateArgs;
use crate::cluster::DistributedLog;
use crate::shard::Shard;

/// Backtests provider-blocking rules on a historical log.
#[derive(Parser)]
#[command(name = "stopsell", version, max_term_width = 110)]
#[command(after_help = "Start with `stopsell init LOG`, and then `stopsell run` on the scenario that it writes.\n\
                        Exit status: 0 done, 1 a gate failed, 2 could not evaluate.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Use this many threads [default: every core]
    #[arg(long, global = true, value_name = "N", value_parser = value_parser!(u16).range(1..=1024), display_order = 90)]
    pub threads: Option<u16>,
    /// Print no progress bars and no list of written files
    #[arg(long, short, global = true, display_order = 91)]
    pub quiet: bool,
    /// Print every table, and the total time to standard error; with -vv, also each stage's time and the replay path
    #[arg(long, short, global = true, action = ArgAction::Count, display_order = 92)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// Inspect a log, and write a scenario and starter rules for it
    Init(Box<super::init::InitArgs>),
    /// List every finding of the data checks; exits 2 if any is an error
    Check(CheckArgs),
    /// Replay every rule set, print the results and write a report
    Run(RunArgs),
    /// Compare rule sets with a baseline and evaluate the gates; for CI
    Compare(CompareArgs),
    /// Search for the best rule set within a revenue budget
    Tune(TuneArgs),
    /// Show why a provider or pair was blocked, and what it cost
    Explain(ExplainArgs),
    /// Print what a rule set blocks at a given time; for a scheduled job
    Blocklist(BlocklistArgs),
    /// Measure the live rule set's effect, and compare it with its backtest
    Audit(AuditArgs),
    /// Estimate how much to let through and for how long, and how long an A/B test would need
    Plan(PlanArgs),
    /// Write a simulated hotel log
    Simulate(SimulateArgs),
    /// Print the JSON Schema of scenario and rule files, for editors
    Schema,
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OutputFormat {
    Table,
    Json,
    Csv,
    Markdown,
}

/// The flags of every command that replays a log.
#[derive(Args)]
#[command(next_help_heading = "Input and output")]
pub struct CommonArgs {
    /// Read this file, directory or glob instead of the scenario's log; `-` is standard input
    #[arg(long, value_name = "PATH")]
    pub log: Vec<PathBuf>,
    /// How to print the results [default: table; json for blocklist]
    #[arg(long, value_enum)]
    pub format: Option<OutputFormat>,
    /// The report directory [default: reports/<scenario>; reports/<scenario>/audit for an audit]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Write no report
    #[arg(long)]
    pub no_report: bool,
    /// Overwrite files that stopsell did not write, or that were edited
    #[arg(long)]
    pub force: bool,
    #[arg(skip)]
    pub distributed_log: Option<DistributedLog>,
}

#[derive(Args)]
#[command(next_help_heading = "Sharding")]
pub struct ShardArgs {
    /// Read a log that needs more memory than this, such as 4GB, in passes [default: the available memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_byte_size, conflicts_with = "sharding")]
    pub max_memory: Option<u64>,
    /// Replay only the Ith of N shards, into --partial
    #[arg(long, value_name = "I/N", requires = "partial", group = "sharding")]
    pub shard: Option<Shard>,
    /// The output file for the shard's partial result
    #[arg(long, value_name = "FILE", requires = "shard")]
    pub partial: Option<PathBuf>,
    /// The log holds this shard's rows and no others
    #[arg(long, requires = "shard")]
    pub presplit: bool,
    /// Merge partial results instead of reading the log
    #[arg(long, value_name = "FILE", num_args = 1.., group = "sharding")]
    pub merge: Vec<PathBuf>,
    /// Print, as JSON, the columns to split the log by and the files that a shard needs
    #[arg(long, group = "sharding")]
    pub plan: bool,
    /// The state between rounds, for tune and for sessions or a fallback. --merge updates it, and exits 3 while another
    /// round is needed
    #[arg(long, value_name = "FILE", requires = "sharding")]
    pub state: Option<PathBuf>,
}

/// The flags that `run` and `compare` share.
#[derive(Args)]
pub struct ReplayArgs {
    /// Also break the report down by this column
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    pub by: Vec<String>,
    /// Compare before and after this time, and attribute the change in error rate to providers and --by columns
    #[arg(long, value_name = "TIME")]
    pub split_at: Option<String>,
    /// Write each row of the log, with whether each rule set blocked it, to a .csv, .csv.gz or .parquet file
    #[arg(long, value_name = "FILE", conflicts_with = "sharding")]
    pub decisions: Option<PathBuf>,
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    pub sharding: ShardArgs,
}

#[derive(Args)]
pub struct RunArgs {
    /// A YAML file that names the log and the rule sets
    pub scenario: PathBuf,
    #[command(flatten)]
    pub replay_args: ReplayArgs,
}

#[derive(Args)]
pub struct CheckArgs {
    /// A YAML file that names the log
    pub scenario: PathBuf,
    /// Read a log that needs more memory than this, such as 4GB, in passes [default: the available memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_byte_size)]
    pub max_memory: Option<u64>,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Args)]
pub struct CompareArgs {
    /// YAML files that name the log, the rule sets and the gates
    #[arg(required = true, value_name = "SCENARIO")]
    pub scenarios: Vec<PathBuf>,
    /// A rule file to use as the baseline
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Rule files to evaluate instead of the scenario's
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub candidate: Vec<PathBuf>,
    /// Write the gates as JUnit XML
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    #[command(flatten)]
    pub replay_args: ReplayArgs,
}

#[derive(Args)]
pub struct AuditArgs {
    /// A YAML file whose `log.recorded_behind` names the live rule set
    pub scenario: PathBuf,
    /// The result.json or tune.json that has the expected metrics
    #[arg(long, value_name = "FILE")]
    pub promised: Option<PathBuf>,
    /// Also break the report down by this column
    #[arg(long, value_name = "COLUMN", value_delimiter = ',')]
    pub by: Vec<String>,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Args)]
pub struct PlanArgs {
    /// A YAML file that names the log and the rule sets
    pub scenario: PathBuf,
    /// The rule set to measure, where the scenario has several
    #[arg(long, value_name = "NAME")]
    pub rule_set: Option<String>,
    /// The required width of a metric's bounds, as a share of its value [default: 50%]
    #[arg(long, value_name = "SHARE", value_parser = Fraction::parse_share)]
    pub width: Option<Fraction>,
    /// Recommend the smallest share that needs at most this many days [default: 28]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub max_days: Option<u32>,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Args)]
pub struct TuneArgs {
    /// A YAML file that names the log
    pub scenario: PathBuf,
    /// The maximum lost revenue, such as 2% [default: 2%, or the highest net value where there are economics]
    #[arg(long, value_name = "SHARE", value_parser = Fraction::parse_share)]
    pub budget: Option<Fraction>,
    /// The rule kinds to search, instead of any grid [default: threshold,always, or the scenario's breaker]
    #[arg(long, value_delimiter = ',', num_args = 1.., value_parser = PossibleValuesParser::new(Kind::list_names()))]
    pub kinds: Vec<String>,
    /// The column for `--kinds score`
    #[arg(long, value_name = "COLUMN")]
    pub score: Option<String>,
    /// Fix a setting for every candidate, such as update_every=5m
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_assignment)]
    pub pin: Vec<(String, String)>,
    /// Also run walk-forward validation with N folds
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=100), conflicts_with = "sharding")]
    pub folds: Option<u8>,
    /// Write every candidate's metrics as CSV
    #[arg(long, value_name = "FILE")]
    pub candidates: Option<PathBuf>,
    #[command(flatten)]
    pub common: CommonArgs,
    #[command(flatten)]
    pub sharding: ShardArgs,
}

#[derive(Args)]
pub struct ExplainArgs {
    /// A YAML file that names the log and the rule sets
    pub scenario: PathBuf,
    /// The provider
    #[arg(long)]
    pub provider: String,
    /// One hotel at that provider
    #[arg(long)]
    pub hotel: Option<String>,
    /// Only the blocks in force at this time, or why there was none
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// Only this rule set
    #[arg(long, value_name = "NAME")]
    pub rule_set: Option<String>,
    #[command(flatten)]
    pub common: CommonArgs,
}

#[derive(Args)]
pub struct BlocklistArgs {
    /// A YAML file that names the log and the rule sets
    pub scenario: PathBuf,
    /// The rule set, where the scenario has several
    #[arg(long, value_name = "NAME")]
    pub rule_set: Option<String>,
    /// The time; later rows are not used [default: now]
    #[arg(long, value_name = "TIME")]
    pub at: Option<String>,
    /// Keep the rules' state between calls in this file. Exports may then be short, and may overlap
    #[arg(long, value_name = "FILE")]
    pub state: Option<PathBuf>,
    /// No service enforces the lists, so the exports have the calls that the rule set would block
    #[arg(long)]
    pub shadow: bool,
    /// Write the job's metrics to this file, in Prometheus' text format
    #[arg(long, value_name = "FILE")]
    pub metrics: Option<PathBuf>,
    #[command(flatten)]
    pub common: CommonArgs,
}

pub fn parse_assignment(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
        .ok_or("expected KEY=VALUE")
}
