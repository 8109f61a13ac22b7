//! nginx `upstream` blocks: their servers, and the directives that a replay can accept.

use std::net::IpAddr;

use schemars::{Schema, json_schema};

use super::config::Seconds;
use super::syntax::{Directive, INVALID_NGINX_CONFIG, format_word, parse_directives};
use crate::config::codes::INVALID_SETTING;
use crate::config::{Scalar, scalar};
use crate::error::{Context, Error, Result, bail};
use crate::format::quote_text;
use crate::rule::breaker::UNSUPPORTED_BREAKER_PROPERTY;
use crate::units::SECOND;

/// These only select among the available servers or manage connections, and their effect is already in the log.
const ROUTING_DIRECTIVES: [&str; 14] = [
    "zone",
    "hash",
    "ip_hash",
    "least_conn",
    "least_time",
    "random",
    "sticky",
    "keepalive",
    "keepalive_requests",
    "keepalive_time",
    "keepalive_timeout",
    "ntlm",
    "resolver",
    "resolver_timeout",
];
const ROUTING_PARAMETERS: [&str; 7] = ["weight", "backup", "down", "drain", "resolve", "service", "route"];

/// The parameters of a `server` that decide when it is skipped.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct FailureLimits {
    pub max_fails: u32,
    pub fail_timeout: Seconds,
}

impl FailureLimits {
    pub const DEFAULT: Self = Self { max_fails: 1, fail_timeout: Seconds(10 * SECOND) };
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Server {
    pub address: String,
    pub routing_parameters: Vec<String>,
    pub limits: FailureLimits,
}

impl Server {
    fn from_arguments(arguments: &[String]) -> Result<Self> {
        let [address, parameters @ ..] = arguments else { bail!(INVALID_NGINX_CONFIG, "`server` needs an address") };
        let mut server =
            Self { address: address.clone(), routing_parameters: Vec::new(), limits: FailureLimits::DEFAULT };
        for parameter in parameters {
            match parameter.split_once('=').unwrap_or((parameter, "")) {
                ("max_fails", count) => {
                    server.limits.max_fails = count.parse::<u32>().context(INVALID_SETTING, quote_text(parameter))?
                }
                ("fail_timeout", duration) => server.limits.fail_timeout = Seconds::parse(duration)?,
                ("max_conns" | "slow_start", "0") => {}
                (name, _) if ROUTING_PARAMETERS.contains(&name) => server.routing_parameters.push(parameter.clone()),
                (name, _) => {
                    bail!(UNSUPPORTED_BREAKER_PROPERTY, "the server parameter {} cannot be replayed", quote_text(name))
                }
            }
        }
        Ok(server)
    }

    /// The server's `$upstream_addr`, if it is not a host name. nginx adds the default port.
    pub fn get_logged_address(&self) -> String {
        let has_no_port = self.address.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        format!("{}{}", self.address, if has_no_port { ":80" } else { "" })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Upstream {
    pub name: String,
    /// The words of each directive other than `server`.
    pub routing_directives: Vec<Vec<String>>,
    pub servers: Vec<Server>,
}

impl Upstream {
    pub fn from_directive(upstream: &Directive) -> Result<Self> {
        let name = upstream.arguments.first().cloned().unwrap_or_default();
        let mut parsed = Self { name, routing_directives: Vec::new(), servers: Vec::new() };
        for directive @ Directive { name, arguments, .. } in upstream.get_children() {
            if name == "server" {
                parsed.servers.push(Server::from_arguments(arguments).map_err(|error| directive.locate_error(error))?);
            } else if ROUTING_DIRECTIVES.contains(&name.as_str()) {
                parsed.routing_directives.push([std::slice::from_ref(name), arguments].concat());
            } else {
                let message = format!("the directive {} of an upstream cannot be replayed", quote_text(name));
                return Err(directive.locate_error(Error::from_code(UNSUPPORTED_BREAKER_PROPERTY, message)));
            }
        }
        if upstream.name != "upstream" || parsed.servers.is_empty() {
            return Err(upstream
                .locate_error(Error::from_code(INVALID_NGINX_CONFIG, "expected an `upstream` block with a `server`")));
        }
        Ok(parsed)
    }

    /// Whether nginx never skips its server. A host name is taken to have one address.
    pub fn has_lone_server(&self) -> bool {
        self.servers.len() == 1
    }

    /// Whether the workers share one state.
    pub fn has_zone(&self) -> bool {
        self.routing_directives.iter().any(|words| words[0] == "zone")
    }

    /// The block, with each server's parameters from `get_limits`, or none for `None`.
    pub fn format_block(&self, get_limits: impl Fn(&Server) -> Option<FailureLimits>) -> String {
        let format_words = |words: &[String]| Vec::from_iter(words.iter().map(|word| format_word(word))).join(" ");
        let format_server = |server: &Server| {
            let words = [std::slice::from_ref(&server.address), &server.routing_parameters].concat();
            let limits = get_limits(server).map_or_default(|FailureLimits { max_fails, fail_timeout }| {
                format!(" max_fails={max_fails} fail_timeout={fail_timeout}")
            });
            format!("server {}{limits}", format_words(&words))
        };
        let lines = self
            .routing_directives
            .iter()
            .map(|words| format_words(words))
            .chain(self.servers.iter().map(format_server));
        format!(
            "upstream {} {{\n{}}}\n",
            format_word(&self.name),
            String::from_iter(lines.map(|line| format!("    {line};\n")))
        )
    }
}

/// One or more `upstream` blocks, as text.
#[derive(Debug, Clone, PartialEq)]
pub(in crate::rule) struct UpstreamBlocks(pub(super) Vec<Upstream>);

impl UpstreamBlocks {
    fn format_on_one_line(&self) -> String {
        let format_upstream = |upstream: &Upstream| {
            upstream.format_block(|server| Some(server.limits).filter(|limits| *limits != FailureLimits::DEFAULT))
        };
        let text = String::from_iter(self.0.iter().map(format_upstream));
        Vec::from_iter(text.lines().map(str::trim)).join(" ")
    }
}

impl Scalar for UpstreamBlocks {
    const NAME: &str = "NginxUpstream";

    fn parse(text: &str) -> Result<Self> {
        match &parse_directives(text)?[..] {
            [] => bail!(INVALID_NGINX_CONFIG, "expected an `upstream` block"),
            directives => directives.iter().map(Upstream::from_directive).collect::<Result<_>>().map(Self),
        }
    }

    fn build_schema() -> Schema {
        json_schema!({ "type": "string", "pattern": "upstream" })
    }
}
scalar!(UpstreamBlocks, |blocks| blocks.format_on_one_line());
