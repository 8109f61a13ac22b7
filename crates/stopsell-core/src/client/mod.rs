//! Decides a service's calls by the blocklist that a scheduled job publishes.
//!
//! The list replaces only the rules' state. Cells, filters and guards go through the same code as in the engine.

mod document;
mod listed_keys;

use std::sync::Mutex;

use self::document::{BlocklistDocument, GuardsDocument};
use self::listed_keys::ListedKeys;
use crate::call::SampleStatus;
use crate::column_role::ColumnRole;
use crate::columns::{ColumnRegistry, ColumnUsage};
use crate::engine::MAX_CLOCK_SKEW;
use crate::error::{Context, Result};
use crate::guard::{BlockedCall, CallAnnotations, Decision, GuardChain, GuardContext, Guards};
use crate::lock::lock_ignoring_poison;
use crate::named_cells::NamedCells;
use crate::normalization::Normalization;
use crate::units::{Fraction, Span, Time};

crate::declare_codes! {
    /// The text that was passed to `BlocklistClient` is not the JSON of `stopsell blocklist`, is truncated, or has a
    /// later `schema`. The client keeps its previous list.
    pub INVALID_BLOCKLIST = "invalid_blocklist";
}

/// Decides calls by the latest list that `stopsell blocklist` printed. It reads no clock, file or socket.
///
/// It fails open: with no list, or one that has expired, it allows every call.
#[derive(Default, derive_more::Debug)]
pub struct BlocklistClient {
    max_age: Option<Span>,
    #[debug("{:?}", list.as_ref().map(|list| list.time))]
    list: Option<LoadedList>,
}

struct LoadedList {
    time: Time,
    normalization: Normalization,
    columns: ColumnRegistry,
    keys: ListedKeys,
    /// Only a call that is on the list takes the lock. No call changes a later decision.
    guards: Mutex<GuardChain>,
}

impl BlocklistClient {
    /// A client with no list. Each block of a list expires at its `until`.
    pub fn new() -> Self {
        Self::default()
    }

    /// Also expires a whole list `max_age` after its `at`, including the blocks that have no `until`.
    pub fn with_max_age(self, max_age: Span) -> Self {
        Self { max_age: Some(max_age), ..self }
    }

    /// Replaces the list with `json` unless that is older, and returns whether it did. An error changes nothing.
    ///
    /// A list that is dated after `now` came from a wrong clock, so any list replaces it.
    pub fn load(&mut self, json: &str, now: Time) -> Result<bool> {
        let document = BlocklistDocument::parse(json)?;
        let is_newer = |time: Time| document.at.0 < time && time <= now.saturating_add(MAX_CLOCK_SKEW);
        if self.list_time().is_some_and(is_newer) {
            return Ok(false);
        }
        self.list = Some(LoadedList::from_document(document)?);
        Ok(true)
    }

    /// The `at` of the current list.
    pub fn list_time(&self) -> Option<Time> {
        self.list.as_ref().map(|list| list.time)
    }

    /// Decides a call that starts at `time`. `cells` are as in [`Live::attempt`](crate::engine::Live::attempt). Make the
    /// call unless it is [`Decision::Blocked`], and log [`Decision::as_log_value`] either way.
    ///
    /// A call with a misnamed cell is allowed. [`Self::try_decide`] returns an error instead.
    pub fn decide(&self, time: Time, cells: &[(&str, &str)]) -> Decision {
        self.try_decide(time, cells).unwrap_or(Decision::Allowed)
    }

    /// Like [`Self::decide`], but returns an error if `cells` omits a column that the rules name and has an unknown one.
    pub fn try_decide(&self, time: Time, cells: &[(&str, &str)]) -> Result<Decision> {
        let is_current = |list: &&LoadedList| self.max_age.is_none_or(|age| time.saturating_sub(list.time) <= age);
        self.list.as_ref().filter(is_current).map_or(Ok(Decision::Allowed), |list| list.decide_call(time, cells))
    }
}

impl LoadedList {
    fn from_document(document: BlocklistDocument) -> Result<Self> {
        let mut columns = ColumnRegistry::default();
        for name in &document.columns {
            columns.register_column(name, ColumnUsage::Decision);
        }
        let keys = ListedKeys::new(&document.blocked, &mut columns, &document.normalization);
        let guards = start_guards(&document.guards, &mut columns)
            .context(INVALID_BLOCKLIST, "the blocklist's `guards` are invalid")?;
        Ok(Self { time: document.at.0, normalization: document.normalization, columns, keys, guards: guards.into() })
    }

