//! The properties that a rule kind declares for `tune`.

use crate::units::Fraction;

/// How `tune` treats the candidates of one kind. A set of mixed kinds is treated as its most complex kind.
#[derive(Debug, Clone, Copy)]
pub struct TuningProperties {
    /// The kind's rank, from 0 for the simplest.
    pub complexity: u8,
    /// Whether the kind is searched when the user names no kinds.
    pub is_searched_by_default: bool,
    /// Whether the search needs `tune.score`. The result then includes that column's precision-recall curve.
    pub requires_score_column: bool,
    /// Whether its rules pool evidence from all keys, so that its search cannot run in shards.
    pub needs_whole_log: bool,
    /// Whether another program runs its rules. That program has no guards, and runs no rule of another kind.
    pub is_native: bool,
    /// The only multiple of the budget that a candidate may spend before the budget guard is added. With `None`,
    /// several multiples are compared.
    pub guarded_budget_multiplier: Option<f64>,
    /// Replaces the default `let_through` of the recommended rule set.
    pub sample_rate: Option<Fraction>,
    /// The names of the schema definitions whose settings accept `{ try: [...] }` in a grid.
    pub grid_definitions: &'static [&'static str],
    /// The key that is omitted from flattened setting names: with `when`, `when.errors` is reported as `errors`.
    pub unprefixed_key: Option<&'static str>,
    /// The settings that are fitted together, so that a change to one alone means nothing.
    pub fitted_settings: &'static [&'static str],
}

impl TuningProperties {
    /// The properties of a circuit breaker.
    pub(in crate::rule) const DEFAULT: Self = Self {
        complexity: 3,
        is_searched_by_default: false,
        requires_score_column: false,
        needs_whole_log: false,
        is_native: false,
        guarded_budget_multiplier: None,
        sample_rate: None,
        grid_definitions: &[],
        unprefixed_key: None,
        fitted_settings: &[],
    };

    /// The properties of a breaker that another program runs. `key` is the kind's name.
    pub(in crate::rule) const fn for_native_breaker(
        key: &'static str,
        grid_definitions: &'static [&'static str],
    ) -> Self {
        Self { is_native: true, grid_definitions, unprefixed_key: Some(key), ..Self::DEFAULT }
    }
}

/// An optional feature of a candidate, whose gain `tune` measures by ablation.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RuleFeature {
    /// Orders features with equal gains.
    pub(in crate::rule) rank: u8,
    /// The identifier in JSON results.
    pub key: &'static str,
    /// The name in reports.
    pub label: &'static str,
}

impl RuleFeature {
    /// A set of more than one rule, of any kinds.
    pub const MULTIPLE_RULES: Self = Self { rank: 1, key: "several_rules", label: "Combining rules" };
}
