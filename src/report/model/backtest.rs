//! `result.json`: the result of `run`, `compare` and `audit`.

use serde::Serialize;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::error::Result;
use stopsell_core::units::SECOND;
use stopsell_log::source::LatencySource;

use super::audit::AuditModel;
use super::changes::ChangesModel;
use super::gates::GatesModel;
use super::header::{ResultHeader, SCHEMA_VERSION};
use super::incidents::IncidentsModel;
use super::recommendation::RecommendationModel;
use super::rule_set::RuleSetModel;
use super::values::Number;
use crate::backtest::Backtest;
use crate::backtest::recommendation::Recommendation;
use crate::counterfactual::reconstruction::SampleSource;
use crate::metrics::Metric;
use crate::report::headline;

#[derive(Serialize)]
pub struct BacktestModel<'a> {
    #[serde(flatten)]
    pub header: ResultHeader<'a>,
    /// The main sentence, the supporting ones, and then the recommendation.
    pub headline: String,
    pub recommendation: RecommendationModel,
    pub baseline: &'a str,
    recorded_behind: Option<&'a str>,
    sample: Option<SampleModel>,
    pub reconstruction: Option<ReconstructionModel>,
    latency: LatencyModel<'a>,
    winner: Option<&'a str>,
    /// In the scenario's order.
    pub rule_sets: Vec<RuleSetModel<'a>>,
    pub incidents: Option<IncidentsModel<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<ChangesModel<'a>>,
    /// The messages of `diagnostics`, except an audit's differences.
    notes: &'a [String],
    #[serde(flatten, skip_serializing_if = "GatesModel::is_hidden")]
    pub gates: GatesModel<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<AuditModel<'a>>,
    pub diagnostics: &'a [Diagnostic],
    /// The data that `result.json` omits: the blocks, the breakdowns and the ranking.
    #[serde(skip)]
    pub source: &'a Backtest,
}

impl<'a> BacktestModel<'a> {
    pub fn new(backtest: &'a Backtest) -> Self {
        let mut model = Self {
            header: ResultHeader::new(&backtest.name, &backtest.log_summary),
            headline: String::new(),
            recommendation: RecommendationModel::EMPTY,
            baseline: backtest.baseline().name(),
            recorded_behind: backtest.live_rule_set_name.as_deref(),
            sample: backtest.live_sample_rate.map(|let_through| SampleModel {
                let_through,
                transactions: backtest.scored_counts.row_count,
                errors: backtest.scored_counts.error_count,
                revenue: Number::from_micro_units(backtest.scored_counts.revenue),
            }),
            reconstruction: ReconstructionModel::new(backtest),
            latency: LatencyModel::new(&backtest.latency),
            winner: backtest.winner().map(|winner| winner.name()),
            rule_sets: backtest.set_results.iter().map(|result| RuleSetModel::new(backtest, result)).collect(),
            incidents: IncidentsModel::new(backtest),
            changes: ChangesModel::new(backtest),
            notes: backtest.notes(),
            gates: GatesModel::new(backtest),
            audit: backtest.audit.as_ref().map(|findings| AuditModel::new(backtest, findings)),
            diagnostics: backtest.diagnostics(),
            source: backtest,
        };
        model.recommendation = RecommendationModel::new(&model, Recommendation::from_backtest(backtest));
        model.headline =
            format!("{} {}", headline::describe_backtest(&model).join(" "), model.recommendation.format_paragraph());
        model
    }

