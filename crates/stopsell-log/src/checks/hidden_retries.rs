//! Rejects the log of a proxy that retried requests without logging the failed attempts.

use stopsell_core::declare_codes;
use stopsell_core::error::bail;
use stopsell_core::format::format_count_with_noun;

use super::{CheckContext, CheckResult};
use crate::preset::{DECISION_COLUMN, RETRIED_DECISION};

declare_codes! {
    /// The proxy retried some requests, and logged only their last attempts. The log therefore lacks most of the errors
    /// that a breaker would see. For Envoy, read the router's `upstream_log`. For HAProxy, log each attempt on the
    /// servers, or record a period with `retries 0`.
    pub HIDDEN_RETRIES = "hidden_retries";
}

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { log, source, .. } = context;
    if let Some(config) = &source.format_options.preset
        && let Ok(label_index) = log.find_label_index(DECISION_COLUMN)
    {
        let is_retried = |profile: &u32| log.get_label_value(*profile, label_index) == RETRIED_DECISION;
        let retried_profiles = log.iter_profile_ids().filter(is_retried);
        let row_count: u64 = retried_profiles.map(|profile| log.row_statistics.count_profile_rows(profile)).sum();
        if row_count > 0 {
            bail!(
                HIDDEN_RETRIES,
                "{}: the log shows retries for {}, but not which providers failed or when, so it omits errors; {}",
                log.title,
                format_count_with_noun(row_count, "request"),
                config.preset.get_retry_advice()
            );
        }
    }
    Ok(None)
}
