#!/usr/bin/env python3
"""Times every command, format and kind of rule, and the peer where it supports the workload. Prints Markdown."""

import argparse
import gzip
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import logs
import peer
import polars as pl
import product
import pyarrow as pa
import race
import yaml

LARGE_ROW_COUNT = 10_000_000
TWO_RULE_SETS = logs.build_rule_sets(provider=[logs.PROVIDER_RULE], pair=[logs.PAIR_RULE])


def measure_command(command: list[str], directory: Path, runs: int = 3) -> tuple[float, float]:
    """Returns the median wall time in seconds and peak RSS in megabytes. Each run starts in an empty directory."""

    def measure_once() -> list[float]:
        with tempfile.TemporaryDirectory(dir=directory) as working_directory:
            launcher_command = [sys.executable, "-S", "-c", race.LAUNCHER_SCRIPT, *command]
            process = subprocess.run(
                launcher_command, stdout=subprocess.PIPE, text=True, check=True, cwd=working_directory
            )
        return [float(value) for value in process.stdout.rsplit(maxsplit=2)[-2:]]

    seconds, megabytes = map(statistics.median, zip(*(measure_once() for _ in range(runs)), strict=True))
    return seconds, megabytes


def measure_scenario(
    directory: Path, subcommand: str, *flags: str, runs: int = 3, **scenario: Any
) -> tuple[float, float]:
    path = product.write_scenario(directory / "speed.yaml", **scenario)
    return measure_command([product.find_binary(), subcommand, str(path), "--quiet", *flags], directory, runs)


def benchmark_against_peer(directory: Path) -> None:
    def measure_row(log: Path, flags: str) -> list[str]:
        command = [sys.executable, race.__file__, str(log), "--runs", "5", *flags.split()]
        stdout = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        ratios = stdout.strip().removeprefix("speed ").replace("x (", "× (").split(", memory ")
        return [f"{log.name} {flags}", *ratios]

    standard_log = logs.get_race_log(directory, 40, 50_000)
    cases = [(standard_log, flags) for flags in ("--report", "--sets --report", "--guarded --report")]
    cases += [(logs.get_race_log(directory, 6, 400_000), "--report")]
    cases += [(logs.get_race_log(directory, 40, 50_000, "csv"), "--report")]
    cases += [(standard_log, flags) for flags in ("--search", "", "--sets", "--sweep", "--sets --sweep")]
    logs.print_table("Against the peer", ["Workload", "Speed", "Memory"], (measure_row(*case) for case in cases))


def benchmark_formats(directory: Path) -> None:
    csv_path, frame = logs.get_hotel_log(directory, 10**6, "csv"), logs.generate_frame(10**6, seed=7)

    def write_zstd(output_path: Path) -> None:
        with pa.CompressedOutputStream(output_path, "zstd") as stream:
            stream.write(csv_path.read_bytes())

    writers: dict[str, Callable[[Path], object]] = {
        "plain.csv": lambda output_path: shutil.copy(csv_path, output_path),
        "gzip.csv.gz": lambda output_path: output_path.write_bytes(gzip.compress(csv_path.read_bytes(), 6)),
        "zstd.csv.zst": write_zstd,
        "quoted.csv": lambda output_path: frame.write_csv(
            output_path, datetime_format=logs.ISO_TIME_FORMAT, quote_style="always"
        ),
        "european.csv": lambda output_path: frame.write_csv(
            output_path, separator=";", decimal_comma=True, datetime_format="%d.%m.%Y %T"
        ),
        "utf-16.csv": lambda output_path: output_path.write_text(csv_path.read_text(), encoding="utf-16"),
        "plain.parquet": frame.write_parquet,
        "ipc.arrow": frame.write_ipc,
        "lines.jsonl": frame.write_ndjson,
        "excel.xlsx": lambda output_path: frame.with_columns(pl.col("time").dt.replace_time_zone(None)).write_excel(
            output_path
        ),
    }

    def measure_row(name: str) -> list[str]:
        log = logs.get_or_create_file(directory / name, writers[name])
        stopsell_seconds = measure_scenario(
            directory, "run", "--no-report", log=logs.build_log_config(log), rule_sets=TWO_RULE_SETS
        )[0]
        peer_supports_format = name.startswith(("plain", "gzip", "zstd", "quoted"))
        peer_seconds = peer_supports_format and measure_command([sys.executable, peer.__file__, str(log)], directory)[0]
        return [name, f"{stopsell_seconds:.2f} s", f"{peer_seconds / stopsell_seconds:.1f}×" if peer_seconds else ""]

    logs.print_table("Formats, on a million rows", ["File", "`run`", "Against the peer"], map(measure_row, writers))


