//! Reconstructs the attempts that a proxy's own breaker prevented.
//!
//! A proxy does not drop the traffic of a blocked server: it sends it to the others of its group, and fails a request
//! only if none is left. So no request is missing from the log. Instead, the blocked server's usual share of the
//! requests is sent back to it, and a request that had no server gets one. After an imputed error, the proxy retries as
//! often as it does after recorded ones.

use std::collections::BTreeMap;

use foldhash::HashMap;
use rand::RngExt;
use rand::seq::IndexedRandom;
use stopsell_core::units::{SECOND, Time};
use stopsell_log::preset::UPSTREAM_COLUMN;
use stopsell_log::store::{ImputedIdentity, Log, Row};

use super::live_blocks::RuleBlocks;
use super::row_imputer::RowImputer;
use super::sessions::SessionLinks;

/// A provider in one group.
struct Server {
    /// A recorded call, for its labels.
    call: Row,
    first_time: Time,
    /// The time of its last call, or the end of its last block.
    last_time: Time,
    /// Its first attempts per second, while no server of the group was blocked.
    weight: f64,
}

/// The servers that can replace each other, and their requests in time order.
#[derive(Default)]
struct ServerGroup {
    servers: Vec<Server>,
    /// The row index of each request's first attempt.
    first_indices: Vec<usize>,
}

/// A request that may have gone to another server without the live rule.
#[derive(Default)]
pub struct ReroutedRequest {
    group_index: usize,
    /// The row index of its first attempt. `None` if no server was left from the start.
    first_index: Option<usize>,
    /// The row which records that no server was left.
    blocked_call: Option<Row>,
    /// The index of each blocked server, and the probability that the first attempt would have gone there.
    diversions: Vec<(usize, f64)>,
}

pub struct Rerouting<'a> {
    log: &'a Log,
    groups: Vec<ServerGroup>,
    pub requests: Vec<ReroutedRequest>,
    /// For the nth attempt of a request, the counts of errors that were retried, and of all errors.
    retry_counts: Vec<(u64, u64)>,
}

impl ServerGroup {
    fn list_present_servers(&self, time: Time) -> Vec<usize> {
        let is_present =
            |index: &usize| (self.servers[*index].first_time..=self.servers[*index].last_time).contains(&time);
        (0..self.servers.len()).filter(is_present).collect()
    }

    /// The positions in `first_indices` of the requests with `start < time <= end`.
    fn find_requests(&self, log: &Log, start: Time, end: Time) -> std::ops::Range<usize> {
        let count_through = |time| self.first_indices.partition_point(|index| log.rows[*index].time <= time);
        count_through(start)..count_through(end)
    }
}

impl<'a> Rerouting<'a> {
    /// `rules` has the blocks of the live rules, if the scenario names them.
    pub fn from_log(log: &'a Log, sessions: &SessionLinks<'_>, rules: &[RuleBlocks]) -> Self {
        let upstream_label = log.find_label_index(UPSTREAM_COLUMN).ok();
        let get_group_key = |row: &Row| {
            (upstream_label.map(|label| log.get_label_code(row.profile(), label)), sessions.get_hotel(row.profile()))
        };
        let mut blocked_calls: HashMap<u64, Row> =
            log.blocked_rows.iter().filter_map(|call| Some((log.get_search_hash(call)?, *call))).collect();
        let mut rerouting = Self { log, groups: Vec::new(), requests: Vec::new(), retry_counts: Vec::new() };
        // Groups and servers are numbered by first occurrence, because label codes depend on the order of the input.
        let (mut group_indices, mut server_indices) = (HashMap::default(), HashMap::default());
        let mut requests = BTreeMap::<usize, ReroutedRequest>::new();
        for (row_index, row) in log.rows.iter().enumerate() {
            let group_index = *group_indices.entry(get_group_key(row)).or_insert_with(|| {
                rerouting.groups.push(ServerGroup::default());
                rerouting.groups.len() - 1
            });
            let group = &mut rerouting.groups[group_index];
            let server_index = *server_indices.entry((group_index, sessions.get_provider(row))).or_insert_with(|| {
                group.servers.push(Server { call: *row, first_time: row.time, last_time: row.time, weight: 0.0 });
                group.servers.len() - 1
            });
            group.servers[server_index].last_time = row.time;
            if iter_attempts(log, sessions, row_index).next() == Some(row_index) {
                group.first_indices.push(row_index);
                let blocked_call = log.get_search_hash(row).and_then(|hash| blocked_calls.remove(&hash));
                rerouting.count_retries(sessions, row_index, blocked_call.is_some());
                if blocked_call.is_some() {
                    let first_index = Some(row_index);
                    requests.insert(
                        row_index,
                        ReroutedRequest { group_index, first_index, blocked_call, ..<_>::default() },
                    );
                }
            }
        }
        for (group_index, group) in rerouting.groups.iter_mut().enumerate() {
            let find_server =
                |row_index: usize| server_indices[&(group_index, sessions.get_provider(&log.rows[row_index]))];
            for (row_index, diversion) in list_diversions(log, group, rules, find_server) {
                let create_request = || ReroutedRequest { group_index, first_index: Some(row_index), ..<_>::default() };
                requests.entry(row_index).or_insert_with(create_request).diversions.push(diversion);
            }
        }
        rerouting.requests.extend(requests.into_values());
        // A group with no recorded attempt has no server to impute.
        let has_no_attempt =
            |call: &&Row| log.get_search_hash(call).is_none_or(|hash| blocked_calls.contains_key(&hash));
        rerouting.requests.extend(log.blocked_rows.iter().filter(has_no_attempt).filter_map(|call| {
            let group_index = *group_indices.get(&get_group_key(call))?;
            Some(ReroutedRequest { group_index, blocked_call: Some(*call), ..<_>::default() })
        }));
        rerouting
    }

