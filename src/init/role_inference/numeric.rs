//! Infers the numeric roles (revenue, count and latency) by comparing candidate columns row by row.

use std::collections::BTreeSet;

use stopsell_core::format::split_identifier;
use stopsell_core::units::MINUTE;

use super::{
    CandidateColumns, RoleInference, infer_column_by_name, is_bounded_by_total, is_nearly_all_true,
    is_true_for_nearly_all_rows,
};
use crate::init::column_names::{has_any_word, rank_column_name};
use crate::init::roles::InitRole;
use crate::init::sample::ColumnSample;

impl<'a> CandidateColumns<'a> {
    /// Distinguishes a total from a unit price: a total equals a price times a quantity column, to within 1%.
    pub(super) fn infer_revenue_column(&self, compatible: Vec<&'a ColumnSample>) -> RoleInference<'a> {
        let multipliers = self.unassigned.iter().filter(|column| {
            column.has_counts() && has_any_word(&split_identifier(&column.name), "nights rooms quantity qty los units")
        });
        let multipliers: Vec<&&ColumnSample> =
            multipliers.filter(|column| column.numbers.iter().any(|count| *count > 1.0)).collect();
        let is_multiple = |total: &ColumnSample, price: &ColumnSample| {
            multipliers.iter().any(|multiplier| {
                let rows = total.iter_head_numbers().zip(price.iter_head_numbers()).zip(multiplier.iter_head_numbers());
                is_nearly_all_true(rows.filter_map(|((total, price), multiplier)| {
                    Some((total? - price? * multiplier?).abs() <= 0.01 * total?.abs())
                }))
            })
        };
        let is_total = |total: &ColumnSample| {
            compatible.iter().any(|price| {
                price.name != total.name
                    && is_multiple(total, price)
                    && multipliers.iter().all(|multiplier| multiplier.name != price.name)
            })
        };
        let has_revenue_name = |column: &&ColumnSample| rank_column_name(InitRole::Revenue, &column.name).is_some();
        let named_columns: Vec<&ColumnSample> = compatible.iter().copied().filter(has_revenue_name).collect();
        let totals: Vec<&ColumnSample> = compatible.iter().copied().filter(|column| is_total(column)).collect();
        let may_be_unit_price = |column: &ColumnSample| {
            let words = split_identifier(&column.name);
            !multipliers.is_empty() && has_any_word(&words, "price fare") && !has_any_word(&words, "total")
        };
        match (infer_column_by_name(InitRole::Revenue, compatible.clone()), &totals[..]) {
            (RoleInference::Unique(column, reason), _) if has_any_word(&split_identifier(&column.name), "revenue") => {
                RoleInference::Unique(column, reason)
            }
            (_, [total]) if has_revenue_name(total) => {
                RoleInference::Unique(total, "equals a price column times the nights or rooms")
            }
            (RoleInference::Unique(column, _), _)
                if self.count_column.is_none() && self.is_possible_count_column(column) =>
            {
                RoleInference::Ambiguous(vec![column])
            }
            (RoleInference::Unique(column, reason), []) if named_columns.len() == 1 && !may_be_unit_price(column) => {
                RoleInference::Unique(column, reason)
            }
            (RoleInference::NoNameMatch(unnamed), []) => RoleInference::NoNameMatch(unnamed),
            _ => RoleInference::Ambiguous(
                compatible
                    .into_iter()
                    .filter(|column| has_revenue_name(column) || totals.iter().any(|total| total.name == column.name))
                    .collect(),
            ),
        }
    }

    pub(super) fn infer_count_column(&self, compatible: Vec<&'a ColumnSample>) -> RoleInference<'a> {
        let has_count_other_than_one = |column: &&ColumnSample| column.numbers.iter().any(|count| *count != 1.0);
        let compatible: Vec<&ColumnSample> = compatible.into_iter().filter(has_count_other_than_one).collect();
        let has_error_count_column = |total: &ColumnSample| {
            compatible.iter().any(|errors| {
                rank_column_name(InitRole::ErrorCount, &errors.name).is_some() && is_bounded_by_total(errors, total)
            })
        };
        // On their own, `total` more often means money, and `attempts` retries.
        let has_generic_name = |column: &ColumnSample| {
            split_identifier(&column.name).iter().all(|word| ["total", "attempts", "n", "number"].contains(&&**word))
        };
        match infer_column_by_name(InitRole::Count, compatible.clone()) {
            RoleInference::Unique(total, _) if has_error_count_column(total) => {
                RoleInference::Unique(total, "a call count, with a matching error count")
            }
            RoleInference::Unique(total, _) if self.has_aggregated_rows() && !has_generic_name(total) => {
                RoleInference::Unique(total, "the name matches, and the rows are aggregated by interval")
            }
            RoleInference::Unique(total, _) if has_generic_name(total) && !self.has_aggregated_rows() => {
                RoleInference::NoNameMatch(Vec::new())
            }
            RoleInference::Unique(total, _) => RoleInference::Ambiguous(vec![total]),
            RoleInference::NoNameMatch(unnamed) => {
                // `f`, `col` and `expr` are from the default names that warehouses give to `count(*)`, such as `f0_`.
                let has_count_like_name = |column: &&ColumnSample| {
                    let words =
                        split_identifier(&column.name.replace(|character: char| character.is_ascii_digit(), ""));
                    has_any_word(&words, "value len size freq volume bookings count qty quantity events f col expr")
                };
                let possible_counts: Vec<&ColumnSample> = unnamed.into_iter().filter(has_count_like_name).collect();
                if !possible_counts.is_empty() && self.has_aggregated_rows() {
                    RoleInference::Ambiguous(possible_counts)
                } else {
                    RoleInference::NoNameMatch(Vec::new())
                }
            }
            inference => inference,
        }
    }

    /// Whether a column with a revenue-like name, such as `total`, could be a transaction count instead.
    fn is_possible_count_column(&self, column: &ColumnSample) -> bool {
        rank_column_name(InitRole::Count, &column.name).is_some() && column.has_counts() && self.has_aggregated_rows()
    }

    /// Whether the rows look aggregated by interval: timestamps are whole minutes and repeat, and each combination of
    /// timestamp and labels is unique.
    fn has_aggregated_rows(&self) -> bool {
        let Some(time) = self.time_column else { return false };
        let mut keys: Vec<Vec<(&str, &str)>> = time.iter_head_cells().map(|cell| vec![(&*time.name, cell)]).collect();
        let is_text = |column: &&&ColumnSample| {
            !column.has_numbers() || rank_column_name(InitRole::Outcome, &column.name).is_some()
        };
        for column in
            self.unassigned.iter().filter(is_text).filter(|column| column.has_labels()).chain(&self.label_columns)
        {
            for (row_index, cell) in column.iter_non_empty_head_cells() {
                keys.get_mut(row_index).into_iter().for_each(|key| key.push((&column.name, cell)));
            }
        }
        time.iter_head_times().flatten().all(|time| time % MINUTE == 0)
            && time.distinct_values.len() < time.non_empty_count
            && keys.iter().collect::<BTreeSet<_>>().len() == keys.len()
    }
}

pub fn infer_latency_column(compatible: Vec<&ColumnSample>) -> RoleInference<'_> {
    match infer_column_by_name(InitRole::Latency, compatible) {
        // Load testers also record the time to first byte, so prefer the longest duration. The factor of 100 excludes a
        // column in another unit.
        RoleInference::Ambiguous(tied) => {
            let is_longest = |column: &&&ColumnSample| {
                tied.iter().all(|competing_column| {
                    is_true_for_nearly_all_rows(column, competing_column, |longer, shorter| {
                        longer >= shorter && longer <= 100.0 * shorter.max(1.0)
                    })
                })
            };
            match tied.iter().find(is_longest) {
                Some(longest) => {
                    RoleInference::Unique(longest, "the name matches, and it is the longest such duration")
                }
                None => RoleInference::Ambiguous(tied),
            }
        }
        inference => inference,
    }
}
