"""Backtests provider-blocking rules on a historical log: precision, recall and lost revenue.

    result = stopsell.run("scenarios/quotes.yaml", log=frame)
    result.table().to_pandas()

A scenario is a path or a dict. A log is a path, or a frame from pandas, polars, PyArrow, DuckDB or an ADBC cursor.
"""

from ._native import VERSION, Attempt, Batch, Outcome, Permit
from .commands import audit, blocklist, check, compare, explain, init, plan, run, simulate, tune
from .errors import Error, FileError, LogError, RequestError, SettingsError, StateError
from .results import Backtest, CheckReport, Draft, Result, Tuning
from .rules import BlockingRule
from .service import BlockedKey, BlocklistClient, Live

__version__ = VERSION
__all__ = [
    "Attempt",
    "Backtest",
    "Batch",
    "BlockedKey",
    "BlockingRule",
    "BlocklistClient",
    "CheckReport",
    "Draft",
    "Error",
    "FileError",
    "Live",
    "LogError",
    "Outcome",
    "Permit",
    "RequestError",
    "Result",
    "SettingsError",
    "StateError",
    "Tuning",
    "audit",
    "blocklist",
    "check",
    "compare",
    "explain",
    "init",
    "plan",
    "run",
    "simulate",
    "tune",
]
