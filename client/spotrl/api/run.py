"""One run, as its user sees and steers it."""

import json
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from spotrl import report
from spotrl.artifacts import playing, publishing, results, tracking
from spotrl.artifacts.models import Evaluation, Order
from spotrl.backends import inbox, logs
from spotrl.backends.targets import Local, Target
from spotrl.history import costs
from spotrl.report import Material
from spotrl.submit import resuming, specs
from spotrl_contract.errors import RefusedError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Event, Record
from spotrl_contract.storage import metrics, record_store
from spotrl_contract.storage.bucket import Bucket


class Run:
    def __init__(self, target: Target, name: str) -> None:
        self.name, self._target = name, target
        self._curve = metrics.Reader(name)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def _repr_html_(self) -> str:
        return report.framed(self.report())

    def status(self) -> Record:
        """The content of `status.json`."""
        found = self._target.read(lambda bucket: record_store.load(bucket, self.name))
        if found is None:
            raise RefusedError(f"there is no run {self.name}; see `spotrl list{self._target.flag}`")
        return found[0]

    def metrics(self) -> list[dict[str, Any]]:
        """One line for each iteration. Those lost to an interruption are left out."""
        return self._target.read(self._curve.read)

    def events(self, after: int = 0) -> list[Event]:
        record = self.status()
        return self._target.read(lambda bucket: record_store.events(bucket, record, after))

    def watch(self) -> Iterator[Record]:
        """Yields the status again and again, until the run has ended."""
        self._target.follow(self.status().upload_key)
        while True:
            yield (record := self.status())
            if record.ended:
                return
            time.sleep(0.1 if isinstance(self._target, Local) else 3)

    def wait(self, until: Callable[[Record], object] = lambda status: status.ended) -> Record:
        """The first status for which `until` holds, or the last one."""
        return next(status for status in self.watch() if status.ended or until(status))

    def stop(self) -> None:
        """The head saves a checkpoint first."""
        self._ask("stop", {})

    def resume(
        self,
        checkpoint: str | None = None,
        overrides: Mapping[str, Any] | None = None,
        *,
        spec: specs.SpecLike | None = None,
        keep_replay: bool = False,
    ) -> None:
        """With `spec` as it now is, or else with the run's own. `overrides` change either."""
        self._target.require_same_version()
        request = resuming.request(self._target, self.status(), spec, overrides or {})
        self._ask("resume", {"checkpoint": checkpoint, "keep_replay": keep_replay} | request)

    def export(self, checkpoint: str | None = None) -> None:
        self._target.require_same_version()
        record = self.status()
        self._target.lend(record.upload_key, record.spec.secrets)
        self._ask("export", {"checkpoint": checkpoint})

    def evaluate(
        self, episodes: int | None = None, *, checkpoint: str | None = None, **options: Any
    ) -> Evaluation:
        """Plays its model or a checkpoint on this machine, with the run's own code.

        The options are those of `spotrl.evaluate`.
        """
        order = Order.of(episodes, **options)
        return playing.evaluate(self._target, self.status(), checkpoint, order)

    def publish(self, name: str, *, force: bool = False) -> None:
        """Makes its model live under this name. One that is worse than a baseline needs `force`."""
        publishing.ask(self._target, self.name, "publish", name=name, force=force)

    def sync(self, to: str) -> tracking.Synced:
        """Copies what is new of its settings, metrics and model. `to` is "mlflow"."""
        return tracking.sync(to, self._target, self.status(), self.metrics())

    def interrupt(self, role: str, after_checkpoints: int = 0) -> None:
        """Local only: kills a `primary` or `secondary` machine, without warning."""
        if not isinstance(self._target, Local):
            raise RefusedError("only machines of the local cloud can be interrupted")
        self._target.control("Interrupt", run=self.name, role=role, after=after_checkpoints)

    def delete(self) -> None:
        """Removes an ended run, with its checkpoints and its model."""
        inbox.ask(self._target, self.name, "delete")
        self._target.forget(self.name)

    def logs(self, node: str | None = None, follow: bool = False) -> Iterator[tuple[str, str]]:
        """Each line with its node. `node` may be a start of a name, such as `secondary`."""
        record = self.status()
        groups = record.spec.groups
        if node and not any(
            f"{a}.".startswith(f"{b}.") for g in groups for a, b in ((g, node), (node, g))
        ):
            raise RefusedError(f"{self.name} has no node {node}; it has {', '.join(groups)}")
        reader, slots, seen = logs.Reader(self._target, record), dict[str, str](), 0
        for status in self.watch() if follow else [record]:
            for event in self.events(seen):
                slots |= {event.job: event.slot} if event.job and event.slot else {}
                seen = event.number
            yield from reader.read(slots, node, status.jobs)

    def most_instance_hours(self) -> float:
        return costs.most_instance_hours(self.status())

    def most_dollars(self) -> float | None:
        """At on-demand prices. None if a price is lacking."""
        return costs.most_dollars(self.status())

    def report(self) -> str:
        """An HTML page, which needs no other file."""
        return report.of_run(self._material(), isinstance(self._target, Local))

    def fetch(self, out: str | Path) -> Path:
        """Writes the status, the metrics, the report, the model and the run's files to a folder."""
        record, folder = self.status(), Path(out)
        self._target.read(partial(results.fetch_model, record, folder))
        (folder / "status.json").write_bytes(record.to_bytes())
        (folder / "metrics.jsonl").write_text("".join(json.dumps(m) + "\n" for m in self.metrics()))
        (folder / "report.html").write_text(self.report(), "utf-8")
        self._target.read(partial(results.fetch_files, record, folder))
        return folder

    def _material(self, most_videos: int = 4) -> Material:
        record = self.status()

        def gather(bucket: Bucket) -> Material:
            return report.gather(bucket, record, metrics.outline(bucket, self.name), most_videos)

        return self._target.read(gather)

    def _compared(self) -> list[Material]:
        """What stands for it in a comparison's charts."""
        return [self._material(most_videos=0)]

    def _ask(self, kind: keys.RequestKind, request: dict[str, Any]) -> None:
        self._target.follow(self.status().upload_key)
        receipt = inbox.ask(self._target, self.name, kind, request)
        specs.warn(map(inbox.without_line, receipt.warnings))
