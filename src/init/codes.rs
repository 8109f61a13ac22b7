//! The diagnostic codes of `init`.

stopsell_core::declare_codes! {
    /// `init` could not infer every required setting, and wrote nothing. The message lists each question with its own
    /// code and the option that answers it. Run `init` again with those options, or on a terminal, where it prompts.
    pub UNANSWERED_QUESTIONS = "unanswered_questions";
    /// `init` found several columns that could have a role, or none whose name matches it. Set the option that is named
    /// after the role to a column name, or to `none` if the role is optional.
    pub AMBIGUOUS_COLUMN_ROLE = "ambiguous_column_role";
    /// `init` found no hotel, revenue or latency column. These roles are optional. If the log has such a column, name
    /// it with the option `hotel`, `revenue` or `latency`.
    pub UNASSIGNED_COLUMN_ROLE = "unassigned_column_role";
    /// The latency column holds plain numbers, and `init` cannot infer their unit from its name. Set the option
    /// `latency_unit`, or set `latency` to `none`.
    pub AMBIGUOUS_LATENCY_UNIT = "ambiguous_latency_unit";
    /// Some errors have an empty latency, as timeouts often do, and the calls that returned do not indicate how long
    /// those took. Set the option `latency_default` to their duration, or set `latency` to `none`.
    pub UNKNOWN_ERROR_LATENCY = "unknown_error_latency";
    /// `init` cannot tell whether the proxy retries requests without logging the failed attempts, as Envoy's access log
    /// does. Set the option `retries` to `none` if it does not retry, or to `logged` for the router's `upstream_log`.
    pub UNKNOWN_RETRIES = "unknown_retries";
    /// More than one stage has non-zero amounts, so `init` cannot distinguish revenue from quoted prices. Set the
    /// option `earns` to `COLUMN=VALUE` for each stage that earns revenue, or to `all`.
    pub AMBIGUOUS_REVENUE_STAGE = "ambiguous_revenue_stage";
    /// `init` cannot infer whether an outcome value is a success or an error. List the value in the option `success`,
    /// `error` or `ignore`.
    pub UNCLASSIFIED_OUTCOME = "unclassified_outcome";
    /// `init` classified no value of the outcome column as a success. List the successful values in the option
    /// `success`, or select another column with `outcome`.
    pub NO_SUCCESS_OUTCOME = "no_success_outcome";
    /// The outcome column has more than 100,000 distinct values, even with ids masked, so `init` cannot classify them.
    /// Select another column with the option `outcome`.
    pub TOO_MANY_OUTCOME_VALUES = "too_many_outcome_values";
    /// A file that `init` would write already exists, and `init` never overwrites a file. Remove the file, or choose
    /// another name for the scenario.
    pub DRAFT_FILE_EXISTS = "draft_file_exists";
    /// A file that `init` would write is inside the log's directory or matches its glob, so later runs would read it as
    /// data. Run `init` from a directory outside the log.
    pub DRAFT_INSIDE_LOG = "draft_inside_log";
    /// The name of the revenue column contains `cents`, `minor`, `micros` or `pence`. Amounts are not converted, so
    /// give `economics.error_cost` in the same unit.
    pub MINOR_CURRENCY_UNIT = "minor_currency_unit";
    /// `init` found rows that equal an earlier row in every column. Each counts as a transaction. If they are
    /// duplicates, set `log.id` to a column that identifies a transaction.
    pub IDENTICAL_ROWS = "identical_rows";
}
