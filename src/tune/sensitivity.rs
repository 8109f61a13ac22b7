//! Replays the recommended rule set with each of its numbers one step lower and one step higher.

use serde_json::{Value, json};
use stopsell_core::config::{self, Duration, Node, SpanIndex};
use stopsell_core::error::Result;
use stopsell_core::rule::search::{DURATION_GRID, find_adjacent_values};
use stopsell_core::rule_set::RuleSet;

use super::runner::TrialRunner;
use super::trial::Trial;

/// The steps of a count or a percentage.
const NUMBER_GRID: [f64; 18] = [0., 1., 2., 3., 4., 5., 7., 10., 15., 20., 25., 30., 40., 50., 60., 75., 90., 100.];
/// The step of a number that is a fraction or is beyond the grid.
const STEP_FACTOR: f64 = 1.5;
/// These settings hold names, values of the log or times, even if those look like numbers.
const NON_NUMERIC_SETTINGS: [&str; 8] = ["name", "scope", "only", "except", "learn_from", "ignore", "active", "always"];

/// The recommended rule set with one setting changed.
pub struct SensitivityStep {
    pub rule_index: usize,
    /// The keys that lead to the setting, joined by dots.
    pub setting: String,
    pub recommended_value: Value,
    pub value: Value,
    pub trial: Trial,
}

/// In the order of the settings, each with its lower value first. A step that is not a valid rule is omitted.
pub(super) fn compute_sensitivity(
    runner: &TrialRunner<'_>,
    has_forecasts: bool,
    rule_set: &RuleSet,
) -> Result<Vec<SensitivityStep>> {
    let rules = rule_set.serialize_rules().unwrap_or_default();
    let mut steps = Vec::new();
    for (rule_index, rule) in rules.iter().enumerate() {
        let fitted_settings = rule_set.get_spec(rule_index).map_or_default(|spec| spec.kind().tuning().fitted_settings);
        let is_fitted = |path: &[&str]| path.iter().any(|key| fitted_settings.contains(key));
        for (path, recommended_value) in list_leaves(rule).into_iter().filter(|(path, _)| !is_fitted(path)) {
            for value in list_adjacent_values(recommended_value) {
                let mut changed_rules = rules.clone();
                *path.iter().fold(&mut changed_rules[rule_index], |parent, key| &mut parent[key]) = value.clone();
                let Ok(mut changed_set) = runner.tuner.config.parse_candidate(&json!({ "rules": changed_rules }))
                else {
                    continue;
                };
                changed_set.guards = rule_set.guards.clone();
                let (setting, recommended_value) = (path.join("."), recommended_value.clone());
                steps.push(SensitivityStep {
                    rule_index,
                    setting,
                    recommended_value,
                    value,
                    trial: Trial::new(changed_set),
                });
            }
        }
    }
    let rule_sets = Vec::from_iter(steps.iter().map(|step| &step.trial.rule_set));
    if has_forecasts {
        let totals = runner.forecast_rule_sets(&rule_sets)?;
        steps.iter_mut().zip(totals).for_each(|(step, totals)| step.trial.forecast_totals = Some(Box::new(totals)));
    } else {
        let totals = runner.compute_totals("Changing each setting by a step", &rule_sets)?;
        steps.iter_mut().zip(totals).for_each(|(step, totals)| step.trial.segment_totals = totals);
    }
    Ok(steps)
}

/// Each value of `settings` that is not a map, with the keys that lead to it.
fn list_leaves(settings: &Value) -> Vec<(Vec<&str>, &Value)> {
    let Value::Object(entries) = settings else { return vec![(Vec::new(), settings)] };
    let mut leaves = Vec::new();
    for (key, value) in entries.iter().filter(|(key, _)| !NON_NUMERIC_SETTINGS.contains(&key.as_str())) {
        leaves.extend(list_leaves(value).into_iter().map(|(path, leaf)| ([&[key.as_str()], &path[..]].concat(), leaf)));
    }
    leaves
}

/// Empty unless `value` is a number, a percentage or a duration.
fn list_adjacent_values(value: &Value) -> Vec<Value> {
    if let Some(number) = value.as_f64() {
        let to_value = |number: f64| if number.fract() == 0.0 { json!(number as i64) } else { json!(number) };
        return list_adjacent_numbers(number).into_iter().map(to_value).collect();
    }
    if let Some(percent) = value.as_str().and_then(|text| text.strip_suffix('%')?.trim().parse().ok()) {
        return list_adjacent_numbers(percent).into_iter().map(|percent| json!(format!("{percent}%"))).collect();
    }
    match config::deserialize_spec(&Node::from_json(value), &mut SpanIndex::default()) {
        Ok(Duration(span)) if value.is_string() => {
            find_adjacent_values(&DURATION_GRID, span).map(|span| config::serialize_spec(&Duration(span))).collect()
        }
        _ => Vec::new(),
    }
}

fn list_adjacent_numbers(number: f64) -> Vec<f64> {
    if number.fract() == 0.0 && (0.0..=100.0).contains(&number) {
        let next_beyond_grid = (number == 100.0).then_some(number * STEP_FACTOR);
        return find_adjacent_values(&NUMBER_GRID, number).chain(next_beyond_grid).collect();
    }
    let round = |number: f64| format!("{number:.2e}").parse().unwrap_or(number);
    let [nearer, further] = [number / STEP_FACTOR, number * STEP_FACTOR].map(round);
    vec![f64::min(nearer, further), f64::max(nearer, further)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_type_of_number_has_two_steps() {
        for (value, expected) in [
            (json!(5), json!([4, 7])),
            (json!(10_000), json!([6670, 15_000])),
            (json!(0.3), json!([0.2, 0.45])),
            (json!("33%"), json!(["30%", "40%"])),
            (json!("45m"), json!(["30m", "1h"])),
            (json!("COUNT_BASED"), json!([])),
            (json!(true), json!([])),
        ] {
            assert_eq!(json!(list_adjacent_values(&value)), expected);
        }
    }

    #[test]
    fn filter_values_are_not_settings() {
        let rule = json!({ "only": { "stars": 5 }, "when": { "errors": 2 } });
        assert_eq!(list_leaves(&rule), [(vec!["when", "errors"], &json!(2))]);
    }
}
