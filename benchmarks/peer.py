"""Bare RLlib and Ray Tune, as `benchmarks.speed` runs them. Each iteration appends a JSON line.

`python -m benchmarks.peer FOLDER SETTINGS` takes its settings as JSON.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig, ppo

from spotrl_trainer import ray_private

# What RLlib's guide to fault tolerance offers, with the timeouts cut to suit iterations of 1 s.
_TUNED = {
    "restart_failed_env_runners": True,
    "sample_timeout_s": 5,
    "env_runner_health_probe_timeout_s": 0.2,
    "env_runner_restore_timeout_s": 10,
}
_CHECKPOINT_EVERY = 10


def note(folder: Path, result: dict[str, Any], sampling_s: float | None = None) -> None:
    line = {
        "time": time.time(),
        "env_steps": result.get("num_env_steps_sampled_lifetime", 0),
        "sampling_s": sampling_s,
    }
    with (folder / "iterations").open("a") as file:
        print(json.dumps(line, default=float), file=file)


def train(config: Any, folder: Path, steps: int) -> None:
    algorithm, done = config.build_algo(), 0
    sample, sampling_s = ppo.synchronous_parallel_sample, [0.0]

    def timed_sample(**options: Any) -> Any:
        """RLlib's own timer is a slow running mean."""
        started, batch = time.monotonic(), sample(**options)
        sampling_s[0] = time.monotonic() - started
        return batch

    ppo.synchronous_parallel_sample = timed_sample
    while done < steps:
        result = algorithm.train()
        note(folder, result, sampling_s[0])
        done = result.get("num_env_steps_sampled_lifetime", 0)
    player = algorithm.config.copy(copy_frozen=False).env_runners(explore=False)
    runner = ray.rllib.env.single_agent_env_runner.SingleAgentEnvRunner(config=player)
    runner.set_state(algorithm.env_runner.get_state())
    returns = [episode.get_return() for episode in runner.sample(num_episodes=10)]
    (folder / "return").write_text(str(sum(returns) / len(returns)))


def train_with_tune(config: Any, folder: Path, tuned: bool) -> None:
    config.callbacks(on_train_result=lambda result, **_: note(folder, result))
    experiment = str(folder / "experiment")
    if tune.Tuner.can_restore(experiment):
        tune.Tuner.restore(experiment, "PPO", resume_errored=True, param_space=config).fit()
        return
    tolerance = {
        "failure_config": tune.FailureConfig(max_failures=-1),
        "checkpoint_config": tune.CheckpointConfig(checkpoint_frequency=_CHECKPOINT_EVERY),
    }
    run = tune.RunConfig(name="experiment", storage_path=str(folder), **tolerance if tuned else {})
    tune.Tuner("PPO", param_space=config, run_config=run).fit()


def main(folder: Path, settings: dict[str, Any]) -> None:
    ray_private.connect(settings.get("address"), "127.0.0.1", include_dashboard=False)
    own = settings["config"] | (_TUNED if settings.get("tuned") else {})
    config = PPOConfig().environment("CartPole-v1").rl_module(model_config=own.pop("model_config"))
    config.update_from_dict(own)
    if settings.get("tune"):
        train_with_tune(config, folder, bool(settings.get("tuned")))
    else:
        train(config, folder, settings.get("steps", 10**9))


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
