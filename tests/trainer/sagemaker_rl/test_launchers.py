"""Scripts written for `sagemaker_rl`."""

import json
import os
import shutil
import sys
from functools import partial
from unittest import mock

import pytest
from support import SUPPORT
from support.in_process import on_rllib
from support.processes import command, finish
from support.wheels import offer

import spotrl
from spotrl_contract.protocol.node_files import Termination
from spotrl_contract.spec.checks.validation import varied
from spotrl_contract.spec.schema import paths
from spotrl_trainer.errors import UserError
from spotrl_trainer.export.model import write_model
from spotrl_trainer.sagemaker_rl import script, settings
from spotrl_trainer.session.checkpoints import files

pytestmark = pytest.mark.slow

SCRIPT = """
import gym, ray
from ray import tune
from sagemaker_rl.ray_launcher import SageMakerRayLauncher
{top}
class Launcher(SageMakerRayLauncher):
    def register_env_creator(self):
        import old_envs
        tune.register_env("mine", lambda _: old_envs.Doubled(gym.make("Corridor-v0")))
        tune.register_env("endless", old_envs.Corridor)
    def get_experiment_config(self):
        usual = dict(env="mine", run="PPO", stop=dict(timesteps_total=1e6))
        return dict(training=usual | dict({training}))
    {methods}
{last}
"""


@pytest.fixture
def launcher(tmp_path, monkeypatch):
    def spec(training="", top="", methods="", last="Launcher.train_main()", **keys):
        text = SCRIPT.format(training=training, top=top, methods=methods, last=last)
        (tmp_path / "train.py").write_text(text)
        return spotrl.validate({"entry_point": "train.py", "source": tmp_path, **keys})

    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    script._load.cache_clear()
    with mock.patch.dict(os.environ):
        yield spec


def rows(setup):
    return dict(
        map(str.strip, line.strip().split("  ", 1)) for line in setup.notes[0].splitlines()[1:]
    )


OLD_PPO = """config={
    "framework": "tf", "num_workers": self.num_cpus - 1, "num_gpus": self.num_gpus, "lambda": 0.9,
    "num_sgd_iter": 2, "sgd_minibatch_size": 20, "train_batch_size": 40, "sample_batch_size": 7,
    "model": {"fcnet_hiddens": [8], "dim": 42}, "vf_share_layers": True, "monitor": True,
    "observation_filter": "MeanStdFilter", "simple_optimizer": False, "seed": 3, "lr": 0.1,
}, checkpoint_freq=3, local_dir='/opt/ml/output/intermediate'"""
OLD_DQN = """run="DQN", env="endless", config={
    "use_pytorch": True, "horizon": 6, "learning_starts": 20, "buffer_size": 500, "hiddens": [8],
    "timesteps_per_iteration": 24, "exploration_config": {"epsilon_timesteps": 50},
    "lr_schedule": None,
    "model": {"fcnet_hiddens": [8]}, "train_batch_size": 8, "evaluation_interval": 5,
}"""


def test_old_settings_become_todays_and_are_shown_in_one_table(launcher):
    overrides = {
        "rl.training.config.lr": "3e-4",
        "rl.training.config.model.fcnet_hiddens": "[4, 4]",
    }
    setup = on_rllib(launcher(OLD_PPO, hyperparameters=overrides, config={"gamma": 0.5}))
    config, spec, table = setup.config, setup.spec, rows(setup)
    assert (config.lambda_, config.num_epochs, config.minibatch_size) == (0.9, 2, 20)
    assert (config.total_train_batch_size, config.lr, config.gamma, config.seed) == (
        40,
        3e-4,
        0.5,
        3,
    )
    assert (config.model_config["fcnet_hiddens"], config.model_config["vf_share_layers"]) == (
        [4, 4],
        True,
    )
    assert (spec.stop.env_steps, spec.checkpoint.iterations) == (1_000_000, 3)
    assert (table["num_sgd_iter"], table["model.dim"]) == ("num_epochs", "no effect")
    assert "trains on torch" in table["framework"]
    assert {"num_workers", "num_gpus", "monitor", "local_dir", "sample_batch_size"} <= table.keys()


@pytest.mark.parametrize(
    ("training", "setting", "value"),
    [
        ("config={'framework': 'torch', 'lr': tune.function(0.5)}, stop=None", "lr", 0.5),
        (
            "config={'lr_schedule': [[9, 0.5]], 'lr': 1, 'input': 'sampler'}",
            "lr",
            [[0, 0.5], [9, 0.5]],
        ),
        ("config={'observation_filter': 'ConcurrentMeanStdFilter', 'gamma': 0}", "gamma", 0),
        ("run='DQN', config={'n_step': 3, 'sample_batch_size': 1}", "rollout_fragment_length", 3),
        ("env=lambda _: gym.make('Pendulum-v0'), config={'gamma': 0}", "gamma", 0),
    ],
)
def test_odder_settings_carry_over(launcher, training, setting, value):
    config = on_rllib(launcher(training, stop={"iterations": 1})).config
    config.validate()
    assert getattr(config, setting) == value


