"""`python -m benchmarks.learning [EXAMPLE...]` trains examples through interruptions.

Each exported model then plays 100 episodes. One line of JSON is printed for each.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, pstdev
from typing import Any

import numpy as np

import spotrl
from spotrl_trainer.envs import making

EXAMPLES = Path(__file__).parent.parent / "examples"
EPISODES = 100
GOALS = {"CartPole-v1": 475.0, "Pendulum-v1": -180.0, "Hopper-v5": 2000.0}
USUAL = ["cartpole", "cartpole-dqn", "pendulum-sac", "pendulum-ddpg", "pendulum-td3", "pricing"]


# The checkpoints after which the primary is killed, and the seeds, where they are not the usual.
KILLS = {"mujoco-ppo": (3, 6)}
SEEDS = {"mujoco-ppo": (1, 2, 3)}


def best_fixed_price() -> float:
    """The best mean takings of any whole price, on the very episodes that the model plays."""
    sys.path.append(str(EXAMPLES / "pricing"))
    env = making.make("tickets:Tickets", {})

    def takings(price: int, seed: int) -> float:
        env.reset(seed=seed)
        total, ended = 0.0, False
        while not ended:
            _, reward, ended, _, _ = env.step(np.array([price]))
            total += float(reward)
        return total

    return max(fmean(takings(price, seed) for seed in range(EPISODES)) for price in range(20, 301))


def measure(example: str, seed: int) -> dict[str, Any]:
    started, spec = time.monotonic(), spotrl.validate(EXAMPLES / f"{example}.yaml")
    with tempfile.TemporaryDirectory() as folder, spotrl.connect(home=folder) as client:
        run = client.submit(EXAMPLES / f"{example}.yaml", {"seed": seed})
        assert isinstance(run, spotrl.Run)
        for checkpoints in KILLS.get(example, (1,)):
            run.interrupt("primary", after_checkpoints=checkpoints)
        status = run.wait()
        exported = status.model and status.checkpoint(status.model.checkpoint)
        if not exported:
            return {
                "example": example,
                "reached": False,
                "reason": status.traceback or status.reason,
            }
        returns = spotrl.evaluate(run.fetch(Path(folder) / "out"), EPISODES, spec.source)
    goal = best_fixed_price() if example == "pricing" else GOALS.get(spec.env or "")
    return {
        "example": example,
        "seed": seed,
        "return": round(fmean(returns), 3),
        "deviation": round(pstdev(returns), 3),
        "goal": goal,
        "reached": goal is None or fmean(returns) >= goal,
        "steps_trained": status.progress.env_steps,
        "steps_of_exported": exported.progress.env_steps,
        "interruptions": status.interruptions,
        "seconds": round(time.monotonic() - started),
    }


if __name__ == "__main__":
    missed = False
    for name in sys.argv[1:] or USUAL:
        for seed in SEEDS.get(name, (1,)):
            result = measure(name, seed)
            print(json.dumps(result), flush=True)
            missed |= not result["reached"]
    sys.exit(missed)
