//! The keys `gates` and `passed` of `result.json`.

use serde::{Serialize, Serializer};

use super::values::{IntervalBounds, Number};
use crate::backtest::Backtest;
use crate::score::gate::{GateOutcome, GateResult};

#[derive(Serialize)]
pub struct GatesModel<'a> {
    #[serde(rename = "gates")]
    pub results: Vec<GateModel<'a>>,
    /// `None` if a gate could not be evaluated, or none was. That serializes as `false`.
    #[serde(serialize_with = "serialize_none_as_false")]
    pub passed: Option<bool>,
    /// Whether the command reports gates. `run` does not.
    #[serde(skip)]
    pub is_shown: bool,
    #[serde(skip)]
    pub is_estimated: bool,
}

fn serialize_none_as_false<S: Serializer>(passed: &Option<bool>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_bool(passed.unwrap_or(false))
}

impl<'a> GatesModel<'a> {
    pub fn new(backtest: &'a Backtest) -> Self {
        let results = backtest.gate_results.iter().map(|result| GateModel::new(backtest, result));
        Self {
            results: results.collect(),
            passed: backtest.passed(),
            is_shown: backtest.options.gates,
            is_estimated: backtest.is_estimated(),
        }
    }

    pub fn is_hidden(&self) -> bool {
        !self.is_shown
    }

    pub fn iter_with_status(&self, status: GateStatus) -> impl Iterator<Item = &GateModel<'a>> {
        self.results.iter().filter(move |gate| gate.get_effective_status() == status)
    }

    /// The most severe status among one rule set's gates. `None` if none was evaluated.
    pub fn get_rule_set_status(&self, rule_set_index: usize) -> Option<GateStatus> {
        let gates = self.results.iter().filter(|gate| gate.source.rule_set_index == rule_set_index);
        gates.map(|gate| gate.status).max().filter(|status| *status != GateStatus::Skipped)
    }
}

/// In increasing order of severity.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum GateStatus {
    Skipped,
    Pass,
    Inconclusive,
    Fail,
    Unknown,
}

/// One gate, evaluated for one rule set.
#[derive(Serialize)]
pub struct GateModel<'a> {
    pub rule_set: &'a str,
    metric: &'static str,
    #[serde(rename = "each")]
    group_column: Option<&'a str>,
    bound: &'static str,
    limit: Number,
    #[serde(rename = "result")]
    pub status: GateStatus,
    #[serde(flatten)]
    measurement: GateMeasurement<'a>,
    /// Formats the subject, the limit and the actual value.
    #[serde(skip)]
    pub source: &'a GateResult,
}

impl<'a> GateModel<'a> {
    /// The status that decides the exit status: that of an inconclusive gate follows its `if_inconclusive`.
    pub fn get_effective_status(&self) -> GateStatus {
        match self.source.outcome {
            GateOutcome::Inconclusive { has_passed: Some(true), .. } => GateStatus::Pass,
            GateOutcome::Inconclusive { has_passed: Some(false), .. } => GateStatus::Fail,
            _ => self.status,
        }
    }

    fn new(backtest: &'a Backtest, result: &'a GateResult) -> Self {
        let (status, measurement) = convert_outcome(&result.outcome);
        Self {
            rule_set: backtest.set_results[result.rule_set_index].name(),
            metric: result.gate.metric.key(),
            group_column: result.gate.group_column.as_deref(),
            bound: result.gate.bound.as_key(),
            limit: Number(result.gate.limit),
            status,
            measurement,
            source: result,
        }
    }
}

/// The keys that depend on the outcome. A field of type `()` is always `null`.
#[derive(Serialize)]
#[serde(untagged)]
enum GateMeasurement<'a> {
    Measured { actual: Number, bounds: Option<IntervalBounds>, worst: Option<&'a str>, passed: bool },
    Inconclusive { actual: Number, bounds: IntervalBounds, why: &'a str, passed: bool },
    NotMeasured { actual: (), why: &'a str, passed: bool },
    Skipped { actual: (), passed: () },
}

fn convert_outcome(outcome: &GateOutcome) -> (GateStatus, GateMeasurement<'_>) {
    match outcome {
        GateOutcome::Measured { actual, worst_group, has_passed, bounds, .. } => (
            if *has_passed { GateStatus::Pass } else { GateStatus::Fail },
            GateMeasurement::Measured {
                actual: Number(*actual),
                bounds: bounds.map(IntervalBounds),
                worst: worst_group.as_deref(),
                passed: *has_passed,
            },
        ),
        GateOutcome::Inconclusive { actual, bounds, has_passed, remedy } => (
            GateStatus::Inconclusive,
            GateMeasurement::Inconclusive {
                actual: Number(*actual),
                bounds: IntervalBounds(*bounds),
                why: remedy,
                passed: *has_passed == Some(true),
            },
        ),
        GateOutcome::Unknown(reason) => {
            (GateStatus::Unknown, GateMeasurement::NotMeasured { actual: (), why: reason, passed: false })
        }
        GateOutcome::Skipped => (GateStatus::Skipped, GateMeasurement::Skipped { actual: (), passed: () }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_outcome_serializes_its_documented_keys() {
        let to_json = |outcome: GateOutcome| serde_json::to_string(&convert_outcome(&outcome)).unwrap();
        let failed = GateOutcome::Measured {
            actual: 3.0,
            worst_group: None,
            has_passed: false,
            undefined_group_count: 0,
            bounds: None,
        };
        assert_eq!(to_json(failed), r#"["fail",{"actual":3,"bounds":null,"worst":null,"passed":false}]"#);
        assert_eq!(to_json(GateOutcome::Skipped), r#"["skipped",{"actual":null,"passed":null}]"#);
    }
}
