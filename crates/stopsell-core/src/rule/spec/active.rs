//! A rule's `active` setting.

use schemars::{JsonSchema, Schema, json_schema};
use serde::{Deserialize, Serialize};

use crate::config::codes::INVALID_SETTING;
use crate::config::{PeriodSpec, Scalar, Timestamp, ZoneName, scalar};
use crate::error::{Result, bail};
use crate::parse::time::Zone;
use crate::rule::{DailyWindow, Schedule, Weekday};
use crate::units::Period;

/// The times at which a rule learns and blocks. Every key that is set must hold.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Active")]
pub struct ActiveSpec {
    /// The start, inclusive.
    from: Option<Timestamp>,
    /// The end, exclusive.
    to: Option<Timestamp>,
    /// A range of local times, such as `02:00-03:00`. The end is exclusive, and may be on the next day.
    daily: Option<DailyWindow>,
    /// The days on which the daily window starts.
    weekdays: Option<Vec<Weekday>>,
    /// The IANA time zone of the other keys. The default is `log.time.zone`, or else UTC.
    zone: Option<ZoneName>,
}

impl ActiveSpec {
    pub fn from_schedule(schedule: Schedule) -> Self {
        let (daily, zone) = (Some(schedule.daily()), Some(ZoneName(schedule.zone())));
        Self { daily, weekdays: schedule.list_weekdays(), zone, ..Self::default() }
    }

    /// The period, unless there is only a schedule, and the schedule.
    pub(super) fn build(&self, default_zone: Option<Zone>) -> Result<(Option<Period>, Option<Schedule>)> {
        if self.weekdays.as_ref().is_some_and(Vec::is_empty) {
            bail!(INVALID_SETTING, "`active.weekdays` must list at least one day");
        }
        let zone = self.zone.map(|zone| zone.0).or(default_zone);
        let period = PeriodSpec { from: self.from.clone(), to: self.to.clone() }.build(zone)?;
        if self.daily.is_none() && self.weekdays.is_none() {
            return Ok((Some(period), None));
        }
        let daily = self.daily.unwrap_or(DailyWindow::WHOLE_DAY);
        let schedule = Schedule::new(daily, self.weekdays.as_deref().unwrap_or_default(), zone.unwrap_or(Zone::UTC));
        Ok(((period != Period::ALWAYS).then_some(period), Some(schedule)))
    }
}

impl Scalar for DailyWindow {
    const NAME: &str = "DailyWindow";

    fn parse(text: &str) -> Result<Self> {
        Self::parse(text)
    }

    fn build_schema() -> Schema {
        let pattern = r"^\d?\d:[0-5]\d *[-–] *\d?\d:[0-5]\d$";
        json_schema!({ "type": "string", "pattern": pattern, "examples": ["02:00-03:00"] })
    }
}
scalar!(DailyWindow, |window| window.to_string());

impl Scalar for Weekday {
    const NAME: &str = "Weekday";

    fn parse(text: &str) -> Result<Self> {
        Self::parse(text)
    }

    fn build_schema() -> Schema {
        let pattern = "^([Mm]on|[Tt]ue|[Ww]ed|[Tt]hu|[Ff]ri|[Ss]at|[Ss]un)([a-z]*day)?$";
        json_schema!({ "type": "string", "pattern": pattern, "examples": Self::ALL.map(Self::name) })
    }
}
scalar!(Weekday, |weekday| weekday.name());
