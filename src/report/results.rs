//! The public methods and traits that render a result in each format that the command line prints or saves.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::{Serialize, Serializer};
use stopsell_core::declare_codes;
use stopsell_core::error::{Result, bail};
use stopsell_core::rule_set::RuleSet;

use super::atomic_output::{self, Overwrite};
use super::csv_buffer::CsvBuffer;
use super::model::backtest::{BacktestModel, ComparisonsModel, ScenarioOutcome};
use super::model::blocklist::BlocklistModel;
use super::model::explain::ExplanationsModel;
use super::model::plan::PlanModel;
use super::model::tuning::TuningModel;
use super::page::Page;
use super::table::Table;
use super::{
    Printable, ReportFiles, backtest, brief, candidates, chart, csv_files, findings, format_pretty_json, html,
    incidents, junit, tuning,
};
use crate::backtest::{Backtest, SetResult};
use crate::blocklist::Blocklist;
use crate::explain::Explanations;
use crate::plan::Plan;
use crate::tune::Tuning;

declare_codes! {
    /// A library call asked for the report files or the picture of a backtest that kept only its metrics. Run the
    /// backtest with `RunOptions::report` set.
    REPORT_DATA_MISSING = "report_data_missing";
}

impl Backtest {
    /// The result in sentences: the main one, the supporting ones, and then the recommendation.
    pub fn headline(&self) -> String {
        BacktestModel::new(self).headline
    }

    /// A row for each rule set, with every metric and interval: what `--format csv` prints.
    pub fn table(&self) -> Table {
        csv_files::build_rule_sets_table([&BacktestModel::new(self)], self.options.gates)
    }

    /// A row for each incident, with each rule set's response: the table of `incidents.csv`. It has no rows without
    /// [`RunOptions::report`](crate::RunOptions::report) or a gate on incidents.
    pub fn incidents(&self) -> Table {
        incidents::build_table(self)
    }

    /// A row for each provider, and each value of a breakdown column, with its contribution to the change in the error
    /// rate: the table of `changes.csv`. It has no rows without [`Scenario::split_at`](crate::Scenario::split_at).
    pub fn changes(&self) -> Table {
        findings::changes::build_table(self)
    }

    /// What `--format markdown` prints.
    pub fn to_markdown(&self) -> String {
        self.to_page().to_markdown()
    }

    /// The gates as JUnit XML, with a test case for each.
    pub fn to_junit(&self) -> Result<String> {
        junit::render_xml([(self.name.as_str(), Ok(self))])
    }

    /// Writes the report to `directory`, replacing any earlier one, and returns the paths with `summary.png` first.
    /// It requires [`RunOptions::report`](crate::RunOptions::report).
    pub fn save(&self, directory: impl AsRef<Path>, overwrite: Overwrite) -> Result<Vec<PathBuf>> {
        self.require_report_data()?;
        let model = BacktestModel::new(self);
        let (png_files, (html, csv_files)) = rayon::join(
            || chart::render_backtest_pngs(&model),
            || rayon::join(|| html::render_backtest_report(&model), || csv_files::build_files(&model)),
        );
        let markdown = backtest::build_report_page(&model).with_image("The report as a picture", "report.png");
        let mut files = png_files?;
        files.push(("report.html".to_owned(), html?));
        files.extend(csv_files);
        files.push(("report.md".to_owned(), markdown.to_markdown().into()));
        files.push(("result.json".to_owned(), format_pretty_json(&model).into()));
        atomic_output::publish_files(directory.as_ref(), "run", &files, overwrite)
    }

    /// The report as one PNG image. It requires [`RunOptions::report`](crate::RunOptions::report).
    pub fn picture(&self) -> Result<Vec<u8>> {
        self.require_report_data()?;
        chart::render_backtest_pngs(&BacktestModel::new(self)).map(take_main_png)
    }

    fn require_report_data(&self) -> Result<()> {
        if !self.options.report {
            bail!(REPORT_DATA_MISSING, "this backtest kept only its metrics; set `RunOptions::report` to get a report");
        }
        Ok(())
    }
}

/// The file after `summary.png`.
fn take_main_png(mut png_files: ReportFiles) -> Vec<u8> {
    png_files.swap_remove(1).1
}

impl Printable for Backtest {
    fn to_page(&self) -> Page {
        backtest::build_page(&BacktestModel::new(self))
    }

    fn to_brief_text(&self) -> String {
        brief::build_backtest_page(&BacktestModel::new(self)).to_screen_text()
    }

    fn to_csv_buffer(&self) -> CsvBuffer {
        self.table().to_csv_buffer()
    }
}

/// Each scenario's name, with its backtest or the error that prevented one. They print as one document or table.
pub(crate) struct ScenarioComparisons<'a>(pub &'a [(String, Result<Backtest>)]);

