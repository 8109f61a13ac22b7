"""Times each call of the Python package, which must be installed. `speed.py --only python` runs it."""

import statistics
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import logs
import polars as pl
import product
import pyarrow.parquet as pq

import stopsell

ROW_COUNT = 10_000_000
SCENARIO = {
    "log": product.BASE_LOG_CONFIG,
    "rule_sets": logs.build_rule_sets(provider=[logs.PROVIDER_RULE], pair=[logs.PAIR_RULE]),
}


class AnyError(stopsell.BlockingRule):
    scope = "provider-hotel"

    def learn(self, batch: stopsell.Batch) -> timedelta | None:
        return timedelta(hours=1) if any(outcome.error for outcome in batch.outcomes) else None


def time_interleaved(calls: dict[str, Callable[[], object]], run_count: int) -> dict[str, float]:
    """Runs `calls` round-robin `run_count` times, and returns the median duration of each in seconds."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(run_count):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            seconds[name].append(time.perf_counter() - start)
    return {name: statistics.median(samples) for name, samples in seconds.items()}


def benchmark_log_sources(path: Path, frame: pl.DataFrame) -> Iterator[list[str]]:
    table = pq.read_table(path)
    logs_by_source = {"Parquet file": path, "polars": frame, "PyArrow": table, "pandas": table.to_pandas()}
    seconds = time_interleaved(
        {name: partial(stopsell.run, SCENARIO, log, progress=False) for name, log in logs_by_source.items()}, 5
    )
    for name, elapsed in seconds.items():
        yield [name, f"{elapsed:.2f} s", f"{seconds['Parquet file'] / elapsed:.2f}×"]


def benchmark_api_calls(directory: Path, path: Path, frame: pl.DataFrame) -> Iterator[list[str]]:
    def bind_command(function: Callable[..., Any], **arguments: Any) -> Callable[[], Any]:
        return partial(function, SCENARIO, frame, progress=False, **arguments)

    result = bind_command(stopsell.run)()
    python_rule_scenario = {"log": product.BASE_LOG_CONFIG, "rule_sets": [AnyError()]}
    censored_log_config = logs.censor_log(directory, logs.build_log_config(path))
    fast_calls: dict[str, Callable[[], object]] = {
        "run(report=False)": bind_command(stopsell.run, report=False),
        "compare()": bind_command(stopsell.compare),
        "audit()": partial(stopsell.audit, SCENARIO | {"log": censored_log_config}, progress=False),
        "explain(provider=P)": bind_command(stopsell.explain, provider=frame["provider"][0]),
        "blocklist(at=END)": bind_command(stopsell.blocklist, rule_set="pair", at=frame["time"].max()),
        "init()": partial(stopsell.init, frame, success="ok", progress=False),
        "simulate()": partial(stopsell.simulate, rows=ROW_COUNT, progress=False),
        "result.table()": result.table,
        "result.blocks()": result.blocks,
        "result.incidents()": result.incidents,
        "result.decisions()": result.decisions,
        "result.picture()": result.picture,
        "result.save()": partial(result.save, directory / "report"),
    }
    slow_calls: dict[str, Callable[[], object]] = {
        "plan()": bind_command(stopsell.plan, rule_set="provider"),
        "tune()": bind_command(stopsell.tune),
        "run(rule_sets=PYTHON_RULE)": partial(stopsell.run, python_rule_scenario, frame, progress=False),
    }
    for name, elapsed in (time_interleaved(fast_calls, 3) | time_interleaved(slow_calls, 1)).items():
        yield [f"`{name}`", f"{elapsed:.3f}"]


def run_benchmarks(directory: Path) -> None:
    path = logs.get_race_log(directory, 40, 50_000)
    frame = pl.read_parquet(path)
    logs.print_table(
        "Python",
        ["`run` on 10 million rows, from", "Time", "Speedup over the file"],
        benchmark_log_sources(path, frame),
    )
    logs.print_table("Python calls", ["On the polars frame", "Seconds"], benchmark_api_calls(directory, path, frame))
