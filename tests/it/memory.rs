//! Bounds on peak heap usage, measured by counting allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicIsize, Ordering};

use stopsell::{Metric, RunOptions, Scenario, Silent};

use crate::support::{
    CSV_LOG_YAML, START_SECONDS, TestDir, format_default_rule_sets, format_rule_sets, format_timestamp,
};

/// The net bytes allocated by the threads of one thread pool, so that concurrent tests do not affect each other.
#[derive(Default)]
struct HeapUsage {
    current_bytes: AtomicIsize,
    peak_bytes: AtomicIsize,
}

thread_local! {
    static HEAP_USAGE: Cell<Option<&'static HeapUsage>> = const { Cell::new(None) };
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

fn record_size_change(byte_count: isize) {
    if let Some(usage) = HEAP_USAGE.get() {
        let current_bytes = usage.current_bytes.fetch_add(byte_count, Ordering::Relaxed) + byte_count;
        usage.peak_bytes.fetch_max(current_bytes, Ordering::Relaxed);
    }
}

// SAFETY: each method forwards its arguments to the system allocator's, which has the same contract.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        record_size_change(layout.size().cast_signed());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        record_size_change(-layout.size().cast_signed());
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Runs `operation` on a new pool of two threads, and returns its result and its peak heap usage in bytes.
fn measure_peak_bytes<T: Send>(operation: impl FnOnce() -> T + Send) -> (T, isize) {
    let usage: &HeapUsage = Box::leak(Box::default());
    let pool_builder =
        rayon::ThreadPoolBuilder::new().num_threads(2).start_handler(move |_| HEAP_USAGE.set(Some(usage)));
    let result = pool_builder.build().unwrap().install(operation);
    (result, usage.peak_bytes.load(Ordering::Relaxed))
}

/// Each of 1,000 blocks of the only provider makes all 5,000 hotels unavailable. Listing those intervals takes 80 MB.
#[test]
fn report_memory_is_independent_of_hotels_times_blocks() {
    const HOTEL_COUNT: i64 = 5_000;
    let rule = "{ scope: provider, when: { errors: 1 }, block_for: 30s }";
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_rule_sets(&[("provider", rule)]));
    let format_row = |second: i64| {
        let time = format_timestamp((START_SECONDS + second) * 1_000_000);
        format!("{time},a,h{},{},1\n", second % HOTEL_COUNT, if second % 61 == 0 { "down" } else { "ok" })
    };
    let rows: String = (0..61_000).map(format_row).collect();
    directory.write_file("log.csv", "time,provider,hotel,status,revenue\n".to_owned() + &rows);
    let scenario = Scenario::load(directory.join_path("s.yaml")).unwrap();

    let (_, metrics_bytes) = measure_peak_bytes(|| scenario.run_with(RunOptions::METRICS_ONLY, &Silent).unwrap());
    let options = RunOptions { report: true, ..RunOptions::METRICS_ONLY };
    let (backtest, report_bytes) = measure_peak_bytes(|| scenario.run_with(options, &Silent).unwrap());
    let get_metric = |metric| backtest.rule_sets()[0].get(metric).unwrap();
    assert_eq!(get_metric(Metric::HotelsWithoutProvider), HOTEL_COUNT as f64);
    assert_eq!(get_metric(Metric::HoursWithoutProvider), (HOTEL_COUNT * 1_000 * 30) as f64 / 3_600.0);
    assert!(2 * report_bytes <= 3 * metrics_bytes, "{report_bytes} bytes with a report, {metrics_bytes} without");
}

#[test]
fn passes_stay_within_max_memory() {
    const MAX_MEMORY: isize = 6_000_000;
    /// The memory that does not depend on the size of the log. A realistic limit includes it.
    const FIXED_BYTES: isize = 5_000_000;
    let directory = TestDir::with_scenario(CSV_LOG_YAML.to_owned() + &format_default_rule_sets());
    directory.run_cli("simulate log.csv --seed 3 --rows 200000 --days 40 --providers 12 --hotels 40").assert_status(0);
    let mut scenario = Scenario::load(directory.join_path("s.yaml")).unwrap();

    let (expected, single_pass_bytes) = measure_peak_bytes(|| scenario.run().unwrap());
    scenario.max_memory = Some(MAX_MEMORY as u64);
    let (actual, passes_bytes) = measure_peak_bytes(|| scenario.run().unwrap());
    assert_eq!(serde_json::to_value(actual).unwrap(), serde_json::to_value(expected).unwrap());
    assert!(passes_bytes <= MAX_MEMORY + FIXED_BYTES, "{passes_bytes} bytes in passes");
    assert!(single_pass_bytes > MAX_MEMORY + FIXED_BYTES, "{single_pass_bytes} bytes in a single pass");
}
