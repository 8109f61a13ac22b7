//! The configuration files of nginx, Envoy, Istio and Polly as rule files, and `tune` in each program's own settings.

use serde_json::{Value, json};
use stopsell::rule::RuleSet;

use crate::native_breakers::{RECORDED_LOG_YAML, create_recorded_scenario};
use crate::support::{START_SECONDS, TestDir, assert_blocked_calls, format_rule_sets, format_timestamp, to_f64};

const NGINX_CONFIG: &str = "
worker_processes 2;
http {
    proxy_next_upstream error timeout http_503;
    upstream pay {  # Payments.
        least_conn;
        server a max_fails=40 fail_timeout=1m weight=2;
        server b max_fails=40 fail_timeout=60;
    }
    server { location / { proxy_pass http://pay/v1/; } }
}";
const NGINX_UPSTREAM: &str = "upstream pay { server a max_fails=40 weight=2; server b max_fails=40; }";
const ENVOY_CONFIG: &str = "
static_resources:
  clusters:
    - { name: tracing, load_assignment: {} }
    - name: pay
      type: STRICT_DNS
      common_lb_config: { healthy_panic_threshold: { value: 25.0 } }
      outlier_detection: { consecutive_5xx: 40, base_ejection_time: { seconds: 20 }, max_ejection_percent: 50 }";
const ISTIO_CONFIG: &str = "
kind: Service
---
apiVersion: networking.istio.io/v1
kind: DestinationRule
metadata: { name: pay }
spec:
  host: pay
  trafficPolicy:
    connectionPool: { tcp: { maxConnections: 100 } }
    outlierDetection: { consecutive5xxErrors: 0, consecutiveGatewayErrors: 40, baseEjectionTime: 3m, maxEjectionPercent: 100 }";
const POLLY_CONFIG: &str = r#"{
    // Payments.
    "Logging": { "LogLevel": { "Default": "Information" } },
    "Pay": { "CircuitBreaker": { "failureRatio": 0.9, "MinimumThroughput": "40", "BreakDuration": "00:01:30", } }
}"#;
const CONFIG_FILES: [(&str, &str); 4] = [
    ("nginx.conf", NGINX_CONFIG),
    ("envoy.yaml", ENVOY_CONFIG),
    ("istio.yaml", ISTIO_CONFIG),
    ("appsettings.json", POLLY_CONFIG),
];

fn load_config(file_name: &str, text: &str) -> stopsell::Result<RuleSet> {
    RuleSet::load(TestDir::new().write_file(file_name, text).join_path(file_name))
}

/// The settings that determine each rule's decisions, and its wiring.
fn list_decision_settings(rule_set: &RuleSet) -> Vec<(Option<Value>, String)> {
    rule_set.rules.iter().map(|rule| (rule.config(), rule.wiring().describe())).collect()
}

#[track_caller]
fn assert_imported_rules(file_name: &str, text: &str, expected_rules: &[&str]) {
    let rules = Vec::from_iter(expected_rules.iter().map(|rule| format!("{{ scope: provider, {rule} }}")));
    let expected = RuleSet::parse(&format!("rules: [{}]", rules.join(", ")), "expected").unwrap();
    assert_eq!(list_decision_settings(&load_config(file_name, text).unwrap()), list_decision_settings(&expected));
}

#[test]
fn native_files_are_rule_files_also_with_windows_line_endings() {
    let expected_rules = [
        "instances: 2, nginx: { max_fails: 40, fail_timeout: 60s, proxy_next_upstream: [http_503] }",
        "envoy: { consecutive_5xx: 40, base_ejection_time: 20s, max_ejection_percent: 50, healthy_panic_threshold: 25 }",
        "envoy: { consecutive_5xx: 0, consecutive_gateway_failure: 40, enforcing_consecutive_gateway_failure: 100, \
         base_ejection_time: 3m, max_ejection_percent: 100, enforcing_success_rate: 0, healthy_panic_threshold: 0 }",
        "polly: { FailureRatio: 0.9, MinimumThroughput: 40, BreakDuration: 90s }",
    ];
    for ((file_name, text), expected) in CONFIG_FILES.into_iter().zip(expected_rules) {
        assert_imported_rules(file_name, text, &[expected]);
        assert_imported_rules(file_name, &format!("\u{feff}{}", text.replace('\n', "\r\n")), &[expected]);
    }
}

#[test]
fn nginx_servers_with_different_settings_get_separate_rules() {
    let text = "upstream a { server 10.0.0.1 max_fails=2; server 10.0.0.2:81; }\nupstream b { server 10.0.0.3:82; }";
    let expected = [
        "only: { provider: ['10.0.0.1:80'] }, nginx: { max_fails: 2 }",
        "only: { provider: ['10.0.0.2:81'] }, nginx: {}",
        "only: { provider: ['10.0.0.3:82'] }, nginx: { max_fails: 0 }",
    ];
    assert_imported_rules("upstreams", text, &expected);
}

#[test]
fn envoy_cluster_supplies_its_static_host_count_in_either_key_case() {
    let text = r#"{ "loadAssignment": { "endpoints": [{ "lbEndpoints": [{ "endpoint": {} }, { "endpoint": {} }] }] },
                    "outlierDetection": { "consecutive5xx": 3, "enforcingConsecutive5xx": 50 } }"#;
    assert_imported_rules(
        "cluster.json",
        text,
        &["envoy: { consecutive_5xx: 3, enforcing_consecutive_5xx: 50, hosts: 2 }"],
    );
}

