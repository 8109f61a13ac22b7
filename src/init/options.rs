//! The options of `init`: settings that the user supplies instead of having them inferred.

use std::fmt;
use std::path::Path;

use serde_json::{Map, Value};
use stopsell_core::config::{parse_choice, yaml};
use stopsell_core::error::{Error, INVALID_ARGUMENT, Result, bail};
use stopsell_core::format::{format_choices, quote_text};
use strum::{EnumIter, IntoEnumIterator, IntoStaticStr};

use super::outcomes::OutcomeCategory;
use super::roles::InitRole;

/// Identifies one of the [`InitOptions`]. `Display` gives ``option `name` ``.
#[derive(Debug, Clone, Copy, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[non_exhaustive]
pub enum InitOption {
    /// The column that has a role, or `none`. The option is named after the role.
    #[strum(disabled)]
    Column(InitRole),
    /// The outcome values of a category. The option is named after the category.
    #[strum(disabled)]
    OutcomeValues(OutcomeCategory),
    /// Sets `log.time.format`.
    TimeFormat,
    /// Sets `log.time.zone`.
    Zone,
    /// Sets `log.latency.unit`.
    LatencyUnit,
    /// Sets `log.latency.default`.
    LatencyDefault,
    /// Sets `log.revenue.currency`.
    Currency,
    /// Sets `log.csv.separator`.
    Separator,
    /// Sets `log.csv.decimal`.
    Decimal,
    /// Sets `log.csv.encoding`.
    Encoding,
    /// Sets `log.sheet`.
    Sheet,
    /// Sets `log.preset`. With `none`, no preset is detected.
    Preset,
    /// Sets `log.log_format`.
    LogFormat,
    /// Whether the proxy retries, and whether the log has those attempts: `none`, `logged` or `hidden`.
    Retries,
    /// Sets `log.pattern`.
    Pattern,
    /// Appends a column name to `log.csv.header`.
    Header,
    /// `true` if each file holds one provider and is named after it.
    ProviderFromFileName,
    /// Adds `COLUMN=VALUE` to `log.only`.
    Only,
    /// Adds `COLUMN=VALUE` to `log.revenue.only`. `all` states that every row earns revenue.
    Earns,
    /// Sets `fallback.accept`.
    Accept,
    /// Sets any other setting of the scenario, given as `KEY=VALUE`.
    Set,
}

impl InitOption {
    pub(crate) fn iter_all() -> impl Iterator<Item = Self> {
        InitRole::iter().map(Self::Column).chain(OutcomeCategory::iter().map(Self::OutcomeValues)).chain(Self::iter())
    }

    /// The `snake_case` name, as [`InitOptions::set_option`] and the Python keyword arguments take it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Column(role) => role.into(),
            Self::OutcomeValues(category) => category.into(),
            _ => self.into(),
        }
    }

    /// The dotted key of the scenario setting that the option writes, if the option maps to exactly one.
    pub(crate) fn setting_key(self) -> Option<&'static str> {
        Some(match self {
            Self::TimeFormat => "log.time.format",
            Self::Zone => "log.time.zone",
            Self::LatencyUnit => "log.latency.unit",
            Self::LatencyDefault => "log.latency.default",
            Self::Currency => "log.revenue.currency",
            Self::Separator => "log.csv.separator",
            Self::Decimal => "log.csv.decimal",
            Self::Encoding => "log.csv.encoding",
            Self::Sheet => "log.sheet",
            Self::Preset => "log.preset",
            Self::LogFormat => "log.log_format",
            Self::Pattern => "log.pattern",
            Self::Header => "log.csv.header",
            Self::Only => "log.only",
            Self::Earns => "log.revenue.only",
            Self::Accept => "fallback.accept",
            Self::Column(_) | Self::OutcomeValues(_) | Self::ProviderFromFileName | Self::Retries | Self::Set => {
                return None;
            }
        })
    }

    /// Splits `KEY=VALUE`, and trims both parts.
    fn split_assignment(self, assignment: &str) -> Result<(&str, &str)> {
        let (key, value) = assignment.split_once('=').ok_or_else(|| {
            let message = format!("{self}: expected the form KEY=VALUE, got {}", quote_text(assignment));
            Error::from_code(INVALID_ARGUMENT, message)
        })?;
        Ok((key.trim(), value.trim()))
    }
}

impl fmt::Display for InitOption {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "option `{}`", self.name())
    }
}

/// Settings that take precedence over inference, such as the answers to [`Question`](super::Question)s.
///
/// ```
/// let mut options = stopsell::init::InitOptions::default();
/// options.set_option("provider", "supplier_code")?.set_option("earns", "stage=book")?;
/// # Ok::<(), stopsell::Error>(())
/// ```
#[derive(Debug, Clone, Default)]
pub struct InitOptions {
    pub(super) role_columns: Vec<(InitRole, String)>,
    /// Indexed by [`OutcomeCategory`].
    pub(super) outcome_values: [Vec<String>; 3],
    /// A partial scenario, which is merged into the inferred one.
    pub(super) config_overrides: Value,
    pub(super) provider_from_file_name: bool,
    /// Whether the user has stated which rows earn revenue.
    pub(super) has_revenue_filter: bool,
    pub(super) disables_preset: bool,
    pub(super) retry_logging: Option<RetryLogging>,
}

