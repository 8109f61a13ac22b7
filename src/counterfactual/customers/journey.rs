//! Interprets a session's calls for one hotel: which provider the customer used, what they saw, and what they meant to
//! buy.

use super::session::Call;

/// Purchase rates are kept for up to this many successful quotes in a row, such as a search and a prebook call.
pub const MAX_FUNNEL_DEPTH: usize = 4;

/// Calls for one hotel that were made together, in time order. A sequential quote is a search with one call.
#[derive(Debug, Clone, Copy)]
pub struct Search<'a>(pub &'a [Call]);

impl<'a> Search<'a> {
    /// The provider, if the search called only one.
    #[inline]
    pub fn get_sole_provider(self) -> Option<u32> {
        let provider_code = self.0[0].provider_code;
        self.0[1..].iter().all(|call| call.provider_code == provider_code).then_some(provider_code)
    }

    /// The successful calls. There is at most one for each provider.
    #[inline]
    pub fn iter_offers(self) -> impl Iterator<Item = &'a Call> + Clone {
        self.0.iter().filter(|call| !call.is_error)
    }

    #[inline]
    pub fn find_offer(self, provider_code: u32) -> Option<&'a Call> {
        self.iter_offers().find(|offer| offer.provider_code == provider_code)
    }

    /// The first scored error beside which no other provider has an offer, if only the calls that satisfy `is_made` are
    /// made. Behind a proxy, a retry that succeeds at the same provider hides the error too.
    #[inline]
    pub fn find_visible_error(self, is_made: impl Fn(&Call) -> bool) -> Option<&'a Call> {
        let is_hidden = |error: &Call| {
            self.iter_offers()
                .any(|offer| (offer.provider_code != error.provider_code || error.is_proxied) && is_made(offer))
        };
        self.0.iter().find(|call| call.is_error && call.is_scored && is_made(call) && !is_hidden(call))
    }
}

/// A search in the context of its journey.
#[derive(Debug, Clone, Copy)]
pub struct Step<'a> {
    /// The index in the journey of the search's first call.
    pub start: usize,
    pub search: Search<'a>,
    pub next_search: Option<Search<'a>>,
    /// The latest earlier search of several providers, whose offers the customer chooses from.
    pub source: Option<Search<'a>>,
    /// The provider that the rest of the journey depends on. `None` if blocking these calls would not interrupt it.
    pub chosen_provider: Option<u32>,
}

/// What a journey would buy from some step on, if nothing failed.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum PurchaseIntent {
    /// It earned this revenue.
    Purchased(i128),
    /// Its last purchase attempt failed, at this price. 0 means that the log has no price.
    PurchaseFailed(i64),
    /// It ended at a failed quote, at this price, so it buys at the rate of the journeys whose quote at that depth
    /// succeeded.
    Unknown(i64),
    /// It left after a successful quote, or had already bought.
    NoPurchase,
}

/// One journey as logged.
#[derive(Debug, Clone, Copy)]
pub struct JourneySummary<'a> {
    /// The first step that has a chosen provider.
    pub first_choice: Option<Step<'a>>,
    /// Whether a search of several providers precedes `first_choice`.
    pub has_parallel_search: bool,
    /// The index of the first visible error from `first_choice` on.
    pub first_error_step: Option<usize>,
    /// The number of consecutive successful quotes before the first purchase attempt, or else before the end.
    pub funnel_depth: usize,
    pub has_purchase_attempt: bool,
    pub intent: PurchaseIntent,
}

/// A session's calls for one hotel, in time order.
#[derive(Debug, Clone, Copy)]
pub struct Journey<'a>(pub &'a [Call]);

