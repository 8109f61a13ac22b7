//! Guards: limits on a whole rule set, each of which allows some of the calls that the rules would block.
//!
//! A guard is one file or directory that implements `GuardConfig` for its settings and `Guard` for its runtime state.
//! This file registers it: a field of [`Guards`] and of [`GuardsSpec`], an entry in `Guards::iter`, and a variant of
//! [`Decision`].

mod budget;
mod chain;
mod keep_open;
mod let_through;
mod provider_index;
mod traits;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::budget::{Budget, BudgetFallback};
use self::budget::{BudgetAnnotations, BudgetConfig, BudgetSpec};
pub(crate) use self::chain::{GuardChain, SavedGuard, SavedGuards};
use self::keep_open::KeepOpen;
pub(crate) use self::let_through::CallHasher;
use self::let_through::LetThrough;
pub use self::let_through::is_call_sampled;
pub(crate) use self::provider_index::SavedProviderIndex;
pub use self::provider_index::Sellers;
use self::traits::GuardConfig;
pub use self::traits::GuardPartition;
pub(crate) use self::traits::{BlockedCall, BlockedKey, GuardContext, ScopedKey};
use crate::config::codes::INVALID_SETTING;
use crate::config::{ColumnName, Share};
use crate::error::{Result, ResultExt, bail};
use crate::format::format_list;
use crate::units::Fraction;

/// The guards of a rule set. If several would allow a call, the first in this order gives the [`Decision`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Guards {
    /// Allows a call unless another provider is available for its values in these columns.
    pub keep_open: Option<Vec<String>>,
    /// Blocks fewer calls as the lost revenue nears a limit.
    pub budget: Option<Budget>,
    /// `budget.fallback` in a rule file. Without it, `budget` counts all blocked revenue as lost.
    pub budget_fallback: Option<BudgetFallback>,
    /// Allows this share of the blocked calls, so that the rule set's effect can be measured in production.
    pub let_through: Option<Fraction>,
}

/// Each guard allows some of the calls that the rules would block.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Guards")]
pub struct GuardsSpec {
    /// Allows a call unless another provider is available for its values in these columns, such as `[hotel]`.
    keep_open: Option<Vec<ColumnName>>,
    /// Allows this share of the blocked calls, so that the rule set's effect can be measured in production.
    let_through: Option<Share>,
    /// Blocks fewer calls as the lost revenue nears a limit.
    budget: Option<BudgetSpec>,
}

/// Whether a call is made, and why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// No rule blocked the call.
    Allowed,
    /// A rule blocked the call, and no guard overrode the rule.
    Blocked,
    /// `keep_open` allowed the call, because no other provider was available.
    KeptOpen,
    /// `let_through` allowed the call, as part of its sample. The outcome is not evidence for any rule.
    LetThrough,
    /// `budget` allowed the call, because blocking it would cost too much of the remaining budget.
    OverBudget,
}

impl Decision {
    /// The value to write in a log's decision column: `allowed`, `blocked` or `sampled`.
    pub fn as_log_value(self) -> &'static str {
        match self {
            Self::Allowed | Self::KeptOpen | Self::OverBudget => "allowed",
            Self::Blocked => "blocked",
            Self::LetThrough => "sampled",
        }
    }

    /// Whether the rules receive the call's outcome.
    #[inline]
    #[doc(hidden)]
    pub fn is_reported_to_rules(self) -> bool {
        self != Self::LetThrough
    }
}

/// What guards attach to a call when they decide it, and read back with its outcome. It is opaque to the engine.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct CallAnnotations {
    budget: BudgetAnnotations,
}

impl CallAnnotations {
    #[inline]
    pub(crate) fn is_follow_up_call(&self) -> bool {
        self.budget.is_follow_up_call()
    }
}

/// What guards publish with a blocklist.
#[derive(Debug, Default)]
pub struct GuardSummary {
    /// From `keep_open`: the known providers of each hotel that a blocked key could affect.
    pub sellers: Vec<Sellers>,
    /// From `budget`: the estimated share of the budget that is spent.
    pub budget_utilization: Option<f64>,
}

