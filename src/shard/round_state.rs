//! The state file that carries merged results from one round of a sharded job to the next.

use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use stopsell_core::error::{Context, INTERNAL_ERROR, Result};
use stopsell_log::reader::parts::LogFormat;
use xxhash_rust::xxh3::xxh3_64;

use super::{ShardedJob, check_job_id, read_json};

const ENCODING_FAILURE: &str = "cannot encode the state";

#[derive(Serialize, Deserialize)]
pub struct RoundStateFile<State = Box<RawValue>> {
    #[serde(rename = "job")]
    job_id: String,
    /// `None` before the first round is merged.
    #[serde(rename = "findings")]
    state: Option<State>,
    /// The format of a presplit log, once a shard has assumed another.
    pub log_format: Option<LogFormat>,
}

impl RoundStateFile {
    pub fn set_state(&mut self, state: &impl Serialize) -> Result<()> {
        self.state = Some(to_raw_value(state).context(INTERNAL_ERROR, ENCODING_FAILURE)?);
        Ok(())
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).context(INTERNAL_ERROR, ENCODING_FAILURE)
    }
}

impl ShardedJob {
    /// The job of the round that starts from `state`. Its ID includes a hash of `state`, so rounds cannot be mixed.
    pub fn to_next_round(&self, state: &impl Serialize) -> Self {
        let round_id = format!("-{:016x}", xxh3_64(&serde_json::to_vec(state).unwrap_or_default()));
        Self { round_id, ..self.clone() }
    }

    /// Returns the default, which is the state before the first round, if `path` does not exist.
    pub fn load_state<State: DeserializeOwned + Default>(&self, path: &Path) -> Result<State> {
        Ok(self.load_state_file(path)?.state.unwrap_or_default())
    }

    /// Returns an empty file if `path` does not exist.
    pub fn load_state_file<State: DeserializeOwned>(&self, path: &Path) -> Result<RoundStateFile<State>> {
        if !path.exists() {
            return Ok(RoundStateFile { job_id: self.id.clone(), state: None, log_format: None });
        }
        let file: RoundStateFile<State> = read_json(path)?;
        check_job_id(&file.job_id, &self.id, path)?;
        Ok(file)
    }
}
