//! Times the library's entry points on a scenario, and prints a Markdown row for each. `speed.py` runs it.

use std::hint::black_box;
use std::time::Instant;

use stopsell::units::SECOND;
use stopsell::{Live, Result, Scenario, Silent};

const LIVE_CALL_COUNT: usize = 1_000_000;

/// Returns the throughput of the fastest of three runs, in millions of rows per second.
fn measure_throughput<T>(row_count: usize, mut task: impl FnMut() -> Result<T>) -> Result<String> {
    let mut min_seconds = f64::MAX;
    for _ in 0..3 {
        let start = Instant::now();
        black_box(task()?);
        min_seconds = min_seconds.min(start.elapsed().as_secs_f64());
    }
    Ok(format!("{:.1}", row_count as f64 / min_seconds / 1e6))
}

fn main() -> Result<()> {
    let path = std::env::args().skip(1).find(|argument| !argument.starts_with('-'));
    let scenario = Scenario::load(path.as_deref().unwrap_or("scenarios/hotels.yaml"))?;
    let log = scenario.read_log(&Silent)?;
    println!("| `Scenario::read_log` | {} | |", measure_throughput(log.transactions(), || scenario.read_log(&Silent))?);
    let names: Vec<String> = (0..1000).map(|index| index.to_string()).collect();
    for rule_set in &scenario.rule_sets {
        let mut single_set_scenario = scenario.clone();
        single_set_scenario.rule_sets = vec![rule_set.clone()];
        let run_live_calls = || {
            let mut live = Live::new(rule_set);
            for call_index in 0..LIVE_CALL_COUNT {
                let (time, cells) = (
                    call_index as i64 * SECOND,
                    [("provider", &*names[call_index % 20]), ("hotel", &*names[call_index % 997])],
                );
                if let Some(permit) = live.attempt(time, &cells) {
                    live.report(permit, time, (call_index % 31 != 0).then_some(100.0), &[]);
                }
            }
            Ok(())
        };
        println!(
            "| {} | {} | {} |",
            rule_set.name,
            measure_throughput(log.transactions(), || single_set_scenario.backtest(&log, &Silent))?,
            measure_throughput(LIVE_CALL_COUNT, run_live_calls)?
        );
    }
    Ok(())
}
