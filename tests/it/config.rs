//! Typed settings: error locations, validation in the library, and Spring Boot application files.

use stopsell::rule::{Recovery, Resilience4jRule, RuleSet, ThresholdRule, Trigger, Wiring};
use stopsell::units::MINUTE;
use stopsell::{Error, ErrorKind, Scenario};

use crate::support::{CSV_LOG_YAML, SIMULATED_LOG_YAML, TestDir, get_repository_path};

/// Asserts that `error` has `code`, and that its message contains each of `values`.
#[track_caller]
fn assert_error_matches(error: &Error, code: &str, values: &[&str]) {
    assert_eq!(error.code().name(), code, "{error}");
    values.iter().for_each(|value| assert!(error.to_string().contains(value), "no {value} in: {error}"));
}

#[test]
fn unknown_column_error_has_line_of_column_reference() {
    let rules = "rule_sets:\n  - name: country\n    rules:\n      - only: { provider: [country] }\n        \
                 scope: [provider, country]\n        when: { errors: 2 }\n        block_for: 1h\n";
    let directory = TestDir::with_scenario(format!("{CSV_LOG_YAML}{rules}"));
    directory.write_file("log.csv", "time,provider,status\n2026-01-01T00:00:00Z,a,ok\n");
    directory
        .run_cli("run s.yaml")
        .assert_error_code("unknown_column")
        .assert_stderr_contains(&["s.yaml, line 6", "`country`"]);
}

#[test]
fn unknown_key_error_lists_valid_keys() {
    let error = RuleSet::parse("rules:\n  - scope: provider\n    blok_for: 1h", "r.yaml").err().unwrap();
    assert_eq!(error.kind(), ErrorKind::Settings);
    assert_eq!(error.code().name(), "unknown_setting");
    insta::assert_snapshot!(error);
}

#[test]
fn errors_have_kinds() {
    let conflicting_yaml = "rules: [{ scope: provider, when: { errors: 5, last: 2 }, block_for: 1h }]";
    assert_eq!(RuleSet::parse(conflicting_yaml, "r").err().unwrap().kind(), ErrorKind::Conflict);
    assert_eq!(Scenario::load("no/such/file.yaml").err().unwrap().kind(), ErrorKind::Io);
    assert_eq!(Scenario::parse("log: [", "s.yaml").err().unwrap().kind(), ErrorKind::Settings);
}

#[test]
fn library_validates_rules_like_files() {
    let trigger = Trigger { errors: 1, ..Trigger::default() };
    let negative_delay_wiring = Wiring { delay: -MINUTE, ..Wiring::provider() };
    let error = ThresholdRule::new(negative_delay_wiring.clone(), trigger, Recovery::after(MINUTE)).unwrap_err();
    assert_error_matches(&error, "invalid_setting", &["`delay`", "-1m"]);

    let zero_probe_rule = Resilience4jRule { probes: 0, ..Resilience4jRule::new(Wiring::provider()) };
    for (rule, setting) in
        [(Resilience4jRule::new(negative_delay_wiring), "`delay`"), (zero_probe_rule, "permittedNumberOfCalls")]
    {
        let mut scenario = Scenario::parse(SIMULATED_LOG_YAML, "s.yaml").unwrap();
        scenario.rule_sets.push(RuleSet::new("invalid", rule));
        let error = scenario.run().err().unwrap();
        assert_error_matches(&error, "invalid_setting", &[setting]);
        assert_eq!(error.kind(), ErrorKind::Settings);
    }
}

#[test]
fn committed_schema_matches_generated_schema() {
    let committed_schema = std::fs::read_to_string(get_repository_path("docs/scenario.schema.json")).unwrap();
    let generated_schema = TestDir::new().run_cli("schema").assert_status(0).stdout;
    assert!(generated_schema == committed_schema, "run `stopsell schema > docs/scenario.schema.json`");
    TestDir::new().run_cli("completions zsh").assert_status(0).assert_stdout_contains(&["blocklist"]);
}