impl<'a> Journey<'a> {
    #[inline]
    pub fn iter_searches(self) -> impl Iterator<Item = Search<'a>> {
        self.0.chunk_by(|_, call| !call.starts_search).map(Search)
    }

    #[inline]
    pub fn iter_steps(self) -> impl Iterator<Item = Step<'a>> {
        let mut searches = self.iter_searches();
        let mut next_search = searches.next();
        let mut source = None;
        let mut start = 0;
        std::iter::from_fn(move || {
            let search = std::mem::replace(&mut next_search, searches.next())?;
            let step = Step { start, search, next_search, source, chosen_provider: find_chosen(search, next_search) };
            start += search.0.len();
            source = if search.get_sole_provider().is_some() { source } else { Some(search) };
            Some(step)
        })
    }

    /// `intent` covers the calls from the index `intent_start` on.
    #[inline]
    pub fn summarize(self, intent_start: usize) -> JourneySummary<'a> {
        let mut summary = JourneySummary {
            first_choice: None,
            has_parallel_search: false,
            first_error_step: None,
            funnel_depth: 0,
            has_purchase_attempt: false,
            intent: PurchaseIntent::NoPurchase,
        };
        let mut revenue = None;
        let mut price = 0;
        let mut previous_provider = None;
        for step in self.iter_steps() {
            let Step { search, source, chosen_provider, .. } = step;
            let provider = search.get_sole_provider();
            if summary.first_choice.is_none() {
                summary.has_parallel_search |= provider.is_none() && chosen_provider.is_none();
                summary.first_choice = chosen_provider.map(|_| step);
            }
            if summary.first_choice.is_some() && search.find_visible_error(|_| true).is_some() {
                summary.first_error_step.get_or_insert(step.start);
            }
            let offer = provider.zip(source).and_then(|(provider, source)| source.find_offer(provider));
            price = offer.into_iter().chain(search.0).rfind(|call| call.amount != 0).map_or(price, |call| call.amount);
            let is_answered = search.iter_offers().next().is_some();

            if search.0.iter().any(|call| call.is_purchase) {
                summary.has_purchase_attempt = true;
                for call in search.iter_offers().filter(|call| call.is_scored && step.start >= intent_start) {
                    *revenue.get_or_insert(0) += i128::from(call.revenue);
                }
                let has_failed = !is_answered && search.0.iter().any(|call| call.is_scored);
                summary.intent =
                    if has_failed { PurchaseIntent::PurchaseFailed(price) } else { PurchaseIntent::NoPurchase };
            } else if !summary.has_purchase_attempt {
                if provider.is_none() || provider != previous_provider {
                    summary.funnel_depth = usize::from(offer.is_some());
                }
                summary.funnel_depth = (summary.funnel_depth + usize::from(is_answered)).min(MAX_FUNNEL_DEPTH - 1);
                summary.intent = if is_answered { PurchaseIntent::NoPurchase } else { PurchaseIntent::Unknown(price) };
            }
            previous_provider = provider;
        }
        summary.intent = revenue.map_or(summary.intent, PurchaseIntent::Purchased);
        summary
    }
}

/// A call to a single provider is the customer's choice, unless it is an offer that they passed over for another
/// search. Among several providers, only a purchase that exactly one accepted is a choice, as after a gateway's
/// failover.
#[inline]
fn find_chosen(search: Search<'_>, next_search: Option<Search<'_>>) -> Option<u32> {
    let mut offers = search.iter_offers();
    let Some(provider_code) = search.get_sole_provider() else {
        let offer = offers.next().filter(|offer| offer.is_purchase)?;
        return offers.next().is_none().then_some(offer.provider_code);
    };
    let is_passed_over = offers.any(|offer| !offer.is_purchase)
        && next_search.is_some_and(|next| next.get_sole_provider() != Some(provider_code));
    (!is_passed_over).then_some(provider_code)
}

#[cfg(test)]
mod tests {
    use super::super::session::tests::parse_calls;
    use super::*;

    fn list_chosen_providers(text: &str) -> String {
        let to_letter = |step: Step<'_>| step.chosen_provider.and_then(char::from_u32).unwrap_or('-');
        Journey(&parse_calls(text, None)).iter_steps().map(to_letter).collect()
    }

    #[test]
    fn only_the_calls_that_the_journey_depends_on_are_chosen() {
        assert_eq!(list_chosen_providers("0:a 0:b 60:b 120:B"), "-bb");
        assert_eq!(list_chosen_providers("0:a 30:b 60:B"), "-bb");
        assert_eq!(list_chosen_providers("0:a! 30:b 60:B"), "abb");
        assert_eq!(list_chosen_providers("0:A! 0.2:B"), "b");
    }

    #[test]
    fn error_is_visible_only_without_another_offer() {
        let calls = parse_calls("0:a! 0:b", None);
        assert!(Search(&calls).find_visible_error(|_| true).is_none());
        assert_eq!(Search(&calls).find_visible_error(|call| call.row_index == 0).unwrap().row_index, 0);
    }

    #[test]
    fn failed_prebook_has_unknown_intent_after_one_quote() {
        let calls = parse_calls("0:a 0:b 60:a! 90:b!", None);
        let summary = Journey(&calls).summarize(0);
        assert_eq!((summary.intent, summary.funnel_depth), (PurchaseIntent::Unknown(0), 1));
        assert_eq!((summary.has_parallel_search, summary.first_error_step), (true, Some(2)));
    }
}
