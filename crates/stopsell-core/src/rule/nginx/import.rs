//! Imports an nginx configuration as a rule set, with one rule for each group of servers that have equal settings.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::config::NginxSpec;
use super::syntax::{Directive, INVALID_NGINX_CONFIG, parse_directives};
use super::upstream::{FailureLimits, Upstream, UpstreamBlocks};
use crate::config::{Node, serialize_spec};
use crate::error::{Error, Result, bail};
use crate::format::quote_text;
use crate::rule::breaker::UNSUPPORTED_BREAKER_PROPERTY;
use crate::rule::spec::Scope;

const DEFAULT_RETRY_CONDITIONS: [&str; 2] = ["error", "timeout"];
/// The prefixes of the `_pass` and `_next_upstream` directives.
const PROXY_MODULES: [&str; 5] = ["proxy", "grpc", "fastcgi", "uwsgi", "scgi"];

/// The settings that determine a server's decisions.
#[derive(PartialEq)]
struct ServerSettings {
    limits: FailureLimits,
    retry_conditions: Option<Vec<String>>,
    instance_count: Option<u32>,
    is_lone: bool,
}

struct ServerGroup {
    settings: ServerSettings,
    upstreams: Vec<Upstream>,
    addresses: Vec<String>,
}

/// `None` for a file that is not named `.conf`, and in which no line starts an `upstream` block.
pub(super) fn import_config_file(path: &Path, text: &str) -> Result<Option<Node>> {
    let has_upstream = text.lines().any(|line| line.split_whitespace().next() == Some("upstream"));
    if !has_upstream && path.extension().is_none_or(|extension| extension != "conf") {
        return Ok(None);
    }
    let directives = parse_directives(text)?;
    let groups = group_servers(&directives)?;
    if groups.is_empty() {
        bail!(INVALID_NGINX_CONFIG, "the file has no `upstream` block");
    }
    let is_filtered = groups.len() > 1;
    let rules = Vec::from_iter(groups.into_iter().map(|group| group.into_rule_json(is_filtered)));
    Ok(Some(Node::from_json(&json!({ "rules": rules })).with_key_path(&path.display().to_string())))
}

impl ServerGroup {
    fn into_rule_json(self, is_filtered: bool) -> Value {
        let Self { settings, upstreams, addresses } = self;
        let upstream = Some(UpstreamBlocks(upstreams));
        let spec = NginxSpec { proxy_next_upstream: settings.retry_conditions, upstream, ..NginxSpec::default() };
        serialize_spec(&json!({
            "scope": Scope::PROVIDER,
            "nginx": spec.with_limits(settings.limits),
            "only": is_filtered.then(|| json!({ "provider": addresses })),
            "instances": settings.instance_count,
        }))
    }
}

fn group_servers(directives: &[Directive]) -> Result<Vec<ServerGroup>> {
    let mut summary = ConfigSummary::default();
    summary.visit_block(directives, &[]);
    let mut groups: Vec<ServerGroup> = Vec::new();
    for directive in &summary.upstreams {
        let upstream = Upstream::from_directive(directive)?;
        let retry_conditions =
            summary.find_retry_conditions(&upstream.name).map_err(|error| directive.locate_error(error))?;
        let is_lone = upstream.has_lone_server();
        let instance_count = if upstream.has_zone() || is_lone { None } else { summary.get_worker_count()? };
        for server in &upstream.servers {
            let retry_conditions = retry_conditions.clone();
            let settings = ServerSettings { limits: server.limits, retry_conditions, instance_count, is_lone };
            let group = match groups.iter().position(|group| group.settings == settings) {
                Some(index) => &mut groups[index],
                None => groups.push_mut(ServerGroup { settings, upstreams: Vec::new(), addresses: Vec::new() }),
            };
            group.addresses.push(server.get_logged_address());
            if group.upstreams.last().is_none_or(|last| last.name != upstream.name) {
                group.upstreams.push(upstream.clone());
            }
        }
    }
    Ok(groups)
}