/// The values of [`InitOption::Retries`].
#[derive(Debug, Clone, Copy, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(super) enum RetryLogging {
    None,
    Logged,
    Hidden,
}

impl InitOptions {
    /// Like [`Self::set_value`], for the option with this [name](InitOption::name). A `-` in `name` matches `_`.
    pub fn set_option(&mut self, name: &str, value: &str) -> Result<&mut Self> {
        let name = name.replace('-', "_");
        let Some(option) = InitOption::iter_all().find(|option| option.name() == name) else {
            let valid_names: Vec<&str> = InitOption::iter_all().map(InitOption::name).collect();
            let choices = format_choices(&name, &valid_names);
            bail!(INVALID_ARGUMENT, "{} is not an option of `init`; {choices}", quote_text(&name));
        };
        self.set_value(option, value)
    }

    /// Sets `option` to `value`. For an option that takes a list, each call appends one item.
    pub fn set_value(&mut self, option: InitOption, value: &str) -> Result<&mut Self> {
        let setting_path = || option.setting_key().unwrap_or_default().split('.');
        match option {
            InitOption::Column(role) => {
                self.role_columns.retain(|(assigned_role, _)| *assigned_role != role);
                self.role_columns.push((role, value.to_owned()));
            }
            InitOption::OutcomeValues(category) => self.outcome_values[category as usize].push(value.to_owned()),
            InitOption::ProviderFromFileName => self.provider_from_file_name = value != "false",
            InitOption::Header => self.push_override_item(setting_path(), value),
            InitOption::Earns if value == "all" => {}
            InitOption::Preset if value == "none" => self.disables_preset = true,
            InitOption::Retries => {
                let choices = Vec::from_iter(RetryLogging::iter().map(|choice| (choice.into(), choice)));
                self.retry_logging = Some(parse_choice(value, "an answer about retries", &choices)?);
            }
            InitOption::Only | InitOption::Earns => {
                let (column, value) = option.split_assignment(value)?;
                self.push_override_item(setting_path().map(|key| key as &str).chain([column]), value);
            }
            InitOption::Set => {
                let (key, value) = option.split_assignment(value)?;
                self.has_revenue_filter |= key.starts_with("log.revenue.only");
                *self.get_or_insert_override(key.split('.')) = parse_override_value(value);
            }
            _ => *self.get_or_insert_override(setting_path()) = value.into(),
        }
        self.has_revenue_filter |= option == InitOption::Earns;
        Ok(self)
    }

    fn get_or_insert_override<'a>(&mut self, path: impl Iterator<Item = &'a str>) -> &mut Value {
        path.fold(&mut self.config_overrides, |value, key| {
            if !value.is_object() {
                *value = Map::new().into();
            }
            &mut value[key]
        })
    }

    fn push_override_item<'a>(&mut self, path: impl Iterator<Item = &'a str>, item: &str) {
        match self.get_or_insert_override(path) {
            Value::Array(items) => items.push(item.into()),
            value => *value = vec![item].into(),
        }
    }

    /// The override of the setting `log.{dotted_key}`.
    pub(super) fn get_log_override(&self, dotted_key: &str) -> Option<&Value> {
        dotted_key.split('.').try_fold(self.config_overrides.get("log")?, |value, key| value.get(key))
    }

    /// Merges the overrides into `scenario`. The shorthand `role: name` expands to `role: { column: name }` if needed.
    pub(super) fn apply_overrides(&self, scenario: &mut Value) {
        fn merge_values(overrides: &Value, target: &mut Value) {
            let Value::Object(overrides) = overrides else { return *target = overrides.clone() };
            match target {
                Value::Object(_) => {}
                Value::String(column) => *target = serde_json::json!({ "column": column }),
                _ => *target = Map::new().into(),
            }
            overrides.iter().for_each(|(key, value)| merge_values(value, &mut target[key]));
        }
        if !self.config_overrides.is_null() {
            merge_values(&self.config_overrides, scenario);
        }
    }
}

/// Parses `text` with the scenario parser, so that `1.10` does not become `1.1`. Invalid YAML is kept as a string.
fn parse_override_value(text: &str) -> Value {
    yaml::parse_document(Path::new(InitOption::Set.name()), text.to_owned())
        .map_or_else(|_| text.into(), |node| node.to_json())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn overrides_expand_the_column_shorthand() {
        let mut options = InitOptions::default();
        for (name, value) in [("time-format", "unix_s"), ("earns", "stage=book"), ("earns", "stage = pay")] {
            options.set_option(name, value).unwrap();
        }
        let mut scenario = json!({ "log": { "time": "ts", "revenue": "paid" } });
        options.apply_overrides(&mut scenario);
        let expected = json!({
            "time": { "column": "ts", "format": "unix_s" },
            "revenue": { "column": "paid", "only": { "stage": ["book", "pay"] } },
        });
        assert_eq!(scenario["log"], expected);
    }

    #[test]
    fn unknown_option_and_malformed_assignment_are_rejected() {
        for (name, value) in [("provder", "supplier"), ("only", "country")] {
            assert_eq!(InitOptions::default().set_option(name, value).unwrap_err().code(), INVALID_ARGUMENT);
        }
    }
}