#[test]
fn traffic_policy_outside_a_destination_rule_has_istio_defaults() {
    let text = "service: { trafficPolicy: { outlierDetection: { interval: 5s } } }";
    assert_imported_rules("values.yaml", text, &["envoy: { istio: true, interval: 5s }"]);
}

#[test]
fn unmodelled_settings_are_rejected_by_name() {
    let format_rule = |rule: &str| format!("rules: [{{ scope: provider, {rule} }}]");
    for (file_name, text, setting) in [
        ("a.conf", NGINX_CONFIG.replace("weight=2", "slow_start=30s"), "slow_start"),
        ("a.conf", NGINX_CONFIG.replace("least_conn", "check interval=3000"), "check"),
        ("a.conf", NGINX_CONFIG.replace("processes 2", "processes auto"), "worker_processes"),
        (
            "a.yaml",
            ENVOY_CONFIG.replace("consecutive_5xx: 40", "max_ejection_time_jitter: 1s"),
            "max_ejection_time_jitter",
        ),
        ("a.yaml", ENVOY_CONFIG.replace("type: STRICT_DNS", "health_checks: [{ timeout: 1s }]"), "health_checks"),
        (
            "a.yaml",
            ISTIO_CONFIG.replace("consecutive5xxErrors: 0", "splitExternalLocalOriginErrors: true"),
            "splitExternal",
        ),
        ("a.json", POLLY_CONFIG.replace("\"BreakDuration\"", "\"BreakDurationGenerator\""), "BreakDurationGenerator"),
        ("a.yaml", format_rule("gobreaker: { IsSuccessful: isNotFound }"), "IsSuccessful"),
        ("a.yaml", format_rule("opossum: { capacity: 10 }"), "capacity"),
    ] {
        let error = load_config(file_name, &text).unwrap_err();
        assert_eq!(error.code().name(), "unsupported_breaker_property", "{error}");
        assert!(error.to_string().contains(setting) && error.to_string().contains("line "), "{error}");
    }
}

#[test]
fn file_with_several_breakers_is_rejected() {
    for (file_name, text) in [
        ("a.yaml", ENVOY_CONFIG.replace("load_assignment", "outlier_detection")),
        (
            "a.yaml",
            format!("{ISTIO_CONFIG}\n  subsets: [{{ trafficPolicy: {{ outlierDetection: {{ interval: 1s }} }} }}]"),
        ),
        ("a.json", POLLY_CONFIG.replace("\"Default\": \"Information\"", "\"FailureRatio\": 0.5")),
    ] {
        assert_eq!(load_config(file_name, &text).unwrap_err().code().name(), "ambiguous_breaker");
    }
}

#[test]
fn envoy_clusters_are_the_other_columns_of_the_scope() {
    let rule = "{ scope: provider-hotel, envoy: { consecutive_5xx: 1, max_ejection_percent: 50, hosts: 2 } }";
    assert_blocked_calls(rule, "1x@a/1 2x@b/1 3x@b/2 4.B@a/1 5.@b/1 6.B@b/2");
}

#[test]
fn nginx_counts_only_the_statuses_that_proxy_next_upstream_lists() {
    let log = "time,provider,status,latency_ms\n".to_owned()
        + &String::from_iter([("a", 500), ("b", 503), ("c", 502), ("d", 404)].iter().zip(0..).map(
            |((provider, status), index)| {
                let [first, second] =
                    [0, 5].map(|offset| format_timestamp((START_SECONDS + index + offset) * 1_000_000));
                format!("{first},{provider},{status},1\n{second},{provider},200,1\n")
            },
        ));
    let rule_sets = format_rule_sets(&[
        ("unset", "{ scope: provider, nginx: {} }"),
        ("listed", "{ scope: provider, nginx: { proxy_next_upstream: [error, http_503, http_404] } }"),
    ]);
    let directory = TestDir::with_scenario(RECORDED_LOG_YAML.replace("[5xx]", "[4xx, 5xx]") + &rule_sets);
    let result = directory.write_file("log.csv", log).run_cli_json("run s.yaml");
    assert_eq!([0, 1].map(|index| &result["rule_sets"][index]["blocked"]), [3, 2]);
}

