"""Drives the trainer's parts in this process, with no supervisor."""

import contextlib
import json
import os
import pickle
import shutil
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import psutil
import ray

from spotrl_contract.spec.parse.table import Table
from spotrl_trainer import ray_private
from spotrl_trainer.engines import choice, imitating, weights
from spotrl_trainer.engines.arrays import converter
from spotrl_trainer.engines.arrays.setup import ArraySetup
from spotrl_trainer.engines.defaults import choosing
from spotrl_trainer.envs.spaces import encoding, versions
from spotrl_trainer.node.ray_node import NODE_LABEL
from spotrl_trainer.serialization import SAFETENSORS
from spotrl_trainer.session.checkpoints import files
from spotrl_trainer.session.checkpoints.replay_log import ReplayLog
from support import SUPPORT


class Cluster(contextlib.ExitStack):
    """Two nodes, which start when a test first needs them.

    APPO and IMPALA pass batches through Ray's object store, even within one process.
    """

    def start(self):
        if ray.is_initialized():
            return
        short = self.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
        self.callback(self._stop, short)
        alike = {
            "node_ip_address": "127.0.0.1", "temp_dir": short, "num_cpus": 1, "no_monitor": True,
            "object_store_memory": 2**28, "dashboard_agent_listen_port": 0,
            "min_worker_port": 0, "max_worker_port": 0,
        }  # fmt: skip
        variables = {"HOME": short, "RAY_TMPDIR": short, "PYTHONPATH": str(SUPPORT / "source")}
        with mock.patch.dict(os.environ, variables, RAY_AUTH_TOKEN="test"):
            self._primary = ray_private.start_node(True, labels={NODE_LABEL: "primary"}, **alike)
            ray_private.connect(address := self._primary.gcs_address, "127.0.0.1")
            self._secondary = ray_private.start_node(
                False, gcs_address=address, labels={NODE_LABEL: "secondary"}, **alike
            )

    @staticmethod
    def _stop(short):
        ray.shutdown()
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                if process.environ().get("RAY_TMPDIR") == short:
                    process.kill()


def set_up(spec, version=versions.NEWEST):
    return choice.choose(choice.describe(spec, version))


def on_rllib(spec, version=versions.NEWEST):
    from spotrl_trainer.engines.rllib.setup import RLlibSetup

    return RLlibSetup(choice.describe(spec, version))


def weights_in(state):
    """By policy, in the form that both engines share."""
    if "rllib" not in state:
        return {weights.ONLY_POLICY: state["weights"]}
    by_policy = state["rllib"]["learner_group"]["learner"]["rl_module"]
    return {policy: weights.from_rllib(named) for policy, named in by_policy.items()}


class DirectSampler:
    """One worker, with all that passes to and from it copied as Ray would."""

    def __init__(self, plan):
        self.worker = plan.make_worker(1, plan.seed)
        self.fragments = []

    def sample(self, policy, steps, poll, **options):
        try:
            self.fragments.append(copied(self.worker.sample(copied(policy), steps, **options)))
        except Exception as error:  # A runner unwraps RLlib's empty exception likewise.
            raise error if str(error) else error.__cause__ from None
        return copied(self.fragments[-1:])

    def evaluate(self, policy, episodes, poll):
        return [result for some in self.worker.evaluate(policy, episodes) for result in some]


def _columns(episodes):
    pairs = [(episode.get_observations(), episode.get_rewards()) for episode in episodes]
    return [np.concatenate(column) for column in zip(*pairs, strict=True)]


def copied(value):
    return pickle.loads(ray.cloudpickle.dumps(value))


