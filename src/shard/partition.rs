//! Chooses the columns by which a job's log is split into shards.

use std::collections::BTreeSet;

use stopsell_core::column_role::ColumnRole;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::format_list;
use stopsell_core::parse::is_same_column_name;
use stopsell_core::rule::Wiring;
use stopsell_core::rule_set::RuleSet;
use stopsell_log::reader::RowKey;

use super::ShardedJob;
use crate::scenario::Scenario;

stopsell_core::declare_codes! {
    /// The job cannot be split into shards, because a setting makes rows in different shards depend on each other. The
    /// message names the setting. Remove it, or run the job on one machine with enough memory.
    pub UNSHARDABLE = "unshardable";
}

/// The unit that is assigned whole to one shard.
#[derive(Clone, Copy)]
pub(super) enum ShardingStrategy {
    /// A combination of values in the partition columns.
    Keys,
    /// A provider if it is a partition column, and otherwise as for `Keys`.
    Providers,
    Sessions,
    /// With no sessions and no columns to match offers by, only rows with equal timestamps depend on each other.
    Timestamps,
    /// The first shard has every row.
    WholeLog,
}

/// What the rows of one shard on a cluster have in common.
pub enum ShardKey {
    Labels(Vec<String>),
    Field(RowKey),
    WholeLog,
}

impl ShardedJob {
    /// Without `keeps_providers_whole`, a provider is split as far as the rules allow.
    pub fn get_shard_key(&self, scenario: &Scenario, keeps_providers_whole: bool) -> ShardKey {
        match self.strategy {
            ShardingStrategy::Providers if keeps_providers_whole => {
                let mut job = self.clone();
                job.narrow_to_provider(scenario);
                ShardKey::Labels(job.partition_columns)
            }
            ShardingStrategy::Providers | ShardingStrategy::Keys => ShardKey::Labels(self.partition_columns.clone()),
            ShardingStrategy::Sessions => ShardKey::Field(RowKey::Session),
            ShardingStrategy::Timestamps => ShardKey::Field(RowKey::Timestamp),
            ShardingStrategy::WholeLog => ShardKey::WholeLog,
        }
    }

    /// Keeps each provider in one shard if the rules allow that, as incident detection requires.
    pub fn with_provider_sharding(self) -> Self {
        Self { strategy: ShardingStrategy::Providers, ..self }
    }

    pub fn with_whole_log_sharding(self) -> Self {
        Self { strategy: ShardingStrategy::WholeLog, partition_columns: Vec::new(), ..self }
    }

    /// Whether the decisions of `rule_set` in each shard are independent of the other shards.
    pub fn can_replay(&self, scenario: &Scenario, rule_set: &RuleSet) -> bool {
        let is_same_column = |left: &str, right: &str| is_same_log_column(scenario, left, right);
        rule_set.compute_partition_columns(is_same_column).is_none_or(|columns| {
            self.partition_columns.iter().all(|shared| columns.iter().any(|column| is_same_column(column, shared)))
        })
    }

    /// Reduces the partition columns to the provider, if they include it, for callers that split the log themselves.
    pub fn narrow_to_provider(&mut self, scenario: &Scenario) {
        let is_provider = |column: &String| is_same_log_column(scenario, column, ColumnRole::Provider.name());
        if self.partition_columns.iter().any(is_provider) {
            self.partition_columns.retain(is_provider);
        }
    }

    /// Keeps each session in one shard. With no session column, keeps together the rows that are alternative offers.
    pub fn with_session_sharding(self, scenario: &Scenario, has_hotel: bool) -> Self {
        let match_columns = (scenario.fallback.as_ref())
            .and_then(|fallback| fallback.match_columns.clone())
            .unwrap_or_else(|| Vec::from_iter(has_hotel.then(|| ColumnRole::Hotel.name().to_owned())));
        let (strategy, partition_columns) = match &scenario.source.session {
            Some(session_column) => (ShardingStrategy::Sessions, vec![session_column.clone()]),
            None if match_columns.is_empty() => (ShardingStrategy::Timestamps, vec![scenario.source.time.clone()]),
            None => (ShardingStrategy::Keys, match_columns),
        };
        Self { strategy, partition_columns, ..self }
    }
}

