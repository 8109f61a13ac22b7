//! The state transitions of the `resilience4j` rule.

use crate::support::assert_blocked_calls;

fn format_breaker_rule(settings: &str) -> String {
    format!("{{ scope: provider, ignore: [y], resilience4j: {{ waitDurationInOpenState: 10s, {settings} }} }}")
}

const SMALL_WINDOW_SETTINGS: &str = "slidingWindowSize: 2, permittedNumberOfCallsInHalfOpenState: 1";

#[test]
fn success_can_open_breaker_and_first_call_after_wait_is_probe() {
    assert_eq!(
        assert_blocked_calls(
            &format_breaker_rule(SMALL_WINDOW_SETTINGS),
            "0x 1. 2.B 11.B 11.000001x 21.000001.B 22. 23x 23.5. 24.B"
        )["blocks"],
        3
    );
}

#[test]
fn calls_beyond_half_open_permits_are_blocked_unless_simultaneous_with_probe() {
    assert_blocked_calls(&format_breaker_rule(SMALL_WINDOW_SETTINGS), "0x 1x 12.+5 12.+5 13.B 18.");
}

#[test]
fn ignored_probe_releases_permit() {
    assert_blocked_calls(&format_breaker_rule(SMALL_WINDOW_SETTINGS), "0x 1x 12y 13x 14.B");
}

#[test]
fn time_based_window_uses_whole_seconds_and_minimum_call_count() {
    let time_based_rule =
        format_breaker_rule("slidingWindowType: TIME_BASED, slidingWindowSize: 2, minimumNumberOfCalls: 3");
    assert_blocked_calls(&time_based_rule, "0.9x 1x 2x 2.5x 3.B");
}

#[test]
fn slow_calls_open_breaker() {
    assert_blocked_calls(
        &format_breaker_rule(&format!("{SMALL_WINDOW_SETTINGS}, slowCallDurationThreshold: 1s")),
        "0.+1 1.+2 4.+2 7.B",
    );
}

#[test]
fn exponential_backoff_is_capped_and_resets_on_close() {
    let backoff_settings = format!(
        "{SMALL_WINDOW_SETTINGS}, enableExponentialBackoff: true, exponentialBackoffMultiplier: 1.5, exponentialMaxWaitDurationInOpenState: 20s"
    );
    assert_blocked_calls(&format_breaker_rule(&backoff_settings), "0x 1x 12x 27.B 28x 48.B 49. 50x 51x 61.B 62.");
}

#[test]
fn spring_boot_property_formats_are_parsed() {
    assert_blocked_calls(
        "{ scope: provider, resilience4j: { sliding-window-size: 1, wait-duration-in-open-state: 10000 } }",
        "0x 10.B 11.",
    );
}
