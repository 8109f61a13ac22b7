//! The state of Envoy's outlier detection: the hosts of each cluster, and the sweeps that eject and return them.
//!
//! Sweeps are at multiples of `interval` since the epoch. One runs only if a host has new outcomes or is due to return,
//! and visits only those hosts.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::host::{Detection, Host};
use super::rule::{EnvoyRule, ResponseClass};
use super::sweep::{HostSample, detect_outliers};
use crate::error::Result;
use crate::format::{format_count_with_noun, format_datetime};
use crate::rule::{Attempt, Batch, Block, RuleState, Status, deserialize_state, serialize_state};
use crate::units::{Time, round_up_to_step};

#[derive(Default)]
struct Cluster {
    known_host_count: u64,
    ejected_count: u64,
}

impl Cluster {
    fn get_host_count(&self, rule: &EnvoyRule) -> u64 {
        rule.host_count.map_or(self.known_host_count, u64::from)
    }

    fn can_eject_host(&self, rule: &EnvoyRule) -> bool {
        100 * (self.ejected_count + 1) <= u64::from(rule.max_ejection_percent) * self.get_host_count(rule)
            || rule.always_ejects_one_host && self.ejected_count == 0
    }

    /// Whether so few hosts are healthy that the load balancer uses all of them.
    fn is_in_panic(&self, rule: &EnvoyRule) -> bool {
        let host_count = self.get_host_count(rule);
        100 * host_count.saturating_sub(self.ejected_count) < u64::from(rule.panic_threshold) * host_count
    }
}

/// What a host's key determines, and is therefore not saved.
struct HostIdentity {
    cluster: usize,
    /// Orders simultaneous ejections, since the order in which keys are added must not matter.
    name: String,
}

pub(super) struct EnvoyState<'a> {
    rule: &'a EnvoyRule,
    /// By key, as is `identities`.
    hosts: Vec<Host>,
    identities: Vec<HostIdentity>,
    clusters: Vec<Cluster>,
    cluster_indices: HashMap<Vec<String>, usize>,
    /// The return time and key of each ejected host.
    returns: BinaryHeap<Reverse<(Time, usize)>>,
    /// The keys that have `interval_counts`.
    counted_keys: Vec<usize>,
    /// The sweep that closes those counts, or `Time::MAX` if there are none.
    interval_end: Time,
    /// The keys and detections of the current instant. They compete for the cap.
    detections: Vec<(usize, Detection)>,
    sample_buffer: Vec<HostSample>,
}

impl<'a> EnvoyState<'a> {
    pub(super) fn new(rule: &'a EnvoyRule) -> Self {
        Self {
            rule,
            hosts: Vec::new(),
            identities: Vec::new(),
            clusters: Vec::new(),
            cluster_indices: HashMap::default(),
            returns: BinaryHeap::new(),
            counted_keys: Vec::new(),
            interval_end: Time::MAX,
            detections: Vec::new(),
            sample_buffer: Vec::new(),
        }
    }

    fn get_cluster(&self, key: usize) -> &Cluster {
        &self.clusters[self.identities[key].cluster]
    }

    fn schedule_return(&mut self, key: usize, return_time: Time) {
        self.clusters[self.identities[key].cluster].ejected_count += 1;
        self.returns.push(Reverse((return_time, key)));
    }

    /// Tries to eject the host of each of `detections`, in order.
    fn enforce_detections(&mut self, now: Time, started: &mut Vec<Block>) {
        for index in 0..self.detections.len() {
            let (key, detection @ Detection { detector, counts }) = self.detections[index];
            // Envoy draws a random number. A hash keeps the replay deterministic.
            let seed = now.cast_unsigned().wrapping_mul(4) | detector as u64;
            let percentile = xxh3_64_with_seed(self.identities[key].name.as_bytes(), seed) % 100;
            if self.hosts[key].ejection.is_some() || percentile >= detector.get_enforcing_percent(self.rule).into() {
                continue;
            }
            if self.get_cluster(key).can_eject_host(self.rule) {
                let return_time = self.hosts[key].start_ejection(self.rule, now, detection);
                self.schedule_return(key, return_time);
                started.push(counts.to_block(key, now, return_time - 1, detector.name()));
            } else {
                let capped = &mut self.hosts[key].capped_ejections;
                capped.count += 1;
                capped.latest_time = now;
            }
        }
        self.detections.clear();
    }

    /// Closes the interval's counts, and fills `detections`.
    fn detect_rate_outliers(&mut self) {
        self.interval_end = Time::MAX;
        self.sample_buffer.clear();
        for key in self.counted_keys.drain(..) {
            let counts = std::mem::take(&mut self.hosts[key].interval_counts);
            if self.hosts[key].ejection.is_none() {
                self.sample_buffer.push(HostSample { cluster: self.identities[key].cluster, key, counts });
            }
        }
        // Envoy visits hosts in the order of their memory addresses. Here the worst is first to compete for the cap.
        let get_order = |sample: &HostSample| {
            (sample.cluster, sample.compute_success_percent().to_bits(), &self.identities[sample.key].name)
        };
        self.sample_buffer.sort_unstable_by_key(get_order);
        for samples in self.sample_buffer.chunk_by(|left, right| left.cluster == right.cluster) {
            detect_outliers(self.rule, samples, |key, detection| self.detections.push((key, detection)));
        }
    }
}

