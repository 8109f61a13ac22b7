//! Parses and holds the settings of a scenario. The commands that use them are functions of other modules.

mod economics;
mod evaluation;
mod grid;
mod portable;
mod rule_sets;
mod simulation;
mod source;
mod source_columns;
mod source_preset;
mod source_values;
mod spec;
pub(crate) mod tuning;
mod view;

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use stopsell_core::config;
use stopsell_core::config::codes::{INVALID_SETTING, MISSING_SETTING};
use stopsell_core::config::{Node, SpanIndex, ValueOrMap, yaml};
use stopsell_core::error::{Error, ErrorKind, Result, ResultExt};
use stopsell_core::filter::Filter;
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::{Period, Time};
use stopsell_log::frame::Frame;
use stopsell_log::input::DISTRIBUTED_LOG;
use stopsell_log::memory::MemoryLimit;
use stopsell_log::source::{LatencySource, LogOrigin, LogSource};

use self::evaluation::RecordedBehindSpec;
pub(crate) use self::portable::PortableScenario;
use self::portable::RuleSetEdit;
use self::rule_sets::find_rule_set;
use self::spec::ScenarioSpec;
use self::tuning::TuneConfig;
pub(crate) use self::view::ScenarioView;
use crate::cluster::DistributedLog;
use crate::counterfactual::customers::FallbackConfig;
use crate::counterfactual::live_rule_set::LiveRuleSet;
use crate::metrics::Economics;
use crate::metrics::pricing::PricingConfig;
use crate::score::gate::Gate;
use crate::score::scorer::ScoringConfig;

/// A log, the rule sets to replay over it, and how to evaluate them.
#[derive(Clone)]
pub struct Scenario {
    /// The name that reports show.
    pub name: String,
    /// The rule sets, in the order of the results. Add to them before the log is read.
    pub rule_sets: Vec<RuleSet>,
    /// The period that is scored. Earlier rows only warm the rules up.
    pub period: Period,
    /// The cost of errors and the margin on revenue, for net value.
    pub economics: Option<Economics>,
    /// The bytes of memory that `run`, `compare` and `tune` may use. A larger log is read in passes, one shard at a
    /// time. `None` is the memory that is available.
    pub max_memory: Option<u64>,
    pub(crate) source: LogSource,
    pub(crate) score_only: Filter,
    /// The baseline's name and not its index, since a caller may edit `rule_sets`.
    pub(crate) baseline: Option<String>,
    pub(crate) recorded_behind: Option<LiveRuleSet>,
    /// Whether `log.recorded_behind` is `none`, which turns off the inference of live rules.
    pub(crate) declares_no_live_rule: bool,
    /// The columns of `log.known_before`, which are exempt from the target leakage check.
    pub(crate) known_before_columns: Vec<String>,
    pub(crate) fallback: Option<FallbackConfig>,
    pub(crate) pricing: PricingConfig,
    pub(crate) gates: Vec<Gate>,
    pub(crate) tune: TuneConfig,
    /// Columns to break the metrics down by, besides the provider.
    pub(crate) breakdown_columns: Vec<String>,
    /// The time at which the results are split, to compare the periods before and after it.
    pub(crate) split_time: Option<Time>,
    /// The path and parsed content of the scenario's file, and then of each rule file.
    pub(crate) files: Vec<(PathBuf, Node)>,
    pub(crate) distributed_log: Option<DistributedLog>,
    /// On an executor, the content of the rule files, which it cannot open.
    received_rule_files: BTreeMap<PathBuf, Node>,
    edits: Vec<RuleSetEdit>,
    span_index: SpanIndex,
}

impl fmt::Debug for Scenario {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        (formatter.debug_struct("Scenario"))
            .field("name", &self.name)
            .field("rule_sets", &Vec::from_iter(self.rule_sets.iter().map(|rule_set| &rule_set.name)))
            .field("period", &self.period)
            .field("economics", &self.economics)
            .finish_non_exhaustive()
    }
}

