//! Time zones, from the copy of the IANA database that is built in, so that every machine gives the same result.

use std::collections::BTreeMap;
use std::sync::Mutex;

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, TimeZone, TimeZoneDatabase};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::error::{Error, INVALID_VALUE, Result};
use crate::format::{format_suggestion, quote_text};
use crate::lock::lock_ignoring_poison;
use crate::units::{SECOND, Span, Time};

/// A time zone, such as Europe/Madrid.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Zone(&'static TimeZone);

pub fn parse_zone(name: &str) -> Result<Zone> {
    Zone::from_name(name).ok_or_else(|| {
        let zone_names = TimeZoneDatabase::bundled().available().map(|name| name.to_string()).collect::<Vec<_>>();
        Error::from_code(
            INVALID_VALUE,
            format!("{} is not a time zone; {}", quote_text(name), format_suggestion(name, zone_names)),
        )
    })
}

impl Serialize for Zone {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> Deserialize<'de> for Zone {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        parse_zone(&String::deserialize(deserializer)?).map_err(de::Error::custom)
    }
}

static UTC_TIME_ZONE: TimeZone = TimeZone::UTC;

impl Zone {
    pub const UTC: Self = Self(&UTC_TIME_ZONE);

    pub fn name(self) -> &'static str {
        self.0.iana_name().expect("every zone of the database has a name")
    }

    /// The reading of the zone's clocks at `time`, as if it were a time in UTC.
    pub fn to_local_time(self, time: Time) -> Time {
        let offset = Timestamp::from_microsecond(time).map_or(0, |timestamp| self.0.to_offset(timestamp).seconds());
        time + Span::from(offset) * SECOND
    }

    /// The first time after `time` at which the UTC offset may change, or `Time::MAX`.
    pub fn find_next_transition(self, time: Time) -> Time {
        let timestamp = Timestamp::from_second(time.div_euclid(SECOND)).ok();
        let transition = timestamp.and_then(|timestamp| self.0.following(timestamp).next());
        transition.map_or(Time::MAX, |transition| transition.timestamp().as_microsecond())
    }

    /// Looks up an IANA name, ignoring letter case.
    pub(super) fn from_name(name: &str) -> Option<Self> {
        // Each zone is leaked once, so that `Zone` is `Copy`. The database has about 600.
        static ZONE_CACHE: Mutex<BTreeMap<String, Zone>> = Mutex::new(BTreeMap::new());
        let key = name.to_ascii_lowercase();
        let mut cache = lock_ignoring_poison(&ZONE_CACHE);
        if let Some(zone) = cache.get(&key) {
            return Some(*zone);
        }
        let zone = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown())?;
        Some(*cache.entry(key).or_insert(Self(Box::leak(Box::new(zone)))))
    }

    /// The UTC offset at a local time. In a daylight-saving gap or fold, it is the offset before the transition.
    pub(super) fn get_offset_at_local_time(self, local_time: Time) -> Span {
        let Ok(local_time) = Timestamp::from_microsecond(local_time) else { return 0 };
        let (AmbiguousOffset::Unambiguous { offset }
        | AmbiguousOffset::Gap { before: offset, .. }
        | AmbiguousOffset::Fold { before: offset, .. }) =
            self.0.to_ambiguous_timestamp(TimeZone::UTC.to_datetime(local_time)).offset();
        Span::from(offset.seconds()) * SECOND
    }
}
