"""`env: dm_env_rpc`, and the shipped track against the protocol's own compliance tests."""

import sys

import numpy as np
import pytest
from dm_env_rpc.v1 import compliance, connection, tensor_spec_utils, tensor_utils
from dm_env_rpc.v1 import dm_env_rpc_pb2 as messages
from gymnasium import spaces
from support import ROOT

from spotrl_trainer.envs import making
from spotrl_trainer.envs.external import rpc
from spotrl_trainer.envs.external.simulator import Settings, Simulator
from spotrl_trainer.errors import UserError

RACER = ROOT / "examples/racer"
SERVER = Settings([sys.executable, str(RACER / "server.py"), "--port", "{port}"], 60, 60)
STRAIGHT = 4


@pytest.fixture(scope="module")
def address():
    (simulator := Simulator(SERVER))._await_port()
    yield simulator.address
    simulator.end()


def test_spaces_come_from_the_specs_and_leaving_the_track_is_a_termination(address):
    env = making.make("dm_env_rpc", {"address": address})
    assert (env.observation_space, env.action_space) == (
        spaces.Box(0, 4, (7,)),
        spaces.Discrete(10),
    )
    assert np.array_equal(env.reset(seed=1)[0], env.reset(seed=1)[0])
    assert not env.render().any()
    while not any((outcome := env.step(STRAIGHT))[2:4]):
        assert outcome[1] > 0
    assert (outcome[1:4], outcome[4].keys()) == ((-1, True, False), {"lap", "progress"})
    assert env.render().any()
    env.close()


def test_a_time_limit_is_an_interruption():
    serve = "runpy.run_module('server', run_name='__main__')"
    command = f'cd {RACER}; python -c "import track, runpy; track.MOST_STEPS = 2; {serve}"'
    command += " --port {port}"
    with making.make("dm_env_rpc", {}, simulator=Settings(command, 60, 60)) as env:
        env.reset()
        assert [env.step(STRAIGHT)[2:4] for _ in range(2)] == [(False, False), (False, True)]


@pytest.mark.parametrize(
    ("config", "problem"),
    [({"laps": 3}, "there is no setting laps"), ({"observations": "eyes"}, "has info.lap")],
)
def test_settings_that_the_simulator_lacks_are_named(address, config, problem):
    with pytest.raises(UserError, match=problem):
        making.make("dm_env_rpc", {"address": address} | config)


@pytest.mark.parametrize(
    ("dtype", "shape", "bounds", "space"),
    [
        (messages.DOUBLE, (), None, spaces.Box(-np.inf, np.inf, (1,), np.float64)),
        (
            messages.FLOAT,
            (2,),
            ([0.0, -1.0], 1.0),
            spaces.Box(np.float32([0, -1]), np.float32([1, 1])),
        ),
        (messages.INT32, (), (-1, 1), spaces.Discrete(3, start=-1)),
        (messages.UINT8, (4, 4, 3), None, spaces.Box(0, 255, (4, 4, 3), np.uint8)),
        (messages.BOOL, (3,), None, spaces.MultiBinary((3,))),
    ],
)
def test_each_kind_of_spec_has_a_space(dtype, shape, bounds, space):
    spec = messages.TensorSpec(dtype=dtype, shape=shape)
    if bounds:
        tensor_spec_utils.set_bounds(spec, *bounds)
    assert rpc._space("actions", spec) == space


class Connected:
    """What the compliance tests need of a server."""

    connection = specs = None
    world_name, has_multiple_world_support = "track", False
    required_world_settings = {}
    invalid_world_settings = invalid_join_settings = {"nonsense": tensor_utils.pack_tensor(1)}

    @pytest.fixture(autouse=True)
    def _connect(self, address):
        with connection.create_secure_channel_and_connect(address) as self.connection:
            if not isinstance(self, compliance.CreateDestroyWorld):
                self.connection.send(messages.CreateWorldRequest())
            if isinstance(self, compliance.Step):
                self.specs = self.connection.send(
                    messages.JoinWorldRequest(world_name="track")
                ).specs
            yield


class TestCreateDestroyWorld(Connected, compliance.CreateDestroyWorld):
    pass


class TestJoinLeaveWorld(Connected, compliance.JoinLeaveWorld):
    pass


class TestResetWorld(Connected, compliance.ResetWorld):
    pass


class TestStep(Connected, compliance.Step):
    pass


class TestReset(Connected, compliance.Reset):
    def join_world(self):
        return self.connection.send(messages.JoinWorldRequest(world_name="track")).specs