impl Scenario {
    /// Reads a scenario and the rule files that it names.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::from_node(path, &yaml::load_file(path)?)
    }

    /// Reads a scenario from text. Paths in it are relative to `path`, which need not exist.
    pub fn parse(yaml: &str, path: impl AsRef<Path>) -> Result<Self> {
        Self::from_node(path.as_ref(), &yaml::parse_document(path.as_ref(), yaml.to_owned())?)
    }

    /// Reads a scenario from its settings. Paths in it are relative to `path`, which need not exist.
    pub fn from_json(settings: &serde_json::Value, path: impl AsRef<Path>) -> Result<Self> {
        Self::from_node(path.as_ref(), &Node::from_json(settings).with_key_path("scenario"))
    }

    /// Reads a scenario that has no file. Paths in it are relative to the working directory.
    pub(crate) fn from_settings(settings: &serde_json::Value) -> Result<Self> {
        Self::from_node(Path::new(""), &Node::from_json(settings))
    }

    fn from_node(path: &Path, root: &Node) -> Result<Self> {
        Self::from_node_with(path, root, BTreeMap::new())
    }

    fn from_node_with(path: &Path, root: &Node, received_rule_files: BTreeMap<PathBuf, Node>) -> Result<Self> {
        if !root.is_map() {
            let message = "this is not a scenario, which has a `log` and `rule_sets`; `stopsell init LOG` writes one";
            return Err(Error::from_code(INVALID_SETTING, message)
                .with_location(path.display())
                .with_default_kind(ErrorKind::Settings));
        }
        let mut span_index = SpanIndex::default();
        let mut spec: ScenarioSpec = config::deserialize_spec(root, &mut span_index)?;
        let rule_sets = spec.rule_sets.take().unwrap_or_default();
        let recorded_behind = spec.log.recorded_behind.take();
        let mut scenario = Self::from_spec(spec, path, root, span_index).map_err(|error| root.locate_error(error))?;
        scenario.received_rule_files = received_rule_files;
        let rule_sets_node = root.get_child("rule_sets");
        for (entry, node) in rule_sets.into_iter().zip(rule_sets_node.iter().flat_map(Node::as_list)) {
            scenario.add_rule_set_entry(entry, node)?;
        }
        scenario.resolve_rule_set_references(recorded_behind).map_err(|error| root.locate_error(error))?;
        Ok(scenario)
    }

    /// Builds everything except the rule sets, whose errors may be located in other files.
    fn from_spec(mut spec: ScenarioSpec, path: &Path, root: &Node, span_index: SpanIndex) -> Result<Self> {
        let known_before_columns = spec.log.known_before.take().into_iter().flatten().map(|column| column.0).collect();
        let mut source = spec.log.build(path.parent().unwrap_or(Path::new(""))).with_path("log")?;
        for (name, level) in spec.checks.into_iter().flat_map(|checks| checks.0) {
            source.check_policy.levels.push((name.parse().with_path(&name).with_path("checks")?, level));
        }
        let fallback = match source.format_options.preset {
            Some(_) => Some(source_preset::build_proxy_fallback(spec.fallback)),
            None => spec.fallback.map(|fallback| fallback.build(FallbackConfig::default())),
        };
        let economics = spec.economics.map(|economics| economics.build(fallback.is_some()));
        let (economics, pricing) = economics.transpose().with_path("economics")?.unzip();
        let mut gates = Vec::new();
        for (index, gate) in spec.gates.into_iter().flatten().enumerate() {
            gates.extend(gate.build(economics.is_some()).with_path(index).with_path("gates")?);
        }
        Ok(Self {
            name: spec.name.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into_owned()),
            rule_sets: Vec::new(),
            period: spec.period.map_or(Ok(Period::ALWAYS), |period| period.build(source.zone)).with_path("period")?,
            score_only: spec.score_only.unwrap_or_default(),
            baseline: spec.baseline,
            recorded_behind: None,
            declares_no_live_rule: false,
            known_before_columns,
            fallback,
            pricing: pricing.unwrap_or_default(),
            gates,
            tune: spec.tune.unwrap_or_default().build(root.get_child("tune"), source.zone).with_path("tune")?,
            breakdown_columns: Vec::new(),
            split_time: None,
            files: vec![(path.to_owned(), root.clone())],
            distributed_log: None,
            received_rule_files: BTreeMap::new(),
            edits: Vec::new(),
            span_index,
            economics,
            max_memory: None,
            source,
        })
    }

    /// Resolves `baseline` and `log.recorded_behind`, which name rule sets.
    fn resolve_rule_set_references(
        &mut self,
        recorded_behind: Option<ValueOrMap<String, RecordedBehindSpec>>,
    ) -> Result<()> {
        if let Some(name) = &self.baseline {
            find_rule_set(&self.rule_sets, name).with_path("baseline")?;
        }
        match recorded_behind {
            Some(ValueOrMap::Value(name)) if name == "none" && !self.has_rule_set(&name) => {
                self.declares_no_live_rule = true
            }
            Some(spec) => {
                let live = RecordedBehindSpec::build(spec, self).with_path("recorded_behind").with_path("log")?;
                self.recorded_behind = Some(live);
            }
            None => {}
        }
        Ok(())
    }

    /// The path of the scenario's file.
    pub(crate) fn path(&self) -> &Path {
        &self.files[0].0
    }

    /// Also breaks the report down by these columns. Call it before the log is read.
    pub fn break_down_by(&mut self, columns: impl IntoIterator<Item = impl Into<String>>) {
        self.breakdown_columns = columns.into_iter().map(Into::into).collect();
    }

    /// Also compares the scored period before `time` with that from it on, and attributes the change in the error rate
    /// to providers, and to the columns of [`Self::break_down_by`]. Each period must have a scored transaction.
    pub fn split_at(&mut self, time: Time) {
        self.split_time = Some(time);
    }

    /// Whether lost revenue is a forecast of customer behavior, as it is with `log.session` or `fallback`.
    pub fn forecasts(&self) -> bool {
        self.source.session.is_some() || self.fallback.is_some()
    }

    /// Whether the scenario says that a live rule set blocked some calls, which are then reconstructed.
    pub(crate) fn declares_censoring(&self) -> bool {
        self.recorded_behind.is_some() || self.source.decision.is_some()
    }

    pub(crate) fn create_memory_limit(&self) -> MemoryLimit {
        self.max_memory.map_or(MemoryLimit::Available(OnceLock::new()), MemoryLimit::Bytes)
    }

    pub(crate) fn is_latency_missing(&self) -> bool {
        matches!(self.source.latency, LatencySource::Fixed(0))
    }

    pub(crate) fn build_scoring_config(&self) -> ScoringConfig<'_> {
        ScoringConfig {
            fallback: self.fallback.as_ref(),
            economics: self.economics.as_ref(),
            pricing: &self.pricing,
            split_time: self.split_time,
        }
    }

    /// Reads these files, directories or globs instead of `log.path`.
    pub fn set_log(&mut self, paths: Vec<PathBuf>) {
        self.source.origin = LogOrigin::Paths(paths);
        self.distributed_log = None;
    }

    /// Reads this frame instead of `log.path`.
    pub fn set_frame(&mut self, frame: Frame) {
        self.source.origin = LogOrigin::Frame(frame);
        self.distributed_log = None;
    }

    /// Runs `run`, `compare` and `tune` on a [cluster](crate::cluster) that reads this log instead of `log.path`.
    pub fn set_distributed_log(&mut self, log: DistributedLog) {
        self.set_log(vec![log.name.clone().into()]);
        self.distributed_log = Some(log);
    }

    /// Requires a log that this process can read.
    pub(crate) fn require_log(&self) -> Result<()> {
        if self.distributed_log.is_some() {
            return Err(Error::from_code(
                DISTRIBUTED_LOG,
                "only `run`, `compare` and `tune` can read a log on a cluster",
            ));
        }
        if matches!(&self.source.origin, LogOrigin::Paths(paths) if paths.is_empty()) {
            let error = Error::from_code(
                MISSING_SETTING,
                "`log` needs either `path` or `simulate`, unless the log is passed in",
            );
            return Err(self.files[0].1.locate_error(error.with_path("log")));
        }
        Ok(())
    }

    /// Adds the file and line of the setting that names the column or value to which `error` refers.
    pub(crate) fn locate_error(&self, error: Error) -> Error {
        self.span_index.locate_error(error)
    }

    /// Parses a time like those in the scenario: with no UTC offset, it is in the zone of `log.time.zone`.
    pub fn parse_time(&self, text: &str) -> Result<Time> {
        stopsell_core::parse::time::parse_time(text, self.source.zone)
    }

    /// The JSON Schema of scenario and rule files, for editors.
    pub fn schema() -> serde_json::Value {
        spec::generate_schema()
    }
}
