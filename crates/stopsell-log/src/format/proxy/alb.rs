//! AWS Application Load Balancer, and its classic predecessor. It makes one attempt for each request.

use std::borrow::Cow;

use stopsell_core::units::SECOND;

use super::dialect::{Dialect, TextSyntax};
use super::nginx::{VARIABLE_PATTERN, name_variable};
use super::record::{Attempt, Field, ParseResult, Record, SERVICE_UNAVAILABLE};
use crate::preset::CANCELLED_STATUS;

macro_rules! build_format {
    ($tail:literal) => {
        concat!(
            "$time $elb $client $target $request_processing_time $target_processing_time $response_processing_time ",
            r#"$elb_status_code $target_status_code $received_bytes $sent_bytes "$request""#,
            $tail
        )
    };
}

pub static DIALECT: Dialect = Dialect {
    fields: &[
        (Field::EndTime, "time timestamp"),
        (Field::StartTime, "request_creation_time"),
        (Field::Host, "target target_ip backend backend_ip"),
        (Field::Port, "target_port backend_port"),
        (Field::Group, "target_group_arn"),
        (Field::Status, "elb_status_code"),
        (Field::UpstreamStatus, "target_status_code backend_status_code"),
        (Field::RequestDuration, "request_processing_time"),
        (Field::UpstreamDuration, "target_processing_time backend_processing_time"),
        (Field::ResponseDuration, "response_processing_time"),
        (Field::RequestId, "trace_id"),
        (Field::Client, "client client_ip"),
        (Field::Request, "request request_url"),
    ],
    required_fields: &[&[Field::EndTime], &[Field::Host], &[Field::Status]],
    signature: &["elb_status_code"],
    has_record_per_attempt: false,
    syntax: Some(TextSyntax {
        variable_pattern: VARIABLE_PATTERN,
        name_variable,
        normalize_format: str::to_owned,
        free_text_variables: &[],
        stock_formats: &[
            // The first field, the protocol, is read as a prefix. AWS adds new fields at the end.
            build_format!(
                r#" "$user_agent" $ssl_cipher $ssl_protocol $target_group_arn "$trace_id" "$domain_name" "$chosen_cert_arn" $matched_rule_priority $request_creation_time "$actions_executed""#
            ),
            build_format!(""),
        ],
        infer_template: |_| None,
        // The only line of `ELBAccessLogTestFile`.
        state_line_pattern: "^Enable (?:Access|Connection)Log for ELB",
        format_advice: "the fields of an access log, and not those of a connection log",
    }),
    parse_record,
};

fn parse_record(record: &mut Record<'_>) -> ParseResult<()> {
    let balancer_status = record.parse_status(Field::Status)?;
    let target_status = record.parse_status(Field::UpstreamStatus)?;
    let target_duration = record.parse_duration(Field::UpstreamDuration, SECOND)?;
    let group = record.get_value(Field::Group);
    let provider = match (record.get_value(Field::Host), record.get_value(Field::Port)) {
        (Some(address), Some(port)) => Cow::Owned([address, port].join(":")),
        (Some(address), None) => address.into(),
        // A Lambda function has no address, and is the only target of its group.
        (None, _) if let Some(group) = group.filter(|_| target_duration.is_some()) => group.into(),
        (None, _) => {
            // A rule with a fixed response has no target group.
            let has_no_target = balancer_status == Some(SERVICE_UNAVAILABLE) && target_duration.is_none();
            if has_no_target && (group.is_some() || record.get_value(Field::StartTime).is_none()) {
                let start = record.parse_time(Field::EndTime)?;
                record.attempts.push(Attempt::new_blocked(start));
            }
            return Ok(());
        }
    };
    // With no response from the target, a 4xx such as 460 means that the client ended the request.
    let status = balancer_status.filter(|status| *status >= 500).or(target_status).unwrap_or(CANCELLED_STATUS);
    let end = record.parse_time(Field::EndTime)? - record.parse_duration(Field::ResponseDuration, SECOND)?.unwrap_or(0);
    let latency = match target_duration {
        None if record.get_value(Field::StartTime).is_some() => {
            let delay = record.parse_duration(Field::RequestDuration, SECOND)?.unwrap_or(0);
            Some((end - record.parse_time(Field::StartTime)? - delay).max(0))
        }
        duration => duration,
    };
    record.attempts.push(Attempt::new(end - latency.unwrap_or(0), latency, provider, status));
    Ok(())
}