impl ScenarioComparisons<'_> {
    fn build_pages(&self, build_evaluated_page: fn(&BacktestModel<'_>) -> Page) -> Vec<Page> {
        let build_page = |outcome: &ScenarioOutcome<'_>| match outcome {
            ScenarioOutcome::Evaluated(model) => build_evaluated_page(model),
            ScenarioOutcome::Failed { scenario, diagnostics: [error], .. } => Page::from_title(*scenario)
                .with_headline(vec!["Not passed: the scenario could not be evaluated.".to_owned(), error.to_string()]),
        };
        ComparisonsModel::new(self.0).scenarios.iter().map(build_page).collect()
    }
}

impl Printable for ScenarioComparisons<'_> {
    fn to_page(&self) -> Page {
        self.build_pages(backtest::build_page).into_iter().fold(Page::default(), Page::append_page)
    }

    fn to_brief_text(&self) -> String {
        Vec::from_iter(self.build_pages(brief::build_backtest_page).iter().map(Page::to_screen_text)).join("\n")
    }

    fn to_csv_buffer(&self) -> CsvBuffer {
        csv_files::build_rule_sets_table(ComparisonsModel::new(self.0).iter_evaluated(), true).to_csv_buffer()
    }
}

impl Serialize for ScenarioComparisons<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        ComparisonsModel::new(self.0).serialize(serializer)
    }
}

impl Tuning {
    /// The recommended rule set. `None` if no candidate within the budget is significantly better than random blocking.
    pub fn pick(&self) -> Option<&RuleSet> {
        self.selection.get_recommended().map(|trial| &trial.rule_set)
    }

    /// The recommended rule set as a rule file: the text of `best.yaml`.
    pub fn pick_yaml(&self) -> Option<String> {
        let model = TuningModel::new(self);
        model
            .get_recommended_trial()
            .filter(|trial| !trial.source.has_code_rule())
            .map(|trial| tuning::rule_files::render_rule_file(&model, trial))
    }

    /// The recommended rule set's results on the holdout, which the selection did not use.
    pub fn holdout_result(&self) -> Option<&SetResult> {
        self.get_recommended_holdout_result().map(|(_, result)| result)
    }

    /// The recommended rule set, and then the best at each budget: what `--format csv` prints.
    pub fn table(&self) -> Table {
        candidates::build_budget_table(&TuningModel::new(self))
    }

    /// Every candidate's settings and metrics: what `--candidates` writes.
    pub fn candidates(&self) -> Table {
        candidates::build_candidates_table(&self.selection)
    }

    /// What `--format markdown` prints.
    pub fn to_markdown(&self) -> String {
        self.to_page().to_markdown()
    }

    /// Every candidate and the Pareto frontiers, as a PNG image.
    pub fn picture(&self) -> Result<Vec<u8>> {
        chart::render_tuning_pngs(&TuningModel::new(self)).map(take_main_png)
    }

    /// Writes the rule files and the report to `directory`, replacing any earlier ones, and returns the paths.
    pub fn save(&self, directory: impl AsRef<Path>, overwrite: Overwrite) -> Result<Vec<PathBuf>> {
        let model = TuningModel::new(self);
        let markdown = tuning::build_page(&model).with_image("Every candidate, and the frontiers", "frontier.png");
        let mut files = tuning::rule_files::render_rule_files(&model);
        files.extend(chart::render_tuning_pngs(&model)?);
        files.push(("tune.html".to_owned(), html::render_tuning_report(&model)?));
        files.push(("tune.md".to_owned(), markdown.to_markdown().into()));
        files.push(("tune.json".to_owned(), format_pretty_json(&model).into()));
        atomic_output::publish_files(directory.as_ref(), "tune", &files, overwrite)
    }
}

impl Printable for Tuning {
    fn to_page(&self) -> Page {
        tuning::build_page(&TuningModel::new(self))
    }

    fn to_brief_text(&self) -> String {
        brief::build_tuning_page(&TuningModel::new(self)).to_screen_text()
    }

    fn to_csv_buffer(&self) -> CsvBuffer {
        self.table().to_csv_buffer()
    }
}

/// Implements `Display` as a result's terminal text, which is verbose with `{:#}`, and `Serialize` as its model.
macro_rules! impl_display_and_serialize {
    ($($result:ty => $model:ident),*) => {$(
        impl fmt::Display for $result {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                let text = if formatter.alternate() { self.to_page().to_text() } else { self.to_brief_text() };
                formatter.write_str(&text)
            }
        }

        impl Serialize for $result {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                $model::new(self).serialize(serializer)
            }
        }
    )*};
}

impl_display_and_serialize! {
    Backtest => BacktestModel,
    Tuning => TuningModel,
    Plan => PlanModel,
    Blocklist => BlocklistModel,
    Explanations => ExplanationsModel
}
