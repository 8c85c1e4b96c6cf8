"""The runs of one spec with several seeds, taken as one."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from spotrl import report
from spotrl.api.run import Run
from spotrl.artifacts import tracking
from spotrl.artifacts.models import Evaluation
from spotrl.backends import inbox
from spotrl.backends.targets import Local, Target
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol.record import Record


class Group:
    def __init__(self, target: Target, name: str, runs: list[str]) -> None:
        self.name, self._target = name, target
        self.runs = [Run(target, run) for run in runs]

    def __repr__(self) -> str:
        return f"Group({self.name!r})"

    def _repr_html_(self) -> str:
        return report.framed(self.report())

    def status(self) -> list[Record]:
        return [run.status() for run in self.runs]

    def wait(self) -> list[Record]:
        return [run.wait() for run in self.runs]

    def stop(self) -> None:
        inbox.ask(self._target, self.name, "stop")

    def delete(self) -> None:
        inbox.ask(self._target, self.name, "delete")
        for run in self.runs:
            self._target.forget(run.name)

    def evaluate(self, episodes: int | None = None, **options: Any) -> list[Evaluation]:
        """One for each run, on the same episodes."""
        for flag in ("video", "trace"):
            if options.get(flag):
                raise RefusedError(f"--{flag} is for one run; name one, like {self.runs[0].name}")
        if isinstance(options.get("against"), Iterator):  # The first run would use it up.
            options["against"] = list(options["against"])
        return [run.evaluate(episodes, **options) for run in self.runs]

    def sync(self, to: str) -> list[tracking.Synced]:
        return [run.sync(to) for run in self.runs]

    def report(self) -> str:
        materials = [run._material(most_videos=1) for run in self.runs]
        return report.of_group(self.name, materials, isinstance(self._target, Local))

    def fetch(self, out: str | Path) -> Path:
        """Writes the group's report, and a folder `seedN` for each run."""
        for run in self.runs:
            run.fetch(Path(out) / run.name.rpartition(".")[2])
        (Path(out) / "report.html").write_text(self.report(), "utf-8")
        return Path(out)
