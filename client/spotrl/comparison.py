"""Runs and groups side by side."""

from typing import Any

from spotrl import report
from spotrl.report import Material
from spotrl.summaries import Summary
from spotrl_contract.errors import RefusedError
from spotrl_contract.spec import differences


class Comparison:
    def __init__(self, materials: dict[str, list[Material]], local: bool) -> None:
        if not materials:
            raise RefusedError("name the runs to compare")
        self._materials, self._local = materials, local
        self.summaries = [
            Summary.of(name, [each.record for each in own]) for name, own in materials.items()
        ]
        # By dotted key on which they differ: each one's value, as text.
        self.settings = differences.between(*map(_settings, self.summaries))

    def __repr__(self) -> str:
        return f"Comparison({', '.join(map(repr, self._materials))})"

    def _repr_html_(self) -> str:
        return report.framed(self.report())

    def report(self) -> str:
        """An HTML page, which needs no other file."""
        return report.of_comparison(self._materials, self.summaries, self.settings, self._local)


def _settings(summary: Summary) -> dict[str, Any]:
    specs = [each.spec for each in summary.statuses]
    seed = [each.seed for each in specs] if len(specs) > 1 else specs[0].seed
    return differences.flat(specs[0].model_copy(update={"name": None, "seed": seed}))
