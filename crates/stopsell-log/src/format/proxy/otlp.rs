//! OpenTelemetry traces. Each client span is an attempt, and its trace is the request.

use std::borrow::Cow;

use super::dialect::Dialect;
use super::record::{Attempt, BAD_GATEWAY, Field, GATEWAY_TIMEOUT, OK, ParseResult, Record};
use crate::preset::CANCELLED_STATUS;

pub static DIALECT: Dialect = Dialect {
    fields: &[
        (Field::StartTime, "start_time start_time_unix_nano"),
        (Field::EndTime, "end_time end_time_unix_nano"),
        (Field::Host, "peer server.address net.peer.name"),
        (Field::Port, "peer_port server.port net.peer.port"),
        (Field::Group, "peer_group service.name"),
        (Field::Status, "http_status http.response.status_code http.status_code"),
        (Field::GrpcStatus, "grpc_status rpc.grpc.status_code"),
        (Field::Flags, "status_code status.status_code"),
        (Field::ErrorType, "error_description error.type"),
        (Field::Kind, "kind span_kind"),
        (Field::RequestId, "trace_id"),
    ],
    required_fields: &[&[Field::StartTime], &[Field::EndTime], &[Field::Host]],
    signature: &[],
    has_record_per_attempt: true,
    syntax: None,
    parse_record,
};

/// Whether `value` is an enum's `number`, or ends in its `name`, as `SPAN_KIND_CLIENT` and `SpanKind.CLIENT` do.
fn is_enum_value(value: Option<&str>, number: &str, name: &str) -> bool {
    let get_suffix = |value| str::get(value, value.len().saturating_sub(name.len())..).unwrap_or_default();
    value.is_some_and(|value| value == number || get_suffix(value).eq_ignore_ascii_case(name))
}

fn parse_record(record: &mut Record<'_>) -> ParseResult<()> {
    let is_client = !record.has_field(Field::Kind) || is_enum_value(record.get_value(Field::Kind), "3", "client");
    let Some(host) = record.get_value(Field::Host).filter(|_| is_client) else { return Ok(()) };
    let provider = match record.get_value(Field::Port).filter(|port| !["80", "443"].contains(port)) {
        Some(port) if host.contains(':') => Cow::Owned(format!("[{host}]:{port}")),
        Some(port) => Cow::Owned(format!("{host}:{port}")),
        None => host.into(),
    };
    let error_type = record.get_value(Field::ErrorType).unwrap_or_default().to_ascii_lowercase();
    let mentions = |words: &[&str]| words.iter().any(|word| error_type.contains(word));
    let is_error = is_enum_value(record.get_value(Field::Flags), "2", "error");
    let status = match record.convert_grpc_status().or(record.parse_status(Field::Status)?) {
        Some(code @ 400..) => code,
        _ if is_error && mentions(&["timeout", "timed out", "timedout", "deadline"]) => GATEWAY_TIMEOUT,
        _ if mentions(&["cancel", "aborterror"]) => CANCELLED_STATUS,
        _ if is_error => BAD_GATEWAY,
        code => code.unwrap_or(OK),
    };
    let (start, end) = (record.parse_time(Field::StartTime)?, record.parse_time(Field::EndTime)?);
    // The clock can be set back during a span.
    record.attempts.push(Attempt::new(start, Some((end - start).max(0)), provider, status));
    Ok(())
}
