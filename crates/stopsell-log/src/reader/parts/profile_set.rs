//! The profiles of some rows of a log, in a form that another process can merge with its own.

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use stopsell_core::column_role::ColumnRole;
use stopsell_core::dictionary::Dictionary;

use crate::reader::profiles::ProfileTables;
use crate::reader::scan::LogScanner;
use crate::store::RowClass;

/// Distinct combinations of label values, each with its class.
#[derive(Default, Serialize, Deserialize)]
pub struct ProfileSet {
    /// Indexed by label, then by code.
    label_values: Vec<Vec<String>>,
    /// A row-major matrix of codes, with a row for each profile and a column for each label.
    label_codes: Vec<u32>,
    classes: Vec<RowClass>,
    /// For each profile, the ignored, excluded and duplicate transactions.
    pub(super) dropped_row_counts: Vec<u64>,
}

impl ProfileSet {
    pub(super) fn from_tables(tables: &ProfileTables) -> Self {
        Self {
            label_values: tables.label_dictionaries.iter().map(list_values).collect(),
            label_codes: tables.label_codes.clone(),
            classes: tables.classes.clone(),
            dropped_row_counts: vec![0; tables.classes.len()],
        }
    }

    pub(super) fn to_tables(&self, label_count: usize) -> ProfileTables {
        let mut label_dictionaries = vec![create_dictionary(); label_count];
        for (dictionary, values) in label_dictionaries.iter_mut().zip(&self.label_values) {
            values.iter().for_each(|value| _ = dictionary.intern_value(value.as_bytes()));
        }
        let (label_codes, classes) = (self.label_codes.clone(), self.classes.clone());
        ProfileTables { label_dictionaries, label_codes, classes, unlisted_profiles: Vec::new() }
    }

    /// The distinct profiles of `sets`, without their dropped rows.
    pub fn merge(sets: impl IntoIterator<Item = Self>) -> Self {
        let mut builder = ProfileSetBuilder::default();
        for set in sets {
            set.iter_ids().for_each(|profile| _ = builder.add_profile(&set, profile));
        }
        builder.finish()
    }

    pub(super) fn iter_ids(&self) -> std::ops::Range<u32> {
        0..self.classes.len() as u32
    }

    fn get_codes(&self, profile: u32) -> &[u32] {
        let label_count = self.label_values.len();
        &self.label_codes[profile as usize * label_count..][..label_count]
    }

    /// A subset with every hotel in each of its classes, and every combination of the other labels. That is all that the
    /// checks of labels read, and it is far smaller than all combinations with a hotel.
    pub(super) fn select_representatives(&self, scanner: &LogScanner<'_>) -> Self {
        let hotel_index = scanner.columns.find_label_index(scanner.source, ColumnRole::Hotel.name());
        let (mut seen_hotels, mut seen_combinations) = (HashSet::default(), HashSet::default());
        let mut builder = ProfileSetBuilder::default();
        for profile in self.iter_ids() {
            let mut codes = self.get_codes(profile).to_vec();
            let class = self.classes[profile as usize];
            if seen_hotels.insert((codes.remove(hotel_index), class)) | seen_combinations.insert((codes, class)) {
                builder.add_profile(self, profile);
            }
        }
        builder.finish()
    }
}

/// Collects profiles of several sets, and gives each distinct one a new id.
#[derive(Default)]
pub(super) struct ProfileSetBuilder {
    label_dictionaries: Vec<Dictionary<u8>>,
    profiles: Dictionary<u32>,
    classes: Vec<RowClass>,
    pub dropped_row_counts: Vec<u64>,
}

impl ProfileSetBuilder {
    /// Returns the new id of `profile`. Its dropped rows are not added.
    pub fn add_profile(&mut self, source: &ProfileSet, profile: u32) -> u32 {
        self.label_dictionaries.resize_with(source.label_values.len(), create_dictionary);
        let values =
            source.label_values.iter().zip(source.get_codes(profile)).map(|(values, code)| &values[*code as usize]);
        let codes =
            values.zip(&mut self.label_dictionaries).map(|(value, labels)| labels.intern_value(value.as_bytes()));
        let id = self.profiles.intern_value(&Vec::from_iter(codes));
        if id as usize == self.classes.len() {
            self.classes.push(source.classes[profile as usize]);
            self.dropped_row_counts.push(0);
        }
        id
    }

    /// [`Self::add_profile`], with the profile's dropped rows.
    pub fn add_profile_with_counts(&mut self, source: &ProfileSet, profile: u32) -> u32 {
        let id = self.add_profile(source, profile);
        self.dropped_row_counts[id as usize] += source.dropped_row_counts[profile as usize];
        id
    }

    pub fn finish(self) -> ProfileSet {
        ProfileSet {
            label_values: self.label_dictionaries.iter().map(list_values).collect(),
            label_codes: (0..self.profiles.len() as u32).flat_map(|id| self.profiles.get(id)).copied().collect(),
            classes: self.classes,
            dropped_row_counts: self.dropped_row_counts,
        }
    }
}

/// The empty value has the first code in every label.
fn create_dictionary() -> Dictionary<u8> {
    let mut dictionary = Dictionary::default();
    dictionary.intern_value(b"");
    dictionary
}

fn list_values(dictionary: &Dictionary<u8>) -> Vec<String> {
    (0..dictionary.len() as u32).map(|code| dictionary.get_str(code).to_owned()).collect()
}
