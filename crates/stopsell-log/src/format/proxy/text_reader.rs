//! Reads the text log of a proxy: each request is a record, and the variables of its format are the columns.

use std::cmp::Reverse;
use std::sync::Arc;

use regex::Regex;
use stopsell_core::error::Result;
use stopsell_core::format::quote_text;

use super::dialect::Dialect;
use super::template::Template;
use crate::format::codes::UNMATCHED_LINE;
use crate::format::line_reader::{LineReader, TextChunk, find_last_line_end};
use crate::format::{Chunk, ChunkIterator, DecodedChunk, DecodedColumn, FormatReader, TextColumn};
use crate::preset::PresetConfig;
use crate::source::UnmatchedLinePolicy;

/// The stock formats are ranked on this many requests at the start of a file.
const RANKING_LINE_COUNT: usize = 64;

pub struct TextReader {
    line_reader: LineReader,
    column_names: Vec<String>,
    plan: TextPlan,
    is_recognized: bool,
    starts_with_request: bool,
}

struct TextPlan {
    /// Each line takes the first that matches, since a reload can change the format within a file.
    templates: Vec<Template>,
    /// For each template, the index of the variable for each decoded column.
    variable_indices: Vec<Vec<Option<usize>>>,
    state_line: Regex,
    format_advice: &'static str,
    unmatched: UnmatchedLinePolicy,
}

impl TextReader {
    /// `dialect` must have a text syntax.
    pub fn new(
        line_reader: LineReader,
        dialect: &Dialect,
        config: &PresetConfig,
        unmatched: UnmatchedLinePolicy,
    ) -> Self {
        let syntax = dialect.syntax.as_ref().expect("only a dialect with a text syntax has a text reader");
        let state_line = Regex::new(syntax.state_line_pattern).expect("each dialect's pattern is valid");
        let head = String::from_utf8_lossy(line_reader.peek_buffer());
        let lines = Vec::from_iter(head.lines().filter(|line| !line.trim().is_empty() && !state_line.is_match(line)));
        let count_matches = |template: &Template| {
            lines.iter().take(RANKING_LINE_COUNT).filter(|line| template.matches_without_backtracking(line)).count()
        };
        let parse_format = |format: &str| Template::parse(format, dialect, syntax);
        let mut templates = Vec::from_iter(config.log_format.as_deref().map(parse_format));
        if templates.is_empty() {
            let stock_templates = syntax.stock_formats.iter().map(|format| parse_format(format));
            templates.extend(stock_templates.flat_map(|template| [template.clone(), template.with_extra_fields()]));
            templates.sort_by_cached_key(|template| Reverse(count_matches(template)));
            if count_matches(&templates[0]) == 0
                && let Some(template) = (syntax.infer_template)(&lines)
            {
                templates = vec![template.clone(), template.with_extra_fields()];
            }
        }
        let is_match = |line: &&str| templates.iter().any(|template| template.match_line(line, &mut Vec::new()));
        let mut column_names: Vec<String> = Vec::new();
        for variable in templates.iter().flat_map(|template| &template.variables) {
            if !column_names.contains(&variable.name) {
                column_names.push(variable.name.clone());
            }
        }
        let is_recognized = config.log_format.is_some() || count_matches(&templates[0]) > 0;
        let starts_with_request = lines.first().is_some_and(is_match);
        let format_advice = syntax.format_advice;
        let plan = TextPlan { templates, variable_indices: Vec::new(), state_line, format_advice, unmatched };
        Self { line_reader, column_names, plan, is_recognized, starts_with_request }
    }

    /// Whether the scenario gives the format, or one of the first lines has a known one.
    pub fn is_recognized(&self) -> bool {
        self.is_recognized
    }

    /// Whether the first line, apart from the program's own messages, has a known format.
    pub fn starts_with_request(&self) -> bool {
        self.starts_with_request
    }
}

impl FormatReader for TextReader {
    fn column_names(&self) -> &[String] {
        &self.column_names
    }

    fn omits_empty_cells(&self) -> bool {
        true
    }

    fn into_chunks(self: Box<Self>, column_indices: Vec<usize>) -> ChunkIterator {
        let Self { line_reader, column_names, mut plan, .. } = *self;
        let find_variables = |template: &Template| {
            let find_variable = |name: &String| template.variables.iter().position(|variable| variable.name == *name);
            column_indices.iter().map(|index| find_variable(&column_names[*index])).collect()
        };
        plan.variable_indices = plan.templates.iter().map(find_variables).collect();
        let plan = Arc::new(plan);
        line_reader.into_chunks(find_last_line_end, move |text_chunk| RequestChunk { text_chunk, plan: plan.clone() })
    }
}

struct RequestChunk {
    text_chunk: TextChunk,
    plan: Arc<TextPlan>,
}

impl Chunk for RequestChunk {
    fn decode(&self) -> Result<DecodedChunk<'_>> {
        let TextPlan { templates, variable_indices, state_line, format_advice, unmatched } = &*self.plan;
        let text = self.text_chunk.to_str()?;
        let mut columns = vec![TextColumn::new(text, 0); variable_indices[0].len()];
        let mut chunk = DecodedChunk::default();
        let (mut row_offsets, mut ranges) = (Vec::new(), Vec::new());
        for line_range in self.text_chunk.iter_non_blank_lines() {
            let (start, line) = (line_range.start, &text[line_range]);
            if let Some(index) = templates.iter().position(|template| template.match_line(line, &mut ranges)) {
                row_offsets.push(start);
                for (variable_index, cells) in variable_indices[index].iter().zip(&mut columns) {
                    let range = variable_index.map_or(0..0, |index| ranges[index].clone());
                    cells.push_range(start + range.start..start + range.end);
                }
            } else if *unmatched == UnmatchedLinePolicy::Skip || state_line.is_match(line) {
                chunk.skipped_line_count += 1;
            } else {
                let reason = format!(
                    "{} is not in a format that `log.preset` knows, which must have {format_advice}; give the proxy's \
                     format in `log.log_format`, or skip and count such lines with `log.unmatched: skip`",
                    quote_text(line)
                );
                self.text_chunk.reject_row(start, UNMATCHED_LINE, &reason, &mut chunk.bad_rows)?;
            }
        }
        chunk.row_count = self.text_chunk.set_row_offsets(row_offsets);
        chunk.columns = columns.into_iter().map(DecodedColumn::Text).collect();
        Ok(chunk)
    }

    fn format_row_location(&self, row_index: usize) -> String {
        self.text_chunk.format_row_location(row_index)
    }

    fn progress_size(&self) -> u64 {
        self.text_chunk.file_byte_count
    }
}
