//! Each test reads a few lines, and compares the attempts as `START+LATENCY PROVIDER STATUS` with times in milliseconds
//! after 2026-03-02T09:00:00Z.

use serde_json::{Value, json};
use stopsell_core::parse::time::{parse_time, parse_zone};
use stopsell_core::units::MILLISECOND;
use tempfile::NamedTempFile;

use super::*;
use crate::format::codes::{MALFORMED_ROW, UNMATCHED_LINE};
use crate::input::{InputBatch, LogInput};
use crate::progress::Silent;

fn write_log(text: &str) -> (NamedTempFile, LogOrigin) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let origin = LogOrigin::Paths(vec![file.path().to_owned()]);
    (file, origin)
}

fn read_columns<const N: usize>(config: PresetConfig, text: &str, columns: [&str; N]) -> Result<Vec<[String; N]>> {
    let (_file, origin) = write_log(text);
    let columns = columns.map(str::to_owned);
    let input = LogInput::open(&origin, &FormatOptions { preset: Some(config), ..FormatOptions::default() }, &columns)?;
    let read_batch = |(): &mut (), batch: &InputBatch<'_>| {
        let read_row = |row| std::array::from_fn(|column| batch.get_text(column).unwrap().value(row).to_owned());
        Ok(Vec::from_iter((0..batch.row_count()).map(read_row)))
    };
    let mut rows = Vec::new();
    let append_rows = |batch_rows| {
        rows.extend(batch_rows);
        Ok(())
    };
    input.scan(&columns, &Silent, || (), read_batch, append_rows)?;
    Ok(rows)
}

#[track_caller]
fn list_attempts(config: PresetConfig, text: &str) -> Vec<String> {
    let format_attempt = |[time, latency, provider, status, decision]: [String; 5]| {
        let start =
            (parse_time(&time, None).unwrap() - parse_time("2026-03-02T09:00:00Z", None).unwrap()) / MILLISECOND;
        let latency = latency.parse::<f64>().map_or(String::new(), |seconds| (seconds * 1e3).round().to_string());
        match decision.as_str() {
            "blocked" => format!("{start} blocked{provider}{status}"),
            "retried" => format!("{start}+{latency} {provider} {status} retried"),
            _ => format!("{start}+{latency} {provider} {status}"),
        }
    };
    let rows = read_columns(config, text, ["time", "latency", "provider", "status", "decision"]).unwrap();
    rows.into_iter().map(format_attempt).collect()
}

/// Asserts that `text` is detected as `preset`, and has the `expected` attempts.
#[track_caller]
fn assert_attempts(preset: Preset, text: &str, expected: &[&str]) {
    assert_eq!(list_attempts(PresetConfig::new(preset), text), expected, "{text}");
    assert_eq!(detect_preset(&write_log(text).1, &FormatOptions::default()).unwrap(), Some(preset), "{text}");
}

/// For each attempt, the index of the first attempt in its session.
fn list_sessions(preset: Preset, text: &str) -> Vec<usize> {
    let rows = read_columns(PresetConfig::new(preset), text, ["session"]).unwrap();
    rows.iter().map(|row| rows.iter().position(|other| other == row).unwrap()).collect()
}

const COMBINED_PREFIX: &str = r#"192.0.2.1 - - [02/Mar/2026:10:00:10 +0100] "GET /a HTTP/1.1""#;

fn format_ingress_line(status: u16, request_time: &str, upstream: &str) -> String {
    format!("{COMBINED_PREFIX} {status} 51 \"-\" \"curl/8 (x, y)\" 80 {request_time} [pay] [] {upstream} id\n")
}

#[test]
fn nginx_attempts_are_consecutive_from_the_start_of_the_request() {
    let cases: [(u16, &str, &[&str]); 7] = [
        (
            200,
            "[2001:db8::1]:80, unix:/run/b.sock 0, 51 2.000, 0.500 504, 200",
            &["7000+2000 [2001:db8::1]:80 504", "9000+500 unix:/run/b.sock 200"],
        ),
        (
            200,
            "a:1, b:1 : c:1 0, 0 : 51 1.000, 1.000 : 1.000 502, 503 : 200",
            &["7000+1000 a:1 502", "8000+1000 b:1 503", "9000+1000 c:1 200"],
        ),
        (502, "a:1, pay 0, 0 3.000, 0.000 500, 502", &["7000+3000 a:1 500", "10000 blocked"]),
        (499, "a:1 0 3.000 -", &["7000+3000 a:1 499"]),
        (504, "a:1, b:1 0, 0 1.000, - 502, -", &["7000+1000 a:1 502", "8000+2000 b:1 504"]),
        (502, "a:1 :  0 : 0 3.000 : - 502 : -", &["7000+3000 a:1 502"]),
        (404, "- - - -", &[]),
    ];
    for (status, upstream, expected) in cases {
        assert_attempts(Preset::Nginx, &format_ingress_line(status, "3.000", upstream), expected);
    }
}

