"""The result types of the commands. The `repr` of each is the command line's text output."""

from __future__ import annotations

import json
import pathlib
import warnings
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from . import _native
from ._inputs import Path
from ._progress import create_worker
from .errors import RequestError

if TYPE_CHECKING:
    import pyarrow


def to_arrow_table(frame: _native.Frame) -> pyarrow.Table:
    # Imported lazily to keep the command line's startup fast.
    import pyarrow

    table = pyarrow.table(frame)
    # PyArrow can't sort or filter a table that has a column of string views.
    fields = [
        field.with_type(pyarrow.large_string()) if field.type == pyarrow.string_view() else field
        for field in table.schema
    ]
    return table.cast(pyarrow.schema(fields))


def _build_mime_bundle(result: Result, png: bytes) -> tuple[dict[str, Any], dict[str, Any]]:
    import base64

    # The PNG is rendered for high-DPI screens, at about twice the width of a notebook cell.
    return {"text/plain": str(result), "image/png": base64.b64encode(png).decode()}, {"image/png": {"width": 1000}}


class Result:
    """The result of any command."""

    def __init__(self, output: _native.Printed) -> None:
        self._output = output

    def to_dict(self) -> dict[str, Any]:
        """Returns the parsed output of `--format json`."""
        parsed: dict[str, Any] = json.loads(self._output.json)
        return parsed

    def __repr__(self) -> str:
        return self._output.text


class CheckReport(Result):
    """The result of `check`."""

    @property
    def passed(self) -> bool:
        """Whether no finding is an error."""
        return bool(self.to_dict()["passed"])

    @property
    def diagnostics(self) -> list[dict[str, str]]:
        """The `code`, `severity` and `message` of each finding, with the errors first."""
        return list(self.to_dict()["diagnostics"])


class Backtest(Result):
    """The result of `run`, `compare` or `audit`. A notebook shows it as the report."""

    def __init__(self, native: _native.Backtest, has_report: bool) -> None:
        super().__init__(native.printed())
        self._native = native
        self._has_report = has_report

    @property
    def headline(self) -> str:
        """A text summary of the result."""
        return self._native.headline()

    @property
    def passed(self) -> bool | None:
        """Whether every gate passed. None if `differences` is non-empty, or if none failed but one is unevaluated."""
        return None if self.differences else self._native.passed()

    @property
    def differences(self) -> list[str]:
        """For an audit, the discrepancies between production behaviour and the live rule set's file."""
        return self._native.differences()

    def table(self) -> pyarrow.Table:
        """Returns one row per rule set, with every metric and confidence interval."""
        return to_arrow_table(self._native.table())

    def blocks(self) -> pyarrow.Table:
        """Returns one row per block: its key, start, end, cause and blocked transaction totals."""
        return to_arrow_table(self._require_report().blocks())

    def incidents(self) -> pyarrow.Table:
        """Returns one row per incident (an interval of elevated error rate), with each rule set's response."""
        import pyarrow

        table = to_arrow_table(self._require_report().incidents())
        for name in ("start", "end"):
            times = table[name].cast(pyarrow.timestamp("us", "UTC"))
            table = table.set_column(table.column_names.index(name), name, times)
        return table

    def changes(self) -> pyarrow.Table:
        """Returns each provider's and `by` value's contribution to the change in error rate at `split_at`."""
        return to_arrow_table(self._native.changes())

    def decisions(self) -> pyarrow.Table:
        """Returns the log's rows in their original order, with a `blocked_by_NAME` column for each rule set.

        The column is null for rows that the scenario excludes. This method reads the log again.
        """
        with create_worker() as worker:
            export = self._require_report().decisions(worker)
        if export is None:
            raise RequestError(
                "the log was read in passes, which keep no decisions; raise `max_memory`", "report_data_missing"
            )
        frame, warning = export
        if warning:
            warnings.warn(warning, stacklevel=2)
        return to_arrow_table(frame)

    def picture(self) -> bytes:
        """Renders the report as PNG."""
        with create_worker() as worker:
            return self._require_report().picture(worker)

    def to_markdown(self) -> str:
        """Returns the output of `--format markdown`."""
        return self._native.markdown()

    def to_junit(self) -> str:
        """Returns the gate results as JUnit XML."""
        return self._native.junit()

    def save(self, folder: Path, *, force: bool = False) -> list[pathlib.Path]:
        """Writes the report directory and returns the file paths. `force` overwrites files not written by stopsell."""
        with create_worker() as worker:
            return self._require_report().save(folder, force, worker)

    def _require_report(self) -> _native.Backtest:
        if not self._has_report:
            raise RequestError(
                "this result contains only metrics; run the command again without `report=False`", "report_data_missing"
            )
        return self._native

    def _repr_mimebundle_(self, **_: object) -> object:
        return _build_mime_bundle(self, self.picture()) if self._has_report else {"text/markdown": self.to_markdown()}


