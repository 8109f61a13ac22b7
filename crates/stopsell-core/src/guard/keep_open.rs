//! The `keep_open` guard: allows a blocked call if no other provider is available for its hotel.

use super::traits::{BlockedCall, BlocklistView, Guard, GuardConfig, GuardContext, GuardPartition, Verdict};
use super::{CallAnnotations, Decision, GuardSummary};
use crate::column_role::ColumnRole;
use crate::columns::{ColumnRegistry, ColumnUsage};
use crate::config::codes::INVALID_SETTING;
use crate::error::{Result, bail};
use crate::format::format_list;

pub(super) struct KeepOpen<'a> {
    /// The columns whose values another provider must serve.
    pub columns: &'a [String],
}

impl GuardConfig for KeepOpen<'_> {
    fn name(&self) -> &'static str {
        "keep_open"
    }

    fn validate(&self) -> Result<()> {
        if self.columns.iter().any(|column| ColumnRole::Provider.matches(column)) {
            bail!(
                INVALID_SETTING,
                "`keep_open` must not include `provider`: it lists what another provider must serve, such as `[hotel]`"
            );
        }
        Ok(())
    }

    fn describe(&self) -> String {
        match self.columns {
            [] => "keeps at least one provider available".to_owned(),
            columns => format!("keeps a provider available for each {}", format_list(columns, "and")),
        }
    }

    fn list_required_columns(&self) -> Vec<String> {
        self.columns.to_vec()
    }

    fn get_partition(&self) -> Option<GuardPartition> {
        Some(GuardPartition {
            columns: self.columns.to_vec(),
            reason: "`keep_open` depends on a hotel's other providers, and a rule depends on a provider's other hotels",
        })
    }

    fn get_hotel_columns(&self) -> Option<(Vec<String>, ColumnUsage)> {
        Some((self.columns.to_vec(), ColumnUsage::Decision))
    }

    fn start(&self, _context: &GuardContext<'_>, _columns: &mut ColumnRegistry) -> Box<dyn Guard> {
        Box::new(KeepOpenGuard)
    }
}

/// Its only state is the shared [`ProviderIndex`](super::provider_index::ProviderIndex).
struct KeepOpenGuard;

impl Guard for KeepOpenGuard {
    fn decide_call(
        &mut self,
        call: &BlockedCall<'_>,
        _key: Option<usize>,
        _annotations: &mut CallAnnotations,
    ) -> Option<Verdict> {
        (!call.has_alternative_provider).then(|| Verdict::allow(Decision::KeptOpen))
    }

    fn summarize_blocklist(&mut self, blocklist: &BlocklistView<'_>, summary: &mut GuardSummary) {
        if let Some(provider_index) = blocklist.provider_index {
            summary.sellers = provider_index.find_affected_sellers(blocklist.keys);
        }
    }
}