    fn count_retries(&mut self, sessions: &SessionLinks<'_>, first_index: usize, ends_blocked: bool) {
        let mut attempts = iter_attempts(self.log, sessions, first_index).enumerate().peekable();
        while let Some((attempt_index, row_index)) = attempts.next() {
            if self.log.rows[row_index].is_error() {
                self.retry_counts.resize(self.retry_counts.len().max(attempt_index + 1), (0, 0));
                let (retried_count, error_count) = &mut self.retry_counts[attempt_index];
                *retried_count += u64::from(ends_blocked || attempts.peek().is_some());
                *error_count += 1;
            }
        }
    }

    /// A call that is typical of the request's imputed attempts, and its time.
    pub fn get_typical_call(&self, request: &ReroutedRequest) -> (Row, Time) {
        let server_index = request.diversions.first().map_or(0, |(server_index, _)| *server_index);
        (self.groups[request.group_index].servers[server_index].call, self.get_first_row(request).time)
    }

    fn get_first_row(&self, request: &ReroutedRequest) -> Row {
        let first_row = request.first_index.map(|index| self.log.rows[index]).or(request.blocked_call);
        first_row.expect("a request has an attempt or a blocked call")
    }

    pub fn impute_request(&self, imputer: &mut RowImputer<'_>, sessions: &SessionLinks<'_>, request: &ReroutedRequest) {
        let (log, group) = (self.log, &self.groups[request.group_index]);
        let first_row = self.get_first_row(request);
        let identity = ImputedIdentity::New {
            session_hash: log.get_session_hash(&first_row).unwrap_or(0),
            search_hash: log.get_search_hash(&first_row).unwrap_or(0),
        };
        // Returns whether the attempt fails and is retried.
        let add_attempt = |imputer: &mut RowImputer<'_>, server_index: usize, time: Time, attempt_index: usize| {
            let is_error = imputer.add_row(&group.servers[server_index].call, time, identity, true);
            if let Some(imputed) = imputer.rows.last_mut().filter(|_| first_row.amount() != 0) {
                imputed.price = first_row;
            }
            let (retried_count, error_count) = self.retry_counts.get(attempt_index).copied().unwrap_or_default();
            is_error && imputer.rng.random::<f64>() * (error_count as f64) < retried_count as f64
        };
        let recorded_indices =
            Vec::from_iter(request.first_index.into_iter().flat_map(|index| iter_attempts(log, sessions, index)));
        let mut tried_providers =
            Vec::from_iter(recorded_indices.iter().map(|index| sessions.get_provider(&log.rows[*index])));

