//! Matches the words of a column's name against the keywords of each role.

use stopsell_core::format::split_identifier;

use super::roles::InitRole;

/// The keywords of a role. Each string is a space-separated word list.
struct RoleKeywords {
    /// In descending order of confidence. Keywords in one group rank equally.
    groups: &'static [&'static str],
    /// Words that disqualify a column, whatever else its name contains.
    excluded_words: &'static str,
}

const NON_KEY_WORDS: &str = "status error latency time ms price amount cost country city type stars rating \
    count reference ref confirmation response";
/// Words that do not count as extra words in a name.
const STOP_WORDS: &str = "id code at is utc";
/// The name of a count column consists of these words only: `retry_count` does not count transactions.
const COUNT_WORDS: &str =
    "count counts cnt calls requests request transactions hits attempts n num number of total doc";
const ERROR_COUNT_WORDS: &str = "errors error failures failure failed fails";
/// The name of a search id column consists of these words only: `search_type` and `search_term` are not ids.
const SEARCH_ID_WORDS: &str = "search searchid id uuid guid key token ref reference request";
const LATENCY_PREFIX_WORDS: &str = "request processing total service upstream call";
/// `total` and `value` denote money only in a name that consists of these words, so not in `total_tokens`.
const MONEY_WORDS: &str = "total value booking order gross net grand paid sale transaction usd eur gbp";

fn get_role_keywords(role: InitRole) -> RoleKeywords {
    match role {
        InitRole::Time => RoleKeywords {
            groups: &[],
            excluded_words: "checkin checkout check arrival departure stay pickup pick dropoff drop delivery appointment \
                scheduled due updated modified end ended finished completed cancelled id birth expiry expires",
        },
        InitRole::Outcome => RoleKeywords {
            groups: &[
                "outcome status result conclusion success succeeded successful ok failed",
                "state error failure responsecode",
                "message reason",
            ],
            excluded_words: "cancellation cancel refund fraud loyalty member time count tokens bytes size length",
        },
        InitRole::Provider => RoleKeywords {
            groups: &[
                "provider supplier wholesaler bedbank",
                "vendor carrier airline psp gateway acquirer processor upstream backend connector",
                "server target",
            ],
            excluded_words: NON_KEY_WORDS,
        },
        InitRole::Hotel => RoleKeywords { groups: &["hotel property accommodation"], excluded_words: NON_KEY_WORDS },
        InitRole::Revenue => RoleKeywords {
            groups: &["revenue", "amount gmv gbv sales price fare total value"],
            excluded_words: "tax fee discount refund refunded commission id count nights rooms guests time ms latency nightly \
                night per unit avg average daily adr tokens bytes",
        },
        InitRole::Latency => RoleKeywords {
            groups: &["latency duration elapsed took taken", "response exec rt"],
            excluded_words: "stay nights days code status size bytes session flags",
        },
        InitRole::EndTime => {
            RoleKeywords { groups: &["end ended finished completed"], excluded_words: "stay checkout" }
        }
        InitRole::Session => {
            RoleKeywords { groups: &["session visit journey"], excluded_words: "duration length count time type start" }
        }
        InitRole::Stage => RoleKeywords { groups: &["stage step phase funnel"], excluded_words: "count time" },
        InitRole::Count
        | InitRole::ErrorCount
        | InitRole::TimeOfDay
        | InitRole::Search
        | InitRole::Decision
        | InitRole::Id => RoleKeywords { groups: &[], excluded_words: "" },
    }
}

/// How well a column name matches a role. Lower is better.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct NameMatchRank {
    pub group_index: usize,
    /// Whether the name has words other than the group's keywords and stop words.
    pub has_extra_words: bool,
}

