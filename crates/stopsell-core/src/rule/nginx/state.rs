//! The state of one server of an nginx `upstream`.

use serde::{Deserialize, Serialize};

use super::rule::NginxRule;
use crate::format::format_count_with_noun;
use crate::rule::breaker::{CallCounts, KeyBreaker};
use crate::rule::{Batch, Block, Status};
use crate::units::{SECOND, Time};

/// nginx keeps its times in whole epoch seconds.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct NginxPeer {
    failure_count: u64,
    /// nginx's `accessed`: the second of the latest failure.
    failed_second: i64,
    /// nginx's `checked`: the second of the latest failure, or of the first call after `fail_timeout` had passed.
    checked_second: i64,
    /// All calls at this time are allowed, so that decisions do not depend on the order of tied rows.
    probe_time: Option<Time>,
    /// The scheduled end of the latest [`Block`]. A failure before then extends that block, and starts no other.
    block_end: Option<Time>,
}

impl NginxPeer {
    #[inline]
    fn has_reached_max_fails(&self, rule: &NginxRule) -> bool {
        rule.max_fails > 0 && self.failure_count >= rule.max_fails.into()
    }

    /// The last instant at which at most `fail_timeout` whole seconds have passed since `checked_second`.
    #[inline]
    fn get_timeout_end(&self, rule: &NginxRule) -> Time {
        (self.checked_second + rule.fail_timeout_seconds + 1) * SECOND - 1
    }

    /// Whether a call has started after a gap of over `fail_timeout` with no failure.
    #[inline]
    fn has_checked_since_failure(&self) -> bool {
        self.failed_second < self.checked_second
    }
}

impl KeyBreaker for NginxPeer {
    type Rule = NginxRule;

    fn allows_call(&self, rule: &NginxRule, time: Time) -> bool {
        !self.has_reached_max_fails(rule) || time > self.get_timeout_end(rule) || self.probe_time == Some(time)
    }

    fn start_call(&mut self, rule: &NginxRule, time: Time) {
        if time > self.get_timeout_end(rule) {
            self.checked_second = time.div_euclid(SECOND);
            self.probe_time = Some(time);
        }
    }

    fn record_outcomes(
        &mut self,
        rule: &NginxRule,
        &Batch { key, now, outcomes, skipped }: &Batch<'_>,
        started: &mut Vec<Block>,
    ) {
        if skipped > 0 && outcomes.is_empty() && self.has_reached_max_fails(rule) {
            // A probe whose outcome is not evidence is undone, so that the next call is one.
            self.checked_second = self.failed_second;
        }
        for outcome in outcomes {
            if rule.is_failure(outcome) {
                self.failure_count += 1;
                self.failed_second = now.div_euclid(SECOND);
                self.checked_second = self.failed_second;
                if self.has_reached_max_fails(rule) && self.block_end < Some(now) {
                    let end = *self.block_end.insert(self.get_timeout_end(rule));
                    started.push(CallCounts::from_failures(self.failure_count).to_block(key, now, end, "max_fails"));
                }
            } else if self.has_checked_since_failure() {
                self.failure_count = 0;
            }
        }
    }

    fn is_idle(&self, rule: &NginxRule, _now: Time) -> bool {
        self.failure_count == 0 || rule.max_fails == 0
    }

    fn get_status(&self, rule: &NginxRule, now: Time) -> Status {
        let NginxRule { max_fails, fail_timeout_seconds, .. } = rule;
        let failures = format!("The server has {}", format_count_with_noun(self.failure_count, "failure"));
        let until = self.get_timeout_end(rule);
        if *max_fails == 0 {
            Status::allowed("nginx never skips the server: `max_fails` is 0, or its upstream has no other.")
        } else if !self.has_reached_max_fails(rule) {
            Status::allowed(format!("{failures}, and `max_fails` is {max_fails}."))
        } else if now >= until {
            Status::allowed("`fail_timeout` has passed, and the next call is a probe.")
        } else if self.has_checked_since_failure() {
            Status::blocked(Some(until), "A probe is in flight, and nginx skips the server until it succeeds.")
        } else {
            let duration = format!("over {fail_timeout_seconds}s have passed with no failure");
            Status::blocked(
                Some(until),
                format!("{failures}, and `max_fails` is {max_fails}. nginx skips it until {duration}."),
            )
        }
    }

    fn read_for_prefetch(&self) -> impl Sized {
        self.failure_count
    }
}
