#!/usr/bin/env python3
"""Measures the coverage of stopsell's confidence intervals and the quality of its recommendations. Prints Markdown."""

import argparse
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import logs
import peer
import polars as pl
import product
import race

METRICS = ("error_rate_reduction", "lost_revenue_share", "precision", "recall")
Result = dict[str, Any]


def run_scenario(directory: Path, subcommand: str, *flags: str, **scenario: Any) -> Result:
    return product.run_command(subcommand, product.write_scenario(directory / "quality.yaml", **scenario), *flags)


def compute_pooled_metrics(results: list[Result], index: int) -> dict[str, float]:
    """Returns the metrics of rule set `index`, pooled over all logs: the values that an interval should cover."""
    row_count, errors, revenue = (
        sum(result["log"][key] for result in results) for key in ("transactions", "errors", "revenue")
    )
    count_keys = ("blocked", "blocked_errors", "lost_revenue")
    blocked, blocked_errors, lost_revenue = (
        sum(result["rule_sets"][index][key] for result in results) for key in count_keys
    )
    error_reduction = 1 - (errors - blocked_errors) / (row_count - blocked) / (errors / row_count)
    return dict(
        zip(
            METRICS,
            (error_reduction, lost_revenue / revenue, blocked_errors / blocked, blocked_errors / errors),
            strict=True,
        )
    )


def format_coverage(intervals: list[Result], pooled_metrics: dict[str, float]) -> list[str]:
    reported = [interval for interval in intervals if interval[METRICS[0]]]
    shares = (
        sum(interval[key][0] <= pooled_metrics[key] <= interval[key][1] for interval in reported) / len(reported)
        for key in METRICS
    )
    return [f"{len(reported)} of {len(intervals)}", *((f"{share:.0%}" for share in shares) if reported else [""] * 4)]


def generate_coverage_rows(name: str, results: list[Result]) -> Iterator[list[str]]:
    baseline = compute_pooled_metrics(results, 0)
    for index, rule_set in enumerate(results[0]["rule_sets"]):
        pooled_metrics, rule_sets = (
            compute_pooled_metrics(results, index),
            [result["rule_sets"][index] for result in results],
        )
        yield [
            f"{name}: {rule_set['name']}",
            *format_coverage([result["intervals"] for result in rule_sets], pooled_metrics),
        ]
        if index:
            differences = {key: pooled_metrics[key] - baseline[key] for key in METRICS}
            paired_intervals = [result["versus_baseline"]["intervals"] for result in rule_sets]
            yield [f"{name}: {rule_set['name']} minus provider", *format_coverage(paired_intervals, differences)]


def measure_interval_coverage(directory: Path) -> None:
    rule_sets = logs.build_rule_sets(provider=[logs.PROVIDER_RULE], pair=[logs.PAIR_RULE])

    def generate_rows() -> Iterator[list[str]]:
        for days, row_count, log_count in ((21, 100_000, 400), (27, 300_000, 400), (90, 1_000_000, 200)):
            log_configs = (
                {"simulate": {"seed": seed, "rows": row_count, "days": days}} for seed in range(1000, 1000 + log_count)
            )
            results = [
                run_scenario(directory, "run", log=log_config, rule_sets=rule_sets) for log_config in log_configs
            ]
            yield from generate_coverage_rows(f"`simulate`, {days} days", results)
        # Split one long log into periods, because make_log.py's seed also changes the providers and hotels.
        full_log, results = logs.generate_frame(36_000_000, seed=11, days=27 * 120), []
        period_index = (pl.col("time").dt.epoch("d") - pl.col("time").dt.epoch("d").min()) // 27
        for period in full_log.with_columns(part=period_index).partition_by("part"):
            period.write_parquet(directory / "part.parquet")
            results.append(
                run_scenario(
                    directory, "run", log=logs.build_log_config(directory / "part.parquet"), rule_sets=rule_sets
                )
            )
        yield from generate_coverage_rows("`make_log.py`, 27 days", results)

    headings = ["Logs and rule", "Interval printed", "Error reduction", "Lost revenue", "Precision", "Recall"]
    logs.print_table("How often an interval covers the long-run value", headings, generate_rows())


def measure_false_recommendations(directory: Path) -> None:
    log_config, path = logs.load_flights_log_config(), directory / "shuffled.parquet"
    flights = pl.read_csv(log_config["path"])
    recommendation_counts = dict.fromkeys(("threshold,always", "learned"), 0)
    for seed in range(40):
        flights.with_columns(pl.col("status").shuffle(seed)).write_parquet(path)
        for kinds in recommendation_counts:
            recommendation_counts[kinds] += bool(
                run_scenario(directory, "tune", "--kinds", kinds, log=log_config | {"path": path})["best"]
            )
    logs.print_table(
        "Flights with their outcomes shuffled", ["Kinds", "Recommends a rule, of 40"], recommendation_counts.items()
    )


def compare_search_methods(directory: Path) -> None:
    axes = [
        {"try": list(dict.fromkeys(axis))}
        for axis in zip(*(race.format_parameters(*candidate) for candidate in peer.GRID), strict=True)
    ]
    search_methods: dict[str, tuple[list[str], Result]] = {
        "the peer's grid": ([], {"rules": [race.build_rule({"try": list(peer.SINGLE_CANDIDATE)}, *axes)]}),
        "threshold search": (["--kinds", "threshold"], {}),
        "learned": (["--kinds", "learned"], {}),
    }
    datasets: dict[str, tuple[list[Result], list[str]]] = {
        "Flights, 5 folds": ([logs.load_flights_log_config()], ["--folds", "5"]),
        "`make_log.py`, 6 seeds": (
            [logs.build_log_config(logs.get_hotel_log(directory, 10**6, "parquet", seed)) for seed in range(21, 27)],
            [],
        ),
        "`simulate`, 6 seeds": ([{"simulate": {"seed": seed}} for seed in range(21, 27)], []),
    }

    def summarize_holdout(log_configs: list[Result], flags: list[str], tune: Result) -> str:
        results = [run_scenario(directory, "tune", *flags, log=log_config, tune=tune) for log_config in log_configs]
        recommendations = [fold["best"] for result in results for fold in result["folds"] or [result]]
        error_reduction, lost_revenue = (
            statistics.mean(best["holdout"][key] if best else 0 for best in recommendations) for key in METRICS[:2]
        )
        budget = float(tune["budget"].removesuffix("%")) / 100
        overruns = sum(best["holdout"]["lost_revenue_share"] > budget for best in recommendations if best)
        return f"{error_reduction:.1%} for {lost_revenue:.2%}, {overruns} over"

    rows = (
        [
            f"{name}, budget {budget}",
            *(
                summarize_holdout(log_configs, fold_flags + flags, tune | {"budget": budget})
                for flags, tune in search_methods.values()
            ),
        ]
        for name, (log_configs, fold_flags) in datasets.items()
        for budget in ("1%", "2%")
    )
    logs.print_table(
        "Mean holdout error reduction and lost revenue of the recommended rule set, and budget overruns",
        ["Log", *search_methods],
        rows,
    )


def main() -> None:
    benchmarks = {
        "coverage": measure_interval_coverage,
        "luck": measure_false_recommendations,
        "searches": compare_search_methods,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    with tempfile.TemporaryDirectory() as directory:
        for name in parser.parse_args().only:
            benchmarks[name](Path(directory))


if __name__ == "__main__":
    main()
