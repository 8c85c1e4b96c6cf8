"""Runs and groups side by side."""

from typing import Any

from spotrl import report
from spotrl.history import group_verdicts
from spotrl.history.run_list import Summary
from spotrl.report import Material, spending
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol.record import Record
from spotrl_contract.search import ranking
from spotrl_contract.search.trial_specs import spec_of
from spotrl_contract.spec import differences
from spotrl_contract.spec.schema.model import Spec


class Comparison:
    def __init__(
        self, summaries: list[Summary], materials: dict[str, list[Material]], local: bool, by: str
    ) -> None:
        if not materials:
            raise RefusedError("name the runs to compare")
        self._materials, self._local = materials, local
        self.summaries = summaries
        # A search's record lacks what was chosen for its trials, which would then seem unset.
        chosen = not any(status.search for summary in summaries for status in summary.statuses)
        # By dotted key on which they differ: each one's value, as text.
        self.settings = differences.between(*(_settings(summary, chosen) for summary in summaries))
        self.verdicts = group_verdicts.of(summaries, by, list(self.settings))

    def __repr__(self) -> str:
        return f"Comparison({', '.join(map(repr, self._materials))})"

    def _repr_html_(self) -> str:
        return report.framed(self.report())

    def report(self) -> str:
        """An HTML page, which needs no other file."""
        return report.render(
            "comparison.html",
            [status for summary in self.summaries for status in summary.statuses],
            self._local,
            summaries=self.summaries,
            differing=self.settings,
            verdicts=[verdict["text"] for verdict in self.verdicts],
            charts=spending.side_by_side(self._materials.values()),
        )


def _settings(summary: Summary, chosen: bool) -> dict[str, Any]:
    specs = [run.with_choices if chosen else _as_trained(run) for run in summary.statuses]
    seed = [spec.seed for spec in specs] if len(specs) > 1 else specs[0].seed
    return differences.flat(specs[0].model_copy(update={"name": None, "seed": seed}))


def _as_trained(record: Record) -> Spec:
    """A search has its winner's settings."""
    leader = record.search and ranking.leader(record.search)
    return spec_of(leader.best_run, record.spec) if leader else record.spec
