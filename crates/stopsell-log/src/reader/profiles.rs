//! Assigns a profile id to each distinct combination of a row's labels, and classifies each profile once.
//!
//! Scopes, filters and outcomes are all functions of the profile, so later stages index small tables and never compare
//! text.

use std::sync::Mutex;

use foldhash::HashMap;
use stopsell_core::column_role::ColumnRole;
use stopsell_core::dictionary::Dictionary;
use stopsell_core::error::{Result, bail};
use stopsell_core::filter::Filter;
use stopsell_core::lock::lock_ignoring_poison;
use stopsell_core::parse::value::ValueMatcher;

use super::code_table::{CodeKey, CodeTable, LOOKUP_BATCH_SIZE, VACANT, find_vacant_indices, hash_to_key};
use super::columns::ColumnProjection;
use super::labels::LabelEncoder;
use super::profile_cache::ProfileCache;
use crate::format::{DecodedColumn, TextColumn};
use crate::input::InputBatch;
use crate::memory::LOG_TOO_LARGE;
use crate::outcome::OutcomeClassifier;
use crate::source::{LetterCase, LogSource, ReadMode};
use crate::store::{NULL_LABEL_CODE, RowClass};

/// A profile id shares a `u32` with three flag bits.
const MAX_PROFILES: usize = 500_000_000;

/// The tables that all reading threads share.
pub struct ProfileEncoder<'a> {
    /// One lock for each label, to reduce contention.
    label_dictionaries: Vec<Mutex<Dictionary<u8>>>,
    profiles: Mutex<ProfileRegistry>,
    /// Cell values found in this pass that equal the text of a pattern in use.
    literal_values: Mutex<Vec<String>>,
    classifier: OutcomeClassifier<'a>,
    letter_case: LetterCase,
    mode: ReadMode,
    outcome_label_index: usize,
    /// The hotel, or the provider if the log has no hotel.
    highest_cardinality_label_index: usize,
    only: Vec<(usize, ValueMatcher)>,
    except: Vec<(usize, ValueMatcher)>,
    /// Matches the `log.decision` of a blocked call.
    blocked_decisions: Option<(usize, ValueMatcher)>,
}

struct ProfileRegistry {
    tags: CodeTable,
    label_codes: Vec<u32>,
    classes: Vec<RowClass>,
    /// `None` for an outcome that is not listed.
    class_by_outcome: HashMap<u32, Option<RowClass>>,
    unlisted_profiles: Vec<u32>,
}

pub struct ProfileTables {
    pub label_dictionaries: Vec<Dictionary<u8>>,
    /// A row-major matrix of codes, with a row for each profile and a column for each label.
    pub label_codes: Vec<u32>,
    pub classes: Vec<RowClass>,
    /// The profiles that a lenient read ignored because their outcome is not listed.
    pub unlisted_profiles: Vec<u32>,
}

/// A per-thread cache of the shared tables.
pub struct EncoderCache {
    label_tables: Vec<CodeTable>,
    profile_cache: ProfileCache,
    /// The tags that do not fit in `profile_cache`.
    overflow_profiles: CodeTable,
}

impl<'a> ProfileEncoder<'a> {
    /// `literal_values` occur in the log, so a listed value that equals one of them is not a pattern.
    pub fn new(source: &'a LogSource, columns: &ColumnProjection, literal_values: &[String], mode: ReadMode) -> Self {
        let outcome_label_index = columns.find_label_index(source, ColumnRole::Outcome.name());
        let letter_case = source.letter_case.unwrap_or(LetterCase::Exact);
        let create_matcher = |(name, values): &(String, Vec<String>)| {
            let label_index = columns.find_label_index(source, name);
            let values: Vec<String> = values.iter().map(|value| letter_case.apply(value).into_owned()).collect();
            (
                label_index,
                ValueMatcher::new(&values, label_index == outcome_label_index)
                    .with_literal_values(literal_values.iter().map(String::as_str)),
            )
        };
        let create_matchers = |filter: &Filter| filter.0.iter().map(create_matcher).collect();
        let mut dictionaries: Vec<_> = (0..columns.label_count).map(|_| Dictionary::default()).collect();
        for dictionary in &mut dictionaries {
            assert_eq!(dictionary.intern_value(b""), NULL_LABEL_CODE);
        }
        Self {
            label_dictionaries: dictionaries.into_iter().map(Mutex::new).collect(),
            profiles: Mutex::new(ProfileRegistry {
                tags: CodeTable::new_unbounded(),
                label_codes: Vec::new(),
                classes: Vec::new(),
                class_by_outcome: HashMap::default(),
                unlisted_profiles: Vec::new(),
            }),
            literal_values: Mutex::default(),
            classifier: OutcomeClassifier::new(&source.outcome, literal_values),
            letter_case,
            mode,
            outcome_label_index,
            highest_cardinality_label_index: columns.find_label_index(source, ColumnRole::Hotel.name()),
            only: create_matchers(&source.only),
            except: create_matchers(&source.except),
            blocked_decisions: source.decision.as_ref().map(|decision| {
                (columns.find_label_index(source, &decision.column), ValueMatcher::new(&decision.blocked, true))
            }),
        }
    }

