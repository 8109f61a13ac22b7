//! The search space of nginx's passive health checks.

use super::config::{NginxSpec, Seconds};
use super::upstream::FailureLimits;
use crate::rule::search::{DURATION_GRID, FAILURE_COUNT_GRID, NativeSearchSpace, find_adjacent_values};
use crate::units::Span;

impl NativeSearchSpace for NginxSpec {
    fn generate_seeds(&self, open_duration: Span) -> Vec<Self> {
        let fail_timeout = Seconds(open_duration);
        [1, 2, 3, 5, 10, 20, 50].map(|max_fails| self.with_limits(FailureLimits { max_fails, fail_timeout })).into()
    }

    fn generate_neighbors(&self) -> Vec<Self> {
        let limits = self.get_limits();
        let timeouts = find_adjacent_values(&DURATION_GRID, limits.fail_timeout.0).map(Seconds);
        (find_adjacent_values(&FAILURE_COUNT_GRID, limits.max_fails)
            .map(|max_fails| FailureLimits { max_fails, ..limits }))
        .chain(timeouts.map(|fail_timeout| FailureLimits { fail_timeout, ..limits }))
        .map(|limits| self.with_limits(limits))
        .collect()
    }

    fn to_disabled(&self) -> Self {
        self.with_limits(FailureLimits { max_fails: 0, ..self.get_limits() })
    }
}
