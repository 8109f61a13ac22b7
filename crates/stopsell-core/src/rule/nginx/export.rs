//! Writes nginx rules as `upstream` blocks.

use super::config::NginxSpec;
use super::upstream::{FailureLimits, Server, Upstream};
use crate::column_role::ColumnRole;
use crate::filter::Filter;
use crate::rule::spec::{NativeConfig, RuleSpec};

/// The name of the block that is generated if no rule has one.
const DEFAULT_UPSTREAM_NAME: &str = "backend";

/// Rewrites the blocks of `rules` with their limits. If they have none, each of `providers` is a server.
pub(super) fn export_upstreams(rules: &[&RuleSpec], providers: &[String]) -> Option<NativeConfig> {
    let specs: Vec<&NginxSpec> = rules.iter().map(|rule| rule.get_config()).collect::<Option<_>>()?;
    let mut upstreams: Vec<Upstream> = Vec::new();
    for upstream in specs.iter().flat_map(|spec| spec.get_upstreams()) {
        if upstreams.iter().all(|listed| listed.name != upstream.name) {
            upstreams.push(upstream.clone());
        }
    }
    let header = if upstreams.is_empty() { "# The servers are all of the log's providers.\n" } else { "" };
    if upstreams.is_empty() {
        upstreams.push(build_upstream(providers, rules.iter().any(|rule| rule.wiring.instances.is_some()))?);
    }
    let format_upstream = |upstream: &Upstream| {
        upstream.format_block(|server| {
            let address = server.get_logged_address();
            let is_listed = |filter: &Option<Filter>| {
                let (_, values) = filter.as_ref()?.0.iter().find(|(column, _)| ColumnRole::Provider.matches(column))?;
                Some(values.contains(&address) || values.contains(&server.address))
            };
            let spec = rules.iter().zip(&specs).find(|(rule, spec)| {
                (spec.upstream.is_none() || spec.get_upstreams().contains(upstream))
                    && is_listed(&rule.wiring.only) != Some(false)
                    && is_listed(&rule.wiring.except) != Some(true)
            });
            // No rule blocks a server that every filter excludes.
            Some(spec.map_or(FailureLimits { max_fails: 0, ..server.limits }, |(_, spec)| spec.get_limits()))
        })
    };
    let text = header.to_owned() + &Vec::from_iter(upstreams.iter().map(format_upstream)).join("\n");
    Some(NativeConfig { program: "nginx", file_name: "best.nginx.conf", text })
}

/// A rule with no `instances` has one state, which in nginx takes a `zone`.
fn build_upstream(providers: &[String], has_instances: bool) -> Option<Upstream> {
    let build_server = |address: &String| Server {
        address: address.clone(),
        routing_parameters: Vec::new(),
        limits: FailureLimits::DEFAULT,
    };
    let zone = ["zone", DEFAULT_UPSTREAM_NAME, "1m"].map(String::from).into();
    (!providers.is_empty()).then(|| Upstream {
        name: DEFAULT_UPSTREAM_NAME.to_owned(),
        routing_directives: Vec::from_iter((!has_instances).then_some(zone)),
        servers: providers.iter().map(build_server).collect(),
    })
}
