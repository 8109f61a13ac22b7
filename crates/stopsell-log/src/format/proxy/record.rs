//! One entry of a proxy's log, and the attempts that it describes.

use std::borrow::Cow;

use stopsell_core::parse::FormatEvidence;
use stopsell_core::parse::number::{DecimalSeparator, parse_decimal};
use stopsell_core::parse::time::{TimeParser, VALID_TIMES};
use stopsell_core::units::{MAX_SPAN, Span, Time};

use crate::preset::{ALLOWED_DECISION, BLOCKED_DECISION, CANCELLED_STATUS, RETRIED_DECISION};

/// The statuses with which proxies report an attempt that had no valid response.
pub const BAD_GATEWAY: u16 = 502;
pub const SERVICE_UNAVAILABLE: u16 = 503;
pub const GATEWAY_TIMEOUT: u16 = 504;
pub const OK: u16 = 200;

/// A value that a preset reads. Each program has some of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    StartTime,
    EndTime,
    Host,
    Port,
    Group,
    /// The status that the client received.
    Status,
    UpstreamStatus,
    GrpcStatus,
    /// How the request ended: Envoy's response flags, HAProxy's termination state, or a span's status.
    Flags,
    ErrorType,
    /// HAProxy's number of retries, or Envoy's number of attempts.
    RetryCount,
    TotalDuration,
    /// The time to receive the request from the client.
    RequestDuration,
    QueueDuration,
    ConnectDuration,
    UpstreamDuration,
    /// The time from the upstream's response to the proxy's.
    ResponseDuration,
    /// The protocol of a request, or the kind of a span.
    Kind,
    RequestId,
    /// The request line or path.
    Request,
    Client,
}

pub const FIELD_COUNT: usize = Field::Client as usize + 1;

/// A field whose value is invalid.
pub struct FieldError {
    pub field: Field,
    /// Follows the value in the message.
    pub reason: &'static str,
}

pub type ParseResult<T> = Result<T, FieldError>;

impl Field {
    pub fn create_error(self, reason: &'static str) -> FieldError {
        FieldError { field: self, reason }
    }

    /// Parses `text` as a number of `unit`s. A negative number, which marks a step that never ended, gives `None`.
    pub fn parse_duration(self, text: &str, unit: Span) -> ParseResult<Option<Span>> {
        let number = parse_decimal(text.trim_start_matches('+'), DecimalSeparator::Point);
        let duration = number.and_then(|number| number.to_scaled_integer(unit)).filter(|span| *span <= MAX_SPAN);
        duration.map(|span| (span >= 0).then_some(span)).ok_or_else(|| self.create_error("is not a duration"))
    }

    /// 0 and -1, which mark a request with no response, give `None`.
    pub fn parse_status(self, text: &str) -> ParseResult<Option<u16>> {
        let status: i16 = text.parse().map_err(|_| self.create_error("is not an HTTP status"))?;
        Ok((status >= 100).then_some(status as u16))
    }
}

/// One call to a provider, or a request for which none was left.
pub struct Attempt<'a> {
    pub start: Time,
    pub latency: Option<Span>,
    pub provider: Cow<'a, str>,
    pub status: Option<u16>,
    pub decision: &'static str,
    /// Distinguishes the calls of one record that are not retries of each other.
    pub call_index: u64,
}

impl<'a> Attempt<'a> {
    pub fn new(start: Time, latency: Option<Span>, provider: impl Into<Cow<'a, str>>, status: u16) -> Self {
        let provider = provider.into();
        Self { start, latency, provider, status: Some(status), decision: ALLOWED_DECISION, call_index: 0 }
    }

    pub fn new_blocked(start: Time) -> Self {
        Self { status: None, decision: BLOCKED_DECISION, ..Self::new(start, None, "", 0) }
    }

    /// Marks the attempt if the log omits those before it.
    pub fn with_hidden_retries(self, has_hidden_retries: bool) -> Self {
        if has_hidden_retries { Self { decision: RETRIED_DECISION, ..self } } else { self }
    }
}

/// The current entry. One value is reused for all entries of a chunk.
pub struct Record<'a> {
    /// Indexed by [`Field`]. `None` if the log lacks the field.
    pub cells: [Option<&'a str>; FIELD_COUNT],
    pub attempts: Vec<Attempt<'a>>,
    time_parser: TimeParser<'a>,
    /// Consecutive lines often have the same time, and a time with a month name is slow to parse.
    last_time: Option<(&'a str, Time)>,
}

/// The value of a cell. Proxies write `-` for none.
pub fn parse_value(cell: &str) -> Option<&str> {
    Some(cell.trim_ascii()).filter(|value| !value.is_empty() && *value != "-")
}

impl<'a> Record<'a> {
    pub fn new(time_parser: TimeParser<'a>) -> Self {
        Self { cells: [None; FIELD_COUNT], attempts: Vec::new(), time_parser, last_time: None }
    }

    pub fn has_field(&self, field: Field) -> bool {
        self.cells[field as usize].is_some()
    }

    pub fn get_value(&self, field: Field) -> Option<&'a str> {
        self.cells[field as usize].and_then(parse_value)
    }

    pub fn parse_time(&mut self, field: Field) -> ParseResult<Time> {
        let text = self.get_value(field).unwrap_or_default();
        if let Some((_, time)) = self.last_time.filter(|(last_text, _)| *last_text == text) {
            return Ok(time);
        }
        let parser = &mut self.time_parser;
        let time = parser.parse_fast_path(text).or_else(|| {
            parser.parse_time(text).filter(|(_, evidence)| *evidence != FormatEvidence::Ambiguous).map(|(time, _)| time)
        });
        let time = time.filter(|time| VALID_TIMES.contains(time));
        self.last_time = time.map(|time| (text, time));
        time.ok_or_else(|| field.create_error("is not a time; for an unusual format, set `log.time.format`"))
    }

    pub fn parse_duration(&self, field: Field, unit: Span) -> ParseResult<Option<Span>> {
        self.get_value(field).map_or(Ok(None), |text| field.parse_duration(text, unit))
    }

    pub fn parse_status(&self, field: Field) -> ParseResult<Option<u16>> {
        self.get_value(field).map_or(Ok(None), |text| field.parse_status(text))
    }

    pub fn parse_count(&self, field: Field) -> ParseResult<u32> {
        self.get_value(field).map_or(Ok(0), |text| text.parse().map_err(|_| field.create_error("is not a count")))
    }

    /// The HTTP status that corresponds to a gRPC status other than `OK`, which is a number or a name.
    pub fn convert_grpc_status(&self) -> Option<u16> {
        let name = self.get_value(Field::GrpcStatus)?.replace('_', "").to_ascii_lowercase();
        match name.as_str() {
            "0" | "ok" => None,
            "1" | "canceled" | "cancelled" => Some(CANCELLED_STATUS),
            "2" | "unknown" | "13" | "internal" | "15" | "dataloss" => Some(500),
            "4" | "deadlineexceeded" => Some(GATEWAY_TIMEOUT),
            "8" | "resourceexhausted" => Some(429),
            "12" | "unimplemented" => Some(501),
            "14" | "unavailable" => Some(SERVICE_UNAVAILABLE),
            _ => Some(400),
        }
    }
}
