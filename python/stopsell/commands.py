"""The public commands. Their keyword arguments correspond to the command-line flags.

Every command releases the GIL and can be interrupted with Ctrl-C.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from . import _native
from ._cluster import DistributedLog
from ._inputs import (
    Log,
    Path,
    RuleSet,
    Scenario,
    add_rule_sets,
    as_list,
    build_native_scenario,
    format_option_value,
    to_json,
    to_native_log,
)
from ._progress import Progress, create_worker
from .results import Backtest, CheckReport, Draft, Result, Tuning, to_arrow_table
from .rules import BlockingRule

if TYPE_CHECKING:
    import pyarrow


def _load_scenario(
    scenario: Scenario,
    log: Log | DistributedLog | None,
    rule_sets: RuleSet | Iterable[RuleSet],
    worker: _native.Worker,
    max_memory: str | int | None = None,
) -> _native.Scenario:
    # Validate the settings first, so that invalid settings do not consume a single-use stream.
    native_scenario = build_native_scenario(scenario, rule_sets, worker)
    if max_memory is not None:
        native_scenario.set_max_memory(max_memory if isinstance(max_memory, str) else f"{max_memory}B")
    if isinstance(log, DistributedLog):
        native_scenario.set_distributed_log(log)
    elif log is not None:
        native_scenario.set_log(to_native_log(log))
    return native_scenario


def _format_optional(value: object) -> str | None:
    return None if value is None else format_option_value(value)


def _format_init_option_values(option: str, argument: object) -> list[str]:
    """Formats `argument` as text, with one item for each value of the `init` option `option`."""
    if not isinstance(argument, Mapping):
        return [format_option_value(value) for value in as_list(argument)]
    if option == "set":
        return [f"{key}={to_json(setting)}" for key, setting in argument.items()]
    return [
        f"{column}={format_option_value(value)}" for column, values in argument.items() for value in as_list(values)
    ]


def run(
    scenario: Scenario,
    log: Log | DistributedLog | None = None,
    *,
    rule_sets: RuleSet | Iterable[RuleSet] = (),
    by: str | Iterable[str] = (),
    split_at: str | date | None = None,
    report: bool = True,
    max_memory: str | int | None = None,
    progress: Progress = True,
    threads: int | None = None,
) -> Backtest:
    """Replays every rule set over the log.

    Args:
        scenario: The path of a scenario file, or the same settings as a dict.
        log: A path, a list of paths, anything with `__arrow_c_stream__`, an ADBC cursor, or a log from
            `stopsell.spark`. It overrides the scenario's `log.path`, which may then be omitted.
        rule_sets: Rule sets to append to the scenario's. Each is a rule file's path, a dict or a `BlockingRule`.
        by: Columns to break the saved report down by. Incidents that coincide and share a value of one are joined.
        split_at: Compares the periods before and after this time. See `Backtest.changes`. A naive time is in the log's
            time zone.
        report: If False, computes only the metrics, which is faster: no picture, blocks, incidents or decisions.
        max_memory: A size such as "4GB", or a number of bytes. A log that needs more is read in passes, and the result
            has no decisions. Defaults to the available memory.
        progress: Whether to show a progress bar in a terminal or notebook, or a callback. The callback receives
            `(stage, done, total)` about 20 times per second; `total` is 0 if unknown.
        threads: The number of worker threads. Defaults to the number of cores.
    """
    with create_worker(progress, threads) as worker:
        native_scenario = _load_scenario(scenario, log, rule_sets, worker, max_memory)
        native_scenario.break_down_by(as_list(by))
        if split_at is not None:
            native_scenario.split_at(format_option_value(split_at))
        return Backtest(native_scenario.run(False, report, worker), report)


def compare(
    scenario: Scenario,
    log: Log | DistributedLog | None = None,
    *,
    baseline: Path | None = None,
    candidates: Path | Iterable[Path] = (),
    rule_sets: RuleSet | Iterable[RuleSet] = (),
    by: str | Iterable[str] = (),
    split_at: str | date | None = None,
    report: bool = True,
    max_memory: str | int | None = None,
    progress: Progress = True,
    threads: int | None = None,
) -> Backtest:
    """Compares the rule sets with the baseline and evaluates the gates. See `Backtest.passed` for the result.

    `baseline` and `candidates` are rule files that override the scenario's. See `run` for the other arguments.
    """
    with create_worker(progress, threads) as worker:
        native_scenario = _load_scenario(scenario, log, rule_sets, worker, max_memory)
        native_scenario.replace_rule_sets(baseline, as_list(candidates))
        native_scenario.break_down_by(as_list(by))
        if split_at is not None:
            native_scenario.split_at(format_option_value(split_at))
        return Backtest(native_scenario.run(True, report, worker), report)


def audit(
    scenario: Scenario,
    log: Log | None = None,
    *,
    promised: Path | None = None,
    by: str | Iterable[str] = (),
    report: bool = True,
    progress: Progress = True,
    threads: int | None = None,
) -> Backtest:
    """Measures the production effect of the rule set in `log.recorded_behind`.

    `promised` is the `result.json` or `tune.json` with the expected metrics. See `run` for the other arguments.
    """
    with create_worker(progress, threads) as worker:
        native_scenario = _load_scenario(scenario, log, (), worker)
        native_scenario.break_down_by(as_list(by))
        result = Backtest(native_scenario.audit(promised, report, worker), report)
    for difference in result.differences:
        warnings.warn(f"Production differs from the rule file. {difference}", stacklevel=2)
    return result


def tune(
    scenario: Scenario,
    log: Log | DistributedLog | None = None,
    *,
    budget: str | float | None = None,
    kinds: str | Iterable[str] = (),
    candidates: Iterable[RuleSet] = (),
    score: str | None = None,
    pin: Mapping[str, Any] | None = None,
    folds: int = 0,
    max_memory: str | int | None = None,
    progress: Progress = True,
    threads: int | None = None,
) -> Tuning:
    """Searches for the best rule set within a revenue budget. See `run` for the other arguments.

    Args:
        budget: The maximum share of lost revenue, such as "2%" or 0.02.
        kinds: The kinds of rule to search, such as "threshold" and "learned". Overrides the scenario's grid.
        candidates: The only rule sets to choose from, in any form that `rule_sets` takes, such as
            `[Ewma(half_life=h) for h in half_lives]`. They replace the search and the scenario's grid.
        score: The column for the kind "score".
        pin: Settings that are fixed for every candidate, such as `{"update_every": "5m"}`.
        folds: The number of walk-forward validation folds. Each selects on earlier data and scores on the next period.
    """
    pinned_settings = [(key, format_option_value(value)) for key, value in (pin or {}).items()]
    with create_worker(progress, threads) as worker:
        native_scenario = _load_scenario(scenario, log, (), worker, max_memory)
        candidates = as_list(candidates)
        native_candidates = native_scenario.copy_without_rule_sets()
        add_rule_sets(native_candidates, [_name_candidate(*entry) for entry in enumerate(candidates)], worker)
        native_tuning = native_scenario.tune(
            _format_optional(budget), as_list(kinds), score, pinned_settings, folds, native_candidates, worker
        )
        return Tuning(native_tuning, candidates)


def _name_candidate(index: int, candidate: RuleSet) -> RuleSet:
    """Rule sets need distinct names, which instances of one class do not have."""
    if isinstance(candidate, BlockingRule):
        return {"name": f"{type(candidate).__name__}[{index}]", "rules": [candidate]}
    return {"name": f"candidates[{index}]", **candidate} if isinstance(candidate, Mapping) else candidate


def explain(
    scenario: Scenario,
    log: Log | None = None,
    *,
    provider: str | int,
    hotel: str | int | None = None,
    at: str | datetime | None = None,
    rule_set: str | None = None,
    rule_sets: RuleSet | Iterable[RuleSet] = (),
    progress: Progress = True,
    threads: int | None = None,
) -> Result:
    """Explains why a provider or pair was blocked, and the lost revenue. See `run` for the other arguments.

    Args:
        at: Explains only the blocks active at this time, or why none was. A naive time is in the log's time zone.
        rule_set: Explains only the rule set with this name.
    """
    with create_worker(progress, threads) as worker:
        native_scenario = _load_scenario(scenario, log, rule_sets, worker)
        return Result(
            native_scenario.explain(
                format_option_value(provider), _format_optional(hotel), _format_optional(at), rule_set, worker
            )
        )


def check(
    scenario: Scenario,
    log: Log | None = None,
    *,
    rule_sets: RuleSet | Iterable[RuleSet] = (),
    max_memory: str | int | None = None,
    progress: Progress = True,
    threads: int | None = None,
) -> CheckReport:
    """Lists every finding of the data checks, without raising on an error. See `run` for the arguments."""
    with create_worker(progress, threads) as worker:
        return CheckReport(_load_scenario(scenario, log, rule_sets, worker, max_memory).check(worker))


def plan(
    scenario: Scenario,
    log: Log | None = None,
    *,
    rule_set: str | None = None,
    width: str | float | None = None,
    max_days: int | None = None,
    rule_sets: RuleSet | Iterable[RuleSet] = (),
    progress: Progress = True,
    threads: int | None = None,
) -> Result:
    """Estimates the days that each `let_through` share and an A/B test need. See `run` for the other arguments.

    Args:
        rule_set: The name of the rule set to measure, if the scenario has several.
        width: The required width of a metric's bounds, as a share of its value. The default is "50%".
        max_days: The recommended share is the smallest that needs at most this many days. The default is 28.
    """
    with create_worker(progress, threads) as worker:
        native_scenario = _load_scenario(scenario, log, rule_sets, worker)
        return Result(native_scenario.plan(rule_set, _format_optional(width), max_days, worker))


def blocklist(
    scenario: Scenario,
    log: Log | None = None,
    *,
    rule_set: str | None = None,
    at: str | datetime | None = None,
    state: Path | None = None,
    shadow: bool = False,
    metrics: Path | None = None,
    rule_sets: RuleSet | Iterable[RuleSet] = (),
    progress: Progress = True,
    threads: int | None = None,
) -> Result:
    """Computes a rule set's current blocklist, for a scheduled job. See `run` for the other arguments.

    Args:
        rule_set: The name of the rule set. Required if the scenario has several.
        at: The time at which to compute the blocklist. Later rows are ignored.
        state: A file that persists the rules' state between calls, so that logs may be incremental and may overlap.
        shadow: No service enforces the blocklists, so the logs have the calls that the rule set would block.
        metrics: A file to replace with the job's metrics, in Prometheus' text format.
    """
    with create_worker(progress, threads) as worker:
        native_scenario = _load_scenario(scenario, log, rule_sets, worker)
        result = Result(native_scenario.blocklist(rule_set, _format_optional(at), state, shadow, metrics, worker))
    for warning in result.to_dict()["warnings"]:
        warnings.warn(warning, stacklevel=2)
    return result


def init(
    log: Log, *, name: str = "log", progress: Progress = True, threads: int | None = None, **options: Any
) -> Draft:
    """Infers a draft scenario and starter rules from `log`. Nothing is written until `save`.

    If a setting cannot be inferred, the exception lists the ambiguities. Resolve them with the options that
    it names, as in `provider="supplier", ignore=["card_declined"], only={"site": "uk"}`.
    """
    option_values = [
        (option, text) for option, argument in options.items() for text in _format_init_option_values(option, argument)
    ]
    with create_worker(progress, threads) as worker:
        return Draft(_native.Draft(to_native_log(log), name, option_values, worker))


def simulate(*, progress: Progress = True, threads: int | None = None, **settings: Any) -> pyarrow.Table:
    """Generates a simulated hotel log. `settings` are the keys of `log.simulate`, such as `seed` and `rows`."""
    with create_worker(progress, threads) as worker:
        return to_arrow_table(_native.simulate(to_json(settings), worker))
