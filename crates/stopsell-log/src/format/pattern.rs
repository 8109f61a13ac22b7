//! Reads unstructured text logs: each line is a row, and the named groups of `log.pattern` are the columns.

use std::sync::{Arc, LazyLock};

use regex::Regex;
use stopsell_core::error::Result;
use stopsell_core::format::quote_text;
use stopsell_core::parse::time::parse_time;

use super::codes::UNMATCHED_LINE;
use super::line_reader::{LineReader, TextChunk, find_last_line_end};
use super::{Chunk, ChunkIterator, DecodedChunk, DecodedColumn, FormatReader, TextColumn};
use crate::skipped_rows::SkippedRows;
use crate::source::UnmatchedLinePolicy;

pub struct PatternReader {
    line_reader: LineReader,
    pattern: Regex,
    unmatched: UnmatchedLinePolicy,
    column_names: Vec<String>,
}

/// Whether a header candidate is a line of a text log instead: it has at least three spaces and a time of day, but none
/// of its `cells` is a timestamp.
pub fn is_text_log(line: &str, cells: &[String]) -> bool {
    static TIME_OF_DAY: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new("[0-9]:[0-9]{2}:[0-9]{2}").ok());
    line.matches(' ').count() >= 3
        && line.contains(':')
        && TIME_OF_DAY.as_ref().is_some_and(|time| time.is_match(line))
        && cells.iter().all(|cell| parse_time(cell, None).is_err())
}

impl PatternReader {
    pub fn new(line_reader: LineReader, pattern: &Regex, unmatched: UnmatchedLinePolicy) -> Self {
        let column_names = pattern.capture_names().flatten().map(str::to_owned).collect();
        Self { line_reader, pattern: pattern.clone(), unmatched, column_names }
    }
}

impl FormatReader for PatternReader {
    fn column_names(&self) -> &[String] {
        &self.column_names
    }

    fn into_chunks(self: Box<Self>, column_indices: Vec<usize>) -> ChunkIterator {
        let Self { line_reader, pattern, unmatched, .. } = *self;
        let named_group_indices: Vec<usize> =
            pattern.capture_names().enumerate().filter_map(|(group_index, name)| name.map(|_| group_index)).collect();
        let plan = Arc::new(PatternDecodePlan {
            group_indices: column_indices.iter().map(|column_index| named_group_indices[*column_index]).collect(),
            pattern,
            unmatched,
        });
        line_reader.into_chunks(find_last_line_end, move |text_chunk| PatternChunk { text_chunk, plan: plan.clone() })
    }
}

struct PatternDecodePlan {
    pattern: Regex,
    /// The capture group of each projected column.
    group_indices: Vec<usize>,
    unmatched: UnmatchedLinePolicy,
}

struct PatternChunk {
    text_chunk: TextChunk,
    plan: Arc<PatternDecodePlan>,
}

impl Chunk for PatternChunk {
    fn decode(&self) -> Result<DecodedChunk<'_>> {
        let PatternDecodePlan { pattern, group_indices, unmatched } = &*self.plan;
        let text = self.text_chunk.to_str()?;
        let mut columns: Vec<TextColumn<'_>> = group_indices.iter().map(|_| TextColumn::new(text, 0)).collect();
        let mut captures = pattern.capture_locations();
        let mut row_offsets = Vec::new();
        let mut skipped_line_count = 0;
        let mut bad_rows = SkippedRows::default();
        for range in self.text_chunk.iter_non_blank_lines() {
            let line = &text[range.clone()];
            if pattern.captures_read(&mut captures, line).is_some() {
                row_offsets.push(range.start);
                for (group_index, cells) in group_indices.iter().zip(&mut columns) {
                    let (start, end) = captures.get(*group_index).unwrap_or_default();
                    cells.push_range(range.start + start..range.start + end);
                }
            } else if *unmatched == UnmatchedLinePolicy::Skip {
                skipped_line_count += 1;
            } else {
                const HINT: &str = "to skip and count such lines, set `log.unmatched: skip`";
                let reason = format!("{} does not match `log.pattern`; {HINT}", quote_text(line));
                self.text_chunk.reject_row(range.start, UNMATCHED_LINE, &reason, &mut bad_rows)?;
            }
        }
        let row_count = self.text_chunk.set_row_offsets(row_offsets);
        Ok(DecodedChunk {
            skipped_line_count,
            bad_rows,
            ..DecodedChunk::new(row_count, columns.into_iter().map(DecodedColumn::Text))
        })
    }

    fn format_row_location(&self, row_index: usize) -> String {
        self.text_chunk.format_row_location(row_index)
    }

    fn progress_size(&self) -> u64 {
        self.text_chunk.file_byte_count
    }
}