#[test]
fn prefixes_and_state_lines_are_skipped() {
    let line = format_ingress_line(200, "0.100", "a:1 51 0.100 200");
    let prefixes = [
        "Mar  2 09:00:10 web nginx[7]: ",
        "<190>1 2026-03-02T09:00:10Z web nginx - - - ",
        "2026-03-02T09:00:10.1Z stdout F ",
        "[pod/web-1/controller] ",
    ];
    let state_lines = "2026/03/02 09:00:10 [error] 7#7: *1 no live upstreams while connecting to upstream\n\
                       I0302 09:00:10.000001       7 controller.go:190] \"Backend successfully reloaded\"\n";
    let text = state_lines.to_owned() + &prefixes.map(|prefix| format!("{prefix}{line}")).concat();
    assert_attempts(Preset::Nginx, &text, &["9900+100 a:1 200"; 4]);
}

/// Fills an nginx `log_format` with a plain request and a retried one.
fn format_nginx_lines(format: &str) -> String {
    let variables = [
        ("$combined", format!("{COMBINED_PREFIX} 200 304 \"-\" \"curl/8 (x; y)\"").leak() as &str, ""),
        ("$msec", "1772442010.000", ""),
        ("$iso", "2026-03-02T09:00:10+00:00", ""),
        ("$host", "10.1.1.1:443", ""),
        ("$total", "0.101", "3.000"),
        ("$addr", "10.0.0.1:80", "10.0.0.2:80, 10.0.0.1:80"),
        ("$code", "200", "504, 200"),
        ("$length", "304", "0, 304"),
        ("$connect", "0.001", "-, 0.001"),
        ("$took", "0.100", "2.900, 0.100"),
    ];
    let format_line = |is_retried: bool| {
        variables.iter().fold(format!("{format}\n"), |line, (name, plain, retried)| {
            line.replace(name, if is_retried && !retried.is_empty() { retried } else { plain })
        })
    };
    format_line(false) + &format_line(true)
}

const NGINX_ATTEMPTS: [&str; 3] = ["9899+100 10.0.0.1:80 200", "7000+2900 10.0.0.2:80 504", "9900+100 10.0.0.1:80 200"];

#[test]
fn custom_nginx_formats_are_inferred() {
    let formats = [
        "$combined $addr $code $took $total",
        r#"$combined "$host" $total $length $connect $took $code $addr"#,
        r#"$combined rt=$total ua="$addr" us="$code" uct="$connect" ut="$took" cs=-"#,
        "Mar  2 09:00:10 web nginx: $combined upstream: $addr upstream_status: $code request_time: $total urt: $took",
        "$combined [$addr] [$code] [$took] $total",
        "time:$iso\tstatus:200\tua:curl/8 (x)\treqtime:$total\tupstream_addr:$addr\tupstream_status:$code\tapptime:$took",
        "$msec | GET /a HTTP/1.1 | 200 | $addr | $code | $took | $total",
        r#"{"msec":"$msec","status":200,"request_time":$total,"upstream_addr":"$addr","upstream_status":"$code","upstream_response_time":"$took"}"#,
        r#"web nginx: {"@timestamp":"$iso","status":"200","requestTime":"$total","upstream":{"addr":"$addr","status":"$code","responseTime":"$took"}}"#,
    ];
    for format in formats {
        let text = format_nginx_lines(format);
        assert_attempts(Preset::Nginx, &text, &NGINX_ATTEMPTS);
        // The format is inferred from the first chunk, which now has no retry.
        let plain_line = text.split_inclusive('\n').next().unwrap();
        let text = (plain_line.replace("10.0.0.1", "10.0.0.3") + plain_line).repeat(20) + &text;
        assert_eq!(list_attempts(PresetConfig::new(Preset::Nginx), &text)[40..], NGINX_ATTEMPTS, "{format}");
    }
}

