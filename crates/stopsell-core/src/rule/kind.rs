//! The [`RuleKind`] trait, and the type-erased handles through which other code uses a kind.

use std::any::Any;
use std::cmp::Ordering;
use std::fmt::{self, Debug};
use std::path::Path;
use std::sync::Arc;

use serde_json::Value;

use super::search::{SearchContext, TuningProperties};
use super::spec::{KindKeys, NativeConfig, RuleSpec};
use super::{BlockingRule, KINDS, Wiring};
use crate::config::Node;
use crate::error::Result;

/// A kind of rule that a file can hold and `tune` can search. The kind's parsed config implements it.
pub(super) trait RuleKind: Debug + PartialEq + Send + Sync + Sized + 'static {
    /// The kind's keys in a rule's YAML map. With `SingleKey<Self>`, the config is the value of the key [`Self::NAME`].
    type Keys: KindKeys<Config = Self>;

    /// The name in `--kinds`, in JSON results and in file names.
    const NAME: &str;
    /// Whether a rule of this kind keeps state for keys, and therefore needs `scope`.
    const REQUIRES_SCOPE: bool = true;
    const TUNING: TuningProperties;

    /// Validates the config, and builds the rule. An error's path is relative to the rule's YAML map.
    fn build(&self, wiring: Wiring) -> Result<Arc<dyn BlockingRule>>;

    /// Generates candidates of this kind, and evaluates them through `context`.
    fn search(context: &mut dyn SearchContext) -> Result<()>;

    /// The label of a candidate's Pareto frontier. `scopes` has the distinct scopes of its rules, sorted.
    fn format_family_name(scopes: &[String]) -> String {
        format!("{}, {}", Self::NAME, scopes.join(" + "))
    }

    /// Converts a configuration file of the program that the kind models to a rule set. `None` for any other file.
    fn import_file(_path: &Path, _text: &str) -> Result<Option<Node>> {
        Ok(None)
    }

    /// Writes `rules`, of which the first has this kind, in the syntax of the program that the kind models. `None` if
    /// one configuration cannot express them. `providers` are those of the log.
    fn export_config(_rules: &[&RuleSpec], _providers: &[String]) -> Option<NativeConfig> {
        None
    }
}

/// Defines `KINDS`, and `AllKindKeys`, which reads the keys of every kind from a rule's YAML map.
macro_rules! register_kinds {
    ($($module:ident::$config:ident,)+) => {
        const KINDS: &[kind::Kind] = &[$(kind::Kind::new::<$module::$config>()),+];

        #[derive(Debug, Clone, Default)]
        struct AllKindKeys {
            $($module: <$module::$config as kind::RuleKind>::Keys,)+
        }

        impl AllKindKeys {
            /// Reads the next value of `map`, if `key` belongs to a kind. Returns whether it does.
            fn read_value<'de, Map: serde::de::MapAccess<'de>>(
                &mut self,
                key: &str,
                map: &mut Map,
            ) -> Result<bool, Map::Error> {
                Ok($(spec::KindKeys::read_value(&mut self.$module, key, map)?)||+)
            }

            /// For each kind that has a key set: the first such key, and the config.
            fn into_configs(self) -> Vec<(&'static str, Result<kind::KindConfig>)> {
                [$(spec::KindKeys::into_erased_config(self.$module)),+].into_iter().flatten().collect()
            }
        }
    };
}
pub(super) use register_kinds;

/// A registered rule kind. Kinds are ordered by [complexity](TuningProperties::complexity).
#[derive(Clone, Copy)]
pub struct Kind(pub(super) &'static KindDescriptor);

/// The constants and associated functions of a [`RuleKind`], as values.
pub(super) struct KindDescriptor {
    name: &'static str,
    requires_scope: bool,
    tuning: TuningProperties,
    search: fn(&mut dyn SearchContext) -> Result<()>,
    format_family_name: fn(&[String]) -> String,
    pub(super) import_file: fn(&Path, &str) -> Result<Option<Node>>,
    pub(super) export_config: fn(&[&RuleSpec], &[String]) -> Option<NativeConfig>,
    pub(super) keys: &'static [&'static str],
    pub(super) required_keys: &'static [&'static str],
    pub(super) build_key_schemas: fn(&mut schemars::SchemaGenerator) -> serde_json::Map<String, Value>,
}

