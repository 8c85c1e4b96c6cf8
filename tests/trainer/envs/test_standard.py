"""The environments that people use, by their usual names, with the real packages."""

import sys

import pytest

import spotrl
from spotrl_trainer.engines.defaults import choosing
from spotrl_trainer.envs import making
from spotrl_trainer.errors import UserError

pytestmark = pytest.mark.slow

BRIEF = {
    "config.train_batch_size_per_learner": 64,
    "config.minibatch_size": 32,
    "config.num_epochs": 1,
    "config.num_envs_per_env_runner": 2,
    "export.episodes": 1,
}
ATARI = [
    {"gymnasium.wrappers:AtariPreprocessing": {}},
    {"gymnasium.wrappers:FrameStackObservation": {"stack_size": 4}},
]


@pytest.mark.parametrize(
    ("example", "shape", "wrappers"),
    [
        ("pong", [4, 84, 84], ATARI),
        ("minigrid", [7, 7, 3], [{"minigrid.wrappers:ImgObsWrapper": {}}]),
        ("mujoco-ppo", [11], []),
        ("tictactoe", [3, 3, 2], []),
        ("rock-paper-scissors", [], []),
    ],
)
def test_each_example_trains_exports_and_plays(trainer, tmp_path, example, shape, wrappers):
    short = {"env_config.max_num_frames_per_episode": 200} if example == "pong" else {}
    trained = trainer(spotrl.validate({"extends": example}, BRIEF | short), tmp_path).train(1)
    card = trained.export(tmp_path)
    assert card["env_wrappers"] == wrappers
    for policy in card["policies"]:
        assert policy["inputs"]["observation"]["shape"] == shape
        assert policy["largest_error"].keys() == {"onnx", "saved_model"}
    assert spotrl.evaluate(tmp_path, 1) == [card["episode_return"]]
    if len(card["policies"]) == 2:  # Both games are zero-sum, and in neither is every game drawn.
        results = [
            result for fragment in trained.train(3).sampler.fragments for result in fragment.results
        ]
        assert {result["episode_return"] for result in results} == {0}
        assert any(result["policy_return.player_1"] for result in results)


def test_wrappers_apply_in_order_with_their_arguments_and_to_an_old_environment():
    wrappers = [
        {"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 1}},
        {"gymnasium.wrappers:FrameStackObservation": {"stack_size": 3}},
    ]
    env = making.make("old_envs:Corridor-v0", {}, wrappers)
    assert len(env.reset()[0]) == 3
    assert env.step(0)[3]


@pytest.mark.parametrize(
    ("name", "wrappers", "module", "cause"),
    [
        ("Hopper-v5", [], "mujoco", r"env: .*add `requirements: \[mujoco, imageio\]`"),
        ("ALE/Pong-v5", [], "ale_py", r"`requirements: \[ale-py, opencv-python-headless\]`"),
        ("ALE/Pong-v5", ATARI, "cv2", r"env_wrappers: .*\[opencv-python-headless\]"),
        ("absent:Env", [], "absent", r"\[absent\]` to the spec, or put it in `source`"),
    ],
)
def test_a_missing_package_is_named_as_a_requirement(monkeypatch, name, wrappers, module, cause):
    for loaded in [module for module in sys.modules if module.startswith("gymnasium.envs.mujoco")]:
        monkeypatch.delitem(sys.modules, loaded)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=cause):
        making.make(name, {}, wrappers)


def test_minigrid_without_its_wrapper_is_told_of_it():
    spec = spotrl.validate({"extends": "minigrid", "env_wrappers": None})
    with pytest.raises(UserError, match=r"observation.mission .*`env_wrappers: \[minigrid\]`"):
        choosing.probe_and_choose(spec, cores=1)
