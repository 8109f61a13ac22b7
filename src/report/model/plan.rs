//! The JSON of `plan`.

use serde::Serialize;
use stopsell_core::diagnostic::Diagnostic;

use super::header::ResultHeader;
use super::values::{MetricValues, Number, OrderedMap};
use crate::metrics::Metric;
use crate::plan::{Plan, SharePlan};

#[derive(Serialize)]
pub struct PlanModel<'a> {
    #[serde(flatten)]
    header: ResultHeader<'a>,
    rule_set: &'a str,
    /// The rule set that gets `let_through`.
    sampled_by: &'a str,
    metrics: MetricValues,
    width: f64,
    max_days: u32,
    gates: Vec<PlannedGateModel<'a>>,
    shares: Vec<ShareModel<'a>>,
    recommended: ShareModel<'a>,
    ab_test: AbTestModel<'a>,
    diagnostics: &'a [Diagnostic],
}

#[derive(Serialize)]
struct PlannedGateModel<'a> {
    metric: &'static str,
    each: Option<&'a str>,
    bound: &'static str,
    limit: Number,
    actual: Number,
}

#[derive(Serialize)]
struct ShareModel<'a> {
    let_through: f64,
    sampled_calls_per_day: f64,
    extra_errors_per_day: f64,
    /// The maximum of `metric_days` and `gate_days`.
    days: Option<u32>,
    metric_days: OrderedMap<Metric, Option<u32>>,
    gate_days: &'a [Option<u32>],
}

#[derive(Serialize)]
struct AbTestModel<'a> {
    control: Option<&'a str>,
    effects: OrderedMap<Metric, Option<f64>>,
    metric_days: OrderedMap<Metric, Option<u32>>,
}

impl<'a> PlanModel<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let metrics = plan.values.map(|(metric, _)| metric);
        let map_days = |days: [Option<u32>; 2]| metrics.into_iter().zip(days).collect();
        let to_share_model = |share: &'a SharePlan| ShareModel {
            let_through: share.let_through.to_f64(),
            sampled_calls_per_day: share.sampled_calls_per_day,
            extra_errors_per_day: share.extra_errors_per_day,
            days: share.days(),
            metric_days: map_days([share.benefit_days, share.lost_revenue_days]),
            gate_days: &share.gate_days,
        };
        let gates = plan.gates.iter().map(|(gate, actual)| PlannedGateModel {
            metric: gate.metric.key(),
            each: gate.group_column.as_deref(),
            bound: gate.bound.as_key(),
            limit: Number(gate.limit),
            actual: Number(*actual),
        });
        Self {
            header: ResultHeader::new(&plan.name, &plan.log_summary),
            rule_set: &plan.rule_set_name,
            sampled_by: &plan.sampling_set_name,
            metrics: MetricValues::from_fn(metrics, |metric| plan.values.iter().find(|entry| entry.0 == metric)?.1),
            width: plan.options.width.to_f64(),
            max_days: plan.options.max_days,
            gates: gates.collect(),
            shares: plan.shares.iter().map(to_share_model).collect(),
            recommended: to_share_model(plan.recommended()),
            ab_test: AbTestModel {
                control: plan.ab_test.control.as_deref(),
                effects: metrics.into_iter().zip(plan.ab_test.effects).collect(),
                metric_days: map_days([plan.ab_test.benefit_days, plan.ab_test.lost_revenue_days]),
            },
            diagnostics: plan.diagnostics(),
        }
    }
}
