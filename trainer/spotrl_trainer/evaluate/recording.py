"""Plays a policy without exploration, for a video and a sample of trajectories."""

import gzip
import json
import os
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import Termination
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec.schema.model import Spec
from spotrl_trainer.engines import choice
from spotrl_trainer.envs import seeding
from spotrl_trainer.envs.trajectory import Trajectory
from spotrl_trainer.evaluate.video import VideoRecorder
from spotrl_trainer.node import host, tasks
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.node.redaction import redact
from spotrl_trainer.session.checkpoints import files
from spotrl_trainer.session.checkpoints.uploads import retrying

_MOST_FRAMES = 600
_MOST_STEPS = 10_000
_MOST_BYTES = 20 * 1024**2  # Of trajectories, before they are compressed.


class _Recording(Trajectory):
    def __init__(self, spec: Spec, video: Path) -> None:
        super().__init__(most_steps=0)
        self._record = spec.record
        self._size_bytes = 0
        self.recorder = VideoRecorder(lambda: self.render(), video)
        self.lines: list[str] = []

    @property
    def wants_frames(self) -> bool:
        wanted = self._record.videos and not self.recorder.note
        return wanted and not self.returns and self.count < _MOST_FRAMES

    @property
    def wants_steps(self) -> bool:
        room = self.count < _MOST_STEPS and self._size_bytes < _MOST_BYTES
        return room and len(self.returns) < self._record.trajectories

    def step(self, actions: dict[Any, Any], observations: Any, reward: float, ended: bool) -> None:
        if self.wants_steps:
            obs = {agent: self._seen[agent] for agent in actions}
            step = {"observation": obs.get(None, obs), "action": actions.get(None, actions)}
            line = {"episode": len(self.returns), **step, "reward": reward, "ended": bool(ended)}
            self.lines.append(json.dumps(line, default=lambda array: array.tolist()) + "\n")
            self._size_bytes += len(self.lines[-1])
        if self.wants_frames:
            self.recorder.capture_frame()
        super().step(actions, observations, reward, ended)


def write(spec: Spec, weights: dict[str, Any], folder: Path) -> str:
    """Returns why there is no video, if one was wanted and there is none."""
    actor = choice.for_policy(spec, weights).actor(weights)
    recording = _Recording(spec, folder / "video.mp4")
    with closing(actor.play(recording, seeds=iter(()))) as steps:
        while recording.wants_frames or recording.wants_steps:
            next(steps)
    recording.recorder.close()
    if recording.lines:
        (folder / "steps.jsonl.gz").write_bytes(gzip.compress("".join(recording.lines).encode()))
    return redact(recording.recorder.note)


def capture(record: Record, weights: dict[str, Any], name: str) -> str:
    if not (record.spec.record.videos or record.spec.record.trajectories):
        return ""
    bucket, run_keys = host.connect(), keys.RunKeys(record.name)
    with tempfile.TemporaryDirectory() as scratch:
        if note := write(record.spec, weights, folder := Path(scratch)):
            (folder / "note").write_text(note)
        places = {
            "video.mp4": f"{run_keys.videos}{name}.mp4",
            "note": run_keys.videos + keys.NO_VIDEO,
            "steps.jsonl.gz": f"{run_keys.output}trajectories/{name}.jsonl.gz",
        }
        for path in folder.iterdir():
            retrying(partial(bucket.upload, path, places[path.name]))
    return note


def _beside_training(mailbox: Mailbox) -> Termination:
    os.nice(10)  # Training comes first.
    seeding.seed_process(None)
    record = mailbox.wait_for(Record)
    note = capture(record, files.read_policy(mailbox.folder), f"{record.progress.env_steps:012}")
    return Termination(outcome="finished", reason=note)


if __name__ == "__main__":
    tasks.run(_beside_training)
