//! The key `audit` of `result.json`: the live rule set's actual metrics against the expected ones.

use serde::{Serialize, Serializer};

use super::values::{IntervalBounds, OrderedMap};
use crate::backtest::{AuditFindings, Backtest, ExpectationStatus};
use crate::metrics::{Interval, Metric};
use crate::report::labels;

#[derive(Serialize)]
pub struct AuditModel<'a> {
    rule_set: &'a str,
    /// `None` if the audit was given no earlier result.
    #[serde(rename = "promised")]
    pub expectation: Option<ExpectationModel<'a>>,
    /// The ways in which production differs from the rule file.
    pub differences: &'a [String],
}

#[derive(Serialize)]
pub struct ExpectationModel<'a> {
    /// The rule set's name in the earlier result.
    rule_set: &'a str,
    pub same_rules: bool,
    #[serde(serialize_with = "serialize_expected_metrics")]
    pub metrics: [AuditMetric; 4],
}

impl<'a> AuditModel<'a> {
    pub fn new(backtest: &'a Backtest, findings: &'a AuditFindings) -> Self {
        Self {
            rule_set: backtest.baseline().name(),
            expectation: findings.expected_metrics.as_ref().map(|expected| ExpectationModel {
                rule_set: &expected.rule_set_name,
                same_rules: expected.has_same_rules,
                metrics: compute_audit_metrics(backtest, findings),
            }),
            differences: backtest.differences(),
        }
    }
}

/// The expected and the actual value of one metric.
pub struct AuditMetric {
    pub metric: Metric,
    pub name: &'static str,
    pub expected: Option<f64>,
    pub expected_interval: Option<Interval>,
    pub actual: Option<f64>,
    pub actual_bounds: Option<Interval>,
    pub comparison: Option<ExpectationStatus>,
}

/// Error reduction, lost revenue share, precision and recall. All are ratios, as the two logs may differ in length.
pub fn compute_audit_metrics(backtest: &Backtest, findings: &AuditFindings) -> [AuditMetric; 4] {
    let live_result = Some(backtest.baseline()).filter(|result| result.validity_issue.is_none());
    let expected = findings.expected_metrics.as_ref();
    let benefit_metric = backtest.log_summary.get_benefit_metric();
    let named_metrics = [
        (benefit_metric, labels::get_benefit_label(benefit_metric)),
        (Metric::LostRevenueShare, labels::get_lost_share_label(backtest.log_summary.has_revenue)),
        (Metric::Precision, "Precision"),
        (Metric::Recall, "Recall"),
    ];
    named_metrics.map(|(metric, name)| {
        let actual = live_result.and_then(|result| result.get(metric));
        let actual_bounds = live_result.and_then(|result| result.bounds(metric));
        AuditMetric {
            metric,
            name,
            expected: expected.and_then(|expected| expected.get_metric(metric)),
            expected_interval: expected.and_then(|expected| expected.get_interval(metric)),
            actual,
            actual_bounds,
            comparison: expected.and_then(|expected| expected.compare_with_actual(metric, actual, actual_bounds)),
        }
    })
}

/// An entry of `audit.promised.metrics`. The actual value is in `rule_sets`.
#[derive(Serialize)]
struct ExpectedMetricEntry {
    value: Option<f64>,
    interval: Option<IntervalBounds>,
    result: Option<&'static str>,
}

fn serialize_expected_metrics<S: Serializer>(metrics: &[AuditMetric; 4], serializer: S) -> Result<S::Ok, S::Error> {
    let to_entry = |audited: &AuditMetric| {
        let result = audited.comparison.map(|status| match status {
            ExpectationStatus::AsExpected => "kept",
            ExpectationStatus::Better => "better",
            ExpectationStatus::Worse => "worse",
        });
        let interval = audited.expected_interval.map(IntervalBounds);
        (audited.metric, ExpectedMetricEntry { value: audited.expected, interval, result })
    };
    OrderedMap::from_iter(metrics.iter().map(to_entry)).serialize(serializer)
}
