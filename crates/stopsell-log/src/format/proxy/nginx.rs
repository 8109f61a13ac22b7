//! nginx and its Kubernetes ingress controller. A line is written when a request ends, and lists its attempts.

use regex::Captures;
use stopsell_core::units::{SECOND, Span};

use super::dialect::{Dialect, TextSyntax};
use super::nginx_inference::infer_template;
use super::record::{Attempt, BAD_GATEWAY, Field, ParseResult, Record, parse_value};
use crate::attempt_list::is_socket_address;
use crate::preset::CANCELLED_STATUS;

/// `$name` or `${name}`.
pub const VARIABLE_PATTERN: &str = r"\$\{\w+\}|\$\w+";

pub static DIALECT: Dialect = Dialect {
    fields: &[
        (Field::Host, "upstream_addr upstream_address upstream_host upstream_server upstream_ip upstream"),
        (Field::UpstreamStatus, "upstream_status upstream_status_code upstream_code"),
        (
            Field::UpstreamDuration,
            "upstream_response_time upstream_resp_time upstream_time upstream_duration upstream_latency urt ut",
        ),
        (Field::Group, "proxy_upstream_name upstream_name proxy_host"),
        (Field::EndTime, "msec time_iso8601 timestamp time time_local ts datetime date"),
        (Field::Status, "status status_code response_status http_status"),
        (Field::TotalDuration, "request_time duration response_time rt"),
        (Field::RequestId, "request_id req_id"),
        (Field::Request, "request request_uri uri path"),
        (Field::Client, "remote_addr client_ip client"),
    ],
    required_fields: &[&[Field::EndTime], &[Field::Host], &[Field::UpstreamStatus, Field::Status]],
    signature: &["upstream_addr"],
    has_record_per_attempt: false,
    syntax: Some(TextSyntax {
        variable_pattern: VARIABLE_PATTERN,
        name_variable,
        normalize_format,
        free_text_variables: &["remote_user"],
        stock_formats: &[
            // The ingress controller.
            "$remote_addr - $remote_user [$time_local] \"$request\" $status $body_bytes_sent \"$http_referer\" \
             \"$http_user_agent\" $request_length $request_time [$proxy_upstream_name] \
             [$proxy_alternative_upstream_name] $upstream_addr $upstream_response_length $upstream_response_time \
             $upstream_status $req_id",
        ],
        infer_template,
        // The error log, the controller's log and banner, and the container image's entry point.
        state_line_pattern: r"\d{4}/\d\d/\d\d \d\d:\d\d:\d\d \[[a-z]+\] |(?:^| )[IWEF]\d{4} \d\d:\d\d:\d\d\.\d+ |/docker-entrypoint\.|\.sh: info: |^(?:-{20}|NGINX Ingress controller|  (?:Release|Build|Repository|nginx version):)",
        format_advice: "a time, `$upstream_addr`, `$upstream_status` and `$upstream_response_time`",
    }),
    parse_record,
};

pub fn name_variable(captures: &Captures<'_>) -> String {
    captures[0].trim_matches(['$', '{', '}']).to_owned()
}

/// Joins the quoted strings of a `log_format` directive.
fn normalize_format(format: &str) -> String {
    let format = format.trim();
    if format.starts_with('\'') || format.starts_with("log_format ") {
        format.split('\'').skip(1).step_by(2).collect()
    } else {
        format.to_owned()
    }
}

/// The items of an upstream variable. `, ` separates the attempts in one server group, and ` : ` the groups of an
/// internal redirect. A log shipper may have converted the list to a JSON array.
pub fn split_list(cell: &str) -> impl Iterator<Item = Option<&str>> + Clone {
    let list = cell.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(cell);
    let items = list.split([',', ' ']).filter(|item| !item.is_empty() && *item != ":");
    items.map(|item| parse_value(item.trim_matches('"')))
}

fn parse_record(record: &mut Record<'_>) -> ParseResult<()> {
    let [addresses, mut statuses, mut durations] = [Field::Host, Field::UpstreamStatus, Field::UpstreamDuration]
        .map(|field| split_list(record.get_value(field).unwrap_or_default()));
    let client_status = record.parse_status(Field::Status)?;
    let mut addresses = addresses.peekable();
    let mut call_index = 0;
    while let Some(address) = addresses.next() {
        let (status, duration) = (statuses.next().flatten(), durations.next().flatten());
        let Some(address) = address else { continue };
        let status = match status.map_or(Ok(None), |text| Field::UpstreamStatus.parse_status(text))? {
            Some(status) => status,
            None if addresses.peek().is_some() => BAD_GATEWAY,
            None => {
                // The server had not answered, so unless nginx reported its failure, the client ended the request.
                let has_upstream_status = record.has_field(Field::UpstreamStatus);
                client_status.filter(|status| !has_upstream_status || *status >= 500).unwrap_or(CANCELLED_STATUS)
            }
        };
        let latency = duration.map_or(Ok(None), |text| Field::UpstreamDuration.parse_duration(text, SECOND))?;
        // With "no live upstreams", the address is the name of the server group.
        let attempt = if status == BAD_GATEWAY && !is_socket_address(address) {
            Attempt { latency: Some(0), ..Attempt::new_blocked(0) }
        } else {
            Attempt::new(0, latency, address, status)
        };
        record.attempts.push(Attempt { call_index, ..attempt });
        // What follows a response, as after `X-Accel-Redirect`, is another call and not a retry.
        call_index += u64::from(status < 400);
    }
    if record.attempts.is_empty() { Ok(()) } else { assign_start_times(record) }
}

/// The attempts are consecutive, from the start of the request. Those with no latency share the rest of its duration.
fn assign_start_times(record: &mut Record<'_>) -> ParseResult<()> {
    let known_duration = record.attempts.iter().filter_map(|attempt| attempt.latency).fold(0, Span::saturating_add);
    let unknown_count = record.attempts.iter().filter(|attempt| attempt.latency.is_none()).count();
    let total_duration = record.parse_duration(Field::TotalDuration, SECOND)?.map(|total| total.max(known_duration));
    let default_latency = match total_duration {
        Some(total) => Some((total - known_duration) / unknown_count.max(1) as Span),
        None => record.has_field(Field::UpstreamDuration).then_some(0),
    };
    let mut start = record.parse_time(Field::EndTime)? - total_duration.unwrap_or(known_duration);
    for attempt in &mut record.attempts {
        (attempt.start, attempt.latency) = (start, attempt.latency.or(default_latency));
        start = start.saturating_add(attempt.latency.unwrap_or(0));
    }
    Ok(())
}
