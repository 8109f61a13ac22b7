//! Envoy and Istio. The router's `upstream_log` has a line for each attempt, and an access log one for each request.

use regex::Captures;
use stopsell_core::units::MILLISECOND;

use super::dialect::{Dialect, TextSyntax};
use super::record::{Attempt, BAD_GATEWAY, Field, GATEWAY_TIMEOUT, ParseResult, Record, SERVICE_UNAVAILABLE};
use crate::preset::CANCELLED_STATUS;

/// A stock format, with `$details` after the flags and `$tail` at the end.
macro_rules! build_format {
    ($details:literal, $tail:literal) => {
        concat!(
            r#"[%START_TIME%] "%REQ(:METHOD)% %REQ(:PATH)% %PROTOCOL%" %RESPONSE_CODE% %RESPONSE_FLAGS% "#,
            $details,
            r#"%BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% "#,
            r#""%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "#,
            r#""%UPSTREAM_HOST%""#,
            $tail
        )
    };
}

pub static DIALECT: Dialect = Dialect {
    fields: &[
        (Field::StartTime, "start_time timestamp time"),
        (Field::Host, "upstream_host upstream_remote_address"),
        (Field::Group, "upstream_cluster upstream_cluster_raw cluster"),
        (Field::Client, "authority"),
        (Field::GrpcStatus, "grpc_status grpc_status_number"),
        (Field::Status, "response_code status_code status"),
        (Field::Flags, "response_flags flags"),
        (Field::RetryCount, "upstream_request_attempt_count attempt_count"),
        (Field::TotalDuration, "duration duration_ms"),
        (Field::Kind, "protocol"),
        (Field::RequestId, "request_id x_request_id"),
        (Field::Request, "path x_envoy_origin_path x_envoy_original_path"),
    ],
    required_fields: &[&[Field::StartTime], &[Field::Host], &[Field::Status]],
    signature: &["upstream_host", "response_code"],
    has_record_per_attempt: true,
    syntax: Some(TextSyntax {
        variable_pattern: r"%(?<operator>[A-Z_]+)(?:\((?<argument>[^)]*)\))?(?::\d+)?%",
        name_variable,
        normalize_format: str::to_owned,
        free_text_variables: &["response_code_details"],
        stock_formats: &[
            build_format!("", ""),
            // Istio since 1.9.
            build_format!(
                r#"%RESPONSE_CODE_DETAILS% %CONNECTION_TERMINATION_DETAILS% "%UPSTREAM_TRANSPORT_FAILURE_REASON%" "#,
                " %UPSTREAM_CLUSTER%"
            ),
            // Earlier versions of Istio.
            build_format!(r#""%UPSTREAM_TRANSPORT_FAILURE_REASON%" "#, " %UPSTREAM_CLUSTER%"),
        ],
        infer_template: |_| None,
        // The messages of Envoy itself, and those of Istio's agent.
        state_line_pattern: r"\]\[(?:trace|debug|info|warn|warning|error|critical)\]|\t(?:trace|debug|info|warn|warning|error|critical)\t",
        format_advice: "`%START_TIME%`, `%UPSTREAM_HOST%`, `%RESPONSE_CODE%`, `%RESPONSE_FLAGS%` and `%DURATION%`",
    }),
    parse_record,
};

/// A header is named after itself, or after its alternative in `X-ENVOY-ORIGINAL-PATH?:PATH`.
fn name_variable(captures: &Captures<'_>) -> String {
    let name = match (&captures["operator"], captures.name("argument")) {
        ("REQ" | "RESP" | "REQUEST_HEADER" | "RESPONSE_HEADER" | "REQ_WITHOUT_QUERY", Some(headers)) => {
            headers.as_str().rsplit(['?', ':']).next().unwrap_or_default()
        }
        (operator, _) => operator,
    };
    name.to_ascii_lowercase().replace('-', "_")
}

fn parse_record(record: &mut Record<'_>) -> ParseResult<()> {
    let flags = record.get_value(Field::Flags).unwrap_or_default();
    let has_flag = |names: &[&str]| !flags.is_empty() && flags.split(',').any(|flag| names.contains(&flag));
    // Without a cluster, the requests for one virtual host are taken to share their upstream hosts.
    if record.get_value(Field::Group).is_none() {
        record.cells[Field::Group as usize] = record.cells[Field::Client as usize];
    }
    let code = record.parse_status(Field::Status)?;
    let is_tcp = code.is_none() && record.get_value(Field::Request).or(record.get_value(Field::Kind)).is_none();
    // With an overflow, Envoy has selected a host but sends it nothing.
    if is_tcp && record.has_field(Field::Request) || has_flag(&["UO"]) {
        return Ok(());
    }
    let Some(host) = record.get_value(Field::Host) else {
        if has_flag(&["UH"]) {
            let start = record.parse_time(Field::StartTime)?;
            record.attempts.push(Attempt::new_blocked(start));
        }
        return Ok(());
    };
    let status = match code {
        Some(code @ 500..) => code,
        _ if has_flag(&["UT", "UMSDR"]) || code.is_none_or(|code| code == 408) && has_flag(&["SI"]) => GATEWAY_TIMEOUT,
        _ if has_flag(&["UPE"]) => BAD_GATEWAY,
        _ if has_flag(&["UF", "UC", "UR"]) || has_flag(&["LR"]) && !has_flag(&["DC"]) => SERVICE_UNAVAILABLE,
        Some(code) => record.convert_grpc_status().unwrap_or(code),
        None => CANCELLED_STATUS,
    };
    let has_hidden_retries = has_flag(&["URX"]) || record.parse_count(Field::RetryCount)? > 1;
    let latency = record.parse_duration(Field::TotalDuration, MILLISECOND)?;
    let attempt = Attempt::new(record.parse_time(Field::StartTime)?, latency, host, status);
    record.attempts.push(attempt.with_hidden_retries(has_hidden_retries));
    Ok(())
}
