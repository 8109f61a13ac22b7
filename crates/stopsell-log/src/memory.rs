//! Decides how many rows fit in memory, before the operating system kills the process.

use std::sync::{LazyLock, OnceLock};

use stopsell_core::declare_codes;
use stopsell_core::error::{Error, Result, bail};
use stopsell_core::format::format_count;
use stopsell_core::units::format_byte_size;

declare_codes! {
    /// The log does not fit in memory, or exceeds 2 billion rows or 500 million distinct combinations of label values.
    /// `run`, `compare` and `tune` read such a log in passes, if its label combinations and each of its sessions fit.
    /// Allow more memory, or exclude rows with `log.only`.
    pub LOG_TOO_LARGE = "log_too_large";
}

const MAX_ROWS: usize = 2_000_000_000;
/// The minimum that a replay allocates for each row.
const MIN_WORKING_BYTES_PER_ROW: usize = 4;
/// The reader's tables and the per-profile tables of a replay. Every shard has the profiles of the whole log.
const BYTES_PER_PROFILE: u64 = 160;
/// Up to this size, the system's memory is not queried.
const MAX_UNCHECKED_BYTES: u64 = 64 << 20;
/// The rest of a limit is for the buffers of the scan, and for the results.
const USABLE_PERCENT: u64 = 75;
/// The rows of a shard get at least this much of the usable memory.
const MIN_ROW_PERCENT: u64 = 25;

/// Physical memory or the cgroup's limit, plus swap. `u64::MAX` if unknown.
static TOTAL_MEMORY_BYTES: LazyLock<u64> = LazyLock::new(|| {
    let Ok(mut system) = sysinfo::System::new() else { return u64::MAX };
    system.refresh_memory();
    let physical_bytes = system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory);
    if physical_bytes == 0 { u64::MAX } else { physical_bytes.saturating_add(system.total_swap()) }
});

/// The physical memory that no process uses, within the cgroup's limit. `u64::MAX` if unknown.
fn query_available_bytes() -> u64 {
    let Ok(mut system) = sysinfo::System::new() else { return u64::MAX };
    system.refresh_memory();
    // The cgroup's own figure for free memory excludes the page cache, which reading the log fills.
    let cgroup_bytes = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    if system.available_memory() == 0 { cgroup_bytes } else { system.available_memory().min(cgroup_bytes) }
}

/// The memory that a command may use.
#[derive(Debug)]
pub enum MemoryLimit {
    /// All of the machine's memory and swap.
    Total,
    /// The memory that is available when the limit is first needed.
    Available(OnceLock<u64>),
    Bytes(u64),
}

impl MemoryLimit {
    fn get_bytes(&self) -> u64 {
        match self {
            Self::Total => *TOTAL_MEMORY_BYTES,
            Self::Available(bytes) => *bytes.get_or_init(|| query_available_bytes().max(2 * MAX_UNCHECKED_BYTES)),
            Self::Bytes(bytes) => *bytes,
        }
    }

    fn get_usable_bytes(&self) -> u64 {
        match self {
            Self::Total => self.get_bytes(),
            _ => self.get_bytes() / 100 * USABLE_PERCENT,
        }
    }
}

/// A memory limit, and what a command needs of it.
#[derive(Debug, Clone, Copy)]
pub struct MemoryBudget<'a> {
    pub limit: &'a MemoryLimit,
    /// What the command allocates for each stored row, in addition to the log.
    pub working_bytes_per_row: usize,
}

/// The sizes of the shards that a budget allows, in rows.
#[derive(Debug, Clone, Copy)]
pub struct ShardCapacity {
    /// Shards are filled up to this size.
    pub target_row_count: u64,
    /// The limit for rows that cannot be split. It exceeds the target only if the user set no limit.
    pub max_row_count: u64,
}

impl MemoryBudget<'static> {
    /// Rejects only a log that no command could process on this machine.
    pub const MACHINE: Self = Self { limit: &MemoryLimit::Total, working_bytes_per_row: MIN_WORKING_BYTES_PER_ROW };
}

impl MemoryBudget<'_> {
    /// `row_count`, limited to the number of rows that fit. `bytes_per_row` includes the working memory.
    pub(crate) fn clamp_row_count(self, row_count: usize, bytes_per_row: usize) -> usize {
        let required_bytes = (row_count as u64).saturating_mul(bytes_per_row as u64);
        if required_bytes <= MAX_UNCHECKED_BYTES && !matches!(self.limit, MemoryLimit::Bytes(_)) {
            return row_count;
        }
        let fitting_count = self.limit.get_usable_bytes() / bytes_per_row as u64;
        row_count.min(MAX_ROWS).min(usize::try_from(fitting_count).unwrap_or(usize::MAX))
    }

    pub(crate) fn check_rows_fit(self, row_count: usize, bytes_per_row: usize) -> Result<()> {
        if row_count > MAX_ROWS {
            bail!(LOG_TOO_LARGE, "the log exceeds the limit of 2 billion rows");
        } else if self.clamp_row_count(row_count, bytes_per_row) < row_count {
            bail!(
                LOG_TOO_LARGE,
                "the log does not fit in {} of memory: it has about {} rows, and the limit allows {}",
                format_byte_size(self.limit.get_bytes()),
                format_count(row_count),
                format_count(self.clamp_row_count(row_count, bytes_per_row))
            );
        }
        Ok(())
    }

    /// The capacity for a log with `profile_count` profiles, which stores `log_bytes_per_row` for each row.
    pub(crate) fn compute_shard_capacity(
        self,
        profile_count: usize,
        log_bytes_per_row: usize,
    ) -> Result<ShardCapacity> {
        let usable_bytes = self.limit.get_usable_bytes();
        let row_bytes = usable_bytes.saturating_sub(profile_count as u64 * BYTES_PER_PROFILE);
        let min_row_bytes = usable_bytes / 100 * MIN_ROW_PERCENT;
        let count_rows = |bytes: u64, working_bytes_per_row: usize| {
            (bytes / (log_bytes_per_row + working_bytes_per_row) as u64).min(MAX_ROWS as u64)
        };
        let target_row_count = count_rows(row_bytes.max(min_row_bytes), self.working_bytes_per_row);
        let max_row_count = match self.limit {
            MemoryLimit::Bytes(limit_bytes) if row_bytes < min_row_bytes => bail!(
                LOG_TOO_LARGE,
                "the log's {} distinct combinations of label values do not fit in {} of memory",
                format_count(profile_count),
                format_byte_size(*limit_bytes)
            ),
            MemoryLimit::Bytes(_) => target_row_count,
            _ => count_rows(*TOTAL_MEMORY_BYTES, MIN_WORKING_BYTES_PER_ROW).max(target_row_count),
        };
        Ok(ShardCapacity { target_row_count, max_row_count })
    }
}

pub(crate) fn try_reserve<T>(values: &mut Vec<T>, additional_count: usize) -> Result<()> {
    values
        .try_reserve_exact(additional_count)
        .map_err(|source| Error::from_code(LOG_TOO_LARGE, "the log does not fit in memory").with_source(source))
}