#[test]
fn log_format_and_field_names_replace_detection() {
    let log_format = "log_format main '$time_local $uri$is_args$args '\n '${upstream_addr};$upstream_status \
                      $upstream_response_time $request_time';";
    let config = PresetConfig { log_format: Some(log_format.to_owned()), ..PresetConfig::new(Preset::Nginx) };
    let text = format_nginx_lines("02/Mar/2026:10:00:10 +0100 /a?b $addr;$code $took $total");
    assert_eq!(list_attempts(config, &text), NGINX_ATTEMPTS);

    let text = format_nginx_lines(r#"{"msec":$msec,"to":"$addr","upstream_status":"$code","urt":"$took","rt":$total}"#);
    let error = read_columns(PresetConfig::new(Preset::Nginx), &text, ["time"]).unwrap_err();
    assert_eq!(error.code(), MISSING_PROXY_FIELD);
    let field_names = vec![("upstream_addr".to_owned(), "to".to_owned())];
    assert_eq!(list_attempts(PresetConfig { field_names, ..PresetConfig::new(Preset::Nginx) }, &text), NGINX_ATTEMPTS);
}

#[test]
fn unknown_format_and_invalid_value_are_rejected_with_their_line() {
    let line = format_ingress_line(200, "0.100", "a:1 51 0.100 200");
    let cases = [
        (format_nginx_lines("$combined"), UNMATCHED_LINE, "line 1"),
        (line.clone() + &line[..120], UNMATCHED_LINE, "line 2"),
        (line.clone() + &line.replace("Mar", "Mxr"), MALFORMED_ROW, "line 2"),
    ];
    for (text, code, location) in cases {
        let error = read_columns(PresetConfig::new(Preset::Nginx), &text, ["time"]).unwrap_err();
        assert!(error.code() == code && error.to_string().contains(location), "{error}");
    }
}

#[test]
fn ordinary_tables_have_no_preset() {
    let tables = [
        "time\tprovider\tstatus\ttook\n2026-03-02T09:00:10+00:00\t10.0.0.1:80\t200\t0.100\n",
        r#"{"time":"2026-03-02T09:00:10Z","upstream":"10.0.0.1:80","status":200}"#,
    ];
    for text in tables {
        assert_eq!(detect_preset(&write_log(text).1, &FormatOptions::default()).unwrap(), None);
    }
}

#[test]
fn each_nginx_line_is_a_session_unless_a_response_precedes_a_redirect() {
    let text = format_nginx_lines("$combined $addr $code $took $total").repeat(2);
    assert_eq!(list_sessions(Preset::Nginx, &text), [0, 1, 1, 3, 4, 4]);
    let redirect = format_ingress_line(502, "0.200", "a:1 : b:1 0 : 0 0.100 : 0.100 200 : 502");
    assert_eq!(list_sessions(Preset::Nginx, &redirect), [0, 1]);
}

fn format_envoy_line(outcome: &str, user_agent: &str, id: &str, host: &str) -> String {
    format!(
        "[2026-03-02T09:00:01.000Z] \"GET /a HTTP/2\" {outcome} 0 51 25 - \"-\" \"{user_agent}\" \"{id}\" \"shop\" \"{host}\"\n"
    )
}

#[test]
fn envoy_flags_give_the_status() {
    let cases: [(&str, &str, &[&str]); 10] = [
        ("404 -", "a:1", &["1000+25 a:1 404"]),
        ("0 UF", "[::1]:80", &["1000+25 [::1]:80 503"]),
        ("0 UT", "a:1", &["1000+25 a:1 504"]),
        ("200 UC", "a:1", &["1000+25 a:1 503"]),
        ("0 DC", "a:1", &["1000+25 a:1 499"]),
        ("0 -", "a:1", &["1000+25 a:1 499"]),
        ("503 UF,URX", "a:1", &["1000+25 a:1 503 retried"]),
        ("503 UH", "-", &["1000 blocked"]),
        ("503 UO", "a:1", &[]),
        ("404 NR", "-", &[]),
    ];
    for (outcome, host, expected) in cases {
        assert_attempts(Preset::Envoy, &format_envoy_line(outcome, "curl/8", "id", host), expected);
    }
}

#[test]
fn quotes_in_a_user_agent_and_extra_fields_do_not_shift_the_host() {
    let lines = ["curl/8", "a\" \"b", "curl/8"].map(|user_agent| format_envoy_line("200 -", user_agent, "id", "a:1"));
    assert_attempts(Preset::Envoy, &lines.concat(), &["1000+25 a:1 200"; 3]);
    assert_attempts(Preset::Envoy, &lines[0].replace('\n', " \"192.0.2.1:5\"\n"), &["1000+25 a:1 200"]);
}

#[test]
fn envoy_attempts_share_a_session_by_id_and_destination() {
    let line = format_envoy_line("503 -", "curl/8", "x", "a:1");
    let lines =
        [line.clone(), line.replace("a:1", "b:1"), line.replace("shop", "mail"), line.replace("\"x\"", "\"y\"")];
    assert_eq!(list_sessions(Preset::Envoy, &lines.concat()), [0, 0, 2, 3]);
}

#[test]
fn istio_is_read_as_text_and_as_json() {
    let request = r#"[2026-03-02T09:00:01.000Z] "GET /a HTTP/1.1" 503 UF upstream_reset_before_response_started{connection failure} - "delayed connect error: 111" 0 91 25 - "-" "curl/8" "id" "shop:80" "10.0.0.1:80" outbound|80||shop - 10.9.0.1:80 10.0.0.9:5 - default"#;
    let connection = request.replace("GET /a HTTP/1.1\" 503 UF", "- - -\" 0 -");
    let text = format!("2026-03-02T09:00:00.1Z\tinfo\tEnvoy proxy is ready\n{request}\n{connection}\n");
    assert_attempts(Preset::Envoy, &text, &["1000+25 10.0.0.1:80 503"]);
    assert_eq!(read_columns(PresetConfig::new(Preset::Envoy), &text, ["upstream"]).unwrap(), [["outbound|80||shop"]]);

    let format_record = |extra: &str| {
        format!("{{\"start_time\":\"2026-03-02T09:00:01Z\",\"duration\":25,\"upstream_host\":\"a:1\",{extra}}}\n")
    };
    // The flags are first seen after the first chunk.
    let mut records = vec![format_record(r#""response_code":200,"grpc_status":"Unavailable","attempt_count":2"#); 30];
    records.push(format_record(r#""response_code":0,"response_flags":"UT""#));
    let expected = [vec!["1000+25 a:1 503 retried"; 30], vec!["1000+25 a:1 504"]].concat();
    assert_attempts(Preset::Envoy, &format!("starting\n{}", records.concat()), &expected);
}

#[test]
fn haproxy_termination_state_gives_the_status() {
    let cases: [(&str, &[&str]); 9] = [
        ("pay/a 5/10/1/20/+99 200 +51 - - ---- 1/1/0/0/0 0/0 {a b|c} {} \"GET /a HTTP/1.1\"", &["1015+21 pay/a 200"]),
        ("pay/a 0/0/1/-1/900 504 51 - - sH-- 1/1/0/0/0 0/0 \"GET /cut-off", &["1000+900 pay/a 504"]),
        (
            "pay/a 0/0/1/20/900 200 51 - - SD-- 1/1/0/0/0 0/0 \"GET /a HTTP/1.1\" 0/0/0/0/0 -/TLSv1.3",
            &["1000+900 pay/a 502"],
        ),
        ("pay/a 0/0/1/-1/30 -1 0 - - CH-- 1/1/0/0/0 0/0 \"GET /a HTTP/1.1\"", &["1000+30 pay/a 499"]),
        ("pay/a 0/0/-1/-1/30 503 0 - - CC-- 1/1/0/0/0 0/0 \"GET /a HTTP/1.1\"", &["1000+30 pay/a 499"]),
        ("pay/b 0/9/0/20/29 200 51 - - ---- 1/1/0/0/+1 0/0 \"GET /a HTTP/1.1\"", &["1009+20 pay/b 200 retried"]),
        ("pay/<NOSRV> 0/-1/-1/-1/0 503 51 - - SC-- 1/1/0/0/0 0/0 \"GET /a HTTP/1.1\"", &["1000 blocked"]),
        ("web/<NOSRV> -1/-1/-1/-1/0 400 51 - - PR-- 1/1/0/0/0 0/0 \"<BADREQ>\"", &[]),
        ("db/a 0/1/40 51 -- 1/1/0/0/0 0/0", &["1000+40 db/a 200"]),
    ];
    let state_lines = "Mar  2 09:00:00 lb haproxy[7]: Server pay/a is DOWN, reason: Layer4 timeout\n\
                       backend pay has no server available!\n[NOTICE]   (1) : Loading success.\n\
                       192.0.2.1:5 [02/Mar/2026:09:00:00.000] web/1: SSL handshake failure\n";
    for (tail, expected) in cases {
        let line =
            format!("Mar  2 09:00:01 lb haproxy[7]: ::ffff:192.0.2.1:5 [02/Mar/2026:09:00:01.000] web~ {tail}\n");
        assert_attempts(Preset::Haproxy, &format!("{state_lines}{line}"), expected);
    }
}

#[test]
fn haproxy_log_format_and_zone_apply() {
    let log_format = Some(r#"log-format "%ci [%tr] %b %s %ST %tsc %Ta %{+Q}r""#.to_owned());
    let zone = parse_zone("Europe/Madrid").ok();
    let config = PresetConfig { log_format, zone, ..PresetConfig::new(Preset::Haproxy) };
    let text = "192.0.2.1 [02/Mar/2026:10:00:01.000] pay a 500 ---- 25 \"GET /a HTTP/1.1\"\n";
    assert_eq!(list_attempts(config, text), ["1000+25 pay/a 500"]);
}

#[test]
fn alb_attempt_starts_before_its_processing_time() {
    let cases: [(&str, &str, &[&str]); 6] = [
        ("10.0.0.1:80 0.001 0.200 0.100 200 200", "arn:pay", &["9700+200 10.0.0.1:80 200"]),
        ("10.0.0.1:80 -1 -1 -1 504 -", "arn:pay", &["1000+9000 10.0.0.1:80 504"]),
        ("10.0.0.1:80 0.001 -1 -1 460 -", "arn:pay", &["1001+8999 10.0.0.1:80 499"]),
        ("- 0.001 0.200 0.000 502 -", "arn:lambda", &["9800+200 arn:lambda 502"]),
        ("- -1 -1 -1 503 -", "arn:pay", &["10000 blocked"]),
        ("- -1 -1 -1 503 -", "-", &[]),
    ];
    for (outcome, group, expected) in cases {
        let text = format!(
            "Enable AccessLog for ELB: app/pay/1 at 2026-03-02T08:00:00.000Z\n\
             h2 2026-03-02T09:00:10.000000Z app/pay/1 2001:db8::9:5 {outcome} 80 51 \"GET https://x:443/a HTTP/2.0\" \
             \"a \\\"b\\\"\" - - {group} \"Root=1\" \"-\" \"-\" 0 2026-03-02T09:00:01.000000Z \"forward\" \"-\" \"-\" TID_1\n"
        );
        assert_attempts(Preset::Alb, &text, expected);
    }
}

fn build_span(trace_id: &str, kind: Value, status: Value, attributes: &[(&str, Value)]) -> Value {
    let build_attribute = |(key, value): &(&str, Value)| json!({ "key": key, "value": if value.is_string() { json!({ "stringValue": value }) } else { json!({ "intValue": value }) } });
    json!({
        "traceId": trace_id, "kind": kind, "status": status, "events": [{ "name": "x" }],
        "startTimeUnixNano": "1772442001000000000", "endTimeUnixNano": 1_772_442_001_025_000_000_u64,
        "attributes": Vec::from_iter(attributes.iter().map(build_attribute)),
    })
}

#[test]
fn otlp_client_spans_are_attempts() {
    let host = || ("server.address", json!("a"));
    let spans = [
        build_span("1", json!(2), json!({}), &[host()]),
        build_span(
            "1",
            json!(3),
            json!({ "code": 2 }),
            &[host(), ("server.port", json!(81)), ("http.response.status_code", json!(503))],
        ),
        build_span(
            "1",
            json!("SPAN_KIND_CLIENT"),
            json!({}),
            &[("net.peer.name", json!("b")), ("net.peer.port", json!(443))],
        ),
        build_span("1", json!(3), json!({}), &[host(), ("db.system", json!("redis"))]),
        build_span(
            "2",
            json!(3),
            json!({ "code": "STATUS_CODE_ERROR" }),
            &[host(), ("error.type", json!("ReadTimeout"))],
        ),
        build_span(
            "3",
            json!(3),
            json!({ "code": 2, "message": "context canceled" }),
            &[("url.full", json!("http://c:9/x"))],
        ),
        build_span("4", json!(3), json!({ "code": 2 }), &[host(), ("rpc.grpc.status_code", json!(14))]),
    ];
    let resource = json!({ "attributes": [{ "key": "service.name", "value": { "stringValue": "shop" } }] });
    let export = json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [{ "spans": spans }] }] });
    let expected = ["a:81 503", "b 200", "a 200", "a 504", "c:9 499", "a 503"].map(|tail| format!("1000+25 {tail}"));
    for text in [format!("{export}\n{{\"resourceLogs\":[]}}\n"), format!("{export:#}")] {
        assert_attempts(Preset::Otlp, &text, &expected.each_ref().map(String::as_str));
        assert_eq!(list_sessions(Preset::Otlp, &text), [0, 0, 2, 3, 4, 5]);
        assert_eq!(read_columns(PresetConfig::new(Preset::Otlp), &text, ["service.name"]).unwrap()[0], ["shop"]);
    }
}