class Tuning(Result):
    """The result of `tune`. A notebook shows it as the frontier."""

    def __init__(self, native: _native.Tuning, candidates: Sequence[Any] = ()) -> None:
        super().__init__(native.printed())
        self._native = native
        self._candidates = candidates

    @property
    def pick(self) -> Any:
        """The recommended rule set, for `rule_sets`. None if no candidate within budget is significant.

        A candidate that has a Python rule is returned as it was given.
        """
        index = (self.to_dict()["best"] or {}).get("candidate")
        if self.pick_yaml is None and index is not None:
            return self._candidates[index]
        return None if self.pick_yaml is None else {"name": "best"} | _parse_yaml(self.pick_yaml)

    @cached_property
    def pick_yaml(self) -> str | None:
        """The recommended rule set as the YAML text of a rule file, or None."""
        return self._native.pick_yaml()

    def table(self) -> pyarrow.Table:
        """Returns the recommended rule set, followed by the best rule set at each budget."""
        return to_arrow_table(self._native.table())

    def candidates(self) -> pyarrow.Table:
        """Returns every candidate's settings and metrics."""
        return to_arrow_table(self._native.candidates())

    def picture(self) -> bytes:
        """Renders the frontier as PNG."""
        with create_worker() as worker:
            return self._native.picture(worker)

    def to_markdown(self) -> str:
        """Returns the output of `--format markdown`."""
        return self._native.markdown()

    def save(self, folder: Path, *, force: bool = False) -> list[pathlib.Path]:
        """Writes the rule files and the frontier, and returns the file paths."""
        with create_worker() as worker:
            return self._native.save(folder, force, worker)

    def _repr_mimebundle_(self, **_: object) -> object:
        return _build_mime_bundle(self, self.picture())


class Draft(Result):
    """The result of `init`. Its `repr` lists the inferred settings and the evidence for each."""

    def __init__(self, native: _native.Draft) -> None:
        super().__init__(native.printed())
        self._native = native

    def to_dict(self) -> dict[str, Any]:
        """Returns the scenario and its starter rule sets, to edit and pass to any command with `log`."""
        settings = super().to_dict()
        # The path is relative to where `save` would put the scenario.
        del settings["log"]["path"]
        _, *rule_files = self.files.items()
        return settings | {"rule_sets": [{"name": path.stem} | _parse_yaml(text) for path, text in rule_files]}

    @property
    def columns(self) -> dict[str, str | None]:
        """The column assigned to each role, such as `provider`."""
        return dict(self._native.columns())

    @property
    def files(self) -> dict[pathlib.Path, str]:
        """The contents of each file by path: the scenario first, then the rule files."""
        return dict(self._native.files())

    def save(self) -> list[pathlib.Path]:
        """Writes the files under the working directory and returns their paths. Never overwrites a file."""
        self._native.save()
        return list(self.files)


def _parse_yaml(yaml: str) -> dict[str, Any]:
    settings: dict[str, Any] = json.loads(_native.yaml_to_json(yaml))
    return settings