class Trainer:
    """An engine and its observer. `folder` holds the replay log's segments."""

    def __init__(
        self,
        cluster,
        spec,
        folder,
        restore=None,
        sampler=DirectSampler,
        changed=frozenset(),
        warm_start=None,
    ):
        state, history = files.read_training(restore) if restore else (None, None)
        source = files.read_training(warm_start)[0] if warm_start else None
        version, choices, notes = encoding.version_of(source or state), None, []
        if restore:
            choices = choice.choices_in(state)
        elif spec.is_tuned:
            choices, notes = choosing.probe_and_choose(spec, 1, source)
        saved_by = state and ("arrays" if "arrays" in state or "rllib" not in state else "rllib")
        task = choice.describe(spec, version, not restore, choices)
        task.notes[:0] = notes
        self.spec, self.setup = spec, choice.choose(task, 0, saved_by, changed, source)
        self.history = history or files.History(task.spaces(self.setup.encodings.values()))
        if spec.imitation and not restore:
            table = spec.imitation.demonstrations and Table(Path(spec.imitation.demonstrations))
            *start, self.note = imitating.imitate(self.setup.task, table, self.setup.needs_ray)
            (warm_start := folder / "imitation").mkdir()
            files.write_training(warm_start, *start, SAFETENSORS)
        if not (on_arrays := isinstance(self.setup, ArraySetup)):
            cluster.start()
        self.sampler = sampler(self.setup.plan())
        self.engine = self.setup.engine(self.sampler)
        self.algorithm = None if on_arrays else self.engine.algorithm  # RLlib's.
        bucket = SimpleNamespace(
            upload=lambda path, key: shutil.copy(path, folder / Path(key).name),
            download=lambda key, path: shutil.copy(folder / Path(key).name, path),
        )
        uploads = SimpleNamespace(add=lambda upload: upload())
        self.replay = ReplayLog(bucket, uploads, "run", 1 + bool(restore), folder)
        self.keep = partial(self.replay.append, form=self.engine.about.format)
        self.share_done = 0
        self.recent = lambda results: results
        self.while_sampling = self.while_learning = lambda: None
        if restore:
            self.engine.restore(state, self.replay.read(self.history.replay_segments), changed)
            assert self.replay.lost_steps == 0
        if warm_start:
            self.warm_start(warm_start)

    def train(self, iterations):
        for _ in range(iterations):
            self.measures = self.engine.iterate(self)
            self.losses = self.measures["losses"]
        if self.algorithm:
            self.engine.save()  # Waits for a learner's thread, whose weights then go to the actor.
            group = self.algorithm.env_runner_group
            group.sync_weights(None, self.algorithm.learner_group, inference_only=True)
        return self

    def train_to_its_stop(self):
        while (done := self.engine.steps / self.spec.stop.env_steps) < 1:
            self.share_done = done
            self.train(1)
        return self

    def score(self, episodes):
        return np.mean(
            [result["episode_return"] for result in self.engine.evaluate(episodes, self)]
        )

    def save(self, folder):
        folder.mkdir()
        state, history = self.engine.save(), self.history
        capacity = self.engine.about.replay_capacity
        history.replay_segments = self.replay.close_segment(history.replay_segments, capacity, True)
        files.write_policy(folder, self.engine.policy(), self.engine.about.format)
        files.write_training(folder, state, history, self.engine.about.format)
        return folder

    def export(self, folder):
        """Returns the model's card."""
        from spotrl_trainer.export.model import write_model

        write_model(self.spec, files.read_policy(self.save(folder / "final")), folder / "model", {})
        return json.loads((folder / "model/card.json").read_text())

    def warm_start(self, folder):
        self.engine.warm_start(files.read_training(folder)[0])
        return self

    def replayed(self):
        buffer = self.algorithm.local_replay_buffer
        episodes = [] if buffer is None else buffer.episodes
        return [(episode.id_, len(episode), episode.get_return()) for episode in episodes]

    def stored(self):
        """The replay buffer's observations and rewards."""
        if not self.algorithm:
            buffer = self.engine.loop.buffer
            return [buffer._columns[name][buffer._next >= 0] for name in ("obs", "rewards")]
        return _columns(self.algorithm.local_replay_buffer.episodes)

    def drawn(self, size):
        """The same, as the learner is given them."""
        if self.algorithm:
            options = {"n_step": 1, "beta": 0.4, "batch_length_T": 0, "sample_episodes": True}
            return _columns(self.algorithm.local_replay_buffer.sample(num_items=size, **options))
        batch = self.engine.normalized(next(self.engine.loop.buffer.sample(size, 1))[1])
        return batch["obs"], batch["rewards"]

    def priorities(self):
        from spotrl_trainer.engines.rllib import replay

        return replay.priorities(self.algorithm.local_replay_buffer)

    def state(self):
        captured, acting = copied(self.engine.save()), copied(self.engine.policy())
        alike = {"weights": weights_in(captured)}
        if not self.algorithm:
            return captured | alike | {"acting": acting["weights"], "adapted": captured["scalars"]}
        return alike | {
            "obs_rms": converter.training_state(captured)["obs_rms"],
            "acting": acting["rl_module"],
            "filters": acting["env_to_module_connector"],
            "optimizers": str(captured["rllib"]["learner_group"]["learner"]["optimizer"]),
            "adapted": captured["adapted"],
            "steps": acting["num_env_steps_sampled_lifetime"],
            "iteration": captured["rllib"]["training_iteration"],
        }
