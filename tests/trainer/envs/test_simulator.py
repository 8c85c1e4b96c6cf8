"""A simulator's process: here, a few lines of C."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from support import SUPPORT
from support.in_process import set_up
from support.processes import marked
from support.simulators import corridor
from support.small_specs import spec_for
from support.waiting import wait_for

import spotrl
from spotrl_contract.spec.schema.sections import Simulator
from spotrl_trainer.envs import making
from spotrl_trainer.envs.external.simulator import Settings
from spotrl_trainer.errors import SimulatorError, UserError
from spotrl_trainer.node.program import Program
from spotrl_trainer.rollout import vectorising
from spotrl_trainer.rollout.crashes import Crash, Crashes

WITH_A_CHILD = "setsid sleep 600 & ./corridor {port}"


@pytest.fixture(autouse=True)
def running(tmp_path, monkeypatch):
    def others():
        return marked(SIMULATOR_OF=str(tmp_path))

    monkeypatch.chdir(corridor(tmp_path))
    monkeypatch.setenv("SIMULATOR_OF", str(tmp_path))
    yield others
    assert others() == []


def make(command, start_within_s=30, timeout_s=30):
    return making.make(
        "corridor:Client", {}, simulator=Settings(command, start_within_s, timeout_s)
    )


@pytest.mark.parametrize(
    ("order", "what"), [("c", "exited with 3: hit a wall"), ("h", "hung for longer than limits")]
)
def test_one_that_crashes_or_hangs_is_ended_with_its_children(order, what):
    env = make(WITH_A_CHILD, timeout_s=1)
    env.reset()
    assert env.step(1)[0] == 1
    with pytest.raises(SimulatorError, match=f"(?s)the corridor is open.*the simulator {what}"):
        env.step(order)


def test_one_that_never_listens_is_tried_again_and_then_ends_the_run_with_its_last_lines():
    with pytest.raises(SimulatorError) as raised:
        make("echo no licence; sleep 600 # {port}", start_within_s=1)
    crashes, crash = Crashes(), Crash.of_exception(raised.value)
    for _ in range(2):
        crashes.add(crash, "primary", runners=1)
    with pytest.raises(UserError, match="did not listen on its port within 1s") as ended:
        crashes.add(crash, "primary", runners=1)
    assert (crashes.count, ended.value.details.partition("\n")[0]) == (3, "no licence")


def test_it_is_closed_though_a_fork_holds_its_keepers_pipe(running):
    program = Program(["sleep", "600"], {}, print)
    with subprocess.Popen(["cat"], stdin=-1, pass_fds=[program._keeper.stdin.fileno()]):
        program.close()
    assert not running()


def test_its_watcher_and_its_caller_may_close_it_at_once():
    program = Program(["sleep", "600"], {}, print)

    def close(_):
        program.close()
        return program.is_running

    with ThreadPoolExecutor(8) as threads:
        assert not any(threads.map(close, range(8)))


def test_none_outlives_a_runner_that_is_killed(running):
    code = f"""
import sys
from spotrl_trainer.envs import making
from spotrl_trainer.envs.external import simulator
sys.path.append({str(SUPPORT / "source")!r})
making.make("corridor:Client", {{}}, simulator=simulator.Settings({WITH_A_CHILD!r}, 30, 30))
print(flush=True), sys.stdin.read()"""
    with subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1) as runner:
        runner.stdout.readline()
        assert {"sleep", "corridor"} <= {process.name() for process in running()}
        runner.kill()
    wait_for(lambda: not running())


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["auto", "rllib"])
def test_a_runner_steps_its_simulators_side_by_side(cluster, engine):
    with mock.patch.dict(os.environ, SIMULATOR_OF=""):  # Ray outlives this test.
        cluster.start()
    spec = spec_for("PPO", {"num_envs_per_env_runner": 3}, "corridor:InStep", engine)
    making.stand_in_with(making.snapshot_of(env := make("./corridor {port}")))
    try:
        setup = set_up(
            spec.model_copy(update={"simulator": Simulator(command="./corridor {port}")})
        )
        learner = setup.engine(None)
    finally:
        making.stand_in_with(None)
        env.close()
    worker = setup.plan().make_worker(1, 0)
    policy = learner.policy() | learner.for_runners()
    fragment = worker.sample(policy, 63)
    worker.close()
    assert (fragment.steps, len(fragment.results)) == (63, 6)


@pytest.mark.parametrize(("busy_share", "envs"), [(0.05, 16), (0.4, 2), (1, 1)])
def test_a_runner_takes_as_many_slow_simulators_as_its_core_has_room_for(busy_share, envs):
    assert vectorising.choose(vectorising.Cost(0.05, 10**7, busy_share), 8192, 1) == envs


@pytest.mark.parametrize(
    ("changes", "problem"),
    [
        ({"simulator": "./racer"}, "must say where its port goes"),
        ({"env": "dm_env_rpc"}, "needs a program to talk to"),
        ({"primary": {"runners": 0}}, "nothing would sample"),
        ({"primary": {"runners": 2}}, "must be 0 or unset"),
        ({"simulator": ["./racer", {"port": None}], "env_config": {"address": "x"}}, "its own"),
    ],
)
def test_refusals(changes, problem):
    with pytest.raises(spotrl.RefusedError, match=problem):
        spotrl.validate({"algorithm": "PPO", "env": "a:B", "stop": {"time": 1}} | changes)
