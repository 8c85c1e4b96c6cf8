"""A run's metrics: one JSON line an iteration, in chunks named by epoch and first iteration."""

import json
from collections.abc import Iterator
from typing import Any

from spotrl_contract.protocol import keys
from spotrl_contract.storage.bucket import Bucket

Line = dict[str, Any]

GROUPS = ("policy_return", "evaluation", "info", "custom", "losses", "learner")  # Of named numbers.

# What CloudWatch reads from the head's log, under the names that RLlib's users know.
_LOGGED = {
    "training_iteration": "iteration",
    "timesteps_total": "env_steps",
    "episodes_total": "episodes",
    "time_total_s": "training_s",
    "episode_reward_mean": "episode_return",
}
PATTERNS = {name: rf"spotrl: .*\b{field}=([-+.0-9e]+)" for name, field in _LOGGED.items()}


def log_line(line: Line) -> str:
    return "spotrl: " + " ".join(f"{field}={line[field]}" for field in _LOGGED.values())


def chunk_key(run: str, epoch: int, first_iteration: int) -> str:
    return f"{keys.RunKeys(run).metrics}{keys.checkpoint_id(epoch, first_iteration)}.jsonl"


class Reader:
    """Reads a run's curve again and again, downloading only the chunks that changed."""

    def __init__(self, run: str) -> None:
        self._prefix = keys.RunKeys(run).metrics
        self._chunks: dict[str, tuple[str, list[Line]]] = {}

    def read(self, bucket: Bucket) -> list[Line]:
        curve: list[Line] = []
        for entry in bucket.entries(self._prefix):
            if not entry.key.endswith(".jsonl"):
                continue
            if self._chunks.get(entry.key, ("",))[0] != entry.etag:
                stored = bucket.get(entry.key)
                self._chunks[entry.key] = entry.etag, list(_lines(stored.body if stored else b""))
            for line in self._chunks[entry.key][1]:
                # A later epoch repeats the iterations that an interruption lost.
                while curve and curve[-1]["iteration"] >= line["iteration"]:
                    curve.pop()
                curve.append(line)
        return curve


def _lines(body: bytes) -> Iterator[Line]:
    for text in body.splitlines():
        try:
            line = json.loads(text)
        except ValueError:
            continue
        if isinstance(line, dict) and isinstance(line.get("iteration"), int):
            yield line
