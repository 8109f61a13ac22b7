//! Threshold rules with a preset scope.

use serde_json::Value;

use super::{Recovery, ThresholdRule, Trigger};
use crate::error::Result;
use crate::rule::search::RuleFeature;
use crate::rule::{BlockingRule, Capabilities, RuleState, Wiring};

/// Defines a newtype of [`ThresholdRule`] with fixed wiring, which delegates [`BlockingRule`].
macro_rules! define_scoped_rule {
    ($(#[$doc:meta])* $name:ident, $wiring:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone)]
        pub struct $name(ThresholdRule);

        impl $name {
            /// A rule with no filter, delay or schedule. To set those, use [`ThresholdRule::new`].
            pub fn new(trigger: Trigger, recovery: Recovery) -> Result<Self> {
                ThresholdRule::new($wiring, trigger, recovery).map(Self)
            }
        }

        impl BlockingRule for $name {
            fn wiring(&self) -> &Wiring {
                self.0.wiring()
            }

            fn describe(&self) -> String {
                self.0.describe()
            }

            fn start(&self) -> Box<dyn RuleState + '_> {
                self.0.start()
            }

            fn config(&self) -> Option<Value> {
                self.0.config()
            }

            fn state_layout(&self) -> String {
                self.0.state_layout()
            }

            fn capabilities(&self) -> Capabilities {
                self.0.capabilities()
            }

            fn summarize(&self) -> String {
                self.0.summarize()
            }

            fn list_search_features(&self) -> Vec<RuleFeature> {
                self.0.list_search_features()
            }

            fn lazy_equivalent(&self) -> Option<&ThresholdRule> {
                self.0.lazy_equivalent()
            }
        }
    };
}

define_scoped_rule!(
    /// A threshold rule that blocks a whole provider.
    ProviderRule,
    Wiring::provider()
);
define_scoped_rule!(
    /// A threshold rule that blocks one hotel at one provider.
    ProviderHotelRule,
    Wiring::provider_hotel()
);
