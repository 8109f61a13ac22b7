//! The settings of a search, resolved before the log is read.

use stopsell_core::config::codes::CONFLICTING_SETTINGS;
use stopsell_core::error::{INVALID_ARGUMENT, Result, bail};
use stopsell_core::rule::search::{Objective, RuleFeature};
use stopsell_core::rule::spec::Scope;
use stopsell_core::rule::{Kind, Wiring};
use stopsell_core::rule_set::RuleSet;
use stopsell_core::units::Time;

use super::TuneOptions;
use super::analysis::ResultUsage;
use crate::checks::{self, MISSING_LATENCY};
use crate::input::ReferencedColumns;
use crate::scenario::Scenario;
use crate::scenario::tuning::{CandidateGrid, TuneConfig};

stopsell_core::declare_codes! {
    /// The kind `score` is searched, but no score column is named. Set `tune.score`, or add a `score` rule to one of
    /// the scenario's rule sets.
    MISSING_SCORE_COLUMN = "missing_score_column";
}

#[derive(Clone)]
pub struct Tuner<'a> {
    pub(super) scenario: &'a Scenario,
    /// The scenario's `tune` section with the options applied. Read this, not `scenario.tune`.
    pub(super) config: TuneConfig,
    /// With a grid, no kind is searched.
    pub(super) grid: Option<CandidateGrid>,
    pub(super) kinds: Vec<Kind>,
    /// Set if one of `kinds` requires it.
    pub(super) score_column: Option<String>,
    pub(super) objective: Objective,
    /// The last time of the log's regular traffic, once the log is read.
    pub(super) traffic_end: Time,
    /// See [`Self::without_disputed_streaks`].
    pub(super) excludes_streaks: bool,
    pub(super) result_usage: ResultUsage,
    /// A search skips the candidates that have this feature.
    pub(super) excluded_feature: Option<RuleFeature>,
}

impl<'a> Tuner<'a> {
    pub fn from_options(scenario: &'a Scenario, options: &TuneOptions) -> Result<Self> {
        let kinds = options.resolve_kinds(&scenario.rule_sets)?;
        let config = options.apply_to_config(&scenario.tune)?;
        // Naming kinds requests a search, even if the scenario has a grid.
        let grid = match (options.kinds.is_empty(), options.candidates.is_empty()) {
            (true, true) => config.expand_grid()?,
            (true, false) => Some(config.build_grid_from_candidates(&options.candidates)?),
            (false, true) => None,
            (false, false) => bail!(INVALID_ARGUMENT, "`candidates` replace the search, so `kinds` must be empty"),
        };
        if config.pinned_wiring.slower_than.is_some() && scenario.is_latency_missing() {
            bail!(MISSING_LATENCY, "`slower_than` is pinned, but the log has no latency; set `log.latency`");
        }
        if let Some(CandidateGrid { candidates, .. }) = &grid {
            checks::check_rule_sets(scenario, candidates)?;
        }
        let requires_score_column = kinds.iter().any(|kind| kind.tuning().requires_score_column);
        let score_column = requires_score_column.then(|| find_score_column(scenario, &config)).transpose()?;
        let objective = match (config.budget, &scenario.economics) {
            (None, Some(_)) => Objective::NetValue,
            (budget, _) => Objective::Budget(budget.unwrap_or(Objective::DEFAULT_BUDGET).to_f64()),
        };
        let tuner = Self {
            scenario,
            config,
            grid,
            kinds,
            score_column,
            objective,
            traffic_end: Time::MAX,
            excludes_streaks: false,
            result_usage: ResultUsage::Metrics,
            excluded_feature: None,
        };
        if tuner.is_native_search() && !tuner.config.guards.is_empty() {
            bail!(CONFLICTING_SETTINGS, "`tune.guards` is set, but {} cannot run guards", tuner.kinds[0].name());
        }
        Ok(tuner)
    }

    /// Whether only the settings of other programs are searched.
    pub(super) fn is_native_search(&self) -> bool {
        self.grid.is_none() && self.kinds.iter().all(|kind| kind.tuning().is_native)
    }

    /// Empty if there is a grid.
    pub fn list_searched_kinds(&self) -> &[Kind] {
        if self.grid.is_some() { &[] } else { &self.kinds }
    }

    /// The columns of the searched scopes, each of whose keys must be in one shard. Of the preset scopes, the provider
    /// is the widest.
    pub fn list_partitioning_scopes(&self) -> Vec<Vec<String>> {
        if !self.has_key_search() {
            return Vec::new();
        }
        let default_scope = self.config.pinned_wiring_spec.scope.clone().unwrap_or(Scope::PROVIDER);
        [&default_scope].into_iter().chain(&self.config.scopes).map(|scope| scope.to_columns()).collect()
    }

    pub fn has_key_search(&self) -> bool {
        self.list_searched_kinds().iter().any(|kind| kind.requires_scope())
    }

    /// Empty if there is no grid.
    pub fn list_grid_candidates(&self) -> &[RuleSet] {
        self.grid.as_ref().map_or(&[], |grid| &grid.candidates)
    }

    pub fn collect_referenced_columns(&self) -> ReferencedColumns {
        let mut pinned_guards = RuleSet::from_rules("", Vec::new());
        pinned_guards.guards = self.config.guards.clone();
        let mut columns = ReferencedColumns::from_view(self.scenario.as_view())
            .with_rule_sets(self.list_grid_candidates())
            .with_rule_sets([&pinned_guards]);
        for scope in &self.config.scopes {
            columns = columns.with_wiring(&Wiring::scope(scope.to_columns()), None);
        }
        let has_key_search = self.has_key_search();
        columns.with_wiring(&self.config.pinned_wiring, self.score_column.as_deref()).with_key_search(has_key_search)
    }
}

/// `tune.score`, or else the first score column of the scenario's rules.
fn find_score_column(scenario: &Scenario, config: &TuneConfig) -> Result<String> {
    let mut rules = scenario.rule_sets.iter().flat_map(|rule_set| &rule_set.rules);
    match config.score_column.as_deref().or_else(|| rules.find_map(|rule| rule.score_column())) {
        Some(column) => Ok(column.to_owned()),
        None => bail!(MISSING_SCORE_COLUMN, "a search of score cut-offs needs the score column; set `tune.score`"),
    }
}
