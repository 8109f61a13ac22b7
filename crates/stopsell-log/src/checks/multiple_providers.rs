//! Rejects a provider cell that lists several attempts, as nginx logs a retried request: `10.0.0.1:80, 10.0.0.2:80`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use stopsell_core::column_role::ColumnRole;
use stopsell_core::declare_codes;
use stopsell_core::error::{Result, bail};
use stopsell_core::format::quote_text;

use super::{CheckContext, CheckResult};
use crate::attempt_list::{MULTIPLE_ATTEMPTS_REASON, is_socket_address, split_attempts};
use crate::store::Log;

declare_codes! {
    /// A cell of the provider column lists several network addresses, or several providers that also occur alone, as a
    /// proxy logs a retried request. A row must be one attempt. Export a row for each attempt, or exclude such rows
    /// with `log.except`.
    pub MULTIPLE_PROVIDERS = "multiple_providers";
}

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { log, source, .. } = context;
    if let Some(cell) = find_provider_lists(log)?.first() {
        bail!(
            MULTIPLE_PROVIDERS,
            "{}: column {}: {} {MULTIPLE_ATTEMPTS_REASON}, or exclude such rows with `log.except`",
            log.title,
            quote_text(&source.provider),
            quote_text(cell)
        );
    }
    Ok(None)
}

/// The values of the provider column that list several providers.
pub fn find_provider_lists(log: &Log) -> Result<BTreeSet<&str>> {
    let label_index = log.find_label_index(ColumnRole::Provider.name())?;
    let providers = &log.labels[label_index].values;
    let is_provider =
        |text: &str| is_address(text) || !text.is_empty() && providers.find_code(text.as_bytes()).is_some();
    let is_provider_list = |cell: &&str| {
        let attempts = split_attempts(cell);
        attempts.len() > 1 && attempts.into_iter().all(is_provider)
    };
    Ok(log.list_replayed_values(label_index).into_iter().filter(is_provider_list).collect())
}

/// Whether `text` is an IP address, a Unix socket, or `host:port`.
fn is_address(text: &str) -> bool {
    text.parse::<IpAddr>().is_ok() || is_socket_address(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    #[test]
    fn list_is_rejected_if_every_item_is_a_provider_or_address() {
        let get_error_code = |row| TestLog::new("provider,status", ["a,ok", "b,ok", row]).get_error_code();
        assert_eq!(get_error_code("\"a, b\",ok"), Some(MULTIPLE_PROVIDERS));
        assert_eq!(get_error_code("\"a, backend:80\",ok"), Some(MULTIPLE_PROVIDERS));
        assert_eq!(get_error_code("\"a, Inc.\",ok"), None);
    }
}