pub fn rank_column_name(role: InitRole, column: &str) -> Option<NameMatchRank> {
    let mut words = split_identifier(column);
    if let [.., second_last, last] = &words[..]
        && is_word_in_list(second_last, "response http")
        && last == "code"
        && role == InitRole::Outcome
    {
        words.splice(words.len() - 2.., ["responsecode".to_owned()]);
    }
    let has_only_words = |lists: &[&str]| words.iter().all(|word| lists.iter().any(|list| is_word_in_list(word, list)));
    let best_rank = Some(NameMatchRank { group_index: 0, has_extra_words: false });
    match role {
        InitRole::Count => {
            return best_rank.filter(|_| !words.is_empty() && has_only_words(&[COUNT_WORDS]) && words != ["request"]);
        }
        InitRole::ErrorCount => {
            return best_rank.filter(|_| {
                has_any_word(&words, ERROR_COUNT_WORDS) && has_only_words(&[COUNT_WORDS, ERROR_COUNT_WORDS])
            });
        }
        InitRole::Search => {
            return best_rank.filter(|_| has_any_word(&words, "search searchid") && has_only_words(&[SEARCH_ID_WORDS]));
        }
        // Names such as nginx's `request_time` denote durations. The caller checks that the values agree.
        InitRole::Latency
            if let [prefix, suffix] = &words[..]
                && is_word_in_list(prefix, LATENCY_PREFIX_WORDS)
                && suffix == "time" =>
        {
            return Some(NameMatchRank { group_index: 1, has_extra_words: true });
        }
        InitRole::Revenue
            if !has_any_word(&words, "revenue amount gmv gbv sales price fare") && !has_only_words(&[MONEY_WORDS]) =>
        {
            return None;
        }
        _ => {}
    }
    let RoleKeywords { groups, excluded_words } = get_role_keywords(role);
    let matches_group = |word: &String, group: &str| {
        is_word_in_list(word, group) || word.strip_suffix("id").is_some_and(|stem| is_word_in_list(stem, group))
    };
    let group_index = groups.iter().position(|group| words.iter().any(|word| matches_group(word, group)))?;
    let has_extra_words =
        words.iter().any(|word| !matches_group(word, groups[group_index]) && !is_word_in_list(word, STOP_WORDS));
    (!has_any_word(&words, excluded_words)).then_some(NameMatchRank { group_index, has_extra_words })
}

pub fn has_excluded_word(role: InitRole, column: &str) -> bool {
    has_any_word(&split_identifier(column), get_role_keywords(role).excluded_words)
}

pub fn is_word_in_list(word: &str, word_list: &str) -> bool {
    word_list.split(' ').any(|listed_word| listed_word == word)
}

pub fn has_any_word(words: &[String], word_list: &str) -> bool {
    words.iter().any(|word| is_word_in_list(word, word_list))
}

/// Infers the unit of a latency column from its name, or from a `header` that identifies the program that wrote it.
pub fn infer_latency_unit(column: &str, header: &[String]) -> Option<&'static str> {
    const UNITS: [(&str, &str); 4] = [
        ("ms", "ms millis milliseconds msec"),
        ("s", "s sec secs seconds"),
        ("us", "us micros microseconds"),
        ("ns", "ns nanos nanoseconds"),
    ];
    let has_column = |name: &str| header.iter().any(|header_name| header_name == name);
    let unit_by_producer = match column {
        "duration" if has_column("response_flags") && has_column("upstream_host") => Some("ms"), // Envoy
        "elapsed" | "Latency" if has_column("timeStamp") && has_column("responseCode") => Some("ms"), // JMeter
        "upstream_response_time" => Some("s"),                                                   // nginx
        _ => None,
    };
    UNITS
        .into_iter()
        .find(|(_, keywords)| has_any_word(&split_identifier(column), keywords))
        .map(|(unit, _)| unit)
        .or(unit_by_producer)
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn rank_prefers_earlier_groups_and_exact_names() {
        let rank =
            |column| rank_column_name(InitRole::Provider, column).map(|rank| (rank.group_index, rank.has_extra_words));
        assert_eq!(rank("supplierId"), Some((0, false)));
        assert_eq!(rank("supplier_name"), Some((0, true)));
        assert_eq!(rank("vendor"), Some((1, false)));
        assert_eq!(rank("supplier_status"), None);
    }

    #[test]
    fn latency_unit_comes_from_the_name_or_the_producer() {
        assert_eq!(infer_latency_unit("elapsedMicros", &[]), Some("us"));
        assert_eq!(infer_latency_unit("duration", &[]), None);
        assert_eq!(infer_latency_unit("duration", &["response_flags".into(), "upstream_host".into()]), Some("ms"));
    }
}