const SPRING_APPLICATION_YAML: &str = "
spring: { application: { name: shop } }
resilience4j:
  retry: { instances: { suppliers: { max-attempts: 3 } } }
  circuitbreaker:
    configs:
      default: { sliding-window-size: 20, register-health-indicator: true, record-exceptions: [] }
      patient: { baseConfig: default, waitDurationInOpenState: PT5M, enableRandomizedWait: false, maxWaitDurationInHalfOpenState: 0 }
    instances:
      suppliers: { base-config: patient, failureRateThreshold: 40 }
";

fn describe_breaker(properties: &str) -> String {
    let yaml = format!("rules: [{{ scope: provider, resilience4j: {{ {properties} }} }}]");
    RuleSet::parse(&yaml, "r").unwrap().describe()
}

#[test]
fn spring_application_file_loads_as_rule_set() {
    let directory = TestDir::new();
    let rule_set =
        RuleSet::load(directory.write_file("application.yml", SPRING_APPLICATION_YAML).join_path("application.yml"))
            .unwrap();
    insta::assert_snapshot!("spring_single_instance", rule_set.describe());

    let two_instance_yaml = format!("{SPRING_APPLICATION_YAML}      payments: {{ failureRateThreshold: 90 }}\n");
    let error = RuleSet::load(directory.write_file("application.yml", &two_instance_yaml).join_path("application.yml"))
        .err()
        .unwrap();
    assert_error_matches(&error, "missing_setting", &["`instance`"]);
    directory.write_file("application.yml", two_instance_yaml + "  instance: payments\n");
    let rule_set = RuleSet::load(directory.join_path("application.yml")).unwrap();
    insta::assert_snapshot!("spring_selected_instance", rule_set.describe());
}

#[test]
fn spring_backoff_requires_explicit_wait_duration() {
    assert_eq!(describe_breaker("enableExponentialBackoff: true"), describe_breaker("enableExponentialBackoff: false"));
    insta::assert_snapshot!(describe_breaker("enableExponentialBackoff: true, waitDurationInOpenState: 60s"));
}

#[test]
fn spring_application_file_supports_profiles_and_placeholders() {
    let directory = TestDir::new();
    let load_rule_set =
        |text: String| RuleSet::load(directory.write_file("application.yml", text).join_path("application.yml"));
    let profile = "---\nspring: { config: { activate: { on-profile: staging } } }\n";
    let expected = load_rule_set(SPRING_APPLICATION_YAML.to_owned()).unwrap().describe();
    let multi_document_yaml = format!(
        "server: {{ port: 80 }}\n---{}{profile}",
        SPRING_APPLICATION_YAML.replace("size: 20", "size: '${WINDOW:20}'")
    );
    assert_eq!(load_rule_set(multi_document_yaml.clone()).unwrap().describe(), expected);
    let error = load_rule_set(multi_document_yaml.replace("Threshold: 40", "Threshold: 400")).err().unwrap();
    assert_error_matches(&error, "invalid_setting", &["line 11"]);
    let error =
        load_rule_set(format!("{SPRING_APPLICATION_YAML}{profile}resilience4j.circuitbreaker: {{}}")).err().unwrap();
    assert_eq!(error.code().name(), "ambiguous_spring_profile");
}

#[test]
fn spring_application_file_supports_dotted_keys() {
    let dotted_yaml = "resilience4j.circuitbreaker.instances.suppliers.slidingWindowSize: 20\n\
                  resilience4j.circuitbreaker.instances: { suppliers: { failureRateThreshold: 40 } }\n";
    let rule_set =
        RuleSet::load(TestDir::new().write_file("application.yml", dotted_yaml).join_path("application.yml")).unwrap();
    assert_eq!(rule_set.describe(), describe_breaker("slidingWindowSize: 20, failureRateThreshold: 40"));
}
