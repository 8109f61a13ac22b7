//! The prices of errors and of lost revenue.
//!
//! [`Economics`] has one nominal error cost and one nominal margin. Where a scenario makes them vary by row, an
//! [`Impact`] accumulates the deviation from the nominal value, which is 0 for uniform prices.

use stopsell_core::column_role::ColumnRole;
use stopsell_core::declare_codes;
use stopsell_core::error::{Error, Result, bail};
use stopsell_core::filter::Filter;
use stopsell_core::format::{format_percent, format_rfc3339, quote_cell, quote_text};
use stopsell_core::units::{MONEY_SCALE, to_currency_units};
use stopsell_log::store::{Log, Row, RowClass};

use super::Impact;
use crate::counterfactual::customers::NoProviderPolicy;

declare_codes! {
    /// The column `economics.margin.column` gives a sale a margin above 100% of its revenue, or, as a share or a
    /// percentage, below -100%. Set `economics.margin.unit` to `share` (0.12), `percent` (12) or `amount` (the profit).
    INVALID_MARGIN = "invalid_margin";
    /// A sale has an empty cell in the column `economics.margin.column`. Set `economics.margin.default` to the margin
    /// of such sales.
    MISSING_MARGIN = "missing_margin";
    /// `economics.error_cost` lists costs by outcome, or by the column under `by`, and the log has an error whose
    /// value is not listed. Add that value, or set a cost for all unlisted values under `otherwise`.
    MISSING_ERROR_COST = "missing_error_cost";
}

/// The prices that convert blocked errors and lost revenue to a net value.
#[derive(Debug, Clone, PartialEq)]
pub struct Economics {
    /// The cost of one error. If the scenario lists costs by a column, this is the cost of an unlisted value.
    pub error_cost: f64,
    /// The share of revenue that is profit. If the scenario has a margin column, this is the margin for an empty cell.
    pub margin: f64,
    /// The share of blocked customers who buy something else instead.
    pub recapture: f64,
    /// The currency label that is printed after amounts.
    pub currency: Option<String>,
}

/// The `economics` settings that vary by row.
#[derive(Debug, Clone, Default)]
pub struct PricingConfig {
    pub margin: Option<MarginColumn>,
    /// The column that `error_costs` is keyed by. `None` means the outcome.
    pub error_cost_column: Option<String>,
    /// Values or patterns, each with its cost. The first match applies.
    pub error_costs: Vec<(String, f64)>,
    /// Whether an error with an unlisted value costs [`Economics::error_cost`]. If not, such a log is rejected.
    pub has_default_cost: bool,
}

impl PricingConfig {
    pub fn varies_by_row(&self) -> bool {
        self.margin.is_some() || !self.error_costs.is_empty()
    }

    pub fn get_error_cost_column(&self) -> &str {
        self.error_cost_column.as_deref().unwrap_or(ColumnRole::Outcome.name())
    }

    /// A filter that lists the values of `error_costs`.
    pub fn build_priced_values_filter(&self) -> Filter {
        let values = self.error_costs.iter().map(|(value, _)| value.clone()).collect();
        Filter(vec![(self.get_error_cost_column().to_owned(), values)])
    }
}

/// The column that holds the margin of each sale.
#[derive(Debug, Clone)]
pub struct MarginColumn {
    pub column: String,
    pub unit: MarginUnit,
    /// Whether a sale with an empty cell has [`Economics::margin`]. If not, such a log is rejected.
    pub has_default: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MarginUnit {
    /// A fraction of the revenue, such as 0.12.
    Share,
    /// A percentage of the revenue, such as 12.
    Percent,
    /// The profit, in the currency of the revenue.
    Amount,
}

/// A [`PricingConfig`] resolved against one log.
#[derive(Default)]
pub struct RowPrices<'a> {
    /// The cells of the margin column, by input position.
    margins: Option<(&'a [f64], MarginUnit)>,
    nominal_margin: f64,
    /// For each profile, its error cost minus the nominal cost, in millionths. Empty if all errors have the same cost.
    extra_error_costs: Vec<i128>,
    /// The nominal error cost in millionths, if a stranded request is an error.
    stranded_error_cost: Option<i128>,
}

impl<'a> RowPrices<'a> {
    pub fn from_log(
        log: &'a Log,
        pricing: &PricingConfig,
        economics: &Economics,
        no_provider: NoProviderPolicy,
    ) -> Result<Self> {
        let stranded_error_cost = (no_provider == NoProviderPolicy::Error).then(|| to_millionths(economics.error_cost));
        let mut prices = Self { nominal_margin: economics.margin, stranded_error_cost, ..Self::default() };
        if let Some(margin_column) = &pricing.margin {
            prices.margins = Some((log.get_scores(&margin_column.column)?, margin_column.unit));
            prices.check_margins(log, margin_column).map_err(|error| error.with_column(&margin_column.column))?;
        }
        if !pricing.error_costs.is_empty() {
            prices.extra_error_costs = compute_extra_error_costs(log, pricing, economics.error_cost)?;
        }
        Ok(prices)
    }

