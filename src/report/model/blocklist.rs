//! The JSON that `blocklist` prints. `docs/blocklist.md` specifies it.

use serde::Serialize;
use stopsell_core::diagnostic::Diagnostic;
use stopsell_core::engine::KeyStatus;
use stopsell_core::filter::Filter;
use stopsell_core::normalization::Normalization;

use super::header::SCHEMA_VERSION;
use super::values::{OrderedMap, Timestamp, collect_messages};
use crate::blocklist::Blocklist;

/// A key's value in each column of its scope.
pub type KeyModel<'a> = OrderedMap<&'a str, &'a str>;
/// The values that a filter lists for each column.
pub type FilterModel<'a> = OrderedMap<&'a str, &'a [String]>;

#[derive(Serialize)]
pub struct BlocklistModel<'a> {
    schema: u32,
    pub rule_set: &'a str,
    pub at: Timestamp,
    log_ends: Timestamp,
    columns: &'a [String],
    normalization: &'a Normalization,
    pub blocked: Vec<BlockedKeyModel<'a>>,
    started: Vec<BlockedKeyModel<'a>>,
    ended: Vec<EndedBlockModel<'a>>,
    guards: GuardsModel<'a>,
    warnings: Vec<String>,
    diagnostics: &'a [Diagnostic],
}

#[derive(Serialize)]
pub struct BlockedKeyModel<'a> {
    pub key: KeyModel<'a>,
    pub until: Option<Timestamp>,
    pub rule: String,
    pub only: FilterModel<'a>,
    pub except: FilterModel<'a>,
    #[serde(rename = "why")]
    pub reason: &'a str,
}

#[derive(Serialize)]
struct EndedBlockModel<'a> {
    key: KeyModel<'a>,
    until: Option<Timestamp>,
    rule: &'a str,
}

/// What a service needs to apply the guards. The budget guard is already applied to `blocked`.
#[derive(Serialize)]
struct GuardsModel<'a> {
    keep_open: Option<KeepOpenModel<'a>>,
    let_through: Option<f64>,
    budget_spent: Option<f64>,
}

#[derive(Serialize)]
struct KeepOpenModel<'a> {
    columns: &'a [String],
    sellers: Vec<SellersModel<'a>>,
}

#[derive(Serialize)]
struct SellersModel<'a> {
    key: KeyModel<'a>,
    providers: &'a [String],
}

impl<'a> BlocklistModel<'a> {
    pub fn new(blocklist: &'a Blocklist) -> Self {
        let rule_set = &blocklist.set;
        let rule_names: Vec<String> = (0..rule_set.rules.len()).map(|index| rule_set.get_rule_name(index)).collect();
        let build_entry = |entry: &'a KeyStatus| {
            let wiring = rule_set.rules[entry.rule].wiring();
            BlockedKeyModel {
                key: build_key(&wiring.scope, &entry.key),
                until: entry.status.until.map(Timestamp),
                rule: rule_names[entry.rule].clone(),
                only: build_filter(&wiring.only),
                except: build_filter(&wiring.except),
                reason: &entry.status.why,
            }
        };
        let ended = blocklist.ended.iter().map(|block| EndedBlockModel {
            key: block.key.iter().map(|(column, value)| (column.as_str(), value.as_str())).collect(),
            until: block.until.map(Timestamp),
            rule: &block.rule,
        });
        let keep_open = rule_set.guards.keep_open.as_ref().map(|columns| {
            let sellers = blocklist
                .sellers
                .iter()
                .map(|sellers| SellersModel { key: build_key(columns, &sellers.key), providers: &sellers.providers });
            KeepOpenModel { columns, sellers: sellers.collect() }
        });
        Self {
            schema: SCHEMA_VERSION,
            rule_set: &rule_set.name,
            at: Timestamp(blocklist.at),
            log_ends: Timestamp(blocklist.log_ends),
            columns: &blocklist.columns,
            normalization: &blocklist.normalization,
            blocked: blocklist.blocked.iter().map(build_entry).collect(),
            started: blocklist.started.iter().map(build_entry).collect(),
            ended: ended.collect(),
            guards: GuardsModel {
                keep_open,
                let_through: rule_set.guards.let_through.map(|share| share.to_f64()),
                budget_spent: blocklist.budget_spent,
            },
            warnings: collect_messages(&blocklist.diagnostics),
            diagnostics: &blocklist.diagnostics,
        }
    }
}

fn build_key<'a>(columns: &'a [String], values: &'a [String]) -> KeyModel<'a> {
    columns.iter().zip(values).map(|(column, value)| (column.as_str(), value.as_str())).collect()
}

fn build_filter(filter: &Filter) -> FilterModel<'_> {
    filter.0.iter().map(|(column, values)| (column.as_str(), values.as_slice())).collect()
}