        let mut remainder = imputer.rng.random::<f64>();
        let diversion = request.diversions.iter().find(|(_, probability)| {
            remainder -= probability;
            remainder < 0.0
        });
        if let Some(&(server_index, _)) = diversion {
            // The recorded attempts are kept as its retries, so it must precede them.
            if !add_attempt(imputer, server_index, first_row.time - 1, 0) {
                return imputer.replaced_indices.extend(recorded_indices.iter().map(|index| *index as u32));
            }
            tried_providers.push(sessions.get_provider(&group.servers[server_index].call));
        }

        let Some(Row { mut time, .. }) = request.blocked_call else { return };
        let mut candidates = group.list_present_servers(time);
        if candidates.is_empty() {
            candidates.extend(0..group.servers.len());
        }
        loop {
            candidates.retain(|index| !tried_providers.contains(&sessions.get_provider(&group.servers[*index].call)));
            let Ok(&server_index) = candidates.choose_weighted(&mut imputer.rng, |index| group.servers[*index].weight)
            else {
                return;
            };
            if !add_attempt(imputer, server_index, time, tried_providers.len()) {
                return;
            }
            tried_providers.push(sessions.get_provider(&group.servers[server_index].call));
            time += imputer.rows.last().map_or(0, |imputed| log.latency.get_for_row(&imputed.outcome));
        }
    }
}

/// The row indices of the attempts of the request that contains `row_index`, in order.
fn iter_attempts(log: &Log, sessions: &SessionLinks<'_>, row_index: usize) -> impl Iterator<Item = usize> {
    let search_hash = log.get_search_hash(&log.rows[row_index]);
    sessions.iter_journey_rows(row_index).filter(move |index| log.get_search_hash(&log.rows[*index]) == search_hash)
}

/// Sets the weights of the servers. Returns, for each request during a block, its row index, the blocked server and the
/// probability that it would have gone there.
fn list_diversions(
    log: &Log,
    group: &mut ServerGroup,
    rules: &[RuleBlocks],
    find_server: impl Fn(usize) -> usize,
) -> Vec<(usize, (usize, f64))> {
    // Keeps a backup server, which has no traffic while the others are up, available as a last resort.
    const PRIOR_REQUEST_COUNT: f64 = 0.01;
    let mut blocks = Vec::new();
    let mut is_during_block = vec![false; group.first_indices.len()];
    for server_index in 0..group.servers.len() {
        for rule in rules {
            let key = rule.groups.keys.get_key(group.servers[server_index].call.profile());
            for interval in key.map_or(&[][..], |key| rule.get_key_intervals(key)) {
                let positions = group.find_requests(log, interval.start, interval.end);
                is_during_block[positions.clone()].fill(true);
                blocks.push((server_index, interval.start, positions));
                group.servers[server_index].last_time = group.servers[server_index].last_time.max(interval.end);
            }
        }
    }
    for (row_index, _) in group.first_indices.iter().zip(is_during_block).filter(|(_, is_blocked)| !is_blocked) {
        group.servers[find_server(*row_index)].weight += 1.0;
    }
    for server in &mut group.servers {
        let seconds = (server.last_time - server.first_time + SECOND) as f64 / SECOND as f64;
        server.weight = (server.weight + PRIOR_REQUEST_COUNT) / seconds;
    }

    let mut diversions = Vec::new();
    for (server_index, start, positions) in blocks {
        let other_servers = group.list_present_servers(start).into_iter().filter(|index| *index != server_index);
        let weight = group.servers[server_index].weight;
        let usual_share = weight / (weight + other_servers.map(|index| group.servers[index].weight).sum::<f64>());
        // The server keeps some traffic if only some instances of the proxy block it.
        let row_indices = group.first_indices[positions].iter().copied();
        let recorded_count = row_indices.clone().filter(|index| find_server(*index) == server_index).count();
        let missing_count = usual_share * row_indices.len() as f64 - recorded_count as f64;
        // A recorded error stays where it is, so that the live rule starts the same blocks in the completed log.
        let movable_indices =
            row_indices.filter(|index| find_server(*index) != server_index && !log.rows[*index].is_error());
        let probability = missing_count / movable_indices.clone().count() as f64;
        diversions
            .extend(movable_indices.filter(|_| missing_count > 0.0).map(|index| (index, (server_index, probability))));
    }
    diversions
}
