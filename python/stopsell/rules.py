"""The base class of user-defined Python rules."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from ._native import Attempt, Batch


class BlockingRule:
    """A user-defined rule. Override `learn`, `allows` or both, and pass an instance in `rule_sets`.

        class SlowCall(stopsell.BlockingRule):
            def learn(self, batch):
                if any(outcome.latency > timedelta(seconds=20) for outcome in batch.outcomes):
                    return timedelta(minutes=5)

    Methods are called in time order. The rule receives an outcome only once it would have been known, and never for a
    blocked transaction. Each replay starts from a `copy.deepcopy` of the instance, so keep all state on `self`: state
    in a class attribute or a global would leak future data into the next replay.
    """

    scope: str | Sequence[str] = "provider"
    """The columns whose values form the rule's key, as in a rule file."""

    wiring: Mapping[str, Any] = {}
    """Other settings common to all rules, as in a rule file, such as `only`, `delay` and `update_every`."""

    score_column: str | None = None
    """A numeric column, known before the transaction, whose value is passed as `Attempt.score`."""

    def describe(self) -> str:
        """Returns the rule's description for reports, as a phrase that starts with "blocks"."""
        return f"blocks as {type(self).__name__} decides"

    def learn(self, batch: Batch) -> timedelta | None:
        """Receives newly known outcomes of one key. Returns the duration for which to block that key, or None.

        While a block is active (`batch.blocked`), the return value is ignored.
        """
        return None

    def allows(self, attempt: Attempt) -> bool:
        """Returns whether to allow `attempt`. Not called while `learn` has blocked its key.

        It must have no side effects, because guards also call it for hypothetical transactions.
        """
        return True

    def went(self, attempt: Attempt) -> None:
        """Called after every rule in the rule set has allowed `attempt`."""