    pub fn get_baseline(&self) -> &RuleSetModel<'a> {
        &self.rule_sets[self.source.baseline_index]
    }

    /// The rule set that the headline describes.
    pub fn get_top_ranked(&self) -> &RuleSetModel<'a> {
        &self.rule_sets[self.source.verdict.top_ranked_index]
    }

    /// The rule sets whose metrics may be shown.
    pub fn iter_measured_sets(&self) -> impl Iterator<Item = &RuleSetModel<'a>> {
        self.rule_sets.iter().filter(|rule_set| rule_set.is_measured)
    }

    /// The reduction in failed sessions, or in the error rate.
    pub fn get_benefit_metric(&self) -> Metric {
        self.source.log_summary.get_benefit_metric()
    }

    /// `revenue`, or `successes` if the log has no revenue column.
    pub fn get_revenue_label(&self) -> &'static str {
        self.source.log_summary.get_revenue_label()
    }
}

/// The estimated totals of a log whose live rule set allowed a sample of the calls that it blocked.
#[derive(Serialize)]
struct SampleModel {
    let_through: f64,
    transactions: u64,
    errors: u64,
    revenue: Number,
}

/// How the calls that a live rule set blocked were reconstructed.
#[derive(Serialize)]
pub struct ReconstructionModel {
    /// The number of completed logs.
    pub imputations: usize,
    /// The scored calls of the reported completed log that are not in the recorded one.
    pub hidden: u64,
    pub sampled: u64,
    pub sample_source: Option<SampleSource>,
    /// The mean time from the start of a block until production enforced it.
    pub lag_seconds: Number,
}

impl ReconstructionModel {
    /// `None` if no call is hidden.
    fn new(backtest: &Backtest) -> Option<Self> {
        let summary = backtest.reconstruction.as_ref().filter(|_| backtest.imputation_count > 0)?;
        let recorded_count = backtest.log_summary.timeline.compute_total().row_count;
        Some(Self {
            imputations: backtest.imputation_count,
            hidden: backtest.scored_counts.row_count.saturating_sub(recorded_count),
            sampled: summary.sampled_count,
            sample_source: summary.sample_source,
            lag_seconds: Number(summary.lag as f64 / SECOND as f64),
        })
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum LatencyModel<'a> {
    Fixed { assumed_seconds: Number },
    Column { column: &'a str },
}

impl<'a> LatencyModel<'a> {
    fn new(source: &'a LatencySource) -> Self {
        match source {
            LatencySource::Fixed(latency) => Self::Fixed { assumed_seconds: Number(*latency as f64 / SECOND as f64) },
            LatencySource::Column { name, .. } => Self::Column { column: name },
        }
    }
}

/// The result of `compare` with several scenarios.
#[derive(Serialize)]
pub struct ComparisonsModel<'a> {
    schema: u32,
    passed: bool,
    pub scenarios: Vec<ScenarioOutcome<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum ScenarioOutcome<'a> {
    Evaluated(Box<BacktestModel<'a>>),
    Failed { scenario: &'a str, error: &'a str, passed: bool, diagnostics: [&'a Diagnostic; 1] },
}

impl<'a> ComparisonsModel<'a> {
    pub fn new(results: &'a [(String, Result<Backtest>)]) -> Self {
        let to_outcome = |(scenario, result): &'a (String, Result<Backtest>)| match result {
            Ok(backtest) => ScenarioOutcome::Evaluated(Box::new(BacktestModel::new(backtest))),
            Err(error) => {
                let diagnostic = error.diagnostic();
                let error = &diagnostic.message;
                ScenarioOutcome::Failed { scenario, error, passed: false, diagnostics: [diagnostic] }
            }
        };
        let scenarios: Vec<_> = results.iter().map(to_outcome).collect();
        let has_passed =
            |outcome: &_| matches!(outcome, ScenarioOutcome::Evaluated(model) if model.gates.passed == Some(true));
        Self { schema: SCHEMA_VERSION, passed: scenarios.iter().all(has_passed), scenarios }
    }

    pub fn iter_evaluated(&self) -> impl Iterator<Item = &BacktestModel<'a>> {
        self.scenarios.iter().filter_map(|outcome| match outcome {
            ScenarioOutcome::Evaluated(model) => Some(&**model),
            ScenarioOutcome::Failed { .. } => None,
        })
    }
}
