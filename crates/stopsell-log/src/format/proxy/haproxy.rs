//! HAProxy. A line has the last attempt of a request, and only the number of earlier ones.

use regex::Captures;
use stopsell_core::units::MILLISECOND;

use super::dialect::{Dialect, TextSyntax};
use super::record::{Attempt, BAD_GATEWAY, Field, GATEWAY_TIMEOUT, OK, ParseResult, Record, SERVICE_UNAVAILABLE};
use crate::preset::CANCELLED_STATUS;

/// The column name for each tag. Tags differ only in case, which column names ignore. The tags of HTTP and TCP
/// mode for one value share a name, since one log can have both.
const TAG_NAMES: [(&str, &str); 31] = [
    ("ci", "client_ip"),
    ("cp", "client_port"),
    ("tr", "request_date"),
    ("trg", "request_date"),
    ("trl", "request_date"),
    ("t", "request_date"),
    ("T", "request_date"),
    ("Tl", "request_date"),
    ("f", "frontend_name"),
    ("ft", "frontend_name"),
    ("b", "backend_name"),
    ("s", "server_name"),
    ("TR", "time_request"),
    ("Tq", "time_request"),
    ("Tw", "time_queue"),
    ("Tc", "time_connect"),
    ("Tr", "time_response"),
    ("Ta", "time_total"),
    ("Tt", "time_total"),
    ("Ts", "timestamp"),
    ("ST", "status_code"),
    ("B", "bytes_read"),
    ("ts", "termination_state"),
    ("tsc", "termination_state"),
    ("rc", "retries"),
    ("ID", "unique_id"),
    ("r", "http_request"),
    ("HM", "method"),
    ("HU", "uri"),
    ("hr", "captured_headers"),
    ("hs", "captured_headers"),
];

pub static DIALECT: Dialect = Dialect {
    fields: &[
        (Field::StartTime, "request_date accept_date timestamp time date"),
        (Field::Host, "server_name server"),
        (Field::Group, "backend_name backend"),
        (Field::Status, "status_code status http_status"),
        (Field::Flags, "termination_state tsc"),
        (Field::RetryCount, "retries"),
        (Field::RequestDuration, "time_request"),
        (Field::QueueDuration, "time_queue tw"),
        (Field::ConnectDuration, "time_connect time_backend_connect tc"),
        (Field::UpstreamDuration, "time_response time_backend_response"),
        (Field::TotalDuration, "time_total time_active time_duration ta tt duration"),
        // With the time, the client's port identifies a request.
        (Field::RequestId, "unique_id client_port"),
        (Field::Client, "client_ip"),
        (Field::Request, "http_request request uri"),
    ],
    required_fields: &[&[Field::StartTime], &[Field::Host], &[Field::Status, Field::Flags]],
    signature: &["termination_state"],
    has_record_per_attempt: false,
    syntax: Some(TextSyntax {
        variable_pattern: r"%(?:\([^)]*\))?(?:\{[^}]*\})?(?<tag>\[[^\]]*\]|[A-Za-z]+)",
        name_variable,
        normalize_format,
        free_text_variables: &["captured_headers"],
        stock_formats: &[
            // `option httplog` and `option httpslog`, whose ends are optional, or cut off at the maximum line length.
            "%ci:%cp [%tr] %ft %b/%s %TR/%Tw/%Tc/%Tr/%Ta %ST %B %CC %CS %tsc %ac/%fc/%bc/%sc/%rc %sq/%bq %hr %hs \
             %{+Q}r",
            "%ci:%cp [%tr] %ft %b/%s %TR/%Tw/%Tc/%Tr/%Ta %ST %B %CC %CS %tsc %ac/%fc/%bc/%sc/%rc %sq/%bq",
            // `option tcplog`.
            "%ci:%cp [%t] %ft %b/%s %Tw/%Tc/%Tt %B %ts %ac/%fc/%bc/%sc/%rc %sq/%bq",
        ],
        infer_template: |_| None,
        // Changes of state, health checks, reloads, and connections that failed before a request.
        state_line_pattern: r"(?:^|[ >])(?:(?:Backup )?Server \S+/\S+ |(?:Health|Agent) check for |(?:[Bb]ackend|[Pp]roxy|listener) '?\S+ (?:has no server available|started|stopped)|(?:Stopping|Pausing|Enabling) (?:frontend|backend|proxy) |Connect from |\[(?:NOTICE|WARNING|ALERT)\]|\S+/\S+ changed its )|\] \S+/\S+: [A-Z]",
        format_advice: "`%tr`, `%b/%s`, `%ST`, `%tsc`, `%rc` and the timers, as `option httplog` does",
    }),
    parse_record,
};