class Teams:
    def of(self, agent):
        return agent[:3]

    __call__ = of


@pytest.mark.parametrize(
    "mapping",
    [
        lambda agent: agent[:3],
        lambda agent, episode, **_: agent[:3],
        Teams().of,
        Teams(),
        partial(lambda length, agent: agent[:length], 3),
        {"red_1": "red"}.__getitem__,
    ],
)
def test_any_callable_maps_agents_to_policies(mapping):
    config, _ = settings.translate("PPO", {"multiagent": {"policy_mapping_fn": mapping}})
    assert config["policy_mapping_fn"]("red_1", None) == "red"


def test_the_specs_stop_and_checkpoint_win(launcher):
    spec = on_rllib(launcher(OLD_PPO, stop={"episodes": 9}, checkpoint={"every": "auto"})).spec
    assert (spec.stop.model_dump(exclude_none=True), spec.checkpoint.every) == (
        {"episodes": 9},
        "auto",
    )


@pytest.mark.parametrize(("training", "most"), [(OLD_PPO, 8), (OLD_DQN, 6)], ids=["PPO", "DQN"])
def test_a_script_trains_resumes_and_exports(trainer, launcher, tmp_path, training, most):
    spec = launcher(training, export={"episodes": 3})
    first = trainer(spec, tmp_path).train(2)
    resumed = trainer(spec, tmp_path, restore=first.save(tmp_path / "first")).train(1)
    assert resumed.state()["steps"] == pytest.approx(1.5 * first.state()["steps"], rel=0.1)
    weights = files.read_policy(resumed.save(tmp_path / "second"))
    assert "1/saved_model.pb" in write_model(spec, weights, tmp_path / "model", {}).files
    assert all(0 <= total <= most for total in spotrl.evaluate(tmp_path / "model", 3, [tmp_path]))


@pytest.mark.parametrize(
    ("methods", "row", "gamma"),
    [
        ("def launch(self): self.num_cpus = 0; super().launch()", "runs as far as", 0.5),
        ("def launch(self): raise SystemExit", "not called", 0.5),
        ("def copy_checkpoints_to_model_output(self): ...", "not called", 0.5),
        ("def customize_experiment_config(self, config): return config", None, 0.5),
        (
            "def customize_experiment_config(self, config):\n"
            "        config = super().customize_experiment_config(config)\n"
            "        config['training']['config']['gamma'] /= 2\n"
            "        return config",
            None,
            0.25,
        ),
    ],
)
def test_an_override_is_honoured_or_reported(launcher, methods, row, gamma):
    setup = on_rllib(launcher(methods=methods, hyperparameters={"rl.training.config.gamma": 0.5}))
    assert setup.config.gamma == gamma
    assert row is None or rows(setup)[methods[4 : methods.index("(")]].startswith(row)


def test_a_registered_algorithm_and_a_dropped_environment_version_carry_over(launcher):
    top = "from spotrl_trainer.engines.rllib.ddpg import TD3"
    hook = "def register_algorithms_and_preprocessors(self): tune.register_trainable('Own', TD3)"
    setup = on_rllib(launcher("run='Own', env='Pendulum-v0'", top, hook))
    assert (setup.config.policy_delay, rows(setup)["env Pendulum-v0"]) == (2, "Pendulum-v1")


@pytest.mark.parametrize(
    ("parts", "way_forward"),
    [
        ({"training": "config={'model': {'custom_model': 'net'}}"}, "torch RLModule"),
        ({"training": "config={'model': {'use_attention': True}}"}, "would be ignored"),
        ({"top": "import roboschool"}, "Reacher-v5"),
        ({"training": "env='RoboschoolHopper-v1'"}, "Hopper-v5"),
        ({"top": "from sagemaker_rl.coach_launcher import Any"}, "Coach is retired"),
        ({"top": "from ray.rllib.agents import ppo"}, "name the algorithm as text"),
        ({"training": "search_alg=object()"}, "No equivalent: object; trials are drawn at random"),
        ({"top": "from ray.tune.suggest import hyperopt"}, "nearest `search:` block"),
        ({"last": "tune.run('PPO')  # Not train_main()."}, "never calls train_main"),
        ({"last": "Launcher.train_main"}, "never calls train_main"),
        ({"training": "run='A2C'"}, "rl.training.run: PPO"),
        ({"training": "stop={'episode_reward_mean': 1}", "deadline": "1h"}, "cannot be counted"),
        ({"training": "stop={}"}, "give the spec a `stop`"),
        ({"training": "config={'gama': 1}"}, "did you mean gamma"),
        ({"hyperparameters": {"rl.training.run.x": "__import__('os')"}}, "'PPO' has no such part"),
    ],
)
def test_what_cannot_carry_over_is_refused_with_the_way_forward(launcher, parts, way_forward):
    with pytest.raises(UserError, match=way_forward):
        on_rllib(launcher(**parts))


