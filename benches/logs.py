"""The logs and scenarios that the benchmarks share. All but the flights are simulated."""

import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import make_log
import polars as pl
import product
import yaml

ROOT = Path(__file__).resolve().parent.parent
FLIGHTS_SCENARIO = ROOT / "scenarios" / "flights.yaml"
ISO_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S%.3fZ"
PROVIDER_RULE: dict[str, Any] = {
    "scope": "provider",
    "when": {"errors": 5, "error_rate": "30%", "within": "10m"},
    "block_for": "15m",
}
PAIR_RULE: dict[str, Any] = {
    "scope": "provider-hotel",
    "when": {"errors": 2, "error_rate": "50%", "within": "6h"},
    "block_for": "6h",
}


def generate_frame(row_count: int, seed: int, days: int = 90) -> pl.DataFrame:
    """Generates the log that make_log.py writes with the default values of its other flags."""
    return make_log.make_log(row_count, days, providers=24, hotels=20_000, noise=0.015, seed=seed)


def get_or_create_file(path: Path, write: Callable[[Path], object]) -> Path:
    if not path.exists():
        temporary_path = path.with_name(f"partial-{path.name}")
        write(temporary_path)
        temporary_path.rename(path)
    return path


def get_hotel_log(directory: Path, row_count: int, suffix: str, seed: int = 7, days: int = 90) -> Path:
    path = directory / f"hotels-{row_count}-{days}-{seed}.{suffix}"
    if suffix == "csv":
        return get_or_create_file(
            path,
            lambda output_path: generate_frame(row_count, seed, days).write_csv(
                output_path, datetime_format=ISO_TIME_FORMAT
            ),
        )
    return get_or_create_file(
        path, lambda output_path: generate_frame(row_count, seed, days).write_parquet(output_path)
    )


def get_race_log(directory: Path, provider_count: int, hotel_count: int, suffix: str = "parquet") -> Path:
    """A log of 10 million rows from make_log.py."""

    def write_log(output_path: Path) -> None:
        frame = make_log.make_log(10_000_000, 90, providers=provider_count, hotels=hotel_count, noise=0.015, seed=7)
        if suffix == "csv":
            frame.write_csv(output_path, datetime_format=ISO_TIME_FORMAT)
        else:
            frame.write_parquet(output_path)

    return get_or_create_file(directory / f"race-{provider_count}-{hotel_count}.{suffix}", write_log)


def get_simulated_log(directory: Path, row_count: int, hotel_count: int) -> Path:
    flags = ["--rows", str(row_count), "--hotels", str(hotel_count), "--force", "--quiet"]
    path = directory / f"simulated-{row_count}-{hotel_count}.parquet"
    return get_or_create_file(
        path,
        lambda output_path: subprocess.run([product.find_binary(), "simulate", str(output_path), *flags], check=True),
    )


def load_flights_log_config() -> dict[str, Any]:
    log_config = yaml.safe_load(FLIGHTS_SCENARIO.read_text())["log"]
    return {**log_config, "path": FLIGHTS_SCENARIO.parent / log_config["path"]}


def build_log_config(log: Path) -> dict[str, Any]:
    return {"path": log, **product.BASE_LOG_CONFIG}


def censor_log(directory: Path, log_config: dict[str, Any]) -> dict[str, Any]:
    """The `log` section for the rows of `log_config` that PROVIDER_RULE allows, as a live rule set named `provider`."""

    def write_log(output_path: Path) -> None:
        rule_sets, decisions_path = build_rule_sets(provider=[PROVIDER_RULE]), directory / "decisions.parquet"
        scenario = product.write_scenario(directory / "censor.yaml", log=log_config, rule_sets=rule_sets)
        product.run_command("run", scenario, "--decisions", str(decisions_path), "--force")
        decisions = pl.scan_parquet(decisions_path)
        is_blocked = decisions.collect_schema().names()[-1]
        decisions.filter(~pl.col(is_blocked)).drop(is_blocked).sink_parquet(output_path)

    path = get_or_create_file(directory / f"censored-{Path(log_config['path']).name}.parquet", write_log)
    return log_config | {"path": path, "recorded_behind": "provider"}


def build_rule_sets(**rules_by_name: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"name": name, "rules": rules} for name, rules in rules_by_name.items()]


def print_table(title: str, headings: list[str], rows: Iterable[Iterable[object]]) -> None:
    print(f"\n### {title}\n\n| {' | '.join(headings)} |\n|---{'|--:' * (len(headings) - 1)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