#[test]
fn tuned_file_keeps_the_present_syntax_and_replays_as_the_recommendation() {
    let output_names = ["best.nginx.conf", "best.envoy.yaml", "best.istio.yaml", "best.appsettings.json"];
    let retained_parts = ["server a weight=2 max_fails=", "value: 25", "consecutiveGatewayErrors", "\"Pay\""];
    for (index, (file_name, text)) in CONFIG_FILES.into_iter().enumerate() {
        // nginx's output has only the block, so it would replay differently without the other directives.
        let text = if index == 0 { NGINX_UPSTREAM } else { text };
        let directory = create_recorded_scenario(&format!("rule_sets: [{file_name}]"));
        directory.write_file(file_name, text).run_cli("tune s.yaml --budget 10% --out out").assert_status(0);
        let result: Value = serde_json::from_str(&directory.read_file("out/tune.json")).unwrap();
        let best = &result["best"];
        assert_eq!(
            [&best["yours"], &best["guards"], &best["config"]["file"]],
            [&Value::Null, &json!({}), &json!(output_names[index])]
        );
        let output_path = format!("out/{}", output_names[index]);
        let output_text = directory.read_file(&output_path);
        assert!(best["config"]["text"] == output_text && output_text.contains(retained_parts[index]), "{output_text}");
        directory.write_file("s.yaml", format!("{RECORDED_LOG_YAML}rule_sets: [{output_path}, out/best.yaml]"));
        let result = directory.run_cli_json("run s.yaml");
        let [exported, recommended] = [0, 1].map(|index| &result["rule_sets"][index]["blocked"]);
        assert!(exported == recommended && to_f64(exported) > 0.0, "{file_name}");
    }
}

#[test]
fn each_kind_is_tuned_within_the_budget_with_no_guards() {
    let directory = create_recorded_scenario("");
    let mut texts = Vec::new();
    for kind in ["nginx", "envoy", "polly", "gobreaker", "opossum"] {
        let best = &directory.run_cli_json(&format!("tune s.yaml --kinds {kind} --budget 5%"))["best"];
        assert!(best["rules"][0][kind].is_object() && best["guards"] == json!({}), "{best}");
        assert!(
            to_f64(&best["train"]["lost_revenue_share"]) <= 0.05
                && to_f64(&best["train"]["error_rate_reduction"]) > 0.2,
            "{best}"
        );
        texts.push(best["config"]["text"].as_str().unwrap().to_owned());
    }
    insta::assert_snapshot!("native_configs", texts.join("\n"));
}

#[test]
fn breaker_that_gains_successes_through_a_fallback_meets_any_budget() {
    let directory = create_recorded_scenario("fallback: { accept: 100%, no_provider: error }");
    let training = &directory.run_cli_json("tune s.yaml --kinds polly")["best"]["train"];
    assert!(to_f64(&training["failed_session_reduction"]) > 0.5, "{training}");
}

#[test]
fn breaker_is_turned_off_if_no_setting_meets_the_budget() {
    for (kind, disabling_text) in [
        ("nginx", "max_fails=0"),
        ("envoy", "enforcing_consecutive_5xx: 0"),
        ("polly", "2147483647"),
        ("gobreaker", "return false"),
        ("opossum", "\"enabled\": false"),
    ] {
        // Errors are isolated, so a block covers only successes.
        let format_row = |index: i64| {
            let status = if index % 23 == 0 { 500 } else { 200 };
            format!("{},p{},{status},1\n", format_timestamp((START_SECONDS + index) * 1_000_000), index % 2)
        };
        let rule_sets = format_rule_sets(&[("now", &format!("{{ scope: provider, {kind}: {{}} }}"))]);
        let directory = TestDir::with_scenario(format!("{RECORDED_LOG_YAML}{rule_sets}"));
        directory.write_file(
            "log.csv",
            format!("time,provider,status,latency_ms\n{}", String::from_iter((0..2000).map(format_row))),
        );
        let result = directory.run_cli_json("tune s.yaml");
        assert_eq!(result["recommendation"]["reason"], "no_useful_setting", "{kind}");
        let best = &result["best"];
        assert!(
            best["config"]["text"].as_str().unwrap().contains(disabling_text) && best["holdout"]["blocked"] == 0,
            "{best}"
        );
    }
}

#[test]
fn native_search_rejects_guards_and_never_recommends_another_kind() {
    let threshold_rule = "{ scope: provider, when: { consecutive_errors: 3 }, block_for: 5s, probation: 1 }";
    let directory = create_recorded_scenario(&format_rule_sets(&[("other", threshold_rule)]));
    assert!(directory.run_cli_json("tune s.yaml --kinds nginx --budget 5%")["best"]["rules"][0]["nginx"].is_object());
    let directory = create_recorded_scenario("tune: { guards: { let_through: 5% } }");
    directory.run_cli("tune s.yaml --kinds nginx --no-report").assert_error_code("conflicting_settings");
}
