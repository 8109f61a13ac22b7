//! Selects one breaker from a `resilience4j` section, and resolves the properties that it inherits, as
//! `CommonCircuitBreakerConfigurationProperties` does in resilience4j 2.4.0.

use super::Resilience4jSpec;
use crate::config::codes::{INVALID_SETTING, MISSING_SETTING};
use crate::config::{self, Node};
use crate::error::{Result, ResultExt, bail};
use crate::format::{format_suggestion, format_truncated_list, quote_text};

const DEFAULT_CONFIG: &str = "default";
const WAIT_PROPERTY: &str = "waitDurationInOpenState";
/// With [`WAIT_PROPERTY`], these define one interval function, which a layer replaces whole or not at all.
const WAIT_MODIFIERS: [&str; 5] = [
    "enableExponentialBackoff",
    "exponentialBackoffMultiplier",
    "exponentialMaxWaitDurationInOpenState",
    "enableRandomizedWait",
    "randomizedWaitFactor",
];
const OTHER_MODULES: [&str; 8] =
    ["retry", "bulkhead", "threadPoolBulkhead", "ratelimiter", "timelimiter", "micrometer", "scheduled", "thread"];

impl Resilience4jSpec {
    /// The properties of the selected instance, including those that it inherits.
    pub(super) fn select_instance(&self) -> Result<Self> {
        self.check_has_breaker()?;
        let section = self.circuitbreaker.as_deref().unwrap_or(self);
        let instances = Vec::from_iter(section.instances.iter().chain(&section.backends).flat_map(|map| &map.0));
        let configs = Vec::from_iter(section.configs.iter().flat_map(|map| &map.0));
        let has_only_default = instances.is_empty() && configs.iter().all(|(name, _)| name == DEFAULT_CONFIG);
        let candidates = match self.instance.as_ref().or(section.instance.as_ref()) {
            _ if has_only_default => Vec::new(),
            // A breaker that is not among the instances takes the config with its name.
            Some(requested_name) => {
                let entries = || instances.iter().chain(&configs).copied();
                let Some(entry) = entries().find(|(name, _)| name == requested_name) else {
                    let suggestion = format_suggestion(requested_name, entries().map(|(name, _)| name));
                    bail!(INVALID_SETTING, "there is no instance {}; {suggestion}", quote_text(requested_name));
                };
                vec![entry]
            }
            None if !instances.is_empty() => instances,
            None if section.base_config.is_none() && section.find_config(DEFAULT_CONFIG).is_none() => configs,
            None => Vec::new(),
        };
        let mut breakers = (candidates.iter())
            .map(|(name, instance)| section.resolve_properties(Some(name), &instance.clone().unwrap_or_default()));
        let Some(first_breaker) = breakers.next().transpose()? else {
            return section.resolve_properties(None, section);
        };
        for breaker in breakers {
            if breaker? != first_breaker {
                bail!(
                    MISSING_SETTING,
                    "the instances {} have different settings; name one with `instance`, beside `circuitbreaker` or \
                     `instances`",
                    format_truncated_list(candidates.iter().map(|(name, _)| name))
                );
            }
        }
        Ok(first_breaker)
    }

    /// An empty section is the library's default breaker, but one that has only other modules describes no breaker.
    fn check_has_breaker(&self) -> Result<()> {
        let keys = Vec::from_iter(self.to_properties().into_iter().map(|(key, _)| key));
        if !keys.is_empty() && keys.iter().all(|key| OTHER_MODULES.contains(&key.as_str())) {
            bail!(
                MISSING_SETTING,
                "`circuitbreaker` is missing: the section configures only {}, so there is no breaker to replay",
                format_truncated_list(&keys)
            );
        }
        Ok(())
    }

    fn find_config(&self, name: &str) -> Option<Self> {
        let (_, config) = self.configs.as_ref()?.0.iter().find(|(config_name, _)| config_name == name)?;
        Some(config.clone().unwrap_or_default())
    }

    fn resolve_properties(&self, name: Option<&str>, instance: &Self) -> Result<Self> {
        let mut merged = serde_json::Map::new();
        for layer in self.list_layers(name, instance)?.iter().rev() {
            let mut properties = layer.to_properties();
            let overridden = if properties.contains_key(WAIT_PROPERTY) { &mut merged } else { &mut properties };
            overridden.retain(|key, _| !WAIT_MODIFIERS.contains(&key.as_str()));
            merged.extend(properties);
        }
        merged.remove("baseConfig");
        config::deserialize_spec(&Node::from_json(&merged.into()), &mut Default::default()).with_path("configs")
    }

