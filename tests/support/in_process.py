"""Drives the trainer's parts without a supervisor or a bucket."""

import contextlib
import os
import pickle
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import psutil
import ray
from ray.rllib.algorithms.impala import IMPALA

from spotrl_trainer import ray_private
from spotrl_trainer.checkpoints.replay_log import ReplayLog
from spotrl_trainer.machine.ray_node import NODE_LABEL
from spotrl_trainer.machine.tasks import UserError
from spotrl_trainer.rllib import state
from spotrl_trainer.rllib.configuration import configure
from spotrl_trainer.sampling.runner import Crash, Runner
from support import SUPPORT
from support.waiting import wait_for


@contextlib.contextmanager
def cluster(home):
    """APPO and IMPALA pass batches through Ray's object store, even within one process."""
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as short,
        mock.patch.dict(
            os.environ,
            HOME=str(home),
            RAY_TMPDIR=short,
            RAY_AUTH_TOKEN="test",
            PYTHONPATH=str(SUPPORT / "source"),
        ),
    ):
        alike = {
            "node_ip_address": "127.0.0.1", "temp_dir": short, "num_cpus": 1, "no_monitor": True,
            "object_store_memory": 2**28, "dashboard_agent_listen_port": 0,
            "min_worker_port": 0, "max_worker_port": 0,
        }  # fmt: skip
        nodes = [ray_private.start_node(True, labels={NODE_LABEL: "primary"}, **alike)]
        try:
            address = nodes[0].gcs_address
            ray.init(address, _node_ip_address="127.0.0.1")
            labels = {NODE_LABEL: "secondary"}
            nodes.append(ray_private.start_node(False, gcs_address=address, labels=labels, **alike))
            yield
        finally:
            ray.shutdown()
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if process.environ().get("RAY_TMPDIR") == short:
                        process.kill()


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
            assert self.replay.refill(self.tally.replay_segments) == []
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
        if isinstance(self.algorithm, IMPALA):
            self.await_learner_thread()
        return self

    def await_learner_thread(self):
        learner = self.algorithm.learner_group._learner
        asleep = lambda frame: frame.f_code.co_name in ("sample", "wait", "step", "get")  # noqa: E731
        wait_for(
            lambda: (
                not learner._learner_thread_in_queue.qsize()
                and asleep(sys._current_frames()[learner._learner_thread.ident])
            )
        )
        self.algorithm.env_runner_group.sync_weights(
            None, self.algorithm.learner_group, inference_only=True
        )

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
