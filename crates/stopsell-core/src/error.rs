//! The error type: a [`Diagnostic`] that ends the call, with its kind and its cause.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::declare_codes;
use crate::diagnostic::{Code, Diagnostic, Severity};

declare_codes! {
    /// A file or directory could not be opened, read or written. The message has the path and the operating system's
    /// reason.
    pub IO_ERROR = "io_error";
    /// An argument of a command or function is out of range, or conflicts with another.
    pub INVALID_ARGUMENT = "invalid_argument";
    /// A time, duration, share or time zone cannot be parsed. The message has the text and an example of the syntax.
    pub INVALID_VALUE = "invalid_value";
    /// Saved state is truncated or corrupt, or was not written by stopsell. Remove the file to start without state.
    pub CORRUPT_STATE = "corrupt_state";
    /// A user-defined rule, or other code outside stopsell, returned an error.
    pub USER_DEFINED_ERROR = "user_defined_error";
    /// An invariant of stopsell does not hold. This is a bug: please report it with the message.
    pub INTERNAL_ERROR = "internal_error";
}

/// Why something could not be read, replayed or written.
///
/// `Display` gives the whole message, including that of the [source](std::error::Error::source).
#[derive(Debug, Clone)]
pub struct Error(Box<ErrorDetails>);

/// Boxed, so that a `Result` on a per-row path stays small.
#[derive(Debug, Clone)]
struct ErrorDetails {
    diagnostic: Diagnostic,
    /// The first call of [`Error::with_default_kind`] sets it. The same code can have different kinds: an invalid
    /// duration is `Settings` in a scenario, and `Request` in an argument.
    kind: Option<ErrorKind>,
    subject: Option<ErrorSubject>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The category of an error, by the input that must be corrected.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting of a scenario or rule is missing, unknown or malformed.
    Settings,
    /// Each setting of a rule is valid, but their combination is not. A grid search skips such a combination.
    Conflict,
    /// The log cannot be read, or fails a data check.
    Log,
    /// A file could not be opened, read or written.
    Io,
    /// Saved state is corrupt, locked, or from a later version.
    State,
    /// An argument of the call is invalid, such as the name of an unknown rule set.
    Request,
}

/// The part of a scenario that an error refers to, from which its file and line are found.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub enum ErrorSubject {
    /// A column that a setting names.
    Column(String),
    /// A value that a setting lists.
    ListedValue(String),
    /// The keys and list indices that lead to a setting, outermost first.
    Setting(Vec<String>),
}

/// A result whose default error type is [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error from code outside stopsell, such as a user-defined rule. Its code is `user_defined_error`.
    pub fn new(message: impl Into<String>) -> Self {
        Self::from_code(USER_DEFINED_ERROR, message)
    }

    /// An error with the given code.
    pub fn from_code(code: Code, message: impl Into<String>) -> Self {
        let diagnostic = Diagnostic::new(code, Severity::Error, message);
        Self(Box::new(ErrorDetails { diagnostic, kind: None, subject: None, source: None }))
    }

    /// The stable identifier of this error.
    pub fn code(&self) -> Code {
        self.0.diagnostic.code
    }

    /// The code and message, with [`Severity::Error`].
    pub fn diagnostic(&self) -> &Diagnostic {
        &self.0.diagnostic
    }

    /// The category of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind.unwrap_or(ErrorKind::Request)
    }

    /// The part of the scenario that the error refers to, if known.
    pub fn subject(&self) -> Option<&ErrorSubject> {
        self.0.subject.as_ref()
    }

    /// Sets the kind, unless it is already set.
    pub fn with_default_kind(mut self, kind: ErrorKind) -> Self {
        self.0.kind.get_or_insert(kind);
        self
    }

    /// Sets the underlying error. The message is unchanged.
    pub fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.source = Some(Arc::new(source));
        self
    }

    /// Sets the subject to a column.
    pub fn with_column(mut self, column: &str) -> Self {
        self.0.subject = Some(ErrorSubject::Column(column.to_owned()));
        self
    }

    /// Sets the subject to a listed value.
    pub fn with_listed_value(mut self, value: &str) -> Self {
        self.0.subject = Some(ErrorSubject::ListedValue(value.to_owned()));
        self
    }

    /// Prepends a key or list index to the path of the setting that the error refers to.
    pub fn with_path(mut self, segment: impl ToString) -> Self {
        let mut path = vec![segment.to_string()];
        if let Some(ErrorSubject::Setting(inner_path)) = self.0.subject.take() {
            path.extend(inner_path);
        }
        self.0.subject = Some(ErrorSubject::Setting(path));
        self
    }

    /// Prepends `location: ` to the message.
    pub fn with_location(mut self, location: impl fmt::Display) -> Self {
        self.0.diagnostic.message = format!("{location}: {self}");
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.diagnostic.message)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

/// Returns early with an [`Error`], given its code and the arguments of `format!`.
#[macro_export]
macro_rules! bail {
    ($code:expr, $($message:tt)*) => {
        return Err($crate::error::Error::from_code($code, format!($($message)*)).into())
    };
}
pub use bail;

/// Converts another library's error to an [`Error`] that keeps it as its source.
pub trait Context<T>: Sized {
    /// The message is `context: source`.
    fn context(self, code: Code, context: impl fmt::Display) -> Result<T>;

    /// An `io_error` whose message is `path: source`.
    fn file_context(self, path: &Path) -> Result<T> {
        self.context(IO_ERROR, path.display()).with_default_kind(ErrorKind::Io)
    }
}

impl<T, E: std::error::Error + Send + Sync + 'static> Context<T> for Result<T, E> {
    fn context(self, code: Code, context: impl fmt::Display) -> Result<T> {
        self.map_err(|source| Error::from_code(code, format!("{context}: {source}")).with_source(source))
    }
}

/// The builder methods of [`Error`], applied to a result.
pub trait ResultExt {
    /// See [`Error::with_path`].
    fn with_path(self, segment: impl ToString) -> Self;

    /// See [`Error::with_default_kind`].
    fn with_default_kind(self, kind: ErrorKind) -> Self;
}

impl<T> ResultExt for Result<T> {
    fn with_path(self, segment: impl ToString) -> Self {
        self.map_err(|error| error.with_path(segment))
    }

    fn with_default_kind(self, kind: ErrorKind) -> Self {
        self.map_err(|error| error.with_default_kind(kind))
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;
    use std::io;

    use super::*;

    #[test]
    fn file_context_keeps_the_source_through_later_layers() {
        let result: Result<(), _> = Err(io::Error::new(io::ErrorKind::NotFound, "no such file"));
        let error = result.file_context(Path::new("log.csv")).unwrap_err();
        let error = error.with_location("scenario.yaml:3").with_default_kind(ErrorKind::Log);
        assert_eq!(error.diagnostic().to_string(), "error[io_error]: scenario.yaml:3: log.csv: no such file");
        assert_eq!(error.kind(), ErrorKind::Io);
        assert_eq!(error.source().unwrap().downcast_ref::<io::Error>().unwrap().kind(), io::ErrorKind::NotFound);
    }

    #[test]
    fn path_segments_are_ordered_outermost_first() {
        let error = Error::new("invalid").with_path("when").with_path(0).with_path("rules");
        assert!(matches!(error.subject(), Some(ErrorSubject::Setting(path)) if path == &["rules", "0", "when"]));
    }
}
