//! Selects the columns of a log to read, and assigns each its index in a batch.

use stopsell_core::column_role::ColumnRole;
use stopsell_core::parse::is_same_column_name;

use crate::currency::{find_currency_columns, find_currency_in_name};
use crate::format::SIMULATED_COLUMN;
use crate::input::find_column;
use crate::source::{DEFAULT_REVENUE_COLUMN, ExchangeRates, LogSource, RequiredColumns};
use crate::store::Row;

/// The columns to read. Each index refers to `names`, whose first `label_count` items are the labels.
#[derive(PartialEq)]
pub struct ColumnProjection {
    pub names: Vec<String>,
    pub label_count: usize,
    /// The labels that may hold the currency of the revenue.
    pub currency_indices: Vec<usize>,
    pub timestamp_index: usize,
    pub time_of_day_index: Option<usize>,
    pub revenue_index: Option<usize>,
    pub latency_index: Option<usize>,
    pub id_index: Option<usize>,
    pub session_index: Option<usize>,
    pub search_index: Option<usize>,
    pub count_index: Option<usize>,
    pub partial_count_index: Option<usize>,
    /// The required scores, followed by the column of exchange rates if there is one.
    pub score_indices: Vec<usize>,
}

/// Every column that is read if the log has it, except currency columns that are detected by their names.
pub fn list_projected_columns(source: &LogSource, required_columns: &RequiredColumns) -> Vec<String> {
    let mut names = ColumnProjection::new(source, required_columns, &[]).names;
    for name in [ColumnRole::Hotel.name(), DEFAULT_REVENUE_COLUMN, SIMULATED_COLUMN] {
        get_or_insert_column(&mut names, name);
    }
    names
}

impl ColumnProjection {
    /// With an empty `header`, the projection has only the columns that the log must have.
    pub fn new(source: &LogSource, required_columns: &RequiredColumns, header: &[String]) -> Self {
        let mut names: Vec<String> = Vec::new();
        let role_columns =
            [ColumnRole::Provider.name(), ColumnRole::Outcome.name()].into_iter().chain(source.hotel.as_deref());
        let filters = [&source.only, &source.except, &source.revenue_config.only];
        let filter_columns = filters.into_iter().flat_map(|filter| filter.iter_columns());
        let filter_columns = filter_columns.chain(source.decision.iter().map(|decision| &decision.column));
        for name in role_columns.chain(filter_columns.chain(&required_columns.labels).map(String::as_str)) {
            get_or_insert_column(&mut names, source.resolve_column_name(name));
        }
        if source.hotel.is_none()
            && let Some(hotel_column) = find_column(header, ColumnRole::Hotel.name())
        {
            get_or_insert_column(&mut names, hotel_column);
        }
        let revenue_column = source.revenue.as_ref().or_else(|| find_column(header, DEFAULT_REVENUE_COLUMN));
        let has_known_currency = |column: &str| source.currency.is_some() || find_currency_in_name(column).is_some();
        let currency_columns = match (revenue_column, &source.revenue_config.exchange_rates) {
            (_, Some(ExchangeRates::ByCurrency { column: Some(currency_column), .. })) => vec![currency_column],
            (Some(column), Some(ExchangeRates::ByCurrency { .. })) => find_currency_columns(column, header),
            (Some(column), None) if !has_known_currency(column) => find_currency_columns(column, header),
            _ => Vec::new(),
        };
        let currency_indices =
            currency_columns.into_iter().map(|name| get_or_insert_column(&mut names, name)).collect();
        let rate_column = match &source.revenue_config.exchange_rates {
            Some(ExchangeRates::ByRow(column)) => Some(column),
            _ => None,
        };
        let label_count = names.len();
        let mut push_column = |name: &String| {
            names.push(name.clone());
            names.len() - 1
        };
        Self {
            label_count,
            currency_indices,
            timestamp_index: push_column(&source.time),
            time_of_day_index: source.time_of_day.as_ref().map(&mut push_column),
            revenue_index: revenue_column.map(&mut push_column),
            latency_index: source.latency.get_column_name().map(&mut push_column),
            id_index: source.id.as_ref().map(&mut push_column),
            session_index: source.session.as_ref().map(&mut push_column),
            search_index: source.search.as_ref().map(&mut push_column),
            count_index: source.count.as_ref().map(|count| push_column(&count.total)),
            partial_count_index: source
                .count
                .as_ref()
                .and_then(|count| Some(push_column(count.partial.as_ref()?.name()))),
            score_indices: required_columns.scores.iter().chain(rate_column).map(&mut push_column).collect(),
            names,
        }
    }

    /// The size of a stored row, with its per-position columns.
    pub fn compute_bytes_per_row(&self) -> usize {
        size_of::<Row>()
            + self.latency_index.map_or(0, |_| size_of::<u32>())
            + self.id_index.map_or(0, |_| size_of::<u128>())
            + self.session_index.map_or(0, |_| size_of::<u64>())
            + self.search_index.map_or(0, |_| size_of::<u64>())
            + self.count_index.map_or(0, |_| size_of::<[u32; 2]>())
            + size_of::<f64>() * self.score_indices.len()
    }

    /// The index of the label that a setting calls `name`, or that of the provider if there is no such label.
    pub fn find_label_index(&self, source: &LogSource, name: &str) -> usize {
        self.names[..self.label_count]
            .iter()
            .position(|label_name| is_same_column_name(label_name, source.resolve_column_name(name)))
            .unwrap_or_default()
    }
}

fn get_or_insert_column(names: &mut Vec<String>, name: &str) -> usize {
    names.iter().position(|existing_name| is_same_column_name(existing_name, name)).unwrap_or_else(|| {
        names.push(name.to_owned());
        names.len() - 1
    })
}