TUNED = """num_samples=5, scheduler=tune.schedulers.ASHAScheduler(), config={
    "lr": tune.loguniform(1e-5, 1e-2), "lambda": tune.quniform(0.9, 1, 0.05),
    "num_sgd_iter": tune.randint(2, 20), "model": {"fcnet_hiddens": [tune.choice([8, 16]), 4]},
    "clip_param": tune.grid_search([0.1, 0.2]),
}"""
POPULATION = """num_samples=4, scheduler=tune.schedulers.PopulationBasedTraining(
    hyperparam_mutations={"lr": [0.1, 0.2], "gamma": lambda: 0.9}
)"""


def answer(launcher, training):
    with pytest.raises(UserError, match="add to the spec") as refusal:
        on_rllib(launcher(training))
    return Termination(outcome="user_error", reason=str(refusal.value)).reason.split("\n", 1)[1]


def test_a_tune_search_is_answered_with_a_block_that_runs_the_script_as_it_is(launcher):
    block = answer(launcher, TUNED)
    assert "No equivalent: rl.training.config.lambda: steps of 0.05" in block
    spec = launcher(TUNED, **paths.read_spec(block.encode()).value)
    assert (spec.search.trials, spec.search.early_stopping, spec.stop.env_steps) == (10, True, 1e6)
    assert spec.search.space["rl.training.config.lr"].loguniform == [1e-5, 1e-2]
    values = spec.search.values([1, 0.95, 1e-4, 1, 7])
    config = on_rllib(varied(spec, values)[0]).config
    assert (config.clip_param, config.lambda_, config.lr, config.num_epochs) == (0.2, 0.95, 1e-4, 7)
    assert config.model_config["fcnet_hiddens"] == [16, 4]


def test_population_based_training_gives_its_space_and_what_has_no_equivalent(launcher):
    block = answer(launcher, POPULATION)
    search = paths.read_spec(block.encode()).value["search"]
    assert search["space"] == {"rl.training.config.lr": {"choice": [0.1, 0.2]}}
    assert "No equivalent: rl.training.config.gamma: a function" in block
    assert "No equivalent: PopulationBasedTraining; a trial keeps its settings" in block


@pytest.mark.xdist_group("faults")
def test_a_script_with_its_files_goes_through_an_interruption_to_a_model(tmp_path, home):
    shutil.copytree(SUPPORT / "legacy", tmp_path / "src")
    for name, text in {
        "more/requirements.txt": offer(tmp_path / "index", "tariffs", "1", code="RATE = 7")
        + "tariffs",
        "calendar/season.txt": "winter",
        "hotel.yaml": """
            entry_point: train_hotel.py
            source: [src, more]
            inputs: {calendar: calendar}
            environment: {TOWN: Bath}
            primary: {ray: {num_cpus: 2, object_store_gb: 0.3}}
            hyperparameters: {nights: "4", code: "007", rl.training.config.actor_hiddens: "[8]"}
            aliases: {rate: rl.training.config.actor_lr}
            export: {trial: false, episodes: 3}
        """,
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    arguments = "--interrupt=primary@1", "--set=rate=2e-3", "--out", tmp_path / "out"
    code, output = finish(command("run", tmp_path / "hotel.yaml", *arguments))

    record = json.loads((tmp_path / "out/status.json").read_text())
    assert (code, record["interruptions"], record["progress"]["iteration"]) == (0, 1, 12)
    assert record["progress"]["episodes"] == pytest.approx(
        record["progress"]["env_steps"] / 4, abs=20
    )
    assert (record["spec"]["stop"]["iterations"], output.count("is read like this")) == (12, 1)
    assert "create_tf_serving_model" in output
    assert (tmp_path / "out/model/1/saved_model.pb").exists()
    hps = {"nights": "4", "code": "007"}
    hps |= {"rl.training.config.actor_hiddens": [8], "rl.training.config.actor_lr": 2e-3}
    (seen,) = (tmp_path / "out/output/primary").glob("*/intermediate/seen.json")
    assert json.loads(seen.read_text()) == {
        "rate": 7, "season": "winter", "hps": hps, "cpus": 2, "town": "Bath"
    }  # fmt: skip
    printed = "".join(log.read_text() for log in home.glob("logs/hotel/*.log"))
    assert 0 < printed.count("moved by") < record["progress"]["env_steps"]
