"""The loop and its session over an S3 in memory, with an engine that only counts. No Ray starts."""

import itertools
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from support.scenes import RUN

from simulator.s3 import S3
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import CheckpointManifest, Heartbeat, Ready
from spotrl_contract.spec import differences
from spotrl_contract.spec.schema.model import Spec
from spotrl_contract.storage import metrics
from spotrl_contract.storage.bucket import Bucket
from spotrl_trainer.errors import MisfitError, UserError
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.rollout.crashes import Crashes
from spotrl_trainer.rollout.sampler import OutOfTime, Sampled
from spotrl_trainer.serialization import SAFETENSORS
from spotrl_trainer.session.checkpoints.replay_log import ReplayLog
from spotrl_trainer.session.checkpoints.schedule import Schedule
from spotrl_trainer.session.checkpoints.uploads import Uploads
from spotrl_trainer.session.profiling import Profile
from spotrl_trainer.session.training_session import TrainingSession
from spotrl_trainer.train import loop
from spotrl_trainer.train.engine import About
from spotrl_trainer.train.loop import Loop
from spotrl_trainer.train.side_tasks import SideTasks


class Counting:
    """An engine and its sampler. Its one weight is its number of updates, and so is its return."""

    steps, snapshot = 0, None

    def __init__(self, spaces, before):
        self.about = About(
            "counting", "1", SAFETENSORS, spaces, ["a note"], 1, 10, replay_capacity=30
        )
        self.crashes, self.before, self.weight, self.buffer = Crashes(), before, 0, []

    def iterate(self, observer):
        self.before("iterate", self.weight + 1)
        observer.while_sampling()
        self.weight += 1
        observer.keep(self.weight, 10)
        observer.while_learning()
        return {"losses": {"loss": 1 / self.weight}}

    def end_iteration(self):
        return Sampled(Counter(primary=10), [{"episode_return": self.weight, "cost": 2}] * 10)

    def evaluate(self, episodes, observer):
        self.before("evaluate", self.weight)
        observer.while_sampling()
        return [{"episode_return": 100 * self.weight}] * episodes

    def policy(self):
        return {"weight": self.weight}

    save = policy

    def restore(self, state, chunks, changed):
        self.weight, self.buffer = state["weight"], list(chunks)

    def warm_start(self, state):
        self.weight = state["weight"]


class Heads:
    """Each call is one more head of the run, which resumes from whatever has been saved."""

    def __init__(self, folder):
        self.folder, self.epoch = folder, 0
        self.s3 = s3 = S3(lambda: datetime.now(UTC), str)
        calls = [name for name in vars(S3) if name[0] != "_"]
        client = {n: lambda n=n, **request: getattr(s3, n)(request) for n in calls}
        self.bucket = Bucket(SimpleNamespace(**client), "bucket")

    def __call__(self, iterations, warned_at=None, spaces="these", changed=(), **spec):
        self.epoch += 1
        least = {"checkpoint": {"every": "2 iterations"}, "export": {"trial": False}}
        least |= {"stop": {"iterations": iterations}, "record": {"videos": False}}
        spec = Spec(**least | spec)
        head = SimpleNamespace(resume_from=sorted(self.saved, reverse=True))
        progress = SimpleNamespace(training_s=0)
        record = SimpleNamespace(
            name="run", id="id", epoch=self.epoch, spec=spec, head=head, progress=progress
        )
        record.changed_since = lambda checkpoint: frozenset(changed)
        record.keeps_replay_of = lambda checkpoint: not differences.of_steps(changed)
        (folder := self.folder / str(self.epoch)).mkdir()
        self.mailbox, uploads = Mailbox(folder), Uploads()

        def before(*moment):
            uploads.finish()  # Or a checkpoint might be put off for the last one's upload.
            if moment == warned_at:
                self.mailbox.ask_to_wind_down()

        self.engine = engine = Counting(spaces, before)
        session = TrainingSession(record, self.bucket, uploads, self.mailbox)
        replay = ReplayLog(self.bucket, uploads, "run", self.epoch, folder)
        side_tasks = SideTasks(record, Profile(record, self.bucket, uploads), None)
        schedule = Schedule(spec.checkpoint)
        return Loop(spec, session, engine, engine, replay, side_tasks, schedule).run(
            session.restore()
        )

    @property
    def saved(self):
        found = (key for key in self.s3.keys(RUN.checkpoints) if key.endswith("checkpoint.json"))
        bodies = {key.split("/")[3]: self.s3.items[key].body for key in found}
        return {name: CheckpointManifest.model_validate_json(body) for name, body in bodies.items()}

    @property
    def scores(self):
        return [(saved.progress.iteration, saved.score) for saved in self.saved.values()]

    @property
    def curve(self):
        return metrics.Reader("run").read(self.bucket)


@pytest.fixture
def head(tmp_path):
    return Heads(tmp_path)


def test_it_trains_to_the_stop_rule_and_saves_on_schedule_and_at_the_end(head):
    ending = head(5)
    assert (ending.outcome, ending.reason) == ("finished", "stop.iterations was reached (5 of 5)")
    assert head.scores == [(2, 2), (4, 4), (5, 5)]
    assert [(n["env_steps"], n["losses"]["loss"], n["info"]) for n in head.curve] == [
        (10 * n, 1 / n, {"cost": 2}) for n in range(1, 6)
    ]
    assert head.mailbox.read(Ready).notes == ["a note"]
    assert head.mailbox.read(Heartbeat).progress.iteration == 5


