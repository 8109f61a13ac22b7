"""Converts public API arguments to the native module's input types: JSON, paths and Arrow streams."""

from __future__ import annotations

import copy
import json
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, timedelta
from typing import Any, Protocol, Union

from . import _native
from .rules import BlockingRule


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


class Cursor(Protocol):
    def fetch_record_batch(self) -> Any: ...


Path = Union[str, os.PathLike[str]]
Scenario = Union[Path, Mapping[str, Any]]
Log = Union[Path, Sequence[Path], ArrowStream, Cursor]
RuleSet = Union[Path, Mapping[str, Any], BlockingRule]

_UNIMPORTABLE_TYPE_NAMES = ("decimal256", "list_view", "large_list_view", "run_end_encoded")


def to_json(settings: object) -> str:
    return json.dumps(settings, default=_to_serializable)


def format_option_value(value: object) -> str:
    """Formats `value` as the text of an option, in the command line's syntax."""
    json_value = json.loads(to_json(value))
    return json_value if isinstance(json_value, str) else json.dumps(json_value)


def _to_serializable(value: object) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    raise TypeError(f"cannot serialize a value of type {type(value).__name__} as a setting")


def as_list(values: Any) -> list[Any]:
    """Converts an iterable to a list. A scalar, string or mapping becomes a one-element list."""
    return [values] if isinstance(values, (str, Mapping)) or not isinstance(values, Iterable) else list(values)


def _is_importable(arrow_type: Any) -> bool:
    """Whether the native module can import `arrow_type` and all types inside it."""
    children = [arrow_type.field(index).type for index in range(arrow_type.num_fields)]
    children += [getattr(arrow_type, name) for name in ("value_type", "storage_type") if hasattr(arrow_type, name)]
    return not str(arrow_type).startswith(_UNIMPORTABLE_TYPE_NAMES) and all(map(_is_importable, set(children)))


def _convert_unimportable_columns(pyarrow: Any, log: Any) -> Any:
    """Returns a pyarrow table, batch or reader with only importable types. Structs become columns with dotted names."""
    if all(_is_importable(field.type) for field in log.schema):
        return log
    import pyarrow.compute as compute

    table = pyarrow.table(log)
    while any(pyarrow.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    for index, column in enumerate(table.columns):
        if pyarrow.types.is_run_end_encoded(column.type):
            column = compute.run_end_decode(column)
        if not _is_importable(column.type) and column.type.num_fields == 0:
            column = column.cast(pyarrow.string())
        elif not _is_importable(column.type):
            # No nested column can be used, so its type is enough for the error or the warning that names it.
            column = pyarrow.nulls(len(column), pyarrow.list_(pyarrow.null()))
        table = table.set_column(index, table.field(index).with_type(column.type), column)
    return table


def to_native_log(log: Log) -> _native.Frame | list[Path]:
    polars = sys.modules.get("polars")
    if polars and isinstance(log, polars.DataFrame):
        # Polars' `__arrow_c_stream__` first concatenates the chunks, which takes longer than the backtest.
        log = log.to_arrow(compat_level=polars.CompatLevel.newest())
    pyarrow = sys.modules.get("pyarrow")
    if pyarrow and isinstance(log, (pyarrow.Table, pyarrow.RecordBatch, pyarrow.RecordBatchReader)):
        log = _convert_unimportable_columns(pyarrow, log)
    # Check the type, not the instance: a dataframe's `__getattr__` may return a column for any name.
    if hasattr(type(log), "__arrow_c_stream__"):
        return _native.Frame(log.__arrow_c_stream__())  # type: ignore[union-attr]
    if hasattr(log, "fetch_record_batch"):
        return to_native_log(log.fetch_record_batch())
    paths: list[Any] = list(log) if isinstance(log, (list, tuple)) else [log]
    if not paths or not all(isinstance(path, (str, os.PathLike)) for path in paths):
        type_name = type(log).__name__
        raise TypeError(
            f"`log` takes a path, a list of paths, or a frame with `__arrow_c_stream__`, not this {type_name}"
        )
    return paths


class Binding:
    """Adapts a `BlockingRule` to the attributes that the native module reads."""

    def __init__(self, rule: BlockingRule) -> None:
        self.rule = rule
        self.name = type(rule).__name__
        self.wiring = to_json({"scope": rule.scope, **rule.wiring})
        self.description = rule.describe()
        self.score_column = rule.score_column

    def start(self) -> dict[str, Callable[..., Any] | None]:
        rule_copy = copy.deepcopy(self.rule)
        methods = {name: getattr(rule_copy, name) for name in ("allows", "went", "learn")}
        return {
            name: None if getattr(method, "__func__", None) is getattr(BlockingRule, name) else method
            for name, method in methods.items()
        }


def _extract_python_rules(rule_set: Any) -> tuple[Any, list[tuple[int, BlockingRule]]]:
    """Returns `rule_set` without its Python rules, and those rules as (index, rule) pairs."""
    if isinstance(rule_set, BlockingRule):
        rule_set = {"name": type(rule_set).__name__, "rules": [rule_set]}
    if not isinstance(rule_set, Mapping) or not isinstance(rule_set.get("rules"), (list, tuple)):
        return rule_set, []
    declarative_rules = [rule for rule in rule_set["rules"] if not isinstance(rule, BlockingRule)]
    python_rules = [
        (rule_index, rule) for rule_index, rule in enumerate(rule_set["rules"]) if isinstance(rule, BlockingRule)
    ]
    return {**rule_set, "rules": declarative_rules}, python_rules


def build_native_scenario(
    scenario: Scenario, rule_sets: RuleSet | Iterable[RuleSet], worker: _native.Worker
) -> _native.Scenario:
    python_rules_by_index = {}
    if isinstance(scenario, Mapping):
        settings = dict(scenario)
        if isinstance(settings.get("rule_sets"), (list, tuple)):
            entries = [_extract_python_rules(rule_set) for rule_set in settings["rule_sets"]]
            settings["rule_sets"] = [declarative_rule_set for declarative_rule_set, _ in entries]
            python_rules_by_index = {index: python_rules for index, (_, python_rules) in enumerate(entries)}
        native_scenario = _native.Scenario.from_json(to_json(settings))
    else:
        native_scenario = _native.Scenario.load(scenario)
    for index, python_rules in python_rules_by_index.items():
        _insert_python_rules(native_scenario, index, python_rules, worker)
    add_rule_sets(native_scenario, rule_sets, worker)
    return native_scenario


def add_rule_sets(
    native_scenario: _native.Scenario, rule_sets: RuleSet | Iterable[RuleSet], worker: _native.Worker
) -> None:
    for rule_set in as_list(rule_sets):
        # A path in `rule_sets` is relative to the working directory, not to the scenario file.
        declarative_rule_set, python_rules = _extract_python_rules(
            os.path.abspath(rule_set) if isinstance(rule_set, (str, os.PathLike)) else rule_set
        )
        _insert_python_rules(
            native_scenario, native_scenario.add_rule_set(to_json(declarative_rule_set)), python_rules, worker
        )


def _insert_python_rules(
    native_scenario: _native.Scenario, index: int, rules: Iterable[tuple[int, BlockingRule]], worker: _native.Worker
) -> None:
    for rule_index, rule in rules:
        native_scenario.insert_rule(index, rule_index, Binding(rule), worker)
