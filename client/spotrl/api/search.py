"""A parameter search, which is steered as a run is. Its results are those of its winner."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from spotrl import report
from spotrl.api.run import Run
from spotrl.artifacts import results, tracking
from spotrl.artifacts.models import Evaluation
from spotrl.backends.targets import Local
from spotrl.history import leaderboard
from spotrl.report import Material
from spotrl.submit import specs
from spotrl.submit.packaging import origins
from spotrl_contract.errors import RefusedError
from spotrl_contract.search import ranking
from spotrl_contract.search.ranking import Entry
from spotrl_contract.search.trial_specs import spec_of
from spotrl_contract.storage import metrics
from spotrl_contract.storage.bucket import Bucket
from spotrl_contract.storage.metrics import Line


class Search(Run):
    def trials(self) -> list[leaderboard.Row]:
        """Best first."""
        return leaderboard.rows(self.status())

    def winner(self) -> Run:
        """The run that the model is from or, until the search has ended, the best so far."""
        if (leader := self._leader()) is None:
            raise RefusedError(f"no trial of {self.name} has a score yet")
        return Run(self._target, leader.best_run.run(self.name))

    def metrics(self) -> list[dict[str, Any]]:
        return self.winner().metrics() if self._leader() else []

    def evaluate(self, episodes: int | None = None, **options: Any) -> Evaluation:
        return self.winner().evaluate(episodes, **options)

    def sync(self, to: str) -> tracking.Synced:
        return self.winner().sync(to)

    def logs(self, node: str | None = None, follow: bool = False) -> Iterator[tuple[str, str]]:
        raise RefusedError(f"{self.name} is a search; name a trial, like {self.name}.trial1")

    def delete(self) -> None:
        trials = self.status().trial_runs
        super().delete()
        for name in trials:
            self._target.forget(name)

    def report(self) -> str:
        record = self.status()

        def curves(bucket: Bucket) -> dict[str, list[Line]]:
            with ThreadPoolExecutor(self._target.readers) as pool:
                found = pool.map(partial(metrics.outline, bucket), record.trial_runs)
                return dict(zip(record.trial_runs, map(report.thinned, found), strict=True))

        return report.of_search(record, self._target.read(curves), isinstance(self._target, Local))

    def fetch(self, out: str | Path) -> Path:
        """Writes the status, the report, `trials.csv`, the winner's model and `best.yaml`."""
        record, folder = self.status(), Path(out)
        self._target.read(partial(results.fetch_model, record, folder))
        (folder / "status.json").write_bytes(record.to_bytes())
        (folder / "trials.csv").write_text(leaderboard.as_csv(record), "utf-8", newline="")
        (folder / "report.html").write_text(self.report(), "utf-8")
        assert record.search
        if leader := ranking.leader(record.search):
            best = spec_of(leader.best_run, record.spec)
            changes = {"name": f"{self.name}-best", "source": origins.as_folders(record)}
            note = f"The settings and the seed of {best.name}"
            note += "." if record.state == "succeeded" else ", the best of an unfinished search."
            text = specs.as_yaml(best.model_copy(update=changes))
            (folder / "best.yaml").write_text(f"# {note}\n{text}", "utf-8")
        return folder

    def _leader(self) -> Entry | None:
        search_state = self.status().search
        assert search_state
        return ranking.leader(search_state)

    def _compared(self) -> list[Material]:
        leader = self._leader()
        runs = [run.run(self.name) for run in leader.runs if run.order] if leader else []
        return [Run(self._target, name)._material(most_videos=0) for name in runs]