/// Whether two names, each a role or a header, refer to one column of the scenario's log.
pub(super) fn is_same_log_column(scenario: &Scenario, left: &str, right: &str) -> bool {
    is_same_column_name(scenario.source.resolve_column_name(left), scenario.source.resolve_column_name(right))
}

/// The intersection of the partitions of `rule_sets` and of `scopes`, or the provider if there are none. It is an error
/// if it is empty.
pub(super) fn compute_shared_partition(
    rule_sets: &[&RuleSet],
    scopes: &[Vec<String>],
    is_same_column: impl Fn(&str, &str) -> bool,
) -> Result<Vec<String>> {
    let partitions = rule_sets.iter().filter_map(|rule_set| rule_set.compute_partition_columns(&is_same_column));
    let mut partitions = partitions.chain(scopes.iter().cloned());
    let mut shared_columns = partitions.next().unwrap_or(Wiring::provider().scope);
    for partition in partitions {
        shared_columns.retain(|shared| partition.iter().any(|column| is_same_column(column, shared)));
    }
    if shared_columns.is_empty() {
        bail!(UNSHARDABLE, "cannot split the log into shards: {}", explain_empty_partition(rule_sets, scopes));
    }
    Ok(shared_columns)
}

/// Names a guard or rule that needs the whole log, else a guard that narrows the partition, else the rules' scopes.
fn explain_empty_partition(rule_sets: &[&RuleSet], scopes: &[Vec<String>]) -> String {
    if let Some(reason) = rule_sets.iter().copied().find_map(find_whole_log_dependency) {
        return reason;
    }
    if let Some(partition) = rule_sets.iter().flat_map(|rule_set| rule_set.guards.list_partitions()).next() {
        return partition.reason.to_owned();
    }
    let rules = rule_sets.iter().flat_map(|rule_set| &rule_set.rules);
    let scopes = rules.map(|rule| &rule.wiring().scope).chain(scopes);
    let scopes: BTreeSet<String> = scopes.map(|scope| format!("[{}]", scope.join(", "))).collect();
    format!("the scopes {} share no column", format_list(scopes, "and"))
}

/// Describes the first guard or rule of `rule_set` whose partition has no column.
fn find_whole_log_dependency(rule_set: &RuleSet) -> Option<String> {
    if let Some(partition) = rule_set.guards.list_partitions().iter().find(|partition| partition.columns.is_empty()) {
        return Some(partition.reason.to_owned());
    }
    let rule = rule_set.rules.iter().find(|rule| rule.partition().is_some_and(<[_]>::is_empty))?;
    Some(match rule.capabilities().cross_key_setting {
        Some(setting) => format!("`{setting}` makes each key depend on all the others"),
        None => format!("the rule that {} pools evidence from all keys", rule.describe()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compute_partition(scopes: [&str; 2], guards: &str) -> Result<Vec<String>> {
        let [first_set, second_set] = scopes.map(|scope| {
            let rule = format!("{{ scope: [{scope}], when: {{ consecutive_errors: 3 }}, block_for: 1h }}");
            RuleSet::parse(&format!("{{ rules: [{rule}], guards: {{ {guards} }} }}"), "test").unwrap()
        });
        compute_shared_partition(&[&first_set, &second_set], &[], is_same_column_name)
    }

    #[test]
    fn rule_sets_and_their_guards_must_share_a_partition_column() {
        let scopes = ["provider, hotel", "provider"];
        assert_eq!(compute_partition(scopes, "let_through: 5%").unwrap(), ["provider"]);
        assert_eq!(compute_partition(["hotel", "provider"], "").unwrap_err().code(), UNSHARDABLE);
        for guards in ["keep_open: [hotel]", "budget: { max: 1%, over: 1d }"] {
            assert_eq!(compute_partition(scopes, guards).unwrap_err().code(), UNSHARDABLE, "{guards}");
        }
    }
}
