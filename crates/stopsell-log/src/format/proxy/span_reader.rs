//! Reads OTLP JSON, as the collector's file exporter writes it: each span is a record, and its attributes are columns.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use memchr::memmem;
use serde::Deserialize;
use serde_json::value::RawValue;
use stopsell_core::error::Result;
use stopsell_core::parse::is_same_column_name;

use crate::format::codes::MALFORMED_ROW;
use crate::format::json::JsonFraming;
use crate::format::line_reader::{LineReader, TextChunk};
use crate::format::{Chunk, ChunkIterator, DecodedChunk, DecodedColumn, FormatReader, TextColumn};
use crate::source::{FormatOptions, UnmatchedLinePolicy};

/// The limit on discovered attributes. Expected columns are exempt.
const MAX_ATTRIBUTE_COLUMNS: usize = 200;

type ReadColumn = for<'a> fn(&SpanView<'a>) -> Option<Cow<'a, str>>;

/// The columns that are not one attribute. The semantic conventions have renamed most attributes at least once.
const SPAN_COLUMNS: [(&str, ReadColumn); 13] = [
    ("trace_id", |view| view.span.trace_id.map(to_text)),
    ("span_id", |view| view.span.span_id.map(to_text)),
    ("name", |view| view.span.name.map(to_text)),
    ("kind", |view| view.span.kind.map(to_text)),
    ("start_time", |view| view.span.start_time_unix_nano.map(to_text)),
    ("end_time", |view| view.span.end_time_unix_nano.map(to_text)),
    ("status_code", |view| view.span.status.code.map(to_text)),
    ("peer", |view| view.find_peer()),
    ("peer_port", |view| view.find_peer_port()),
    ("peer_group", |view| view.find_peer_group()),
    ("http_status", |view| view.find_attribute(&["http.response.status_code", "http.status_code"])),
    ("grpc_status", |view| view.find_attribute(&["rpc.grpc.status_code", "rpc.response.status_code"])),
    ("error_description", |view| {
        let parts = [view.find_attribute(&["error.type"]), view.span.status.message.map(to_text)];
        parts.into_iter().flatten().reduce(|left, right| left + " " + right)
    }),
];
/// The attributes that name the peer's host, each with that of its port.
const PEER_ATTRIBUTES: [(&str, &str); 7] = [
    ("server.address", "server.port"),
    ("net.peer.name", "net.peer.port"),
    ("peer.service", ""),
    ("network.peer.address", "network.peer.port"),
    ("net.peer.ip", "net.peer.port"),
    // Envoy's tracer.
    ("upstream_address", ""),
    ("gen_ai.provider.name", ""),
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Export<'a> {
    /// Tempo calls them batches.
    #[serde(default, borrow, alias = "batches")]
    resource_spans: Vec<ResourceSpans<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ResourceSpans<'a> {
    #[serde(default, borrow)]
    resource: Resource<'a>,
    #[serde(default, borrow, alias = "instrumentationLibrarySpans")]
    scope_spans: Vec<ScopeSpans<'a>>,
}

#[derive(Default, Deserialize)]
struct Resource<'a> {
    #[serde(default, borrow)]
    attributes: Vec<Attribute<'a>>,
}

#[derive(Deserialize)]
struct ScopeSpans<'a> {
    #[serde(default, borrow)]
    spans: Vec<TraceSpan<'a>>,
}

/// An integer or an enum may be a JSON string or number, so each scalar is kept as its JSON text.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TraceSpan<'a> {
    #[serde(borrow)]
    trace_id: Option<&'a RawValue>,
    span_id: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
    kind: Option<&'a RawValue>,
    start_time_unix_nano: Option<&'a RawValue>,
    end_time_unix_nano: Option<&'a RawValue>,
    attributes: Vec<Attribute<'a>>,
    status: SpanStatus<'a>,
}