impl Kind {
    pub(super) const fn new<Config: RuleKind>() -> Self {
        Self(
            const {
                &KindDescriptor {
                    name: Config::NAME,
                    requires_scope: Config::REQUIRES_SCOPE,
                    tuning: Config::TUNING,
                    search: Config::search,
                    format_family_name: Config::format_family_name,
                    import_file: Config::import_file,
                    export_config: Config::export_config,
                    keys: Config::Keys::NAMES,
                    required_keys: Config::Keys::REQUIRED_NAMES,
                    build_key_schemas: Config::Keys::build_schemas,
                }
            },
        )
    }

    /// Every kind, in registry order.
    pub fn iter_all() -> impl Iterator<Item = Self> + Clone {
        KINDS.iter().copied()
    }

    /// The name of every kind, in registry order.
    pub fn list_names() -> Vec<&'static str> {
        Self::iter_all().map(Self::name).collect()
    }

    /// The schema definitions of all kinds whose settings accept `{ try: [...] }` in a grid.
    pub fn list_grid_definitions() -> Vec<&'static str> {
        Self::iter_all().flat_map(|kind| kind.tuning().grid_definitions).copied().collect()
    }

    /// The name in `--kinds`, in JSON results and in file names.
    pub fn name(self) -> &'static str {
        self.0.name
    }

    /// Whether a rule of this kind keeps state for keys, and therefore needs `scope`.
    pub fn requires_scope(self) -> bool {
        self.0.requires_scope
    }

    pub fn tuning(self) -> &'static TuningProperties {
        &self.0.tuning
    }

    /// Generates candidates of this kind, and evaluates them through `context`.
    pub fn search(self, context: &mut dyn SearchContext) -> Result<()> {
        (self.0.search)(context)
    }

    /// The label of a candidate's Pareto frontier. `scopes` has the distinct scopes of its rules, sorted.
    pub fn format_family_name(self, scopes: &[String]) -> String {
        (self.0.format_family_name)(scopes)
    }
}

impl Debug for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Kind {}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.tuning().complexity, self.name()).cmp(&(other.tuning().complexity, other.name()))
    }
}

/// The parsed config of a rule of any kind. It is opaque outside this module.
#[derive(Debug, Clone)]
pub struct KindConfig(pub(super) Arc<dyn DynRuleKind>);

impl KindConfig {
    pub(super) fn new(config: impl RuleKind) -> Self {
        Self(Arc::new(config))
    }

    pub(super) fn downcast_ref<Config: RuleKind>(&self) -> Option<&Config> {
        (&*self.0 as &dyn Any).downcast_ref()
    }
}

impl PartialEq for KindConfig {
    fn eq(&self, other: &Self) -> bool {
        self.0.is_equal_to(other)
    }
}

/// The dyn-compatible methods of a [`RuleKind`].
pub(super) trait DynRuleKind: Any + Debug + Send + Sync {
    fn get_kind(&self) -> Kind;
    fn build_rule(&self, wiring: Wiring) -> Result<Arc<dyn BlockingRule>>;
    /// The kind's entries of the rule's YAML map.
    fn serialize_keys(&self) -> Value;
    fn is_equal_to(&self, other: &KindConfig) -> bool;
}

impl<Config: RuleKind> DynRuleKind for Config {
    fn get_kind(&self) -> Kind {
        Kind::new::<Self>()
    }

    fn build_rule(&self, wiring: Wiring) -> Result<Arc<dyn BlockingRule>> {
        self.build(wiring)
    }

    fn serialize_keys(&self) -> Value {
        Config::Keys::serialize_config(self)
    }

    fn is_equal_to(&self, other: &KindConfig) -> bool {
        other.downcast_ref() == Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_are_ordered_by_complexity() {
        let find_kind = |name| Kind::iter_all().find(|kind| kind.name() == name).unwrap();
        let kinds = ["threshold", "always", "score", "resilience4j", "learned"].map(find_kind);
        assert!(kinds.is_sorted_by(|left, right| left < right));
    }
}
