//! The moves of the hill climb over threshold rules.

use crate::column_role::ColumnRole;
use crate::config::{ColumnName, Duration, Factor, ListedValue, OrderedMap, PositiveCount, Share};
use crate::error::Result;
use crate::filter::Filter;
use crate::rule::search::{CandidateRules, DURATION_GRID, SearchContext, find_adjacent_values, select_log_spaced};
use crate::rule::spec::{RuleSpec, Scope};
use crate::rule::threshold::config::{BackoffSpec, ThresholdSpec, TimesUsualSpec};
use crate::units::{Fraction, Span};

// In each grid, 0 leaves the setting unset.
const ERROR_COUNT_GRID: [u32; 12] = [1, 2, 3, 4, 5, 7, 10, 15, 20, 30, 50, 100];
const ERROR_RATE_PERCENT_GRID: [u32; 13] = [0, 5, 10, 15, 20, 25, 33, 40, 50, 60, 75, 90, 100];
const CONSECUTIVE_ERROR_GRID: [u32; 7] = [1, 2, 3, 4, 5, 8, 12];
const PROBATION_GRID: [u32; 5] = [0, 1, 2, 3, 5];
/// `backoff.max`, as a multiple of `block_for`.
const MAX_BACKOFF_MULTIPLIER_GRID: [Span; 4] = [0, 4, 16, 64];
const DISTINCT_HOTEL_GRID: [u32; 5] = [0, 2, 3, 5, 8];
const TIMES_USUAL_GRID: [u32; 5] = [0, 2, 3, 5, 10];

pub(super) struct Neighborhood {
    /// The values of `within` and `block_for` that suit the log and the pins, ascending.
    pub durations: Vec<Span>,
    /// The common error classes, if there are several and `ignore` is not pinned.
    error_classes: Vec<ListedValue>,
    /// The rows that have revenue, if the scenario distinguishes them and `learn_from` is not pinned.
    revenue_filter: Option<Filter>,
    has_hotel_column: bool,
    /// The value of `times_usual.over`.
    baseline_window: Span,
}

/// A backoff that doubles up to `max_multiplier` times `block_for`. `None` if `max_multiplier` is 0.
pub(super) fn build_backoff_spec(block_for: Span, max_multiplier: Span) -> Option<BackoffSpec> {
    (max_multiplier > 0).then_some(BackoffSpec {
        factor: Factor(Fraction::percent(200)),
        max: Duration(block_for * max_multiplier),
        reset_after: Duration(block_for),
    })
}

impl Neighborhood {
    pub(super) fn new(context: &dyn SearchContext) -> Result<Self> {
        let settings = context.settings();
        let pins = &settings.pinned_wiring_spec;
        let training_duration = settings.get_training_duration();
        let min_duration = settings
            .pinned_wiring
            .get_update_step()
            .max(2 * settings.assumed_latency.unwrap_or(0))
            .max(settings.clock_step)
            .max(DURATION_GRID[0]);
        let duration_range = min_duration..=training_duration / 2;
        let mut durations: Vec<Span> = DURATION_GRID.into_iter().filter(|span| duration_range.contains(span)).collect();
        if durations.is_empty() {
            durations.push(min_duration);
        }
        let error_classes = if pins.ignore.is_none() { context.find_common_error_classes()? } else { Vec::new() };
        Ok(Self {
            durations,
            error_classes: error_classes.into_iter().map(ListedValue).collect(),
            revenue_filter: settings.revenue_filter.clone().filter(|_| pins.learn_from.is_none()),
            has_hotel_column: settings.has_hotel_column,
            baseline_window: select_log_spaced(&DURATION_GRID, training_duration / 8, training_duration / 8, 1)[0],
        })
    }

    /// The sets that differ from `rules` by one move of one rule, or by the removal of one rule.
    pub(super) fn generate_set_neighbors(&self, rules: &[RuleSpec]) -> Vec<CandidateRules> {
        let mut sets = Vec::new();
        for (index, rule) in rules.iter().enumerate() {
            for variant in self.generate_neighbors(rule).into_iter().chain(self.generate_feature_variants(rule)) {
                sets.push([&rules[..index], &[variant], &rules[index + 1..]].concat());
            }
        }
        if rules.len() > 1 {
            sets.extend((0..rules.len()).map(|index| [&rules[..index], &rules[index + 1..]].concat()));
        }
        sets
    }

    /// The rules that differ from `rule` by one grid step of one numeric setting.
    pub(super) fn generate_neighbors(&self, rule: &RuleSpec) -> Vec<RuleSpec> {
        let Some(base) = rule.get_config::<ThresholdSpec>() else { return Vec::new() };
        let mut builder = VariantBuilder { rule, base, variants: Vec::new() };
        let when = &base.when;
        let block_for = base.block_for.0;
        let max_multiplier = base.backoff.map_or(0, |backoff| backoff.max.0 / block_for);
        if let Some(PositiveCount(streak_length)) = when.consecutive_errors {
            builder.add_adjacent(&CONSECUTIVE_ERROR_GRID, streak_length, |spec, streak_length| {
                spec.when.consecutive_errors = Some(PositiveCount(streak_length));
            });
        } else {
            // `errors: 1` needs no window, but its neighbors do.
            let within = when.within.or(when.last.is_none().then_some(base.block_for));
            builder.add_adjacent(&ERROR_COUNT_GRID, when.errors.map_or(1, |errors| errors.0), |spec, error_count| {
                spec.when.errors = Some(PositiveCount(error_count));
                spec.when.within = within;
            });
            let error_rate = when.error_rate.map(|rate| rate.0).unwrap_or_default();
            builder.add_adjacent(&ERROR_RATE_PERCENT_GRID.map(Fraction::percent), error_rate, |spec, error_rate| {
                spec.when.error_rate = (error_rate > Fraction::default()).then_some(Share(error_rate));
                spec.when.within = within;
            });
        }
        if let Some(Duration(within)) = when.within {
            builder.add_adjacent(&self.durations, within, |spec, within| spec.when.within = Some(Duration(within)));
        }
        builder.add_adjacent(&self.durations, block_for, |spec, block_for| {
            spec.block_for = Duration(block_for);
            spec.backoff = build_backoff_spec(block_for, max_multiplier);
        });
        builder.add_adjacent(&PROBATION_GRID, base.probation.unwrap_or(0), |spec, outcome_count| {
            spec.probation = (outcome_count > 0).then_some(outcome_count);
        });
        builder.add_adjacent(&MAX_BACKOFF_MULTIPLIER_GRID, max_multiplier, |spec, max_multiplier| {
            spec.backoff = build_backoff_spec(block_for, max_multiplier);
        });
        builder.variants
    }

