//! The wiring keys of a rule's YAML map.

use schemars::JsonSchema;
use serde::de::{self, MapAccess};
use serde::{Deserialize, Serialize};

use super::{ActiveSpec, Scope};
use crate::config::{Duration, DurationOrZero, ListedValue, PositiveCount};
use crate::error::{Result, ResultExt};
use crate::filter::Filter;
use crate::parse::time::Zone;
use crate::rule::Wiring;

/// The settings that every kind of rule accepts.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Pins")]
pub struct WiringSpec {
    /// The key that the rule tracks and blocks: `provider`, `provider-hotel`, or a list of columns.
    pub scope: Option<Scope>,
    /// The rule applies only to transactions that match every listed column.
    pub only: Option<Filter>,
    /// The rule does not apply to transactions that match any listed column.
    pub except: Option<Filter>,
    /// Only transactions that match every listed column are evidence.
    pub learn_from: Option<Filter>,
    /// Outcomes that are not evidence.
    pub ignore: Option<Vec<ListedValue>>,
    /// The rule runs as a scheduled job with this interval.
    pub update_every: Option<Duration>,
    /// The additional time that outcomes take to reach the rule.
    pub delay: Option<DurationOrZero>,
    /// As evidence, a success with a longer latency than this is an error.
    pub slower_than: Option<Duration>,
    /// The rule learns and blocks only at these times.
    pub active: Option<ActiveSpec>,
    /// The number of processes that share the calls, each with its own state of the rule.
    pub instances: Option<PositiveCount>,
}

impl WiringSpec {
    pub(super) const KEYS: [&str; 10] = [
        "scope",
        "only",
        "except",
        "learn_from",
        "ignore",
        "update_every",
        "delay",
        "slower_than",
        "active",
        "instances",
    ];

    /// Reads the next value of `map` into the field `key`.
    pub(super) fn read_value<'de, Access: MapAccess<'de>>(
        &mut self,
        key: &str,
        map: &mut Access,
    ) -> Result<(), Access::Error> {
        match key {
            "scope" => self.scope = map.next_value()?,
            "only" => self.only = map.next_value()?,
            "except" => self.except = map.next_value()?,
            "learn_from" => self.learn_from = map.next_value()?,
            "ignore" => self.ignore = map.next_value()?,
            "update_every" => self.update_every = map.next_value()?,
            "delay" => self.delay = map.next_value()?,
            "slower_than" => self.slower_than = map.next_value()?,
            "active" => self.active = map.next_value()?,
            "instances" => self.instances = map.next_value()?,
            _ => return Err(de::Error::unknown_field(key, &Self::KEYS)),
        }
        Ok(())
    }

    /// A time with no offset is in `zone`.
    pub fn build(&self, zone: Option<Zone>) -> Result<Wiring> {
        let active = self.active.as_ref().map(|active| active.build(zone)).transpose().with_path("active")?;
        let (active, schedule) = active.unwrap_or_default();
        let wiring = Wiring {
            name: None,
            scope: self.scope.as_ref().map(Scope::to_columns).unwrap_or_default(),
            only: self.only.clone().unwrap_or_default(),
            except: self.except.clone().unwrap_or_default(),
            learn_from: self.learn_from.clone().unwrap_or_default(),
            ignore: ListedValue::to_strings(self.ignore.as_deref().unwrap_or_default()),
            delay: self.delay.map_or(0, |delay| delay.0),
            update_every: self.update_every.map(|step| step.0),
            slower_than: self.slower_than.map(|limit| limit.0),
            active,
            schedule,
            instances: self.instances.map(|count| count.0),
        };
        wiring.validate()?;
        Ok(wiring)
    }

    /// Fills each unset field from `defaults`.
    pub fn with_defaults(self, defaults: &Self) -> Self {
        let defaults = defaults.clone();
        Self {
            scope: self.scope.or(defaults.scope),
            only: self.only.or(defaults.only),
            except: self.except.or(defaults.except),
            learn_from: self.learn_from.or(defaults.learn_from),
            ignore: self.ignore.or(defaults.ignore),
            update_every: self.update_every.or(defaults.update_every),
            delay: self.delay.or(defaults.delay),
            slower_than: self.slower_than.or(defaults.slower_than),
            active: self.active.or(defaults.active),
            instances: self.instances.or(defaults.instances),
        }
    }
}
