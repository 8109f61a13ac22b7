//! The page and the CSV that `plan` prints.

use stopsell_core::format::{UNDEFINED_TEXT, format_amount, format_count, format_count_with_noun};

use super::csv_buffer::CsvBuffer;
use super::page::{Page, PageTable};
use super::summary::describe_log;
use super::table::Table;
use super::{Printable, labels};
use crate::plan::{PLANNED_DAYS, Plan, SharePlan};

impl Printable for Plan {
    fn to_page(&self) -> Page {
        let control = self.ab_test.control.as_ref().map_or("no rule".to_owned(), |name| format!("“{name}”"));
        let ab_heading = format!("A 50/50 A/B test against {control}, at 5% significance and 80% power");
        Page::from_title(&self.name)
            .with_lines([describe_log(&self.log_summary)])
            .with_headline(describe_recommendation(self))
            .with_table(Some("Days needed at each share"), build_shares_table(self))
            .with_list("Gates", describe_gates(self))
            .with_table(Some(&ab_heading), build_ab_test_table(self))
            .with_diagnostics(self.diagnostics())
    }

    fn to_csv_buffer(&self) -> CsvBuffer {
        let mut table = Table::default();
        let mut add_column = |name: &str, get_cell: &dyn Fn(&SharePlan) -> Option<f64>| {
            table.add_number_column(name, self.shares.iter().map(get_cell));
        };
        let [benefit_key, lost_key] = self.values.map(|(metric, _)| metric.key());
        add_column("let_through", &|share| Some(share.let_through.to_f64()));
        add_column("sampled_calls_per_day", &|share| Some(share.sampled_calls_per_day));
        add_column("extra_errors_per_day", &|share| Some(share.extra_errors_per_day));
        add_column("days", &|share| share.days().map(f64::from));
        add_column(&format!("{benefit_key}_days"), &|share| share.benefit_days.map(f64::from));
        add_column(&format!("{lost_key}_days"), &|share| share.lost_revenue_days.map(f64::from));
        for index in 0..self.gates.len() {
            add_column(&format!("gate_{}_days", index + 1), &|share| share.gate_days[index].map(f64::from));
        }
        table.to_csv_buffer()
    }
}

fn get_metric_labels(plan: &Plan) -> [&'static str; 2] {
    [labels::get_benefit_label(plan.values[0].0), labels::get_lost_share_label(plan.log_summary.has_revenue)]
}

fn format_days(days: Option<u32>) -> String {
    days.map_or_else(|| format!("over {}", PLANNED_DAYS.end()), format_count)
}

fn describe_recommendation(plan: &Plan) -> Vec<String> {
    let share = plan.recommended();
    let max_days = format_count_with_noun(plan.options.max_days, "day");
    let duration = share.days().map_or_default(|days| format!(" for {}", format_count_with_noun(days, "day")));
    let reason = match share.days() {
        Some(days) if days <= plan.options.max_days => {
            format!("It is the smallest share that needs at most {max_days}.")
        }
        Some(_) => format!("No share is enough within {max_days}, and this one is the fastest."),
        None => format!("No share meets every target within {} days, and this one meets the most.", PLANNED_DAYS.end()),
    };
    let [benefit, cost] = [0, 1].map(|index| {
        let (metric, value) = plan.values[index];
        let qualifier = if plan.is_estimated { "about " } else { "" };
        format!("{} ({qualifier}{})", get_metric_labels(plan)[index].to_lowercase(), metric.format_value(value))
    });
    vec![
        format!(
            "Give “{}” `let_through: {}`{duration}, and record `log.decision`.",
            plan.sampling_set_name,
            share.let_through.format_percent()
        ),
        format!("{reason} Extra errors per day: {}.", format_amount(share.extra_errors_per_day)),
        format!(
            "The targets for “{}” are bounds on its {benefit} and {cost} no wider than {} of each value{}.",
            plan.rule_set_name,
            plan.options.width.format_percent(),
            if plan.gates.is_empty() { "" } else { ", and conclusive gates" }
        ),
        "The days are approximate, and assume that traffic and incidents continue as in this log.".to_owned(),
    ]
}

fn build_shares_table(plan: &Plan) -> PageTable {
    let mut table = PageTable::new([">let_through", ">Sampled calls per day", ">Extra errors per day"])
        .with_numeric_columns(get_metric_labels(plan))
        .with_numeric_columns((1..=plan.gates.len()).map(|number| format!("Gate {number}")));
    for share in &plan.shares {
        let rates = [share.sampled_calls_per_day, share.extra_errors_per_day].map(format_amount);
        let days = [share.benefit_days, share.lost_revenue_days].into_iter().chain(share.gate_days.iter().copied());
        table.push_labeled_row(share.let_through.format_percent(), rates.into_iter().chain(days.map(format_days)));
    }
    table
}

fn describe_gates(plan: &Plan) -> Vec<String> {
    let qualifier = if plan.is_estimated { "about " } else { "" };
    let descriptions = plan.gates.iter().zip(1..).map(|((gate, actual), number)| {
        let (subject, limit, actual) = (gate.format_subject(), gate.format_limit(), gate.format_value(*actual));
        format!("Gate {number}: {subject} {limit}. The days assume that it is {qualifier}{actual}, as in this log.")
    });
    descriptions.collect()
}

fn build_ab_test_table(plan: &Plan) -> PageTable {
    let test = &plan.ab_test;
    let effect_heading = if plan.is_estimated { ">Estimated effect" } else { ">Effect" };
    let mut table = PageTable::new(["Metric", effect_heading, ">Days to detect it"]);
    for (index, days) in [test.benefit_days, test.lost_revenue_days].into_iter().enumerate() {
        let effect =
            test.effects[index].map_or(UNDEFINED_TEXT.to_owned(), |effect| plan.values[index].0.format_change(effect));
        table.push_labeled_row(get_metric_labels(plan)[index], [effect, format_days(days)]);
    }
    table
}
