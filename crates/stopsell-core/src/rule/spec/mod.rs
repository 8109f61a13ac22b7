//! The settings of a rule of any kind, as a file holds them and as `tune` generates them.

mod active;
mod flat;
mod kind_keys;
mod native;
mod scope;
mod wiring;

use std::path::Path;
use std::sync::Arc;

pub use self::active::ActiveSpec;
pub use self::flat::FlatRuleSpec;
pub(super) use self::kind_keys::{KindKeys, SingleKey, build_property_schemas};
pub use self::native::{NativeConfig, export_native_config};
pub(super) use self::native::{build_map, build_provider_rule_set, find_maps, get_sole_config, select_sole_breaker};
pub use self::scope::Scope;
pub use self::wiring::WiringSpec;
use super::kind::{KindConfig, RuleKind};
use super::{BlockingRule, Kind, Wiring};
use crate::config::codes::MISSING_SETTING;
use crate::config::{Node, yaml};
use crate::error::{Result, bail};
use crate::parse::time::Zone;

/// The settings of one rule.
#[derive(Debug, Clone, PartialEq)]
pub struct RuleSpec {
    pub name: Option<String>,
    pub wiring: WiringSpec,
    pub config: KindConfig,
}

impl RuleSpec {
    /// An unnamed rule whose only wiring setting is `scope`.
    pub(super) fn new(scope: Option<&Scope>, config: impl RuleKind) -> Self {
        let wiring = WiringSpec { scope: scope.cloned(), ..WiringSpec::default() };
        Self { name: None, wiring, config: KindConfig::new(config) }
    }

    pub fn kind(&self) -> Kind {
        self.config.0.get_kind()
    }

    /// `None` for a rule of another kind.
    pub(super) fn get_config<Config: RuleKind>(&self) -> Option<&Config> {
        self.config.downcast_ref()
    }

    /// A rule with the same name and wiring.
    pub(super) fn with_config(&self, config: impl RuleKind) -> Self {
        Self { name: self.name.clone(), wiring: self.wiring.clone(), config: KindConfig::new(config) }
    }

    /// Validates the settings, and builds the rule. A time with no offset is in `zone`.
    pub fn build(&self, zone: Option<Zone>) -> Result<Arc<dyn BlockingRule>> {
        let wiring = Wiring { name: self.name.clone(), ..self.wiring.build(zone)? };
        if wiring.scope.is_empty() && self.kind().requires_scope() {
            bail!(MISSING_SETTING, "`scope` is missing; set it to `provider`, `provider-hotel` or a list of columns");
        }
        self.config.0.build_rule(wiring)
    }
}

/// Reads a rule file. The configuration file of a program that a rule kind models is converted to a rule set.
pub fn load_rule_file(path: &Path) -> Result<Node> {
    let text = yaml::read_text(path)?;
    let document = yaml::parse_document(path, text.clone());
    if document.as_ref().is_ok_and(|root| root.get_child("rules").or_else(|| root.get_child("scope")).is_some()) {
        return document;
    }
    for kind in Kind::iter_all() {
        if let Some(rule_set) = (kind.0.import_file)(path, &text)? {
            return Ok(rule_set);
        }
    }
    document
}
