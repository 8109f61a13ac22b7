"""Decides calls inside a service, by a scheduled job's blocklist or by the rules themselves.

`cells` has a call's value in each column that the rules name, and its session if the scenario has one. `now` is a
`datetime` or a Unix timestamp in seconds, and defaults to the current time. Log each call with its decision, and with
that same time. Threads may share an instance of either class.
"""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Mapping
from datetime import datetime, timedelta, timezone
from typing import Any, Literal, NamedTuple, Union

from . import _native
from ._inputs import Path, Scenario, to_json
from .errors import Error
from .results import Result

Cells = Mapping[str, object]
Decision = Literal["allowed", "blocked", "sampled"]
Instant = Union[datetime, float, None]
Rules = Union[Path, Mapping[str, Any]]

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_logger = logging.getLogger("stopsell")


def _to_microseconds(now: Instant) -> int:
    if isinstance(now, datetime):
        return (now.astimezone(timezone.utc) - _EPOCH) // _MICROSECOND
    return round((time.time() if now is None else now) * 1e6)


def _to_datetime(microseconds: int | None) -> datetime | None:
    return None if microseconds is None else _EPOCH + microseconds * _MICROSECOND


def _format_cells(cells: Cells) -> list[tuple[str, str]]:
    return [(column, "" if value is None else str(value)) for column, value in cells.items()]


def _load_rules(rules: Rules) -> _native.Rules:
    return _native.Rules.from_json(to_json(rules)) if isinstance(rules, Mapping) else _native.Rules.load(rules)


class BlocklistClient:
    """Decides calls by the latest output of `stopsell blocklist`, with the backtest's filters and guards.

    It fails open: with no list, or one that has expired, it allows every call.

    Args:
        max_age: How long after its `at` a whole list expires. By default each block expires only at its `until`.
    """

    def __init__(self, max_age: timedelta | None = None) -> None:
        self._client = _native.BlocklistClient(None if max_age is None else max_age // _MICROSECOND)
        self._has_logged_error = False

    def load(self, blocklist: str | bytes | Mapping[str, Any] | Result, now: Instant = None) -> bool:
        """Replaces the list unless `blocklist` is older, and returns whether it did.

        Raises:
            Error: `blocklist` is invalid. The previous list stays in use.
        """
        if isinstance(blocklist, Result):
            blocklist = blocklist.to_dict()
        if isinstance(blocklist, bytes):
            blocklist = blocklist.decode(errors="replace")
        text = blocklist if isinstance(blocklist, str) else json.dumps(dict(blocklist))
        is_loaded = self._client.load(text, _to_microseconds(now))
        self._has_logged_error = False
        return is_loaded

    @property
    def list_time(self) -> datetime | None:
        """The `at` of the current list."""
        return _to_datetime(self._client.get_list_time())

    def decide(self, cells: Cells, now: Instant = None) -> Decision:
        """Returns the decision to log. Make the call unless it is "blocked".

        A call with a misnamed or unencodable cell is allowed. The first such call for each list is logged as an error.
        """
        try:
            return self._client.decide(_to_microseconds(now), _format_cells(cells))
        except (Error, UnicodeError) as error:
            if not self._has_logged_error:
                self._has_logged_error = True
                _logger.error("allowing the calls that cannot be decided: %s", error)
            return "allowed"


class BlockedKey(NamedTuple):
    """A block of one rule. `until` is its last instant, or None if time alone does not end it."""

    rule: str
    key: dict[str, str]
    until: datetime | None
    why: str


def _to_blocked_keys(blocks: list[tuple[str, list[tuple[str, str]], int | None, str]]) -> list[BlockedKey]:
    return [BlockedKey(rule, dict(key), _to_datetime(until), why) for rule, key, until, why in blocks]


class Live:
    """Runs a rule set in this process, with the backtest's engine.

    Args:
        rules: The path of a rule file, or a dict of its settings. It cannot have a Python `BlockingRule`.
    """

    def __init__(self, rules: Rules) -> None:
        self._live = _native.Live(_load_rules(rules))

    @classmethod
    def from_scenario(cls, scenario: Scenario, rule_set: str | None = None) -> Live:
        """Runs a scenario's rule set, and normalizes cells as its `log` does. The log is not read."""
        native_scenario = (
            _native.Scenario.from_json(to_json(scenario))
            if isinstance(scenario, Mapping)
            else _native.Scenario.load(scenario)
        )
        live = cls.__new__(cls)
        live._live = _native.Live(_native.Rules.from_scenario(native_scenario, rule_set))
        return live

    def attempt(self, cells: Cells, now: Instant = None) -> _native.Permit:
        """Decides a call. The permit is false if the call is blocked, and its `decision` is the value to log.

        If the permit is deleted without a report, the rules receive no outcome.
        """
        return self._live.attempt(_to_microseconds(now), _format_cells(cells))

    def report(
        self,
        permit: _native.Permit,
        *,
        error: bool,
        revenue: float = 1.0,
        cells: Cells | None = None,
        now: Instant = None,
    ) -> None:
        """Reports the result of a call that ended at `now`. It ignores a permit that is blocked or already reported.

        Args:
            revenue: What a success earned. The default matches a log with no revenue column.
            cells: The columns of `learn_from` that the attempt did not have, and `outcome` for `ignore`.
        """
        self._live.report(permit, _to_microseconds(now), None if error else revenue, _format_cells(cells or {}))

    def save(self) -> bytes:
        """Returns the state, for `restore`."""
        return self._live.save()

    def restore(self, state: bytes) -> list[str]:
        """Replaces the state with that of `save` or of a job's state file. Returns how the rules have changed since."""
        return self._live.restore(state)

    def set_rules(self, rules: Rules) -> list[str]:
        """Replaces the rules, and returns what each change did to the state. Outstanding permits stay valid."""
        return self._live.set_rules(_load_rules(rules))

    def take_started(self, now: Instant = None) -> list[BlockedKey]:
        """Returns the blocks that started since the previous call of this method."""
        return _to_blocked_keys(self._live.take_started(_to_microseconds(now)))

    def list_blocked_keys(self, now: Instant = None) -> list[BlockedKey]:
        """Returns the keys that are blocked at `now`."""
        return _to_blocked_keys(self._live.list_blocked_keys(_to_microseconds(now)))