/// The directives of a whole configuration that affect passive health checks.
#[derive(Default)]
struct ConfigSummary<'a> {
    upstreams: Vec<&'a Directive>,
    worker_processes: Option<&'a Directive>,
    /// The upstream name of each `proxy_pass`, with the `proxy_next_upstream` in effect there.
    proxy_targets: Vec<(&'a str, Option<&'a Directive>)>,
}

impl<'a> ConfigSummary<'a> {
    /// `inherited` has the `_next_upstream` directives of the enclosing blocks, outermost first.
    fn visit_block(&mut self, directives: &'a [Directive], inherited: &[&'a Directive]) {
        let mut retry_directives = inherited.to_vec();
        retry_directives.extend(directives.iter().filter(|directive| directive.name.ends_with("_next_upstream")));
        for directive in directives {
            match directive.name.as_str() {
                "upstream" if directive.block.is_some() => self.upstreams.push(directive),
                "worker_processes" => self.worker_processes = Some(directive),
                // TCP and UDP proxies write no access log with statuses.
                "stream" => {}
                name if let Some(module) =
                    name.strip_suffix("_pass").filter(|module| PROXY_MODULES.contains(module)) =>
                {
                    let url = directive.arguments.first().map_or("", String::as_str);
                    let target = url.split_once("://").map_or(url, |(_, target)| target);
                    let retry_directive = retry_directives.iter().rfind(|directive| directive.name.starts_with(module));
                    self.proxy_targets
                        .push((target.split(['/', '$']).next().unwrap_or(target), retry_directive.copied()));
                }
                _ => self.visit_block(directive.get_children(), &retry_directives),
            }
        }
        // A fragment can have the directive with no `proxy_pass`.
        if let (true, Some(directive)) =
            (self.proxy_targets.is_empty() && inherited.is_empty(), retry_directives.last())
        {
            self.proxy_targets.push(("", Some(directive)));
        }
    }

    /// `None` if nothing in the file proxies to the upstream. An empty target is a variable, which may name any.
    fn find_retry_conditions(&self, upstream_name: &str) -> Result<Option<Vec<String>>> {
        let has_named_target = self.proxy_targets.iter().any(|(target, _)| *target == upstream_name);
        let expected_target = if has_named_target { upstream_name } else { "" };
        let condition_lists =
            self.proxy_targets.iter().filter(|(target, _)| *target == expected_target).map(|(_, directive)| {
                directive
                    .map_or(DEFAULT_RETRY_CONDITIONS.map(String::from).into(), |directive| directive.arguments.clone())
            });
        let condition_lists: Vec<Vec<String>> = condition_lists.collect();
        let select_statuses = |conditions: &Vec<String>| {
            BTreeSet::from_iter(conditions.iter().filter(|condition| condition.starts_with("http_")).cloned())
        };
        if BTreeSet::from_iter(condition_lists.iter().map(select_statuses)).len() > 1 {
            bail!(
                UNSUPPORTED_BREAKER_PROPERTY,
                "`proxy_next_upstream` cannot be replayed: it lists different statuses in the locations that use {}",
                quote_text(upstream_name)
            );
        }
        Ok(condition_lists.into_iter().next())
    }

    /// `None` for one worker.
    fn get_worker_count(&self) -> Result<Option<u32>> {
        let Some(directive) = self.worker_processes else { return Ok(None) };
        match directive.arguments.first().and_then(|count| count.parse().ok()) {
            Some(count) => Ok(Some(count).filter(|count| *count > 1)),
            None => {
                let message = "`worker_processes` must be a number, because each worker has its own state of an upstream \
                               with no `zone`; write the number of workers that production runs";
                Err(directive.locate_error(Error::from_code(UNSUPPORTED_BREAKER_PROPERTY, message)))
            }
        }
    }
}
