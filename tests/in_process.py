"""Drives the trainer's parts without a supervisor, a bucket or any Ray actor."""

import contextlib
import os
import pickle
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import ray

from spotrl_trainer import ray_private, state
from spotrl_trainer.algorithm import configure
from spotrl_trainer.replay import ReplayLog, episode_class
from spotrl_trainer.runner import Crash, Runner
from spotrl_trainer.tasks import UserError


@contextlib.contextmanager
def cluster(home):
    """APPO and IMPALA pass batches through Ray's object store, even within one process."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as short,
        mock.patch.dict(os.environ, HOME=str(home), RAY_TMPDIR=short, RAY_AUTH_TOKEN="test"),
    ):
        node = ray_private.start_node(
            True, node_ip_address="127.0.0.1", temp_dir=short, num_cpus=0, no_monitor=True,
            object_store_memory=2**28, dashboard_agent_listen_port=0,
        )  # fmt: skip
        try:
            ray.init(node.gcs_address, _node_ip_address="127.0.0.1")
            yield
        finally:
            ray.shutdown()
            node.kill_all_processes(check_alive=False)


class Trainer:
    def __init__(self, spec, folder, restore=None):
        self.setup = configure(spec)
        self.algorithm, self.runner, self.tally = (
            self.setup.config.build_algo(),
            Runner(0),
            state.Tally(),
        )
        checked(self.runner.prepare(self.setup.config, 1, spec.info_keys, 600))
        bucket = SimpleNamespace(
            upload=lambda path, key: shutil.copy(path, folder / f"sent-{Path(key).name}"),
            download=lambda key, path: shutil.copy(folder / f"sent-{Path(key).name}", path),
        )
        self.replay = ReplayLog(
            self.algorithm.local_replay_buffer, bucket, "run", 1 + bool(restore), folder
        )
        if restore:
            self.tally = state.restore(self.algorithm, restore)
            assert (
                self.replay.refill(self.tally.replay_segments, episode_class(self.setup.config))
                == []
            )
        self.algorithm.env_runner.attach(self, self.replay.add)

    def sample(self, steps, weights):
        sent = pickle.loads(pickle.dumps(weights))
        piece = checked(self.runner.sample(sent, 600, num_timesteps=steps))
        return [pickle.loads(ray.cloudpickle.dumps(piece))]

    def evaluate(self, episodes):
        return checked(self.runner.evaluate(self.algorithm.env_runner.get_state(), 600, episodes))

    def train(self, iterations):
        for _ in range(iterations):
            self.algorithm.train()
        return self

    def save(self, folder):
        folder.mkdir()
        self.replay.close_segment(
            self.tally.replay_segments, SimpleNamespace(add=lambda do: do()), True
        )
        state.save(self.algorithm, self.tally, self.setup.spaces, folder)
        return folder

    def warm_start(self, folder):
        state.warm_start(self.algorithm, self.setup.spaces, folder / "training.pkl")
        return self

    def replayed(self):
        buffer = self.algorithm.local_replay_buffer
        return buffer and [(each.id_, len(each), each.get_return()) for each in buffer.episodes]

    def state(self):
        captured = pickle.loads(pickle.dumps(state.capture(self.algorithm)))
        rllib, acting = (
            captured["rllib"],
            pickle.loads(pickle.dumps(self.algorithm.env_runner.get_state())),
        )
        learner = rllib["learner_group"]["learner"]
        return {
            "weights": learner["rl_module"],
            "optimizers": str(learner["optimizer"]),
            "adapted": captured["adapted"],
            "acting": acting["rl_module"],
            "filters": acting["env_to_module_connector"],
            "steps": acting["num_env_steps_sampled_lifetime"],
            "iteration": rllib["training_iteration"],
        }


def checked(result):
    if isinstance(result, Crash):
        raise UserError(result.traceback)
    return result