fn name_variable(captures: &Captures<'_>) -> String {
    let tag = captures["tag"].trim_matches(['[', ']']);
    TAG_NAMES.iter().find(|(listed, _)| *listed == tag).map_or(tag, |(_, name)| name).to_owned()
}

fn normalize_format(format: &str) -> String {
    let format = format.trim().trim_start_matches("log-format ").trim_start();
    let unquoted = ['"', '\''].into_iter().find_map(|quote| format.strip_prefix(quote)?.strip_suffix(quote));
    let format = unquoted.unwrap_or(format).replace("\\ ", " ").replace("\\\"", "\"");
    // Where there are no captured headers, their space is omitted too.
    format.replace(" %hr", "%hr").replace(" %hs", "%hs").replace("%{+Q}r", "\"%r\"")
}

fn parse_record(record: &mut Record<'_>) -> ParseResult<()> {
    let Some(server) = record.get_value(Field::Host) else { return Ok(()) };
    let code = record.parse_status(Field::Status)?;
    // The cause of the termination, and the phase in which it happened.
    let (cause, phase) = match record.get_value(Field::Flags).unwrap_or_default().as_bytes() {
        [cause, phase, ..] => (*cause, *phase),
        _ => (b'-', b'-'),
    };
    let is_server_failure = matches!(cause, b'S' | b's' | b'D');
    // `<NOSRV>`, or a built-in service such as `<STATS>`.
    if server.starts_with('<') {
        if server == "<NOSRV>" && (is_server_failure || cause == b'-' && code == Some(SERVICE_UNAVAILABLE)) {
            let start = record.parse_time(Field::StartTime)?;
            record.attempts.push(Attempt::new_blocked(start));
        }
        return Ok(());
    }
    let has_response = matches!(phase, b'D' | b'L' | b'-');
    let status = match code {
        _ if matches!(cause, b'C' | b'c') && !has_response => CANCELLED_STATUS,
        Some(code @ 500..) => code,
        _ if cause == b's' => GATEWAY_TIMEOUT,
        _ if is_server_failure => BAD_GATEWAY,
        Some(code) => code,
        None if has_response && record.get_value(Field::Status).is_none() => OK,
        None => CANCELLED_STATUS,
    };
    let parse_timer = |field| record.parse_duration(field, MILLISECOND);
    let delay = parse_timer(Field::RequestDuration)?.unwrap_or(0) + parse_timer(Field::QueueDuration)?.unwrap_or(0);
    let latency = match parse_timer(Field::UpstreamDuration)? {
        Some(response) if !is_server_failure => Some(parse_timer(Field::ConnectDuration)?.unwrap_or(0) + response),
        _ => parse_timer(Field::TotalDuration)?.map(|total| (total - delay).max(0)),
    };
    // A server's name is unique only within its backend.
    let provider = record.get_value(Field::Group).map_or(server.into(), |backend| [backend, server].join("/"));
    let attempt = Attempt::new(record.parse_time(Field::StartTime)? + delay, latency, provider, status);
    record.attempts.push(attempt.with_hidden_retries(record.parse_count(Field::RetryCount)? > 0));
    Ok(())
}