    /// Whether every row has the nominal prices.
    pub fn is_uniform(&self) -> bool {
        self.margins.is_none() && self.extra_error_costs.is_empty()
    }

    /// The margin of `row` as a share of its amount. `None` if there is no margin column, or the cell is empty.
    fn get_margin(&self, row: &Row) -> Option<f64> {
        let (margins, unit) = self.margins?;
        let divisor = match unit {
            MarginUnit::Share => 1.0,
            MarginUnit::Percent => 100.0,
            MarginUnit::Amount => to_currency_units(row.amount().into()),
        };
        Some(margins[row.position as usize] / divisor).filter(|margin| margin.is_finite())
    }

    fn check_margins(&self, log: &Log, MarginColumn { column, unit, has_default }: &MarginColumn) -> Result<()> {
        for row in log.rows.iter().filter(|row| row.revenue() != 0) {
            match self.get_margin(row) {
                Some(margin) if margin > 1.0 || margin < -1.0 && *unit != MarginUnit::Amount => bail!(
                    INVALID_MARGIN,
                    "the margin in {} of the sale at {} is {} of its revenue, which exceeds 100% in magnitude; set \
                     `economics.margin.unit` to `share`, `percent` or `amount`",
                    quote_text(column),
                    format_rfc3339(row.time),
                    format_percent(margin)
                ),
                None if !has_default => bail!(
                    MISSING_MARGIN,
                    "the margin in {} of the sale at {} is empty; set `economics.margin.default` for such rows",
                    quote_text(column),
                    format_rfc3339(row.time)
                ),
                _ => {}
            }
        }
        Ok(())
    }

    /// Sets the deviations from the nominal prices in an `impact` that is attributed to `row`. With
    /// [`NoProviderPolicy::Error`], a stranded request costs what an error on `row` would.
    #[inline]
    pub fn apply_to_impact(&self, row: &Row, impact: &mut Impact) {
        let extra_cost = self.extra_error_costs.get(row.profile() as usize);
        if let Some(extra_cost) = extra_cost {
            impact.extra_error_cost = extra_cost * i128::from(impact.blocked.error_count);
        }
        if let Some(nominal_cost) = self.stranded_error_cost {
            let cost = nominal_cost + extra_cost.unwrap_or(&0);
            impact.extra_error_cost -= cost * i128::from(impact.stranded_session_count);
        }
        if let Some(margin) = self.get_margin(row) {
            impact.extra_lost_profit =
                ((margin - self.nominal_margin) * impact.lost_revenue.assumed as f64).round() as i128;
        }
    }
}

fn to_millionths(amount: f64) -> i128 {
    (amount * MONEY_SCALE as f64).round() as i128
}

fn compute_extra_error_costs(log: &Log, pricing: &PricingConfig, nominal_cost: f64) -> Result<Vec<i128>> {
    let column = pricing.get_error_cost_column();
    let label_index = log.find_label_index(column)?;
    let mut cost_by_code = vec![None; log.labels[label_index].values.len()];
    // In reverse, so that the first match is written last.
    for (pattern, cost) in pricing.error_costs.iter().rev() {
        let (_, matches) = log.match_label_codes(column, std::slice::from_ref(pattern))?;
        for (code_cost, _) in cost_by_code.iter_mut().zip(matches).filter(|(_, is_match)| *is_match) {
            *code_cost = Some(*cost);
        }
    }
    let compute_extra_cost = |profile: u32| match cost_by_code[log.get_label_code(profile, label_index) as usize] {
        Some(cost) => Ok(to_millionths(cost - nominal_cost)),
        None if pricing.has_default_cost || log.get_class(profile) != RowClass::Error => Ok(0),
        None => Err(Error::from_code(
            MISSING_ERROR_COST,
            format!(
                "`economics.error_cost` has no cost for an error whose {column} is {}; add it, or set a default cost \
                 under `otherwise`",
                quote_cell(log.get_label_value(profile, label_index))
            ),
        )),
    };
    log.iter_profile_ids().map(compute_extra_cost).collect()
}
