import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from support import SUPPORT

from spotrl_trainer.envs import making
from spotrl_trainer.envs.compat.adapter import Adapter
from spotrl_trainer.errors import UserError


def episode(env, seed=0):
    observation, _ = env.reset(seed=seed)
    steps = [(observation,)]
    while len(steps) == 1 or not any(steps[-1][2:4]):
        steps.append(env.step(np.ones(env.action_space.shape, env.action_space.dtype)))
    space = env.observation_space  # Floats keep any more precision than it has.
    for seen, *_ in steps:
        is_nested = isinstance(seen, dict)
        assert space.contains(seen if is_nested else seen.astype(space.dtype, casting="same_kind"))
    assert {tuple(map(type, step[1:])) for step in steps[1:]} == {(float, bool, bool, dict)}
    return steps


@pytest.mark.parametrize(
    ("name", "config", "length", "truncated"),
    [
        ("old_envs:Hotel", {"nights": 7}, 7, False),
        ("old_envs:Hotel", {}, 5, False),
        ("old_envs:Careful", {}, 200, False),
        ("old_envs:Corridor-v0", {}, 4, True),
        ("old_envs:Newer", {"length": 2}, 2, True),
        ("Pendulum-v1", {}, 200, True),
    ],
)
def test_every_api_becomes_gymnasiums(name, config, length, truncated):
    steps = episode(making.make(name, config))
    assert (len(steps) - 1, steps[-1][2:4]) == (length, (not truncated, truncated))


def test_a_one_element_action_arrives_as_a_number_only_where_it_must():
    assert episode(making.make("old_envs:Hotel", {}))[-1][0][:2].tolist() == [105, 5]
    with pytest.raises(ValueError, match="with a sequence"):
        episode(Adapter(making.create_as_written("old_envs:Hotel", {})))


def test_an_old_seed_method_gyms_wrappers_and_rendering_work():
    wrapper = making.resolve("env", "old_envs:Doubled")
    env = Adapter(wrapper(making.create_as_written("old_envs:Corridor-v0", {})))
    starts = [episode(env, seed)[0][0].tolist() for seed in (1, 2, 1)]
    assert starts[0] == starts[2] != starts[1]
    assert episode(env)[1][1] == 2
    assert env.render().shape == (30, 50, 3)


@pytest.mark.parametrize(
    ("factory", "config", "given"),
    [
        (lambda config_file="a.json", size=1: (config_file, size), {}, ("a.json", 1)),
        (lambda params=None: params, {"size": 3}, {"size": 3}),
        (lambda params=None: params, {}, None),
        (lambda env_config=None: env_config, {}, {}),
        (lambda _: _, {"size": 3}, {"size": 3}),
        (lambda render_mode=None, size=1: size, {"size": 3}, 3),
        (lambda render_mode=None, **more: more, {"size": 3}, {"size": 3}),
    ],
)
def test_a_constructor_gets_its_config_as_it_expects(factory, config, given):
    assert making.call(factory, config) == given


class Giving(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 9, (2,), np.int64), gym.spaces.Discrete(2)

    def step(self, action):
        return action


@pytest.mark.parametrize(
    ("result", "named"),
    [
        (([1, 2], np.array([1, 2]), False, {}), r"the reward array\(\[1, 2\]\); it must give one"),
        (([1, 2], None, False, {}), "the reward None"),
        (([1, 2, 3], 0, False, {}), r"the observation \[1, 2, 3\]; .* the shape \(2,\)"),
        (([1.5, 2], 0, False, {}), r"the observation \[1.5, 2\]; it must give int64"),
        (([1, 2], 0, False), r"\(\[1, 2\], 0, False\)"),
    ],
)
def test_what_cannot_be_adapted_is_named_with_its_line(result, named):
    with pytest.raises(UserError, match=rf"Giving.step \(test_old_envs.py:\d+\) gave {named}"):
        Adapter(Giving()).step(result)


def test_code_that_is_not_old_gets_its_libraries_as_they_are():
    script = """
import sys, numpy as np
from spotrl_trainer.envs import making
making.make("toys:Guess", {}).reset()
print("gym" in sys.modules, hasattr(np, "float"), "NaN" in vars(np), np.float is float)
"""
    variables = os.environ | {"PYTHONPATH": str(SUPPORT / "source")}
    printed = subprocess.check_output([sys.executable, "-c", script], env=variables, text=True)
    assert printed == "False False False True\n"
