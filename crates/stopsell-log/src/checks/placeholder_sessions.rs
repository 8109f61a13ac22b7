//! Finds a session id that many customers share, such as `0` or `anonymous`. The forecast would treat them as one
//! customer. An id whose rows [`SESSION_TIMEOUT`] splits into visits, such as an agency's, is no finding.

use std::collections::BTreeSet;

use foldhash::HashMap;
use stopsell_core::declare_codes;
use stopsell_core::error::Result;
use stopsell_core::format::{format_truncated_list, quote_text};
use stopsell_core::parse::hash_session;
use stopsell_core::units::{DAY, Span, Time};

use super::{CheckContext, CheckResult};
use crate::input::InputBatch;
use crate::progress::Silent;
use crate::store::{Finding, Log, Reading, SESSION_TIMEOUT};

declare_codes! {
    /// A value of `log.session` is active for more than a day with no gap of over 30 minutes, so it is not one customer's
    /// visit, and its rows are read as having no session. To confirm that, list it under `log.missing`. To keep the
    /// session, allow this code.
    PLACEHOLDER_SESSION = "placeholder_session";
}

/// No person is active for longer without a pause.
const MAX_VISIT_DURATION: Span = DAY;

pub(super) fn check(context: &CheckContext<'_>) -> CheckResult {
    let CheckContext { log, source, .. } = context;
    let Some(column) = &source.session else { return Ok(None) };
    // An id with too few rows to be sampled twice cannot change the results.
    let mut sampled_ranges = HashMap::<u64, [Time; 2]>::default();
    for sampled in &context.chunks.summarize_rows()?.sample {
        let Some(hash) = sampled.session_hash else { continue };
        sampled_ranges.entry(hash).or_insert([sampled.row.time; 2])[1] = sampled.row.time;
    }
    let long_lived_ids = sampled_ranges.into_iter().filter(|(_, [first, last])| last - first > MAX_VISIT_DURATION);
    // The first and the latest time of each such id's current visit.
    let mut visits = HashMap::from_iter(long_lived_ids.map(|(hash, _)| (hash, None::<[Time; 2]>)));
    let mut hashes = BTreeSet::new();
    if !visits.is_empty() {
        context.visit_chunks(|log, _| {
            for (hash, time) in log.rows.iter().filter_map(|row| Some((log.get_session_hash(row)?, row.time))) {
                let Some(visit) = visits.get_mut(&hash) else { continue };
                let start = visit.filter(|[_, latest]| time - latest <= SESSION_TIMEOUT).map_or(time, |visit| visit[0]);
                *visit = Some([start, time]);
                hashes.extend((time - start > MAX_VISIT_DURATION).then_some(hash));
            }
        })?;
    }
    if hashes.is_empty() {
        return Ok(None);
    }
    let message = format!(
        "{}: column {}: the session {} is active for more than a day without a pause, so it is not one \
         customer's visit; list it under `log.missing`",
        log.title,
        quote_text(column),
        format_truncated_list(read_session_ids(log, column, &hashes)?)
    );
    Ok(Some(Finding::with_reading(PLACEHOLDER_SESSION, message, Reading::MissingSessions(Vec::from_iter(hashes)))))
}

/// The session ids that have these `hashes`. The log stores only hashes, so this scans the column again.
fn read_session_ids(log: &Log, column: &str, hashes: &BTreeSet<u64>) -> Result<BTreeSet<String>> {
    let find_in_batch = |(): &mut (), batch: &InputBatch<'_>| {
        let cells = batch.get_text(0)?;
        let matching = cells.iter().filter(|cell| hash_session(cell).is_some_and(|hash| hashes.contains(&hash)));
        Ok(matching.map(|cell| cell.trim().to_owned()).collect::<BTreeSet<_>>())
    };
    let mut session_ids = BTreeSet::new();
    let collect = |batch_ids| {
        session_ids.extend(batch_ids);
        Ok(())
    };
    log.input.scan(&[column.to_owned()], &Silent, || (), find_in_batch, collect)?;
    Ok(session_ids)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_support::TestLog;

    /// 60 rows of one id, `interval_seconds` apart.
    fn create_log(interval_seconds: usize) -> TestLog {
        let rows = (0..).step_by(interval_seconds).zip(["a,ok,guest"; 60]);
        let mut log = TestLog::with_seconds("provider,status,session", rows);
        log.source.session = Some("session".to_owned());
        log
    }

    #[test]
    fn only_an_id_that_never_pauses_is_cleared() {
        assert_eq!(create_log(1_801).list_finding_codes(), []);
        let mut log = create_log(1_800);
        assert_eq!(log.list_finding_codes(), [PLACEHOLDER_SESSION]);
        assert!(log.read().unwrap().session_hashes.unwrap().iter().all(|hash| *hash == 0));
        log.source.missing_values = vec!["guest".to_owned()];
        assert_eq!(log.list_finding_codes(), []);
    }
}