    /// The rules that differ from `rule` by one grid step of `distinct` or `times_usual`, or by one ignored class.
    fn generate_feature_variants(&self, rule: &RuleSpec) -> Vec<RuleSpec> {
        let Some(base) = rule.get_config::<ThresholdSpec>() else { return Vec::new() };
        let mut builder = VariantBuilder { rule, base, variants: Vec::new() };
        let scope = rule.wiring.scope.as_ref().map(Scope::to_columns).unwrap_or_default();
        if self.has_hotel_column && !scope.iter().any(|column| ColumnRole::Hotel.matches(column)) {
            let first_condition = base.when.distinct.as_ref().and_then(|distinct| distinct.0.first());
            let hotel_count = first_condition.map_or(0, |(_, count)| count.0);
            builder.add_adjacent(&DISTINCT_HOTEL_GRID, hotel_count, |spec, hotel_count| {
                let condition = (ColumnName(ColumnRole::Hotel.name().to_owned()), PositiveCount(hotel_count));
                spec.when.distinct = (hotel_count > 0).then(|| OrderedMap(vec![condition]));
            });
        }
        let factor = base.when.times_usual.map(|condition| condition.factor.0).unwrap_or_default();
        let over = base.when.times_usual.map_or(Duration(self.baseline_window), |condition| condition.over);
        let factor_grid = TIMES_USUAL_GRID.map(|factor| Fraction::percent(100 * factor));
        builder.add_adjacent(&factor_grid, factor, |spec, factor| {
            spec.when.times_usual =
                (factor > Fraction::default()).then_some(TimesUsualSpec { factor: Factor(factor), over });
        });
        let ignored_classes = rule.wiring.ignore.as_deref().unwrap_or_default();
        for class in &self.error_classes {
            let mut toggled_classes = exclude_class(ignored_classes, class);
            toggled_classes.extend((!ignored_classes.contains(class)).then(|| class.clone()));
            builder.variants.push(with_ignored_classes(rule, toggled_classes));
        }
        builder.variants
    }

    /// A copy of `rules` for each evidence filter: all classes but one, one class alone, and the rows with revenue.
    pub(super) fn generate_evidence_variants(&self, rules: &[RuleSpec]) -> Vec<Vec<RuleSpec>> {
        let classes = &self.error_classes;
        let mut ignore_lists: Vec<_> = classes.iter().map(|class| vec![class.clone()]).collect();
        // With two classes, these lists would repeat the previous ones.
        if classes.len() > 2 {
            ignore_lists.extend(classes.iter().map(|class| exclude_class(classes, class)));
        }
        let mut rules_by_filter: Vec<Vec<RuleSpec>> = ignore_lists
            .into_iter()
            .map(|ignore_list| rules.iter().map(|rule| with_ignored_classes(rule, ignore_list.clone())).collect())
            .collect();
        if let Some(revenue_filter) = &self.revenue_filter {
            let mut rules = rules.to_vec();
            rules.iter_mut().for_each(|rule| rule.wiring.learn_from = Some(revenue_filter.clone()));
            rules_by_filter.push(rules);
        }
        rules_by_filter
    }
}

fn exclude_class(classes: &[ListedValue], excluded_class: &ListedValue) -> Vec<ListedValue> {
    classes.iter().filter(|class| *class != excluded_class).cloned().collect()
}

/// Sorts `classes`, so that equal sets of classes give the same candidate.
fn with_ignored_classes(rule: &RuleSpec, mut classes: Vec<ListedValue>) -> RuleSpec {
    classes.sort_by(|left, right| left.0.cmp(&right.0));
    let mut rule = rule.clone();
    rule.wiring.ignore = (!classes.is_empty()).then_some(classes);
    rule
}

struct VariantBuilder<'a> {
    rule: &'a RuleSpec,
    /// The config of `rule`.
    base: &'a ThresholdSpec,
    variants: Vec<RuleSpec>,
}

impl VariantBuilder<'_> {
    /// Adds a variant for each value of `grid` that is adjacent to `value`.
    fn add_adjacent<T: Copy + PartialOrd>(&mut self, grid: &[T], value: T, set_value: impl Fn(&mut ThresholdSpec, T)) {
        for adjacent_value in find_adjacent_values(grid, value) {
            let mut spec = self.base.clone();
            set_value(&mut spec, adjacent_value);
            self.variants.push(self.rule.with_config(spec));
        }
    }
}
