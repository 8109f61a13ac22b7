//! The rule kind `always`: a fixed list of keys, which is the baseline for every other kind.

mod config;
mod rule;
mod search;
mod state;

use std::sync::Arc;

pub(super) use self::config::AlwaysSpec;
pub use self::rule::AlwaysRule;
use super::kind::RuleKind;
use super::search::{SearchContext, TuningProperties};
use super::spec::SingleKey;
use super::{BlockingRule, Wiring};
use crate::error::{Result, ResultExt};
use crate::units::Fraction;

impl RuleKind for AlwaysSpec {
    type Keys = SingleKey<Self>;

    const NAME: &str = "always";
    const TUNING: TuningProperties = TuningProperties {
        complexity: 1,
        is_searched_by_default: true,
        // A listed key is never unblocked, so only the sample can show that it has recovered.
        sample_rate: Some(Fraction::percent(10)),
        ..TuningProperties::DEFAULT
    };

    fn build(&self, wiring: Wiring) -> Result<Arc<dyn BlockingRule>> {
        Ok(Arc::new(self.to_rule(wiring).with_path(Self::NAME)?))
    }

    fn search(context: &mut dyn SearchContext) -> Result<()> {
        search::search_fixed_lists(context)
    }

    fn format_family_name(_scopes: &[String]) -> String {
        "fixed list".to_owned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::config::codes::CONFLICTING_SETTINGS;
    use crate::rule::testing::build_rule;

    #[test]
    fn config_and_state_layout_match_the_stored_format() {
        let rule = build_rule("{ scope: provider-hotel, always: [[b, 7.0], { hotel: H1, provider: a }] }").unwrap();
        assert_eq!(rule.config(), Some(json!({ "always": [["a", "H1"], ["b", "7"]] })));
        assert_eq!(rule.state_layout(), "always");
    }

    #[test]
    fn key_requires_a_value_for_each_scope_column() {
        let error = build_rule("{ scope: provider-hotel, always: [a] }").err().unwrap();
        assert_eq!(error.code(), CONFLICTING_SETTINGS);
    }
}