#[derive(Default, Deserialize)]
struct SpanStatus<'a> {
    #[serde(borrow)]
    code: Option<&'a RawValue>,
    message: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Attribute<'a> {
    #[serde(borrow)]
    key: Cow<'a, str>,
    #[serde(default)]
    value: AttributeValue<'a>,
}

/// An array or a map has no scalar.
#[derive(Default, Deserialize)]
struct AttributeValue<'a> {
    #[serde(borrow, rename = "stringValue", alias = "intValue", alias = "doubleValue", alias = "boolValue")]
    scalar: Option<&'a RawValue>,
}

fn to_text(value: &RawValue) -> Cow<'_, str> {
    let json = value.get();
    if json.contains('\\') {
        serde_json::from_str::<String>(json).map_or(json.into(), Cow::Owned)
    } else {
        json.trim_matches('"').into()
    }
}

/// A span with the attributes of its resource.
struct SpanView<'a> {
    span: &'a TraceSpan<'a>,
    resource: &'a Resource<'a>,
}

impl<'a> SpanView<'a> {
    fn iter_attributes(&self) -> impl Iterator<Item = &'a Attribute<'a>> + use<'a> {
        self.span.attributes.iter().chain(&self.resource.attributes)
    }

    /// The value of the first of `keys` that the span has.
    fn find_attribute(&self, keys: &[&str]) -> Option<Cow<'a, str>> {
        let find_value = |key: &&str| self.iter_attributes().find(|attribute| attribute.key == *key)?.value.scalar;
        keys.iter().find_map(find_value).map(to_text)
    }

    fn find_peer(&self) -> Option<Cow<'a, str>> {
        self.find_attribute(&PEER_ATTRIBUTES.map(|(host, _)| host)).or_else(|| {
            let url = self.find_attribute(&["url.full", "http.url"])?;
            let authority = url.split_once("://")?.1.split(['/', '?']).next()?;
            Some(authority.rsplit('@').next()?.to_owned().into())
        })
    }

    fn find_peer_port(&self) -> Option<Cow<'a, str>> {
        let (_, port) = PEER_ATTRIBUTES.iter().find(|(host, _)| self.find_attribute(&[host]).is_some())?;
        self.find_attribute(&[port])
    }

    /// The calling service, and the kind of peer if it is not an HTTP server: a database cannot replace one.
    fn find_peer_group(&self) -> Option<Cow<'a, str>> {
        let system_keys = ["db.system.name", "db.system", "messaging.system", "rpc.service", "upstream_cluster"];
        let parts = [self.find_attribute(&["service.name"]), self.find_attribute(&system_keys)];
        parts.into_iter().flatten().reduce(|left, right| left + "/" + right)
    }
}

pub struct SpanReader {
    line_reader: LineReader,
    framing: JsonFraming,
    unmatched: UnmatchedLinePolicy,
    /// [`SPAN_COLUMNS`], and then the attributes.
    column_names: Vec<String>,
}

impl SpanReader {
    pub fn is_otlp(line_reader: &LineReader) -> bool {
        let head = line_reader.peek_buffer().trim_ascii_start();
        let keys = [r#""resourceSpans""#, r#""scopeSpans""#, r#""instrumentationLibrarySpans""#];
        head.starts_with(b"{") && keys.iter().any(|key| memmem::find(head, key.as_bytes()).is_some())
    }

    /// Discovers attributes from `preview` until every expected column has occurred.
    pub fn open(
        mut preview: LineReader,
        line_reader: LineReader,
        options: &FormatOptions,
        expected_columns: &[String],
    ) -> Result<Self> {
        let unmatched = options.unmatched;
        let framing = JsonFraming::detect(preview.peek_buffer(), options)
            .unwrap_or(JsonFraming::Concatenated { is_array: false });
        let mut column_names = Vec::from(SPAN_COLUMNS.map(|(name, _)| name.to_owned()));
        let has_column = |names: &[String], column: &str| names.iter().any(|name| is_same_column_name(name, column));
        while let Some(chunk) = preview.read_text_chunk(|text| framing.find_last_row_end(text))? {
            let mut keys = BTreeSet::new();
            for_each_span(&chunk, framing, unmatched, |_, view| {
                keys.extend(view.iter_attributes().map(|attribute| attribute.key.clone().into_owned()));
            })?;
            for key in keys {
                let is_kept = column_names.len() < MAX_ATTRIBUTE_COLUMNS || has_column(expected_columns, &key);
                if is_kept && !has_column(&column_names, &key) {
                    column_names.push(key);
                }
            }
            if expected_columns.iter().all(|column| has_column(&column_names, column)) {
                break;
            }
        }
        Ok(Self { line_reader, framing, unmatched, column_names })
    }
}

impl FormatReader for SpanReader {
    fn column_names(&self) -> &[String] {
        &self.column_names
    }