def test_a_checkpoint_says_what_wrote_it_and_what_it_descends_from(head):
    head(3)
    head(4)
    names, saved = list(head.saved), head.saved.values()
    assert [manifest.parent for manifest in saved] == [None, *names[:2]]
    assert {(m.engine, m.engine_version, m.spaces) for m in saved} == {("counting", "1", "these")}


def test_a_warned_head_saves_and_the_next_goes_on_with_its_replay_buffer(head):
    assert head(9, warned_at=("iterate", 4)).outcome == "signalled"
    assert head.scores == [(2, 2), (3, 3)]
    head(5)
    assert (head.engine.buffer, head.mailbox.read(Ready).notes) == ([1, 2, 3], [])
    assert [(line["epoch"], line["episode_return"]) for line in head.curve] == [
        (1, 1), (1, 2), (1, 3), (2, 4), (2, 5),
    ]  # fmt: skip


def test_a_corrupt_checkpoint_and_a_lost_segment_are_passed_over_and_reported(head):
    head(3)
    earlier, newest = head.saved
    head.s3.write(RUN.checkpoint(newest) + keys.TRAINING_STATE, b"junk")
    head.s3.remove(RUN.replay + head.saved[earlier].replay_from)
    head(3)
    ready = head.mailbox.read(Ready)
    assert (ready.corrupt, head.engine.buffer) == ([newest], [None])
    assert ready.notes == ["20 steps of the replay buffer could not be restored"]
    assert head.saved["000002-00000001"].parent == earlier


def test_the_final_policy_is_scored_though_a_checkpoint_is_due_and_an_evaluation_is_not(head):
    head(6, evaluation={"every": "1h"})
    assert head.scores == [(2, 200), (4, None), (6, 600)]
    assert head.curve[-1]["evaluation"] == {"episode_return": 600}


def test_a_final_evaluation_that_is_cut_short_is_made_by_the_next_head(head):
    assert head(3, warned_at=("evaluate", 3), evaluation={}).outcome == "signalled"
    assert head(3, evaluation={}).outcome == "finished"
    assert head.scores == [(2, 200), (3, None), (3, 300)]


def test_best_by_takes_a_number_from_info_and_names_one_that_is_missing(head):
    head(1, checkpoint={"best_by": "-cost"})
    assert head.scores == [(1, -2)]
    with pytest.raises(UserError, match="has a number 'price'"):
        head(2, checkpoint={"best_by": "price"})
    assert len(head.curve) == 2


def test_a_warm_start_takes_the_weights_alone_and_refuses_other_spaces(head):
    head(1)
    state = RUN.checkpoint(*head.saved) + keys.TRAINING_STATE
    head.s3.write("sources/start", head.s3.items[state].body)
    for key in head.s3.keys(RUN.root):
        head.s3.remove(key)
    with pytest.raises(UserError, match="that run has these, but this one has others"):
        head(1, spaces="others", warm_start="s3://bucket/sources/start")
    head(1, warm_start="s3://bucket/sources/start")
    assert head.scores == [(1, 2)]


def test_the_loop_loads_neither_ray_nor_torch():
    code = "import sys, spotrl_trainer.train.loop; print({'ray', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_policys_return_is_reported_stops_the_run_and_chooses_the_best(head, monkeypatch):
    def results(engine):
        own = {"policy_return.a": engine.weight, "policy_return.b": -engine.weight}
        return Sampled(Counter(primary=10), [{"episode_return": 0, **own}] * 10)

    monkeypatch.setattr(Counting, "end_iteration", results)
    ending = head(9, stop={"policy_return": {"a": 3}}, checkpoint={"best_by": "policy_return.b"})
    assert ending.reason == "stop.policy_return.a was reached (3.0 of 3)"
    assert (head.scores[-1], head.curve[-1]["policy_return"]) == ((3, -3), {"a": 3, "b": -3})
    assert "info" not in head.curve[-1]


def test_returns_from_before_a_change_of_the_task_are_forgotten(head):
    head(4)
    head(9, stop={"iterations": 6, "episode_return": 4}, changed={"env_config.level"})
    assert head.curve[-1]["iteration"] == 5  # The old return of 4 has not ended it.


def test_a_change_of_the_spaces_does_not_fit(head):
    head(2)
    with pytest.raises(MisfitError, match=r"it has these, but now there are those.*a new run"):
        head(4, spaces="those", changed={"env"})


def test_a_buffer_starts_again_after_a_change_of_the_reward(head):
    head(2)
    head(3, changed={"config.lr"})
    assert head.engine.buffer == [1, 2]
    head(4, changed={"env_config.good"})
    assert head.engine.buffer == []
    assert "starts again" in head.mailbox.read(Ready).notes[0]
    head(5)
    assert head.engine.buffer == [4]


def test_a_checkpoint_says_which_episodes_it_was_evaluated_on(head):
    head(2, evaluation={"episodes": 3, "seed": 7})
    (saved,) = head.saved.values()
    expected = {"seed": 7, "episodes": 3, "copies": 1, "episode_return": 200, "deviation": 0}
    assert saved.evaluation.model_dump() == expected


@pytest.mark.parametrize("stuck_in", ["while_sampling", "while_learning"])
def test_an_iteration_that_outlasts_the_time_is_cut(head, monkeypatch, stuck_in):
    seconds = itertools.count(0, 0.1)

    def endless(engine, observer):
        with suppress(OutOfTime):
            while True:
                getattr(observer, stuck_in)()
        return {"losses": {}}

    monkeypatch.setattr(Counting, "iterate", endless)
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=seconds.__next__, time=time.time))
    ending = head(9, stop={"time": "45s"})
    assert 45 <= head.curve[-1]["training_s"] <= 49.5
    assert ("before the first update" in ending.reason) == (stuck_in == "while_sampling")