impl RuleState for EnvoyState<'_> {
    fn add_key(&mut self, values: &[&str]) {
        let mut cluster_values = Vec::from_iter(values.iter().copied().map(str::to_owned));
        let name = match self.rule.host_column_index {
            Some(index) => cluster_values.remove(index),
            None => std::mem::take(&mut cluster_values).join("\0"),
        };
        let cluster = *self.cluster_indices.entry(cluster_values).or_insert_with(|| {
            self.clusters.push(Cluster::default());
            self.clusters.len() - 1
        });
        self.clusters[cluster].known_host_count += 1;
        self.identities.push(HostIdentity { cluster, name });
        self.hosts.push(Host::default());
    }

    fn allows(&mut self, attempt: &Attempt, _started: &mut Vec<Block>) -> bool {
        self.would_allow(attempt)
    }

    fn would_allow(&self, attempt: &Attempt) -> bool {
        self.hosts[attempt.key].ejection.is_none() || self.get_cluster(attempt.key).is_in_panic(self.rule)
    }

    fn learn(&mut self, &Batch { key, now, outcomes, .. }: &Batch<'_>, _started: &mut Vec<Block>) {
        let host = &mut self.hosts[key];
        for class in outcomes.iter().map(ResponseClass::from_outcome) {
            host.record_response(self.rule, class, |detection| self.detections.push((key, detection)));
            if self.rule.has_rate_detector() {
                if host.interval_counts.call_count == 0 {
                    self.counted_keys.push(key);
                    self.interval_end = self.interval_end.min(round_up_to_step(now + 1, self.rule.interval));
                }
                host.interval_counts.call_count += 1;
                host.interval_counts.failure_count += u64::from(class != ResponseClass::Success);
            }
        }
    }

    fn settle(&mut self, now: Time, started: &mut Vec<Block>) {
        if !self.detections.is_empty() {
            self.detections.sort_unstable_by_key(|(key, detection)| (&self.identities[*key].name, detection.detector));
            self.enforce_detections(now, started);
        }
    }

    fn next_timer(&self) -> Time {
        self.returns.peek().map_or(self.interval_end, |Reverse((return_time, _))| self.interval_end.min(*return_time))
    }

    fn fire_timer(&mut self, now: Time, started: &mut Vec<Block>) {
        while let Some(&Reverse((_, key))) = self.returns.peek().filter(|Reverse((return_time, _))| *return_time <= now)
        {
            self.returns.pop();
            self.hosts[key].end_ejection(now);
            self.clusters[self.identities[key].cluster].ejected_count -= 1;
        }
        if self.interval_end <= now {
            self.detect_rate_outliers();
            self.enforce_detections(now, started);
        }
    }

    fn status(&self, key: usize, _now: Time) -> Status {
        let host = &self.hosts[key];
        let evidence = host.describe_evidence(self.rule);
        match host.ejection {
            Some(_) if self.get_cluster(key).is_in_panic(self.rule) => Status::allowed(format!(
                "{evidence} Under {}% of the hosts are healthy, so panic mode ignores the ejection.",
                self.rule.panic_threshold
            )),
            Some(ejection) => Status::blocked(Some(ejection.return_time - 1), evidence),
            None => Status::allowed(
                [evidence].into_iter().chain(self.describe_suppressed_blocks(key)).collect::<Vec<_>>().join(" "),
            ),
        }
    }

    fn describe_suppressed_blocks(&self, key: usize) -> Option<String> {
        let capped = Some(self.hosts[key].capped_ejections).filter(|capped| capped.count > 0)?;
        let (percent, host_count) = (self.rule.max_ejection_percent, self.get_cluster(key).get_host_count(self.rule));
        let limit = match (u64::from(percent) * host_count / 100).max(self.rule.always_ejects_one_host.into()) {
            0 => format!("no host can ever be ejected; one needs at least {}%", 100_u64.div_ceil(host_count)),
            count => format!("only {} can be ejected at once", format_count_with_noun(count, "host")),
        };
        Some(format!(
            "Envoy's cap stopped {} of the host, the latest at {}: with `max_ejection_percent` {percent} and {}, {limit}.",
            format_count_with_noun(capped.count, "ejection"),
            format_datetime(capped.latest_time),
            format_count_with_noun(host_count, "host")
        ))
    }

    /// No key is [idle](RuleState::is_idle), because each counts towards the size of its cluster.
    fn save(&self, keys: &[usize]) -> Option<Vec<u8>> {
        Some(serialize_state(&(self.interval_end, Vec::from_iter(keys.iter().map(|key| &self.hosts[*key])))))
    }

    fn restore(&mut self, saved: &[u8]) -> Result<()> {
        let (interval_end, hosts): (Time, Vec<Host>) = deserialize_state(saved)?;
        self.interval_end = interval_end;
        for (key, host) in (0..self.hosts.len()).zip(hosts) {
            self.counted_keys.extend((host.interval_counts.call_count > 0).then_some(key));
            if let Some(ejection) = host.ejection {
                self.schedule_return(key, ejection.return_time);
            }
            self.hosts[key] = host;
        }
        Ok(())
    }
}