    fn omits_empty_cells(&self) -> bool {
        true
    }

    fn into_chunks(self: Box<Self>, column_indices: Vec<usize>) -> ChunkIterator {
        let Self { line_reader, framing, unmatched, column_names } = *self;
        let columns: Arc<[_]> = column_indices.into_iter().map(|index| (index, column_names[index].clone())).collect();
        line_reader.into_chunks(
            move |text| framing.find_last_row_end(text),
            move |text_chunk| SpanChunk { text_chunk, framing, unmatched, columns: columns.clone() },
        )
    }
}

struct SpanChunk {
    text_chunk: TextChunk,
    framing: JsonFraming,
    unmatched: UnmatchedLinePolicy,
    /// The index and name of each column to decode.
    columns: Arc<[(usize, String)]>,
}

impl Chunk for SpanChunk {
    fn decode(&self) -> Result<DecodedChunk<'_>> {
        let mut columns = vec![TextColumn::default(); self.columns.len()];
        let mut row_offsets = Vec::new();
        let mut chunk = for_each_span(&self.text_chunk, self.framing, self.unmatched, |offset, view| {
            row_offsets.push(offset);
            for ((index, name), cells) in self.columns.iter().zip(&mut columns) {
                let cell =
                    SPAN_COLUMNS.get(*index).map_or_else(|| view.find_attribute(&[name]), |(_, read)| read(view));
                cells.push(&cell.unwrap_or_default());
            }
        })?;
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

/// Calls `visit` with each span and the offset of its export. The returned chunk has only the counts of what was skipped.
fn for_each_span(
    chunk: &TextChunk,
    framing: JsonFraming,
    unmatched: UnmatchedLinePolicy,
    mut visit: impl FnMut(usize, &SpanView<'_>),
) -> Result<DecodedChunk<'static>> {
    let text = chunk.to_str()?;
    let is_line_delimited = matches!(framing, JsonFraming::LineDelimited { .. });
    let ranges =
        if is_line_delimited { chunk.iter_non_blank_lines().collect() } else { Vec::from_iter(Some(0..text.len())) };
    let mut skipped = DecodedChunk::default();
    for range in ranges {
        for export in serde_json::Deserializer::from_str(&text[range.clone()]).into_iter::<Export<'_>>() {
            match export {
                Ok(export) => {
                    for ResourceSpans { resource, scope_spans } in &export.resource_spans {
                        let spans = scope_spans.iter().flat_map(|scope| &scope.spans);
                        spans.for_each(|span| visit(range.start, &SpanView { span, resource }));
                    }
                }
                Err(_) if is_line_delimited && unmatched == UnmatchedLinePolicy::Skip => {
                    skipped.skipped_line_count += 1
                }
                Err(error) => {
                    let reason = format!("the export that starts here is not OTLP JSON: {error}");
                    chunk.reject_row(range.start, MALFORMED_ROW, &reason, &mut skipped.bad_rows)?;
                }
            }
        }
    }
    Ok(skipped)
}
