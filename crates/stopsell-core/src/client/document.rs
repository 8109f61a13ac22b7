//! The part of a blocklist's JSON that a client reads. `docs/blocklist.md` specifies the format.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::INVALID_BLOCKLIST;
use crate::error::{Context, Result, bail};
use crate::normalization::Normalization;
use crate::units::Time;

const SUPPORTED_SCHEMA: u32 = 1;

/// A value for each column.
pub(super) type KeyDocument = BTreeMap<String, String>;
/// The listed values of each column.
pub(super) type FilterDocument = BTreeMap<String, Vec<String>>;

/// The fields with a default are absent from the lists of earlier releases.
#[derive(Deserialize)]
pub(super) struct BlocklistDocument {
    schema: u32,
    pub at: Timestamp,
    #[serde(default)]
    pub columns: Vec<String>,
    #[serde(default)]
    pub normalization: Normalization,
    pub blocked: Vec<BlockDocument>,
    pub guards: GuardsDocument,
}

#[derive(Deserialize)]
pub(super) struct BlockDocument {
    pub key: KeyDocument,
    /// `null` is a block with no end, so the field must not default to it.
    #[serde(deserialize_with = "Option::deserialize")]
    pub until: Option<Timestamp>,
    pub only: FilterDocument,
    pub except: FilterDocument,
}

#[derive(Deserialize)]
pub(super) struct GuardsDocument {
    pub keep_open: Option<KeepOpenDocument>,
    pub let_through: Option<f64>,
}

#[derive(Deserialize)]
pub(super) struct KeepOpenDocument {
    pub columns: Vec<String>,
    pub sellers: Vec<SellersDocument>,
}

#[derive(Deserialize)]
pub(super) struct SellersDocument {
    pub key: KeyDocument,
    pub providers: Vec<String>,
}

/// A time in RFC 3339.
pub(super) struct Timestamp(pub Time);

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let time = chrono::DateTime::parse_from_rfc3339(&String::deserialize(deserializer)?);
        Ok(Self(time.map_err(D::Error::custom)?.timestamp_micros()))
    }
}

impl BlocklistDocument {
    pub fn parse(json: &str) -> Result<Self> {
        let document: Self = serde_json::from_str(json).context(INVALID_BLOCKLIST, "cannot parse the blocklist")?;
        if document.schema != SUPPORTED_SCHEMA {
            bail!(INVALID_BLOCKLIST, "the blocklist's `schema` must be {SUPPORTED_SCHEMA}, got {}", document.schema);
        }
        Ok(document)
    }
}
