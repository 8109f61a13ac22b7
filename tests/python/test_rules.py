"""User-defined Python rules satisfy the same contract as the built-in rules."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pytest

import stopsell

SIMULATED_SCENARIO = {"log": {"simulate": {"rows": 30_000, "hotels": 60, "providers": 5, "days": 10}}}
START = datetime(2026, 3, 1, tzinfo=UTC)
SECOND = timedelta(seconds=1)


class AnyError(stopsell.BlockingRule):
    scope = "provider-hotel"
    wiring = {"update_every": "1m", "except": {"country": ["US"]}}

    def learn(self, batch):
        return timedelta(hours=1) if any(outcome.error for outcome in batch.outcomes) else None


EQUIVALENT_BUILT_IN_RULE = {
    "scope": "provider-hotel",
    "when": {"errors": 1, "within": "1m"},
    "block_for": "1h",
} | AnyError.wiring


@pytest.mark.parametrize("guards", [{}, {"keep_open": ["hotel"], "let_through": "10%"}])
def test_python_rule_matches_equivalent_built_in_rule(guards):
    consecutive_errors_rule = {"scope": "provider", "when": {"consecutive_errors": 3}, "block_for": "15m"}
    rule_sets = [
        {"name": "built_in", "rules": [EQUIVALENT_BUILT_IN_RULE, consecutive_errors_rule], "guards": guards},
        {"name": "python", "rules": [AnyError(), consecutive_errors_rule], "guards": guards},
    ]
    result = stopsell.run(SIMULATED_SCENARIO | {"rule_sets": rule_sets})
    decisions = result.decisions()
    assert decisions["blocked_by_python"] == decisions["blocked_by_built_in"]
    built_in_metrics, python_metrics = result.table().drop_columns("name").to_pylist()
    assert python_metrics == built_in_metrics
    assert python_metrics["blocked"] > 500


def test_learn_receives_only_allowed_outcomes_after_latency():
    events = []

    class RecordingRule(stopsell.BlockingRule):
        score_column = "risk"

        def allows(self, attempt):
            return attempt.score is None or attempt.score < 0.5

        def went(self, attempt):
            events.append(("went", attempt.key, (attempt.time - START) // SECOND))

        def learn(self, batch):
            [outcome] = batch.outcomes
            events.append((outcome.error, outcome.revenue, outcome.latency // SECOND, (batch.now - START) // SECOND))

    log = pa.table(
        {
            "time": [START + second * SECOND for second in (0, 1, 2, 20)],
            "provider": ["a"] * 4,
            "outcome": ["failed", "failed", "ok", "ok"],
            "revenue": [5, 6, 7.5, 8],
            "took": [10, 1, 1, 1],
            "risk": [0.1, 0.9, None, 0.2],
        }
    )
    log_config = {"outcome": {"success": ["ok"]}, "latency": {"column": "took", "unit": "s"}}
    result = stopsell.run({"log": log_config}, log=log, rule_sets=RecordingRule())
    assert result.decisions()["blocked_by_RecordingRule"].to_pylist() == [False, True, False, False]
    went_events = [("went", ("a",), second) for second in (0, 2, 20)]
    assert events == [
        went_events[0],
        went_events[1],
        (False, 7.5, 1, 3),
        (True, 0, 10, 10),
        went_events[2],
        (False, 8, 1, 21),
    ]


def test_replays_do_not_share_rule_state():
    class CallLimitRule(stopsell.BlockingRule):
        def __init__(self):
            self.calls = Counter()

        def allows(self, attempt):
            return self.calls[attempt.key] < 100

        def went(self, attempt):
            self.calls[attempt.key] += 1

    rule = CallLimitRule()
    result = stopsell.run(SIMULATED_SCENARIO, rule_sets=[rule, {"name": "again", "rules": [rule]}])
    assert result.table()["blocked"].to_pylist() == [result.to_dict()["log"]["transactions"] - 5 * 100] * 2
    assert not rule.calls


@pytest.mark.parametrize(
    ("learn", "exception_type", "message_pattern"),
    [
        (lambda self, batch: 1 / 0, ZeroDivisionError, "division"),
        (lambda self, batch: 300, TypeError, "timedelta"),
        (lambda self, batch: -SECOND, ValueError, "above zero"),
    ],
)
def test_error_in_learn_propagates_to_caller(learn, exception_type, message_pattern, capfd):
    with pytest.raises(exception_type, match=message_pattern):
        stopsell.run(SIMULATED_SCENARIO, rule_sets=type("Faulty", (stopsell.BlockingRule,), {"learn": learn})())
    assert capfd.readouterr().err == ""


def test_scope_with_outcome_column_is_rejected():
    class OutcomeScopedRule(stopsell.BlockingRule):
        scope = ["provider", "status"]

    with pytest.raises(stopsell.Error, match="`status`") as raised:
        stopsell.run(SIMULATED_SCENARIO, rule_sets=OutcomeScopedRule())
    assert raised.value.code == "post_outcome_column"


class BlockAfterError(stopsell.BlockingRule):
    def __init__(self, minutes):
        self.minutes = minutes

    def learn(self, batch):
        return timedelta(minutes=self.minutes) if any(outcome.error for outcome in batch.outcomes) else None


def test_python_rules_are_tuned_like_a_grid(tmp_path):
    # The log must have enough incidents for a candidate to be significantly better than random blocking.
    scenario = {"log": {"simulate": {"rows": 100_000, "hotels": 60, "providers": 12, "days": 60}}}
    durations = [2, 15, 600]
    grid = [{"scope": "provider", "when": {"errors": 1}, "block_for": {"try": [f"{value}m" for value in durations]}}]
    expected = stopsell.tune(scenario | {"tune": {"rules": grid}}, budget="10%").to_dict()["best"]
    candidates = [BlockAfterError(minutes) for minutes in durations]
    tuning = stopsell.tune(scenario, budget="10%", candidates=candidates)
    assert tuning.pick is candidates[expected["candidate"]]
    assert tuning.to_dict()["best"]["holdout"] == expected["holdout"]
    assert tuning.candidates().num_rows == len(durations)
    file_names = {path.name for path in tuning.save(tmp_path / "report")}
    assert "frontier.png" in file_names and "best.yaml" not in file_names
