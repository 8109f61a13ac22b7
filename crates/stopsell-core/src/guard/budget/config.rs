//! The settings of the `budget` guard.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::BudgetGuard;
use crate::column_role::ColumnRole;
use crate::columns::{ColumnRegistry, ColumnUsage};
use crate::config::codes::INVALID_SETTING;
use crate::config::{ColumnName, Duration, Share};
use crate::error::{Result, bail};
use crate::format::{format_duration, format_list};
use crate::guard::traits::{Guard, GuardConfig, GuardContext, GuardPartition};
use crate::units::{Fraction, MAX_SPAN, Span};

/// A limit on the revenue that a rule set loses by blocking.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Budget {
    /// The maximum lost revenue, as a share of all revenue.
    pub max: Fraction,
    /// The duration of the sliding window over which the share is measured.
    pub over: Span,
}

/// What a [`Budget`] assumes about blocked customers, so that it counts lost revenue net of sales at other providers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BudgetFallback {
    /// The share of blocked customers who accept another provider, if one is available.
    pub accept: Fraction,
    /// The columns in which the other provider's offer must be the same. `None` means the hotel, if there is one.
    pub same: Option<Vec<String>>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Budget")]
pub(in crate::guard) struct BudgetSpec {
    /// The maximum lost revenue, as a share of all revenue.
    max: Share,
    /// The duration of the sliding window over which the share is measured.
    over: Duration,
    /// What blocked customers do instead. Without it, all blocked revenue counts as lost.
    fallback: Option<BudgetFallbackSpec>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "BudgetFallback")]
struct BudgetFallbackSpec {
    /// The share of blocked customers who accept another provider, if one is available.
    accept: Share,
    /// The columns in which the other provider's offer must be the same. The default is the hotel, if there is one.
    same: Option<Vec<ColumnName>>,
}

impl BudgetSpec {
    pub(in crate::guard) fn from_config(BudgetConfig { budget, fallback }: BudgetConfig<'_>) -> Self {
        let fallback = fallback.map(|fallback| BudgetFallbackSpec {
            accept: Share(fallback.accept),
            same: fallback.same.as_ref().map(|columns| columns.iter().cloned().map(ColumnName).collect()),
        });
        Self { max: Share(budget.max), over: Duration(budget.over), fallback }
    }

    pub(in crate::guard) fn build(self) -> (Budget, Option<BudgetFallback>) {
        let fallback = self.fallback.map(|fallback| BudgetFallback {
            accept: fallback.accept.0,
            same: fallback.same.map(|columns| columns.into_iter().map(|column| column.0).collect()),
        });
        (Budget { max: self.max.0, over: self.over.0 }, fallback)
    }
}

impl BudgetFallback {
    fn validate(&self) -> Result<()> {
        if self.accept > Fraction::ONE {
            let accept = self.accept.format_percent();
            bail!(INVALID_SETTING, "`budget.fallback.accept` must be at most 100%, got {accept}");
        }
        if self.same.iter().flatten().any(|column| ColumnRole::Provider.matches(column)) {
            bail!(
                INVALID_SETTING,
                "`budget.fallback.same` must not include `provider`: it lists what another provider must serve, such \
                 as `[hotel]`"
            );
        }
        Ok(())
    }

    fn describe(&self) -> String {
        let same_columns = self.same.as_ref().filter(|columns| !columns.is_empty());
        let condition = same_columns.map_or_default(|columns| format!(" for the same {}", format_list(columns, "and")));
        format!(
            " (assuming that {} of blocked customers accept another provider{condition})",
            self.accept.format_percent()
        )
    }
}

/// All the settings of the `budget` guard.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::guard) struct BudgetConfig<'a> {
    pub budget: Budget,
    pub fallback: Option<&'a BudgetFallback>,
}

impl GuardConfig for BudgetConfig<'_> {
    fn name(&self) -> &'static str {
        "budget"
    }

    fn validate(&self) -> Result<()> {
        let Budget { max, over } = self.budget;
        if max > Fraction::ONE {
            bail!(INVALID_SETTING, "`budget.max` must be at most 100%, got {}", max.format_percent());
        }
        if !(1..=MAX_SPAN).contains(&over) {
            bail!(INVALID_SETTING, "`budget.over` must be above 0 and at most 100 years, got {over} µs");
        }
        self.fallback.map_or(Ok(()), BudgetFallback::validate)
    }

    fn describe(&self) -> String {
        let (max, over) = (self.budget.max.format_percent(), format_duration(self.budget.over));
        let assumption = self.fallback.map_or_default(BudgetFallback::describe);
        format!("blocks less as lost revenue nears {max} over {over}{assumption}")
    }

    fn list_required_columns(&self) -> Vec<String> {
        self.fallback.and_then(|fallback| fallback.same.clone()).unwrap_or_default()
    }

    fn get_partition(&self) -> Option<GuardPartition> {
        Some(GuardPartition { columns: Vec::new(), reason: "a `budget` guard sums the revenue of all providers" })
    }

    fn get_hotel_columns(&self) -> Option<(Vec<String>, ColumnUsage)> {
        Some(match &self.fallback?.same {
            Some(columns) => (columns.clone(), ColumnUsage::Decision),
            None => (vec![ColumnRole::Hotel.name().to_owned()], ColumnUsage::Optional),
        })
    }

    fn start(&self, context: &GuardContext<'_>, columns: &mut ColumnRegistry) -> Box<dyn Guard> {
        Box::new(BudgetGuard::new(*self, context, columns))
    }
}