    pub fn create_cache(&self) -> EncoderCache {
        EncoderCache {
            label_tables: self.label_dictionaries.iter().map(|_| CodeTable::new_bounded()).collect(),
            profile_cache: ProfileCache::new(),
            overflow_profiles: CodeTable::new_bounded(),
        }
    }

    pub fn into_tables(self) -> ProfileTables {
        let mut profiles = lock_ignoring_poison(&self.profiles);
        ProfileTables {
            label_dictionaries: self
                .label_dictionaries
                .iter()
                .map(|dictionary| std::mem::take(&mut *lock_ignoring_poison(dictionary)))
                .collect(),
            label_codes: std::mem::take(&mut profiles.label_codes),
            classes: std::mem::take(&mut profiles.classes),
            unlisted_profiles: std::mem::take(&mut profiles.unlisted_profiles),
        }
    }

    /// A copy of the tables. Later passes with this encoder assign the same profile ids.
    pub fn copy_tables(&self) -> ProfileTables {
        let profiles = lock_ignoring_poison(&self.profiles);
        let dictionaries = self.label_dictionaries.iter();
        ProfileTables {
            label_dictionaries: dictionaries.map(|dictionary| lock_ignoring_poison(dictionary).clone()).collect(),
            label_codes: profiles.label_codes.clone(),
            classes: profiles.classes.clone(),
            unlisted_profiles: profiles.unlisted_profiles.clone(),
        }
    }

    /// The cell values that equal the text of a listed pattern. If there are any, the pass must be repeated.
    pub fn take_literal_values(&self) -> Vec<String> {
        std::mem::take(&mut lock_ignoring_poison(&self.literal_values))
    }

    /// Appends the normalized value of `cell` to `buffer`.
    fn normalize_label(&self, label_index: usize, cell: &str, buffer: &mut String) {
        let start = buffer.len();
        if label_index == self.outcome_label_index {
            buffer.push_str(self.classifier.resolve_outcome_name(cell));
        } else {
            buffer.push_str(&self.letter_case.normalize_label(cell));
        }
        let value = &buffer[start..];
        let mut matchers =
            self.only.iter().chain(&self.except).filter(|(matcher_label_index, _)| *matcher_label_index == label_index);
        if matchers.any(|(_, matcher)| matcher.is_pattern_text(value)) {
            lock_ignoring_poison(&self.literal_values).push(value.to_owned());
        } else if label_index == self.outcome_label_index && self.classifier.is_pattern_text(cell.trim()) {
            lock_ignoring_poison(&self.literal_values).push(cell.trim().to_owned());
        }
    }

