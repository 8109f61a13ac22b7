//! What the job stores after the engine's state.

use stopsell_core::engine::StoredState;
use stopsell_core::error::{Error, ErrorKind, Result};
use stopsell_core::format::format_rfc3339;
use stopsell_core::rule::{deserialize_state, deserialize_state_prefix, serialize_state};
use stopsell_core::units::Time;

use super::activity::ActivityHistory;
use super::cells::Literals;
use super::changes::PublishedBlocks;
use super::dedup_window::DedupWindow;
use super::history::{BlocklistHistory, LegacyHistory};
use super::traffic::TrafficModel;

stopsell_core::declare_codes! {
    /// The state file has already counted rows after the requested time of the blocklist. To compute an earlier
    /// blocklist, omit the state file. If the state was written with a wrong clock, remove the file, and export enough
    /// rows for the rules' longest window.
    STATE_AFTER_LIST_TIME = "state_after_list_time";
}

/// The stored format has three parts, each added by a later release.
#[derive(Default)]
pub struct DriverState {
    pub dedup_window: DedupWindow,
    pub history: BlocklistHistory,
    pub traffic_model: TrafficModel,
    pub activity: ActivityHistory,
    pub published_blocks: PublishedBlocks,
    pub literals: Literals,
}

impl DriverState {
    /// The [`LegacyHistory`] is now always empty.
    pub fn encode(&self) -> Vec<u8> {
        let Self { dedup_window, history, traffic_model, activity, published_blocks, literals } = self;
        serialize_state(&(
            (dedup_window, LegacyHistory::default()),
            (history, traffic_model),
            (dedup_window.list_id_hashes(), &history.rule_seeds, activity, published_blocks, literals),
        ))
    }

    /// Rejects a state that is later than `list_time`.
    pub fn decode(stored: &StoredState<'_>, list_time: Time) -> Result<Self> {
        if stored.clock() > list_time {
            let message = format!(
                "the state has rows up to {}, which is after the time of the blocklist, {}; if it was written with a \
                 wrong clock, remove the file, and export enough rows for the rules' longest window",
                format_rfc3339(stored.clock()),
                format_rfc3339(list_time)
            );
            return Err(Error::from_code(STATE_AFTER_LIST_TIME, message).with_default_kind(ErrorKind::State));
        }
        let bytes = stored.driver_state;
        // State that `Live` saved has no driver state, and has counted every call up to its clock.
        if bytes.is_empty() {
            return Ok(Self { dedup_window: DedupWindow::from_watermark(stored.clock()), ..Self::default() });
        }
        let ((dedup_window, legacy_history), mut bytes) = deserialize_state_prefix(bytes)?;
        let mut state =
            Self { dedup_window, history: BlocklistHistory::from_legacy(legacy_history), ..Self::default() };
        if !bytes.is_empty() {
            ((state.history, state.traffic_model), bytes) = deserialize_state_prefix(bytes)?;
        }
        if !bytes.is_empty() {
            let id_hashes;
            (id_hashes, state.history.rule_seeds, state.activity, state.published_blocks, state.literals) =
                deserialize_state(bytes)?;
            state.dedup_window.set_id_hashes(id_hashes);
        }
        Ok(state)
    }
}