impl Guards {
    /// The guards that are set, in the order of [`GuardsSpec`].
    fn iter(&self) -> impl Iterator<Item = Box<dyn GuardConfig + '_>> {
        let configs: [Option<Box<dyn GuardConfig>>; _] = [
            self.keep_open.as_deref().map(|columns| Box::new(KeepOpen { columns }) as _),
            self.let_through.map(|sample_rate| Box::new(LetThrough { sample_rate }) as _),
            self.get_budget_config().map(|config| Box::new(config) as _),
        ];
        configs.into_iter().flatten()
    }

    fn get_budget_config(&self) -> Option<BudgetConfig<'_>> {
        self.budget.map(|budget| BudgetConfig { budget, fallback: self.budget_fallback.as_ref() })
    }

    /// Whether no guard is set.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Rejects settings that are out of range.
    pub fn validate(&self) -> Result<()> {
        if self.budget.is_none() && self.budget_fallback.is_some() {
            bail!(INVALID_SETTING, "`budget_fallback` is set, but `budget` is not");
        }
        self.iter().try_for_each(|guard| guard.validate().with_path(guard.name()))
    }

    /// A sentence with a leading space, to append to the description of the rules. It is empty if no guard is set.
    pub fn describe(&self) -> String {
        if self.is_empty() {
            return String::new();
        }
        format!(" It {}.", format_list(self.iter().map(|guard| guard.describe()), "and"))
    }

    /// The columns that the log must have, besides the provider.
    pub fn list_required_columns(&self) -> Vec<String> {
        self.iter().flat_map(|guard| guard.list_required_columns()).collect()
    }

    /// The constraints that guards put on splitting a log.
    pub fn list_partitions(&self) -> Vec<GuardPartition> {
        self.iter().filter_map(|guard| guard.get_partition()).collect()
    }

    /// Whether a guard allows blocked calls by any criterion other than random sampling.
    pub fn has_non_sampling_guard(&self) -> bool {
        self.iter().any(|guard| !guard.is_sampler())
    }

    /// Whether a guard asks the rules about the other providers of a blocked call's hotel.
    pub fn depends_on_other_providers(&self) -> bool {
        self.iter().any(|guard| guard.get_hotel_columns().is_some())
    }
}

impl GuardsSpec {
    pub(crate) fn from_guards(guards: &Guards) -> Self {
        Self {
            keep_open: guards.keep_open.as_ref().map(|columns| columns.iter().cloned().map(ColumnName).collect()),
            let_through: guards.let_through.map(Share),
            budget: guards.get_budget_config().map(BudgetSpec::from_config),
        }
    }

    /// Whether `let_through` is explicitly 0%, which stops `tune` from adding that guard.
    pub fn is_let_through_disabled(&self) -> bool {
        self.let_through.is_some_and(|share| share.0 == Fraction::default())
    }

    pub fn build(self) -> Result<Guards> {
        let (budget, budget_fallback) = self.budget.map(BudgetSpec::build).unzip();
        let guards = Guards {
            keep_open: self.keep_open.map(|columns| columns.into_iter().map(|column| column.0).collect()),
            let_through: self.let_through.map(|share| share.0).filter(|share| *share > Fraction::default()),
            budget,
            budget_fallback: budget_fallback.flatten(),
        };
        guards.validate()?;
        Ok(guards)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::units::DAY;

    #[test]
    fn out_of_range_settings_are_rejected() {
        let with_fallback = |percent, column: &str| Guards {
            budget: Some(Budget { max: Fraction::percent(1), over: DAY }),
            budget_fallback: Some(BudgetFallback {
                accept: Fraction::percent(percent),
                same: Some(vec![column.into()]),
            }),
            ..Guards::default()
        };
        with_fallback(100, "hotel").validate().unwrap();
        for guards in [
            with_fallback(101, "hotel"),
            with_fallback(80, "provider"),
            Guards { budget: None, ..with_fallback(80, "hotel") },
            Guards { keep_open: Some(vec!["Provider".to_owned()]), ..Guards::default() },
            Guards { let_through: Some(Fraction::percent(101)), ..Guards::default() },
            Guards { budget: Some(Budget { max: Fraction::percent(101), over: DAY }), ..Guards::default() },
            Guards { budget: Some(Budget { max: Fraction::percent(1), over: 0 }), ..Guards::default() },
        ] {
            assert_eq!(guards.validate().unwrap_err().code(), INVALID_SETTING, "{guards:?}");
        }
    }
}