def benchmark_commands(directory: Path) -> None:
    log_configs = [logs.build_log_config(logs.get_hotel_log(directory, 1000, "csv")), logs.load_flights_log_config()]
    log_configs.append(logs.build_log_config(logs.get_race_log(directory, 40, 50_000)))
    providers, gates = ["provider-00", "EV", "provider-00"], [{"metric": "lost_revenue_share", "max": "100%"}]
    command_lines = ["run", "compare", "audit", "plan --rule-set provider", "explain --provider P"]
    command_lines += ["blocklist --rule-set pair --at END", "tune", "tune --kinds learned", "tune --kinds resilience4j"]
    command_lines += ["run --no-report", "run --no-report --decisions decisions.csv"]
    command_lines += ["run --shard 1/2 --partial part.json"]

    def measure_command_line(command_line: str, log_config: dict[str, Any], provider: str) -> str:
        # No rule trips on the smallest log, so there is nothing to plan.
        if command_line.startswith("plan") and log_config is log_configs[0]:
            return ""
        end = "2013-12-31" if provider == "EV" else "2026-03-31"
        subcommand, *flags = ({"P": provider, "END": end}.get(word, word) for word in command_line.split())
        seconds, _ = measure_scenario(
            directory,
            subcommand,
            *flags,
            runs=1 if subcommand in ("tune", "plan") else 3,
            log=logs.censor_log(directory, log_config) if subcommand == "audit" else log_config,
            rule_sets=TWO_RULE_SETS,
            gates=gates,
        )
        return f"{seconds:.3f}"

    def generate_rows() -> Iterator[list[str]]:
        for command_line in command_lines:
            yield [
                f"`{command_line}`",
                *(measure_command_line(command_line, *case) for case in zip(log_configs, providers, strict=True)),
            ]
        success_flags = (["--success", log_config["outcome"]["success"][0]] for log_config in log_configs)
        init_commands = (
            [product.find_binary(), "init", str(log["path"]), *flag]
            for log, flag in zip(log_configs, success_flags, strict=True)
        )
        yield ["`init`", *(f"{measure_command(command, directory)[0]:.3f}" for command in init_commands)]
        simulate_commands = (
            [product.find_binary(), "simulate", "log.parquet", "-q", f"--rows={row_count}"]
            for row_count in (1000, 336_776, LARGE_ROW_COUNT)
        )
        yield [
            "`simulate`, as many rows",
            *(f"{measure_command(command, directory)[0]:.3f}" for command in simulate_commands),
        ]

    logs.print_table(
        "Commands, in seconds", ["Command", "1,000 rows", "The flights", "10 million rows"], generate_rows()
    )


def benchmark_rule_kinds(directory: Path) -> None:
    def write_scored_log(output_path: Path) -> None:
        logs.generate_frame(LARGE_ROW_COUNT, seed=7).with_columns(
            risk=pl.col("revenue").hash(1) % 1000 / 1000
        ).write_parquet(output_path)

    small_scenario = product.write_scenario(
        directory / "speed.yaml", log=logs.build_log_config(logs.get_hotel_log(directory, 10**6, "parquet"))
    )
    resilience4j_rules = yaml.safe_load((logs.ROOT / "rules" / "resilience4j.yaml").read_text())["rules"]
    rule_sets = logs.build_rule_sets(**{
        "`ProviderRule`": [logs.PROVIDER_RULE],
        "`ProviderHotelRule`": [logs.PAIR_RULE],
        "both in one set": [logs.PROVIDER_RULE, logs.PAIR_RULE],
        "`always`": [{"scope": "provider", "always": ["provider-09"]}],
        "`score`": [{"score": {"column": "risk", "above": 0.98}}],
        "`resilience4j`": resilience4j_rules,
        "`learned`": product.run_command("tune", small_scenario, "--kinds", "learned")["best"]["rules"],
    })  # fmt: skip
    guards = {"let_through": "2%", "budget": {"max": "2%", "over": "30d"}}
    rule_sets.append({"name": "both, with a budget", "rules": [logs.PROVIDER_RULE, logs.PAIR_RULE], "guards": guards})
    log_config = logs.build_log_config(logs.get_or_create_file(directory / "scored.parquet", write_scored_log))
    scenario = product.write_scenario(directory / "speed.yaml", log=log_config, rule_sets=rule_sets)
    logs.print_table("The library on one core, in millions of rows a second", ["Rule", "`backtest`", "`Live`"], [])
    bench = ["cargo", "bench", "--quiet", "--bench", "library", "--", str(scenario)]
    subprocess.run(bench, check=True, cwd=logs.ROOT, env=os.environ | {"RAYON_NUM_THREADS": "1"})


