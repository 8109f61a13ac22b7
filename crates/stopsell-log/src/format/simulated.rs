//! Exposes a simulation as a [`FormatReader`], generating the rows of each chunk on demand.

use std::ops::Range;
use std::sync::Arc;

use polars_arrow::array::{ArrayRef, Float64Array, Int64Array, MutablePlString};
use polars_arrow::datatypes::{ArrowDataType, TimeUnit};
use stopsell_core::error::Result;
use stopsell_core::format::format_count;

use super::{Chunk, ChunkIterator, DecodedChunk, DecodedColumn, FormatReader};
use crate::simulate::{MarketSimulator, SimulatedTransaction, Simulation};

/// The column that holds the seed. It identifies a log as simulated even after an export.
pub const SIMULATED_COLUMN: &str = "simulated_seed";
/// `session` is last, and is present only if the simulation has sessions.
const COLUMN_NAMES: [&str; 10] =
    ["time", "provider", "hotel", "country", "stage", "status", "revenue", "latency_ms", SIMULATED_COLUMN, "session"];
/// Each chunk has its own random number stream, so changing this changes the log that a seed generates.
const ROWS_PER_CHUNK: u64 = 1 << 16;

pub struct SimulationReader {
    market: MarketSimulator,
    column_names: Vec<String>,
}

impl SimulationReader {
    pub fn new(simulation: &Simulation) -> Self {
        let names = &COLUMN_NAMES[..COLUMN_NAMES.len() - usize::from(simulation.sessions.is_none())];
        Self {
            market: MarketSimulator::new(simulation),
            column_names: names.iter().map(|name| (*name).to_owned()).collect(),
        }
    }
}

struct SimulatedChunkPlan {
    market: MarketSimulator,
    provider_names: Vec<String>,
    hotel_names: Vec<String>,
    column_indices: Vec<usize>,
}

impl FormatReader for SimulationReader {
    fn column_names(&self) -> &[String] {
        &self.column_names
    }

    fn into_chunks(self: Box<Self>, column_indices: Vec<usize>) -> ChunkIterator {
        let Simulation { rows, providers, hotels, .. } = self.market.config;
        let provider_names = (1..=providers).map(|number| format!("provider-{number:02}")).collect();
        let hotel_names = (1..=hotels).map(|number| format!("H{number:05}")).collect();
        let plan = Arc::new(SimulatedChunkPlan { market: self.market, provider_names, hotel_names, column_indices });
        let build_chunk =
            move |start: u64| SimulatedChunk { plan: plan.clone(), row_range: start..rows.min(start + ROWS_PER_CHUNK) };
        Box::new((0..rows).step_by(ROWS_PER_CHUNK as usize).map(move |start| Ok(Box::new(build_chunk(start)) as _)))
    }
}

struct SimulatedChunk {
    plan: Arc<SimulatedChunkPlan>,
    row_range: Range<u64>,
}

impl SimulatedChunk {
    fn generate_arrays(&self) -> Vec<ArrayRef> {
        fn build_string_array<'a>(
            rows: &[SimulatedTransaction],
            get_cell: impl Fn(&SimulatedTransaction) -> &'a str,
        ) -> ArrayRef {
            MutablePlString::from_values_iter(rows.iter().map(get_cell)).freeze().boxed()
        }
        let SimulatedChunkPlan { market, provider_names, hotel_names, column_indices } = &*self.plan;
        let rows = market.generate_transactions(self.row_range.clone());
        let seed = market.config.seed.to_string();
        let build_integer_array =
            |get_cell: fn(&SimulatedTransaction) -> i64| Int64Array::from_vec(rows.iter().map(get_cell).collect());
        let build_column = |column_index: &usize| match COLUMN_NAMES[*column_index] {
            "time" => build_integer_array(|row| row.time)
                .to(ArrowDataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())))
                .boxed(),
            "provider" => build_string_array(&rows, |row| &provider_names[row.provider]),
            "hotel" => build_string_array(&rows, |row| &hotel_names[row.hotel]),
            "country" => build_string_array(&rows, |row| row.country),
            "stage" => build_string_array(&rows, |row| row.stage),
            "status" => build_string_array(&rows, |row| row.status),
            "revenue" => {
                Float64Array::from_vec(rows.iter().map(|row| row.amount_cents as f64 / 100.0).collect()).boxed()
            }
            "latency_ms" => build_integer_array(|row| row.latency_ms).boxed(),
            "session" => build_integer_array(|row| row.session as i64).boxed(),
            _ => build_string_array(&rows, |_| &seed),
        };
        column_indices.iter().map(build_column).collect()
    }
}

impl Chunk for SimulatedChunk {
    fn decode(&self) -> Result<DecodedChunk<'_>> {
        Ok(DecodedChunk::new(
            self.progress_size() as usize,
            self.generate_arrays().into_iter().map(DecodedColumn::Arrow),
        ))
    }

    fn format_row_location(&self, row_index: usize) -> String {
        format!("row {}", format_count(self.row_range.start + row_index as u64 + 1))
    }

    fn progress_size(&self) -> u64 {
        self.row_range.end - self.row_range.start
    }
}
