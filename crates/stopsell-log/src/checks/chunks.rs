//! The rows of a log as the checks read them: in chunks, so that a log need not fit in memory.

use std::cell::OnceCell;

use stopsell_core::error::Result;
use stopsell_core::units::Span;

use super::Stage;
use crate::store::{Log, Row, ScanMetadata};

/// A sample has fewer rows than twice this, so reading it costs the same in a log of any size.
const SAMPLE_ROW_COUNT: u64 = 1 << 15;

pub(crate) type ChunkVisitor<'a> = &'a mut dyn FnMut(&Log, &ScanMetadata) -> Result<()>;

pub(crate) trait LogChunks {
    /// Passes each chunk to `visit`, with its rows in the state of `stage`. Every chunk has the profiles and the files of
    /// the whole log. At [`Stage::SortedById`], the rows of an id are in one chunk. At later stages, the chunks are
    /// disjoint periods in time order.
    ///
    /// A call may read the whole input several times, so a check first tries to pass on [`Self::summarize_rows`].
    fn visit_chunks(&self, stage: Stage, visit: ChunkVisitor<'_>) -> Result<()>;

    /// The sample is valid from [`Stage::Deduplicated`] on, and the rest at [`Stage::Complete`].
    fn summarize_rows(&self) -> Result<&RowSummary>;
}

/// A log in memory, which is a single chunk.
pub(crate) struct WholeLog<'a> {
    log: &'a Log,
    scan: &'a ScanMetadata,
    summary: OnceCell<RowSummary>,
}

impl<'a> WholeLog<'a> {
    pub fn new(log: &'a Log, scan: &'a ScanMetadata) -> Self {
        Self { log, scan, summary: OnceCell::new() }
    }
}

impl LogChunks for WholeLog<'_> {
    fn visit_chunks(&self, _stage: Stage, visit: ChunkVisitor<'_>) -> Result<()> {
        visit(self.log, self.scan)
    }

    fn summarize_rows(&self) -> Result<&RowSummary> {
        Ok(self.summary.get_or_init(|| {
            let mut summary = RowSummary::new(self.scan);
            summary.add_chunk(self.log, self.scan);
            summary
        }))
    }
}

/// Statistics of all the rows.
pub(crate) struct RowSummary {
    /// As in [`RowStatistics`](crate::store::row_statistics::RowStatistics).
    pub revenue_magnitude_mask: u64,
    pub max_absolute_revenue: u64,
    pub has_refunds: bool,
    /// Rows at a constant stride, in time order.
    pub sample: Vec<SampledRow>,
    sample_stride: usize,
    row_count: usize,
}

/// A row, with the fields that only its chunk can look up.
pub(crate) struct SampledRow {
    pub row: Row,
    pub input_position: u64,
    pub file_index: usize,
    pub session_hash: Option<u64>,
    pub latency: Span,
}

impl RowSummary {
    /// `scan` describes the whole log.
    pub fn new(scan: &ScanMetadata) -> Self {
        Self {
            revenue_magnitude_mask: 0,
            max_absolute_revenue: 0,
            has_refunds: false,
            sample: Vec::new(),
            // An odd stride does not alias with rows that alternate.
            sample_stride: (scan.transaction_count / SAMPLE_ROW_COUNT) as usize | 1,
            row_count: 0,
        }
    }

    /// `log` must be later than the previous chunks.
    pub fn add_chunk(&mut self, log: &Log, scan: &ScanMetadata) {
        let first_index = self.row_count.next_multiple_of(self.sample_stride) - self.row_count;
        self.sample.extend(log.rows.iter().skip(first_index).step_by(self.sample_stride).map(|row| SampledRow {
            row: *row,
            input_position: scan.get_input_position(row.position),
            file_index: scan.find_file_index(row),
            session_hash: log.get_session_hash(row),
            latency: log.latency.get_for_row(row),
        }));
        self.row_count += log.rows.len();
        self.revenue_magnitude_mask |= log.row_statistics.revenue_magnitude_mask;
        self.max_absolute_revenue = self.max_absolute_revenue.max(log.row_statistics.max_absolute_revenue);
        self.has_refunds |= log.row_statistics.has_refunds;
    }
}