def benchmark_breakers(directory: Path) -> None:
    """Each kind has a similar window and open duration. It should take at most twice the time of resilience4j."""
    resilience4j_rule = yaml.safe_load((logs.ROOT / "rules" / "resilience4j.yaml").read_text())["rules"][0]
    settings_by_kind = {
        "resilience4j": resilience4j_rule["resilience4j"],
        "nginx": {"max_fails": 5, "fail_timeout": "5m"},
        "envoy": {"interval": "1m", "base_ejection_time": "5m", "max_ejection_percent": 50},
        "polly": {"FailureRatio": 0.5, "MinimumThroughput": 10, "SamplingDuration": "10m", "BreakDuration": "5m"},
        "gobreaker": {
            "Interval": "10m",
            "BucketPeriod": "1m",
            "Timeout": "5m",
            "ReadyToTrip": {"requests": 10, "failure_ratio": 0.5},
        },
        "opossum": {"volumeThreshold": 10, "rollingCountTimeout": 600_000, "resetTimeout": 300_000},
    }
    log_config = logs.build_log_config(logs.get_hotel_log(directory, LARGE_ROW_COUNT, "parquet"))

    def measure_kind(kind: str) -> list[float]:
        rule_sets = logs.build_rule_sets(breaker=[{"scope": "provider", kind: settings_by_kind[kind]}])
        return [
            measure_scenario(directory, "run", "--no-report", log=log, rule_sets=rule_sets)[0]
            for log in (log_config, log_config | product.LATENCY_CONFIG)
        ]

    seconds_by_kind = {kind: measure_kind(kind) for kind in settings_by_kind}

    def format_row(kind: str) -> list[str]:
        pairs = zip(seconds_by_kind[kind], seconds_by_kind["resilience4j"], strict=True)
        return [f"`{kind}`", *(f"{seconds:.2f} s ({seconds / baseline:.2f}×)" for seconds, baseline in pairs)]

    logs.print_table(
        "Breakers on 10 million rows, against resilience4j",
        ["Kind", "No latency", "Each row's latency"],
        map(format_row, settings_by_kind),
    )


def benchmark_sweeps(directory: Path) -> None:
    log = logs.get_hotel_log(directory, LARGE_ROW_COUNT, "parquet")
    peer_seconds = race.measure_process([sys.executable, peer.__file__, str(log), "--sweep"])[2]["seconds"]["replay"]
    axes = [
        {"try": list(dict.fromkeys(axis))}
        for axis in zip(*(race.format_parameters(*candidate) for candidate in peer.GRID), strict=True)
    ]
    grid = race.build_rule({"try": list(peer.SINGLE_CANDIDATE)}, *axes)
    small_grid = grid | {"when": logs.PAIR_RULE["when"] | {"errors": {"try": [2, 3, 5, 10]}}}
    backoff = {"factor": 2, "max": "7d", "reset_after": "1d"}
    cases: list[tuple[str, int, list[Any], dict[str, Any]]] = [
        ("the peer's grid", 1000, [grid], {}),
        ("with `update_every`", 1000, [grid | {"update_every": "5m"}], {}),
        ("with probation", 1000, [grid | {"probation": 2}], {}),
        ("with backoff", 1000, [grid | {"backoff": backoff}], {}),
        ("with each row's latency", 40, [small_grid], product.LATENCY_CONFIG),
        ("two rules in a set", 80, [small_grid, logs.PROVIDER_RULE], {}),
    ]

    def measure_tune(path: Path, rules: list[Any], log_overrides: dict[str, Any], *flags: str) -> float:
        return measure_scenario(
            directory,
            "tune",
            "--no-report",
            *flags,
            log=logs.build_log_config(path) | log_overrides,
            tune={"rules": rules},
        )[0]

    def generate_rows() -> Iterator[list[str]]:
        # The peer's replay time excludes reading and grouping, so subtract them, estimated as the time of `run`.
        overhead = measure_scenario(
            directory, "run", "--no-report", log=logs.build_log_config(log), rule_sets=TWO_RULE_SETS
        )[0]
        for name, rule_count, rules, log_overrides in cases:
            seconds = measure_tune(log, rules, log_overrides)
            rate = peer_seconds / 1000 * rule_count / (seconds - overhead)
            yield [name, f"{rule_count:,}", f"{seconds:.2f} s", f"{rate:.{0 if rate > 10 else 2}f}×"]

    logs.print_table(
        "Sweeps over 10 million rows",
        ["Grid", "Rules", "Whole process", "Replay rate over the peer's"],
        generate_rows(),
    )
    skewed_provider = pl.when(pl.col("hotel").hash(1) % 10 > 0).then(pl.lit("provider-00")).otherwise("provider")
    skewed = logs.get_or_create_file(
        directory / "skewed.parquet", pl.scan_parquet(log).with_columns(provider=skewed_provider).sink_parquet
    )

    def measure_by_thread_count(path: Path) -> list[float]:
        """Interleaves the runs, so that background load affects both thread counts equally."""
        samples = [
            [measure_tune(path, [grid], {}, "--threads", thread_count) for thread_count in "12"] for _ in range(3)
        ]
        return [statistics.median(seconds) for seconds in zip(*samples, strict=True)]

    times = {"usual": measure_by_thread_count(log), "one provider has 90%": measure_by_thread_count(skewed)}
    thread_rows = (
        [name, f"{serial:.2f} s", f"{parallel:.2f} s", f"{parallel / serial:.2f}"]
        for name, (serial, parallel) in times.items()
    )
    logs.print_table("The peer's grid on one thread and on two", ["Log", "One", "Two", "Ratio"], thread_rows)


