//! The times of one key's calls, indexed for counting the calls in a window.

use stopsell_core::units::{Span, Time};

use super::triggers::{ErrorIndex, RankedError};

/// A key with fewer calls cannot fill the control windows of a test.
const MIN_CALL_COUNT: usize = 10;
/// A timeline keeps the times of about this many calls. That bounds the cost of a test, and still resolves a window
/// that is a ten-thousandth of the key's lifetime.
const MAX_KEPT_CALLS: usize = 64_000;
const MAX_SAMPLED_PROFILES: usize = 256;

pub struct KeyTimeline {
    /// The time of every `stride`-th call, from the first. Sorted, and not empty.
    pub times: Vec<Time>,
    /// For each bucket of `1 << bucket_shift` microseconds from the first call, the index of its first time. The last
    /// entry is the number of times.
    bucket_offsets: Vec<u32>,
    bucket_shift: u32,
    pub stride: usize,
    pub errors: ErrorIndex,
    /// The profiles of evenly spaced calls, which represent the mix of the key's traffic. Not empty.
    pub sampled_profiles: Vec<u32>,
}

/// Collects one key's calls, in time order.
pub struct TimelineBuilder {
    times: Vec<Time>,
    stride: usize,
    sampled_profiles: Vec<u32>,
    /// In kept calls.
    profile_stride: usize,
    errors: Vec<RankedError>,
    call_count: usize,
    latest_time: Time,
    /// The number of calls before `latest_time`.
    earlier_call_count: usize,
}

impl TimelineBuilder {
    pub fn new(expected_call_count: usize) -> Self {
        let stride = expected_call_count.div_ceil(MAX_KEPT_CALLS).max(1);
        let kept_count = expected_call_count.div_ceil(stride);
        Self {
            times: Vec::with_capacity(kept_count),
            stride,
            sampled_profiles: Vec::new(),
            profile_stride: kept_count.div_ceil(MAX_SAMPLED_PROFILES).max(1),
            errors: Vec::new(),
            call_count: 0,
            latest_time: Time::MIN,
            earlier_call_count: 0,
        }
    }

    #[inline(always)]
    pub fn add_call(&mut self, time: Time, profile: u32, is_error: bool) {
        if self.call_count == self.times.len() * self.stride {
            if self.times.len() == self.sampled_profiles.len() * self.profile_stride {
                self.sampled_profiles.push(profile);
            }
            self.times.push(time);
        }
        if time != self.latest_time {
            (self.latest_time, self.earlier_call_count) = (time, self.call_count);
        } else if let Some(error) = self.errors.last_mut().filter(|error| error.time == time) {
            error.call_count += 1;
        }
        self.call_count += 1;
        if is_error {
            self.errors.push(RankedError {
                time,
                earlier_call_count: self.earlier_call_count,
                call_count: self.call_count,
            });
        }
    }

    pub fn compute_error_rate(&self) -> f64 {
        self.errors.len() as f64 / self.call_count as f64
    }

    /// `None` if the key has no error or too few calls.
    pub fn build(self, provider_error_rate: f64) -> Option<KeyTimeline> {
        let Self { times, stride, sampled_profiles, errors, .. } = self;
        if times.len() < MIN_CALL_COUNT || errors.is_empty() {
            return None;
        }
        let lifetime = times[times.len() - 1] - times[0];
        let bucket_shift = (lifetime / times.len() as Span + 1).ilog2() + 2;
        let mut bucket_offsets = vec![0; (lifetime >> bucket_shift) as usize + 2];
        times.iter().for_each(|time| bucket_offsets[((time - times[0]) >> bucket_shift) as usize + 1] += 1);
        (1..bucket_offsets.len()).for_each(|bucket| bucket_offsets[bucket] += bucket_offsets[bucket - 1]);
        let errors = ErrorIndex::new(&errors, provider_error_rate);
        Some(KeyTimeline { times, bucket_offsets, bucket_shift, stride, errors, sampled_profiles })
    }
}

impl KeyTimeline {
    /// A profile that has this key.
    pub fn get_profile(&self) -> u32 {
        self.sampled_profiles[0]
    }

    /// The time from the first call to the last.
    pub fn compute_lifetime(&self) -> Span {
        self.times[self.times.len() - 1] - self.times[0]
    }

    /// Whether a window of `duration` has at least one kept call on average. A shorter one cannot show a gap.
    pub fn can_resolve_window(&self, duration: Span) -> bool {
        duration.saturating_mul(self.times.len() as Span) >= self.compute_lifetime()
    }

    /// The time of the first kept call at or after `time`. `None` if `time` is outside the key's lifetime.
    pub fn find_next_call(&self, time: Time) -> Option<Time> {
        let index = self.times.partition_point(|call_time| *call_time < time);
        self.times.get(index).copied().filter(|_| self.times[0] <= time)
    }

    /// The number of kept calls in `(start, end]`. `None` unless the key has calls on both sides of that window: the
    /// time before a key's first call, or after it is retired, is not a gap.
    pub fn count_calls(&self, (start, end): (Time, Time)) -> Option<usize> {
        (self.times[0] <= start && end < self.times[self.times.len() - 1])
            .then(|| self.count_calls_through(end) - self.count_calls_through(start))
    }

    /// The number of kept calls at or before `time`, which must be within the key's lifetime.
    #[inline]
    fn count_calls_through(&self, time: Time) -> usize {
        let bucket = ((time - self.times[0]) >> self.bucket_shift) as usize;
        let [start, end] = [bucket, bucket + 1].map(|bucket| self.bucket_offsets[bucket] as usize);
        start + self.times[start..end].partition_point(|call_time| *call_time <= time)
    }
}
