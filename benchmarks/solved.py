"""`python -m benchmarks.solved [PART...]`: memory and self-play, on tasks with a known answer.

Each is trained with no setting, through a lost head, and judged by its exported model.
"""

import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

import spotrl
from benchmarks import games
from spotrl_trainer.evaluate.playback import Onnx

_HERE = Path(__file__).parent


@contextmanager
def _trained(env: str, steps: int, **keys: Any) -> Iterator[Path]:
    spec = {"env": env, "source": str(_HERE), "seed": 1, "stop": {"env_steps": steps}} | keys
    with tempfile.TemporaryDirectory() as home, spotrl.connect(home=home) as client:
        run = client.submit(spec, {"record.videos": False})
        assert isinstance(run, spotrl.Run)
        run.interrupt("primary", after_checkpoints=1)
        status = run.wait()
        assert status.state == "succeeded", status.traceback or status.reason
        yield run.fetch(Path(home, "out")) / "model"


def memory() -> Any:
    config = {"model_config": {"use_lstm": True}}
    with _trained("games:blind_cartpole", 200_000, config=config) as model:
        return fmean(spotrl.evaluate(model, 100, [_HERE]))


def tictactoe() -> Any:
    with _trained("pettingzoo.classic.tictactoe_v3:env", 500_000, self_play=True) as model:
        found = spotrl.evaluate(model, 1000, [_HERE], against=["random", "games:perfect"])
    return {name: own["seats"] for name, own in found.baselines.items()}


def kuhn() -> Any:
    with _trained("games:Kuhn", 500_000, self_play=True) as model:
        outputs = Onnx(model / "model.onnx")({"observation": np.arange(12)})
    return games.exploitability(lambda state: float(outputs["probabilities"][state, 1]))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, tictactoe, kuhn)}
    for name in sys.argv[1:] or parts:
        print(json.dumps({name: parts[name]()}), flush=True)
