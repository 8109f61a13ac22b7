//! Notes that incidents are omitted, because one provider's rows were in several shards.

use stopsell_core::declare_codes;
use stopsell_core::diagnostic::Diagnostic;

use super::ResultContext;

declare_codes! {
    /// Incident detection needs all the rows of a provider in one shard, and this log was split otherwise, so the
    /// result has no incidents. The other metrics are unaffected. Split the log by provider only.
    SPLIT_PROVIDER = "split_provider";
}

pub fn check(context: &ResultContext<'_>) -> Vec<Diagnostic> {
    let message = "Incidents are omitted, because one provider's rows are in several shards. To detect them, split the \
                   log by provider only.";
    Vec::from_iter(context.totals.has_split_provider.then(|| Diagnostic::note(SPLIT_PROVIDER, message)))
}
