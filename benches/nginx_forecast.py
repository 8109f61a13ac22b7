#!/usr/bin/env python3
"""Tunes a real nginx from its log, runs the recommended settings, and prints the forecast beside the measurement."""

import argparse
import dataclasses
import itertools
import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import logs
import nginx_testbed
import product
from nginx_testbed import Measurement, Outage, Workload

METRIC = "failed_session_rate_after"
REQUESTS_PER_SECOND = 30
BASE_FAILURE_RATES = (0.002, 0.02)
RETRY_DIRECTIVE = "proxy_next_upstream error timeout http_503;"
# Each case has its proxy directives, and whether a failing server closes the connection. nginx counts that as a failure
# even with no retries.
CASES = {
    "no-retry": ("proxy_next_upstream off;", True),
    "one-retry": (f"{RETRY_DIRECTIVE} proxy_next_upstream_tries 2;", False),
    "all-servers": (RETRY_DIRECTIVE, False),
}


def generate_outages(duration_seconds: float, seed: int) -> list[Outage]:
    """Each server is healthy for 100 s on average, and then fails 50% to 100% of its requests for 10 s to 30 s."""
    generator, outages = random.Random(seed), []
    for server_index in range(len(nginx_testbed.SERVER_HOSTS)):
        end = 0.0
        while (start := end + generator.expovariate(1 / 100)) < duration_seconds:
            end = start + generator.uniform(10, 30)
            outages.append(Outage(server_index, start, end, generator.uniform(0.5, 1)))
    return outages


def measure_config(config_path: Path, workload: Workload, seed: int) -> Measurement:
    """Reuses the measurement of an earlier run with the same configuration."""
    cache_path = config_path.with_name("measurement.json")
    cache_key = repr((config_path.read_text(), workload, seed))
    cache = json.loads(cache_path.read_text()) if cache_path.exists() else {}
    if cache_key not in cache:
        cache = {cache_key: dataclasses.asdict(nginx_testbed.run_workload(config_path, workload, seed))}
        cache_path.write_text(json.dumps(cache))
    return Measurement(**cache[cache_key])


def record_default_settings(directory: Path, proxy_directives: str, workload: Workload, seed: int) -> Measurement:
    config_path = directory / "nginx.conf"
    if not config_path.exists():
        upstream = nginx_testbed.format_upstream("max_fails=1 fail_timeout=10s")
        nginx_testbed.write_config(directory, upstream, proxy_directives)
    return measure_config(config_path, workload, seed)


def run_case(directory: Path, name: str, base_failure_rate: float, duration_seconds: float) -> list[str]:
    """The outages are the same before and after. The arrival times and the random failures differ."""
    proxy_directives, closes_connection = CASES[name]
    outages = generate_outages(duration_seconds, seed=1)
    workload = Workload(duration_seconds, REQUESTS_PER_SECOND, base_failure_rate, outages, closes_connection)
    case_directory = directory / f"{name}-{base_failure_rate}"
    before = record_default_settings(case_directory / "before", proxy_directives, workload, seed=1)

    log = {"path": "before/access.log", "preset": "nginx", "recorded_behind": "nginx"}
    scenario = product.write_scenario(case_directory / "tune.yaml", log=log, rule_sets=["before/nginx.conf"])
    upstream = product.run_command("tune", scenario)["best"]["config"]["text"]
    config_path = nginx_testbed.write_config(case_directory / "after", upstream, proxy_directives)
    # A rule set is named after its file, and the two names must differ.
    tuned_path = shutil.copy(config_path, case_directory / "tuned.conf")
    scenario = product.write_scenario(case_directory / "run.yaml", log=log, rule_sets=["before/nginx.conf", tuned_path])
    before_result, after_result = product.run_command("run", scenario)["rule_sets"]
    after = measure_config(config_path, workload, seed=2)

    settings = after_result["rules"][0]["nginx"]
    parameters = f"`max_fails={settings['max_fails']} fail_timeout={settings['fail_timeout']}`"
    cells = [name, f"{base_failure_rate:.1%}", *format_rates(before_result, before)]
    return [*cells, parameters if settings["max_fails"] else "Off", *format_rates(after_result, after)]


def format_rates(result: dict[str, Any], measurement: Measurement) -> list[str]:
    """The forecast rate of failed requests with its bounds, and the measured rate."""
    low, high = result["bounds"][METRIC]
    rate = measurement.failed_request_count / measurement.request_count
    return [f"{result[METRIC]:.2%} ({low:.2%} to {high:.2%})", f"{rate:.2%}{'' if low <= rate <= high else ', a miss'}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="holds the configurations and logs, which a later run reuses")
    parser.add_argument("--seconds", type=int, default=600, help="the duration of each of the two runs")
    args = parser.parse_args()
    directory = args.directory.resolve()
    cases = list(itertools.product(CASES, BASE_FAILURE_RATES))
    with ThreadPoolExecutor(len(cases)) as executor:
        futures = [executor.submit(run_case, directory, name, rate, args.seconds) for name, rate in cases]
    headings = ["Retries", "Base errors", "Before: forecast", "measured", "Recommended", "After: forecast", "measured"]
    logs.print_table("Failed requests behind a real nginx", headings, (future.result() for future in futures))


if __name__ == "__main__":
    main()