    fn decide_call(&self, time: Time, cells: &[(&str, &str)]) -> Result<Decision> {
        let cells = &NamedCells::new(cells, &self.columns.entries, &[ColumnUsage::Decision], &self.normalization)?;
        if !self.keys.is_listed(time, cells) {
            return Ok(Decision::Allowed);
        }
        let mut guards = lock_ignoring_poison(&self.guards);
        let has_alternative_provider =
            guards.has_alternative_provider(time, cells, |alternative| !self.keys.is_listed(time, alternative));
        let sample_status = SampleStatus::NotSampled;
        let call = BlockedCall { time, cells, sample_status, has_alternative_provider, estimate_risk: &|| None };
        Ok(guards.decide_call(&call, &[], &mut CallAnnotations::default()))
    }
}

/// Starts the guards that a list leaves to the service, with the providers that the job has seen.
fn start_guards(document: &GuardsDocument, columns: &mut ColumnRegistry) -> Result<GuardChain> {
    let guards = Guards {
        keep_open: document.keep_open.as_ref().map(|keep_open| keep_open.columns.clone()),
        // The shortest decimal of the float is the share that the job printed.
        let_through: document.let_through.map(|share| Fraction::parse_share(&share.to_string())).transpose()?,
        ..Guards::default()
    };
    guards.validate()?;
    let mut chain = GuardChain::new(&guards, &GuardContext { rules: &[] }, columns);
    // The job has normalized these values.
    let normalization = Normalization::default();
    for sellers in document.keep_open.iter().flat_map(|keep_open| &keep_open.sellers) {
        for provider in &sellers.providers {
            let hotel_cells = sellers.key.iter().map(|(column, value)| (column.as_str(), value.as_str()));
            let cells = Vec::from_iter(hotel_cells.chain([(ColumnRole::Provider.name(), provider.as_str())]));
            chain.resolve_keys(Time::MIN, &NamedCells::new(&cells, &columns.entries, &[], &normalization)?, &mut []);
        }
    }
    Ok(chain)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::format::format_rfc3339;
    use crate::named_cells::MISSING_CELL;
    use crate::units::{DAY, HOUR};

    const ACME_CELLS: &[(&str, &str)] = &[("provider", "acme")];

    /// A list that blocks `provider` with no end.
    fn format_list(time: Time, provider: &str) -> String {
        let block = json!({ "key": { "provider": provider }, "until": null, "only": {}, "except": {} });
        json!({ "schema": 1, "at": format_rfc3339(time), "blocked": [block], "guards": {} }).to_string()
    }

    #[test]
    fn older_list_replaces_only_a_list_from_the_future() {
        let mut client = BlocklistClient::new();
        let loads = [(2 * HOUR, "zeta"), (HOUR, "acme"), (2 * HOUR, "zeta"), (DAY, "zeta"), (3 * HOUR, "acme")];
        let results = loads.map(|(time, provider)| client.load(&format_list(time, provider), 3 * HOUR).unwrap());
        assert_eq!(results, [true, false, true, true, true]);
        assert_eq!(client.decide(3 * HOUR, ACME_CELLS), Decision::Blocked);
    }

    #[test]
    fn invalid_list_keeps_the_previous_one() {
        let (mut client, list) = (BlocklistClient::new(), format_list(HOUR, "zeta"));
        client.load(&format_list(0, "acme"), HOUR).unwrap();
        let edits = [
            (r#""schema":1"#, r#""schema":2"#),
            (r#""until":null,"#, ""),
            (r#""until":null"#, r#""until":"soon""#),
            (r#""guards":{}"#, r#""guards":{"let_through":5}"#),
        ];
        let edited_lists = edits.map(|(from, to)| list.replace(from, to));
        for json in edited_lists.iter().map(String::as_str).chain((0..list.len()).map(|length| &list[..length])) {
            assert_eq!(client.load(json, HOUR).unwrap_err().code(), INVALID_BLOCKLIST, "{json}");
        }
        assert_eq!(client.decide(HOUR, ACME_CELLS), Decision::Blocked);
    }

    #[test]
    fn client_fails_open_with_no_list_an_expired_list_or_a_misnamed_cell() {
        let mut client = BlocklistClient::new().with_max_age(HOUR);
        assert_eq!(client.decide(0, ACME_CELLS), Decision::Allowed);
        client.load(&format_list(0, "acme"), 0).unwrap();
        let decisions = [HOUR, HOUR + 1].map(|time| client.decide(time, ACME_CELLS));
        assert_eq!(decisions, [Decision::Blocked, Decision::Allowed]);
        assert_eq!(client.decide(0, &[("supplier", "acme")]), Decision::Allowed);
        assert_eq!(client.try_decide(0, &[("supplier", "acme")]).unwrap_err().code(), MISSING_CELL);
    }
}