    /// Each row's tag: `profile << RowClass::BITS | class`. `fixed_outcome` replaces the outcome of every row.
    pub fn encode_tags(
        &self,
        cache: &mut EncoderCache,
        batch: &InputBatch<'_>,
        fixed_outcome: Option<&str>,
    ) -> Result<Vec<u32>> {
        let fixed_column = fixed_outcome
            .map(|fixed_outcome| DecodedColumn::Text(TextColumn::repeated(fixed_outcome, batch.row_count())));
        let mut codes_by_label = Vec::with_capacity(self.label_dictionaries.len());
        for (label_index, (code_table, dictionary)) in
            cache.label_tables.iter_mut().zip(&self.label_dictionaries).enumerate()
        {
            let column = fixed_column
                .as_ref()
                .filter(|_| label_index == self.outcome_label_index)
                .unwrap_or(batch.get_column(label_index));
            let codes = LabelEncoder {
                code_table,
                dictionary,
                normalize: &|cell, buffer| self.normalize_label(label_index, cell, buffer),
            }
            .encode_column(column);
            codes_by_label.push(codes.map_err(|error| batch.add_column_context(label_index, error))?);
        }
        // Lookups try `profile_cache`, then `overflow_profiles`, and only then the shared registry, under its lock.
        let mut combination_codes: Vec<&[u32]> = codes_by_label.iter().map(Vec::as_slice).collect();
        let hotel_codes = combination_codes.remove(self.highest_cardinality_label_index);
        let mut tags = vec![0; batch.row_count()];
        let mut batch_codes = Vec::new();
        let mut hash_buffer = Vec::new();
        let mut miss_keys = Vec::new();
        for (start, tags) in (0..).step_by(LOOKUP_BATCH_SIZE).zip(tags.chunks_mut(LOOKUP_BATCH_SIZE)) {
            batch_codes.clear();
            batch_codes.extend(combination_codes.iter().map(|codes| &codes[start..start + tags.len()]));
            cache.profile_cache.get_batch(&hotel_codes[start..start + tags.len()], &batch_codes, tags);
            let miss_indices = find_vacant_indices(tags);
            miss_keys.clear();
            miss_keys.extend(
                miss_indices
                    .iter()
                    .map(|miss_index| compute_row_key(&codes_by_label, start + miss_index, &mut hash_buffer)),
            );
            let mut miss_tags = vec![VACANT; miss_indices.len()];
            let uncached_indices = cache.overflow_profiles.get_batch(&miss_keys, &mut miss_tags);
            if !uncached_indices.is_empty() {
                let keys: Vec<CodeKey> = uncached_indices.iter().map(|index| miss_keys[*index]).collect();
                let mut shared_tags = vec![VACANT; uncached_indices.len()];
                let mut profiles = lock_ignoring_poison(&self.profiles);
                for new_index in profiles.tags.get_batch(&keys, &mut shared_tags) {
                    let row_index = start + miss_indices[uncached_indices[new_index]];
                    let codes = codes_by_label.iter().map(|codes| codes[row_index]);
                    shared_tags[new_index] = self.get_or_insert_tag(&mut profiles, keys[new_index], codes, || {
                        batch.describe_cell(self.outcome_label_index, row_index)
                    })?;
                }
                drop(profiles);
                for (index, tag) in uncached_indices.into_iter().zip(shared_tags) {
                    miss_tags[index] = tag;
                    if !cache.profile_cache.insert(miss_indices[index], hotel_codes[start + miss_indices[index]], tag) {
                        cache.overflow_profiles.insert(miss_keys[index], tag);
                    }
                }
            }
            miss_indices.iter().zip(miss_tags).for_each(|(miss_index, tag)| tags[*miss_index] = tag);
        }
        Ok(tags)
    }

    fn get_or_insert_tag(
        &self,
        profiles: &mut ProfileRegistry,
        key: CodeKey,
        codes: impl Iterator<Item = u32>,
        describe_cell: impl FnOnce() -> String,
    ) -> Result<u32> {
        // An earlier row of the same lookup batch may have inserted the key.
        let existing_tag = profiles.tags.get(key);
        if existing_tag != VACANT {
            return Ok(existing_tag);
        }
        let profile = profiles.classes.len();
        if profile >= MAX_PROFILES {
            bail!(LOG_TOO_LARGE, "the log exceeds the limit of 500 million distinct combinations of label values");
        }
        let start = profile * self.label_dictionaries.len();
        // Removes the codes of an earlier call that failed to classify its outcome.
        profiles.label_codes.truncate(start);
        profiles.label_codes.extend(codes);
        let codes = &profiles.label_codes[start..];
        let is_match = |(label_index, matcher): &(usize, ValueMatcher)| {
            matcher.matches(lock_ignoring_poison(&self.label_dictionaries[*label_index]).get_str(codes[*label_index]))
        };
        let outcome_code = codes[self.outcome_label_index];
        let class = match profiles.class_by_outcome.get(&outcome_code) {
            _ if !self.only.iter().all(is_match) || self.except.iter().any(is_match) => Some(RowClass::Excluded),
            _ if self.blocked_decisions.as_ref().is_some_and(is_match) => Some(RowClass::Blocked),
            Some(class) => *class,
            None => {
                let class = self.classifier.classify_outcome(
                    lock_ignoring_poison(&self.label_dictionaries[self.outcome_label_index]).get_str(outcome_code),
                    describe_cell,
                );
                let class = if self.mode == ReadMode::Lenient { class.ok() } else { Some(class?) };
                profiles.class_by_outcome.insert(outcome_code, class);
                class
            }
        };
        profiles.unlisted_profiles.extend(class.is_none().then_some(profile as u32));
        let class = class.unwrap_or(RowClass::Ignored);
        profiles.classes.push(class);
        let tag = (profile as u32) << RowClass::BITS | class as u32;
        profiles.tags.insert(key, tag);
        Ok(tag)
    }
}

/// The key of one row: its codes, or their hash if they do not fit in a key.
fn compute_row_key(codes_by_label: &[Vec<u32>], row_index: usize, hash_buffer: &mut Vec<[u8; 4]>) -> CodeKey {
    if codes_by_label.len() <= CodeKey::default().len() {
        return std::array::from_fn(|label_index| codes_by_label.get(label_index).map_or(0, |codes| codes[row_index]));
    }
    hash_buffer.clear();
    hash_buffer.extend(codes_by_label.iter().map(|codes| codes[row_index].to_le_bytes()));
    hash_to_key(hash_buffer.as_flattened())
}
