//! The providers that have been seen to sell each hotel, for the guards that depend on alternative providers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::traits::ScopedKey;
use crate::column_role::ColumnRole;
use crate::columns::{CellAccessor, ColumnRegistry, ColumnUsage, KeyTable};
use crate::units::Time;

/// A *hotel* here is a combination of values in `hotel_columns`.
pub(super) struct ProviderIndex {
    provider_column: usize,
    hotel_columns: Vec<String>,
    /// Whether calls with an empty hotel cell share one hotel, as they must in a log with no such column.
    is_hotel_optional: bool,
    hotels: KeyTable,
    /// Each list is sorted by provider name.
    providers_by_hotel: Vec<Vec<HotelProvider>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct HotelProvider {
    name: String,
    /// The time of the provider's first call for the hotel. The provider is an alternative only strictly after this
    /// time, so that the order of rows with equal timestamps has no effect.
    first_seen: Time,
}

/// The stored format of a [`ProviderIndex`].
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedProviderIndex<'a> {
    hotel_columns: Vec<String>,
    #[serde(borrow)]
    hotels: Vec<(Vec<&'a str>, Vec<HotelProvider>)>,
}

/// The providers that have been seen to sell one hotel.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Sellers {
    /// The hotel's value in each column of `keep_open`.
    pub key: Vec<String>,
    /// The names of the providers, sorted.
    pub providers: Vec<String>,
}

impl ProviderIndex {
    pub fn new(hotel_columns: Vec<String>, usage: ColumnUsage, columns: &mut ColumnRegistry) -> Self {
        Self {
            provider_column: columns.register_column(ColumnRole::Provider.name(), ColumnUsage::Decision),
            hotels: KeyTable::new(&hotel_columns, usage, columns),
            hotel_columns,
            is_hotel_optional: usage == ColumnUsage::Optional,
            providers_by_hotel: Vec::new(),
        }
    }

    fn intern_hotel(&mut self, cells: &impl CellAccessor) -> Option<usize> {
        let mut add_hotel = |_: &[&str]| self.providers_by_hotel.push(Vec::new());
        let hotel = match self.hotels.intern_cells(cells, &mut add_hotel) {
            None if self.is_hotel_optional => self.hotels.intern_values(&vec![""; self.hotel_columns.len()], add_hotel),
            hotel => hotel?,
        };
        Some(hotel as usize)
    }

    pub fn record_call(&mut self, time: Time, cells: &impl CellAccessor) {
        let name = cells.get_text(self.provider_column);
        let Some(hotel) = self.intern_hotel(cells).filter(|_| !name.is_empty()) else { return };
        let providers = &mut self.providers_by_hotel[hotel];
        if let Err(index) = providers.binary_search_by(|provider| provider.name.as_str().cmp(name)) {
            providers.insert(index, HotelProvider { name: name.to_owned(), first_seen: time });
        }
    }

    /// Whether `is_allowed` holds for the call at any other known provider of its hotel.
    pub fn has_alternative_provider<Cells: CellAccessor>(
        &mut self,
        time: Time,
        cells: &Cells,
        mut is_allowed: impl FnMut(&ProviderOverride<'_, Cells>) -> bool,
    ) -> bool {
        let Some(hotel) = self.intern_hotel(cells) else { return false };
        let provider_column = self.provider_column;
        self.providers_by_hotel[hotel]
            .iter()
            .filter(|provider| provider.first_seen < time && provider.name != cells.get_text(provider_column))
            .any(|provider| is_allowed(&ProviderOverride { cells, provider_column, provider: &provider.name }))
    }

    /// The providers of each hotel that `keys` could affect. A key whose scope lacks a hotel column affects every
    /// hotel.
    pub fn find_affected_sellers(&self, keys: &[ScopedKey<'_>]) -> Vec<Sellers> {
        let affected_hotels: Option<BTreeSet<Vec<&str>>> =
            keys.iter().map(|key| self.hotel_columns.iter().map(|column| key.find_value(column)).collect()).collect();
        let mut sellers = Vec::new();
        for (hotel, providers) in self.providers_by_hotel.iter().enumerate() {
            let key: Vec<&str> = self.hotels.get_values(hotel).collect();
            if affected_hotels.as_ref().is_none_or(|hotels| hotels.contains(&key)) {
                let providers = providers.iter().map(|provider| provider.name.clone()).collect();
                sellers.push(Sellers { key: key.into_iter().map(str::to_owned).collect(), providers });
            }
        }
        sellers.sort();
        sellers
    }

    pub fn save(&self) -> SavedProviderIndex<'_> {
        let hotels = self.providers_by_hotel.iter().enumerate();
        let hotels = hotels.map(|(hotel, providers)| (self.hotels.get_values(hotel).collect(), providers.clone()));
        SavedProviderIndex { hotel_columns: self.hotel_columns.clone(), hotels: hotels.collect() }
    }

    /// Loads saved state into an empty index, unless the state has different hotel columns. Returns whether it did.
    pub fn restore(&mut self, saved: SavedProviderIndex<'_>) -> bool {
        let is_compatible = saved.hotel_columns == self.hotel_columns;
        if is_compatible {
            for (values, providers) in saved.hotels {
                self.hotels.intern_values(&values, |_| self.providers_by_hotel.push(providers));
            }
        }
        is_compatible
    }
}

/// A call's cells, with the provider replaced.
pub(crate) struct ProviderOverride<'a, Cells> {
    cells: &'a Cells,
    provider_column: usize,
    provider: &'a str,
}

impl<Cells: CellAccessor> CellAccessor for ProviderOverride<'_, Cells> {
    fn get_text(&self, column: usize) -> &str {
        if column == self.provider_column { self.provider } else { self.cells.get_text(column) }
    }

    fn get_score(&self, column: usize) -> f64 {
        self.cells.get_score(column)
    }

    fn get_session_hash(&self) -> Option<u64> {
        self.cells.get_session_hash()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::columns::tests::TestCells;

    /// `acme` sells H1 and H2 from time 0, and `zeta` sells H1 from time 10.
    fn build_index() -> ProviderIndex {
        let mut index =
            ProviderIndex::new(vec!["hotel".to_owned()], ColumnUsage::Decision, &mut ColumnRegistry::default());
        for (time, values) in [(0, ["acme", "H1"]), (0, ["acme", "H2"]), (10, ["zeta", "H1"])] {
            index.record_call(time, &TestCells::new(&values));
        }
        index
    }

    #[test]
    fn alternative_provider_must_be_seen_earlier_and_be_allowed() {
        let mut index = build_index();
        let cells = TestCells::new(&["acme", "H1"]);
        assert!(!index.has_alternative_provider(10, &cells, |_| true));
        assert!(index.has_alternative_provider(11, &cells, |_| true));
        assert!(!index.has_alternative_provider(11, &cells, |cells| cells.get_text(0) != "zeta"));
        assert!(!index.has_alternative_provider(11, &TestCells::new(&["acme", "H2"]), |_| true));
    }

    #[test]
    fn key_without_a_hotel_affects_every_hotel() {
        let (scope, values) = (["provider", "hotel"].map(String::from), ["acme", "H1"].map(String::from));
        let find_sellers = |column_count: usize| {
            build_index()
                .find_affected_sellers(&[ScopedKey { scope: &scope[..column_count], values: &values[..column_count] }])
        };
        assert_eq!(
            find_sellers(2),
            [Sellers { key: vec!["H1".into()], providers: vec!["acme".into(), "zeta".into()] }]
        );
        assert_eq!(find_sellers(1).len(), 2);
    }
}