def benchmark_log_shapes(directory: Path) -> None:
    frame = logs.generate_frame(2_000_000, seed=7)

    def write_part_files(output_path: Path) -> None:
        output_path.mkdir()
        for index, part in enumerate(frame.iter_slices(400)):
            part.write_parquet(output_path / f"part-{index:05}.parquet")

    unused_columns = (pl.col("latency_ms").alias(f"unused_{index}") for index in range(200))
    writers: dict[str, Callable[[Path], object]] = {
        "usual": frame.write_parquet,
        "shuffled": lambda output_path: frame.sample(fraction=1, shuffle=True, seed=1).write_parquet(output_path),
        "every row but one an error": lambda output_path: pl.concat(
            [frame[:1], frame[1:].with_columns(status=pl.lit("x"))]
        ).write_parquet(output_path),
        "every row at one instant": lambda output_path: frame.with_columns(pl.col("time").min()).write_parquet(
            output_path
        ),
        "every row a new hotel": lambda output_path: frame.with_columns(
            hotel=pl.row_index().cast(pl.String)
        ).write_parquet(output_path),
        "a 30-day window": frame.write_parquet,
        "5,000 part files": write_part_files,
        "200 unused columns": lambda output_path: frame.with_columns(unused_columns).write_parquet(output_path),
    }

    def measure_row(name: str) -> list[str]:
        log = logs.get_or_create_file(directory / name.replace(" ", "-"), writers[name])
        provider = logs.PROVIDER_RULE | ({"when": {"error_rate": "5%", "within": "30d"}} if "window" in name else {})
        rule_sets = logs.build_rule_sets(provider=[provider], pair=[logs.PAIR_RULE], both=[provider, logs.PAIR_RULE])
        seconds, megabytes = measure_scenario(directory, "run", log=logs.build_log_config(log), rule_sets=rule_sets)
        return [name, f"{seconds:.2f} s", f"{megabytes:,.0f} MB"]

    logs.print_table(
        "Pathological logs: 2 million rows, three rule sets, a full report",
        ["Shape", "Time", "Memory"],
        map(measure_row, writers),
    )


def benchmark_scale(directory: Path) -> None:
    def generate_rows() -> Iterator[list[str]]:
        for row_count in (LARGE_ROW_COUNT, 10 * LARGE_ROW_COUNT):
            log = logs.get_simulated_log(directory, row_count, hotel_count=800_000)
            shuffled_frame = (
                pl.scan_parquet(log)
                .select("time", "provider", "hotel", "status", "revenue")
                .sort(pl.col("time").hash(1))
            )
            shuffled = logs.get_or_create_file(directory / f"shuffled-{row_count}.parquet", shuffled_frame.sink_parquet)
            pair_count = (
                pl.scan_parquet(log)
                .select("provider", "hotel")
                .unique()
                .select(pl.len())
                .collect(engine="streaming")
                .item()
            )
            for order, path in (("sorted", log), ("shuffled", shuffled)):
                seconds, megabytes = measure_scenario(
                    directory, "run", log=logs.build_log_config(path), rule_sets=TWO_RULE_SETS
                )
                yield [f"{row_count:,} rows, {pair_count:,} pairs, {order}", f"{seconds:.1f} s", f"{megabytes:,.0f} MB"]

    logs.print_table("Scale, with a full report", ["Log", "Time", "Memory"], generate_rows())


def benchmark_python_package(directory: Path) -> None:
    # Imported lazily: the other benchmarks need only the binary, not the Python package.
    import package

    package.run_benchmarks(directory)


def main() -> None:
    benchmarks = {
        "races": benchmark_against_peer,
        "formats": benchmark_formats,
        "commands": benchmark_commands,
        "kinds": benchmark_rule_kinds,
        "breakers": benchmark_breakers,
        "sweeps": benchmark_sweeps,
        "shapes": benchmark_log_shapes,
        "scale": benchmark_scale,
        "python": benchmark_python_package,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=list(benchmarks))
    parser.add_argument(
        "--data", type=Path, default=logs.ROOT / "target" / "bench-data", help="cache directory for 6 GB of logs"
    )
    args = parser.parse_args()
    args.data.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        benchmarks[name](args.data.resolve())


if __name__ == "__main__":
    main()