    /// `instance` and the configs that it inherits from, in descending precedence. Only an instance inherits from
    /// `default` implicitly: a config does so only through `baseConfig`.
    fn list_layers(&self, name: Option<&str>, instance: &Self) -> Result<Vec<Self>> {
        let mut layers = vec![instance.clone()];
        if instance.base_config.is_none() {
            if let Some(config) = name.and_then(|name| self.find_config(name)) {
                // The library does not follow this config's own `baseConfig`.
                layers.push(config);
                return Ok(layers);
            }
            layers.extend(self.find_config(DEFAULT_CONFIG));
        }
        let configs = self.configs.as_ref().map_or(&[][..], |configs| &configs.0);
        while let Some(name) = layers.last().and_then(|layer| layer.base_config.clone()) {
            match self.find_config(&name) {
                Some(_) if layers.len() > configs.len() => {
                    bail!(INVALID_SETTING, "the config {} is based on itself through `baseConfig`", quote_text(&name))
                }
                Some(base) => layers.push(base),
                None if name == DEFAULT_CONFIG => break,
                None => bail!(
                    INVALID_SETTING,
                    "`baseConfig` names {}, which is not in `configs`; {}",
                    quote_text(&name),
                    format_suggestion(&name, configs.iter().map(|(name, _)| name))
                ),
            }
        }
        Ok(layers)
    }

    /// The properties that are set.
    fn to_properties(&self) -> serde_json::Map<String, serde_json::Value> {
        config::serialize_spec(self).as_object().cloned().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rule::testing::build_rule;

    const WAIT: &str = "waitDurationInOpenState: 10s";
    const BACKOFF: &str = "enableExponentialBackoff: true, exponentialBackoffMultiplier: 2";

    fn build_config(section: &str) -> Result<serde_json::Value> {
        Ok(build_rule(&format!("{{ scope: provider, resilience4j: {{ {section} }} }}"))?.config().unwrap())
    }

    /// Asserts that the instance `a` with `properties` and `configs` is the breaker with `expected` properties.
    #[track_caller]
    fn assert_resolves_to(configs: &str, properties: &str, expected: &str) {
        let section = format!("circuitbreaker: {{ configs: {{ {configs} }}, instances: {{ a: {{ {properties} }} }} }}");
        assert_eq!(build_config(&section).unwrap(), build_config(expected).unwrap());
    }

    #[test]
    fn wait_and_backoff_come_from_the_nearest_layer_with_a_wait() {
        let both = format!("{WAIT}, {BACKOFF}");
        assert_resolves_to(&format!("default: {{ {WAIT} }}"), BACKOFF, WAIT);
        assert_resolves_to(&format!("default: {{ {WAIT} }}"), "enableRandomizedWait: true", WAIT);
        assert_resolves_to(&format!("default: {{ {BACKOFF} }}"), WAIT, WAIT);
        assert_resolves_to(&format!("default: {{ {both} }}"), WAIT, WAIT);
        assert_resolves_to(&format!("default: {{ {both} }}"), "enableExponentialBackoff: false", &both);
        assert_resolves_to(&format!("default: {{ {both} }}"), "exponentialBackoffMultiplier: 3", &both);
    }

    #[test]
    fn base_is_the_base_config_or_the_config_with_the_same_name_or_default() {
        let default = "default: { slidingWindowSize: 7 }";
        let size_and_wait = format!("slidingWindowSize: 7, {WAIT}");
        assert_resolves_to(default, WAIT, &size_and_wait);
        assert_resolves_to(&format!("{default}, a: {{ {WAIT} }}"), "", WAIT);
        assert_resolves_to(&format!("{default}, a: {{ baseConfig: default, {WAIT} }}"), "", WAIT);
        assert_resolves_to(
            &format!("{default}, a: {{ minimumNumberOfCalls: 3 }}, b: {{ {WAIT} }}"),
            "baseConfig: b",
            WAIT,
        );
        assert_resolves_to(
            &format!("{default}, b: {{ baseConfig: default, {WAIT} }}"),
            "baseConfig: b",
            &size_and_wait,
        );
        assert_resolves_to(&format!("default: {{ baseConfig: b }}, b: {{ {WAIT} }}"), "", WAIT);
    }

    #[test]
    fn instance_can_name_a_config() {
        let section = format!("configs: {{ default: {{ slidingWindowSize: 7 }}, b: {{ {WAIT} }} }}");
        assert_eq!(build_config(&format!("{section}, instance: b")).unwrap(), build_config(WAIT).unwrap());
        assert_eq!(build_config(&format!("{section}, instance: c")).unwrap_err().code(), INVALID_SETTING);
    }

    #[test]
    fn cyclic_base_config_is_rejected() {
        let section = "configs: { b: { baseConfig: c }, c: { baseConfig: b } }, instances: { a: { baseConfig: b } }";
        assert_eq!(build_config(section).unwrap_err().code(), INVALID_SETTING);
    }

    #[test]
    fn section_with_only_other_modules_is_rejected() {
        for module in OTHER_MODULES {
            assert_eq!(build_config(&format!("{module}: {{ a: 1 }}")).unwrap_err().code(), MISSING_SETTING);
        }
    }

    #[test]
    fn keys_that_change_no_decision_are_accepted() {
        let section = format!(
            "micrometer: {{ timer: {{}} }}, scheduled: {{ executor: {{ corePoolSize: 2 }} }}, thread-pool-bulkhead: {{}}, \
             circuit-breaker: {{ tags: {{ team: a }}, metrics: {{ enabled: true }}, backends: {{ a: {{ {WAIT}, \
             ignoreClassBindingExceptions: true, transitionToStateAfterWaitDuration: CLOSED }} }} }}"
        );
        assert_eq!(build_config(&section).unwrap(), build_config(WAIT).unwrap());
    }
}
