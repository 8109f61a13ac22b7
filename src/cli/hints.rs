//! The flags that resolve an error. The library's messages name no flag, since Rust and Python callers have none.

use stopsell_core::diagnostic::Code;

/// Advice for each code, by name, printed as a `help:` line.
const HINTS: &[(&str, &str)] = &[
    ("ambiguous_rule_set", "choose one with --rule-set"),
    ("budget_without_sample", "pass --state, so that the job knows which keys it listed"),
    ("invalid_result_file", PROMISED_HINT),
    ("log_file_exists", "pass --force to overwrite it"),
    ("log_too_large", "run, compare and tune read a larger log in passes, within --max-memory"),
    ("missing_promised_metrics", PROMISED_HINT),
    ("missing_score_column", "name the column with --score"),
    ("output_conflict", "choose another path, or pass --force to overwrite"),
    ("shard_format_mismatch", "pass --state FILE to every call, and repeat the round while the merge exits 3"),
    ("shard_log_mismatch", "pass --presplit if each shard reads only its own part of the log"),
    ("stale_log", "to see the blocklist at an earlier time, pass --at"),
    ("state_after_list_time", "to see an earlier blocklist, omit --state"),
];
const PROMISED_HINT: &str = "--promised takes the result.json or tune.json of the deployed rule set";

pub fn find_hint(code: Code) -> Option<&'static str> {
    HINTS.iter().find(|(name, _)| *name == code.name()).map(|(_, hint)| *hint)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_hint_is_for_a_declared_code() {
        let hinted_count = Code::list_all().into_iter().filter_map(find_hint).count();
        assert_eq!(hinted_count, HINTS.len());
    }
}
