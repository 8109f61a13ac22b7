//! Errors, warnings and notes, each with a stable code.
//!
//! A code is declared with [`declare_codes!`](crate::declare_codes) in the file that reports it. The doc comment of the
//! declaration is its entry in `docs/diagnostics.md`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::error::{Error, INVALID_VALUE};
use crate::format::{format_suggestion, quote_text};

/// The stable identifier of one kind of diagnostic. Programs match on it, so messages are free to change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Code {
    name: &'static str,
    documentation: &'static str,
}

inventory::collect!(Code);

impl Code {
    /// Use [`declare_codes!`](crate::declare_codes), which also registers the code.
    #[doc(hidden)]
    pub const fn new(name: &'static str, documentation: &'static str) -> Self {
        Self { name, documentation }
    }

    /// The `snake_case` name, as printed in `error[name]`.
    pub fn name(self) -> &'static str {
        self.name
    }

    /// What the diagnostic means and how to resolve it, in Markdown.
    pub fn documentation(self) -> String {
        let lines = self.documentation.lines().map(|line| line.strip_prefix(' ').unwrap_or(line));
        lines.collect::<Vec<_>>().join("\n")
    }

    /// Every code that is linked into the program, sorted by name.
    pub fn list_all() -> Vec<Self> {
        let mut codes: Vec<Self> = inventory::iter::<Self>.into_iter().copied().collect();
        codes.sort_by_key(|code| code.name);
        codes
    }
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name)
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl FromStr for Code {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let codes = Self::list_all();
        codes.iter().copied().find(|code| code.name == name).ok_or_else(|| {
            let suggestion = format_suggestion(name, codes.iter().map(|code| code.name));
            Error::from_code(INVALID_VALUE, format!("{} is not a diagnostic code; {suggestion}", quote_text(name)))
        })
    }
}

/// Declares [`Code`] constants, and registers them for [`Code::list_all`]. Each needs a doc comment, written for users.
#[macro_export]
macro_rules! declare_codes {
    ($($(#[doc = $line:literal])+ $visibility:vis $constant:ident = $name:literal;)+) => {$(
        $(#[doc = $line])+
        $visibility const $constant: $crate::diagnostic::Code =
            $crate::diagnostic::Code::new($name, concat!($($line, "\n"),+));
        $crate::diagnostic::submit!($constant);
    )+};
}
#[doc(hidden)]
pub use inventory::submit;

/// How much a diagnostic matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Context for reading a valid result.
    Note,
    /// The result may be wrong or incomplete.
    Warning,
    /// There is no result.
    Error,
}

impl fmt::Display for Severity {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

/// One finding. `Display` gives `severity[code]: message`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// What kind of finding it is.
    pub code: Code,
    /// How much it matters.
    pub severity: Severity,
    /// The finding, with its parameters and values.
    pub message: String,
}

impl Diagnostic {
    /// A diagnostic of any severity.
    pub fn new(code: Code, severity: Severity, message: impl Into<String>) -> Self {
        Self { code, severity, message: message.into() }
    }

    /// A diagnostic with [`Severity::Warning`].
    pub fn warning(code: Code, message: impl Into<String>) -> Self {
        Self::new(code, Severity::Warning, message)
    }

    /// A diagnostic with [`Severity::Note`].
    pub fn note(code: Code, message: impl Into<String>) -> Self {
        Self::new(code, Severity::Note, message)
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}[{}]: {}", self.severity, self.code, self.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    declare_codes! {
        /// First line.
        ///   Indented line.
        EXAMPLE = "example";
    }

    #[test]
    fn declared_code_is_registered_with_its_documentation() {
        assert!(Code::list_all().contains(&EXAMPLE));
        assert_eq!(EXAMPLE.documentation(), "First line.\n  Indented line.");
    }

    #[test]
    fn text_and_json_contain_severity_and_code() {
        let diagnostic = Diagnostic::warning(EXAMPLE, "3 rows were skipped");
        assert_eq!(diagnostic.to_string(), "warning[example]: 3 rows were skipped");
        let expected = r#"{"code":"example","severity":"warning","message":"3 rows were skipped"}"#;
        assert_eq!(serde_json::to_string(&diagnostic).unwrap(), expected);
    }
}
