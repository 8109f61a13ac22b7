//! The rows of the sensitivity table and chart: the selected rule set, with each setting a step down and a step up.

use serde_json::Value;

use crate::report::labels::mark_estimated;
use crate::report::model::tuning::TuningModel;
use crate::report::model::values::MetricValues;

/// A label, and the metrics in training and on the holdout.
pub type SensitivityRow<'a> = (String, [Option<&'a MetricValues>; 2]);

/// The selected rule set, and then each step. Empty if there are no steps.
pub fn list_rows<'a>(model: &'a TuningModel<'_>) -> Vec<SensitivityRow<'a>> {
    let Some(recommended) = model.recommended.as_ref().filter(|model| !model.sensitivity.is_empty()) else {
        return Vec::new();
    };
    let (trial, rule_set) = (&recommended.trial, &recommended.trial.source.rule_set);
    let format_value = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let step_rows = recommended.sensitivity.iter().map(|step| {
        let prefix =
            if rule_set.rules.len() > 1 { rule_set.get_rule_name(step.rule_index) + ": " } else { String::new() };
        let [old_value, new_value] = [step.recommended_value, step.value].map(format_value);
        (format!("{prefix}{} {old_value} → {new_value}", step.setting), [step.training.as_ref(), step.holdout.as_ref()])
    });
    [("best.yaml".to_owned(), [trial.training.as_ref(), trial.holdout.as_ref()])].into_iter().chain(step_rows).collect()
}

pub fn format_title(model: &TuningModel<'_>) -> String {
    let has_guards = model.recommended.as_ref().is_none_or(|model| model.sensitivity_has_guards);
    let title = format!("Sensitivity to each setting{}", if has_guards { "" } else { ", with no guards in the steps" });
    mark_estimated(&title, model.is_estimated())
}
