"""Each name in `config` takes effect, is refused, or is a hint about resources."""

import re

import pytest
from support.processes import command, finish
from support.scenes import receipt

import spotrl
from spotrl.submit.specs import resolve
from spotrl_contract.spec.checks import config
from spotrl_contract.spec.schema.model import ALGORITHMS
from spotrl_contract.spec.settings import rllib

FIXED = {"defaults": "rllib"}


def spec(algorithm="PPO", **values):
    return {"algorithm": algorithm, "env": "x", "stop": {"iterations": 1}, "config": values}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_name_that_rllib_has_is_checked_refused_or_a_hint(algorithm):
    names = rllib.known()
    known = {*names["*"], *names[algorithm]}
    assert rllib.SETTINGS[algorithm].keys() <= {*known, *rllib.arrays_only(algorithm)}
    for name in known:
        review, kept = (
            config.review(algorithm, {name: "?"}),
            config.in_effect(algorithm, {name: {}}),
        )
        is_read = name in rllib.SETTINGS[algorithm]
        assert bool(review.idle or config.ignored(algorithm, {name: "?"})) != is_read
        assert review.faults or review.idle or "torch_" in name
        assert bool(kept) == is_read
        assert not review.idle or not re.search("model|explor|lr|replay|filter$|optimizer_", name)


@pytest.mark.parametrize(
    ("given", "warning"),
    [
        (spec("mine:Own", num_gpus=1, mine=2), "config.num_gpus: has no effect; the machines"),
        (spec(sample_timeout_s=5), "use the spec's `limits.env_timeout`"),
        (spec(num_env_runners=0), "every core gets a runner"),
        (spec() | {"env_config": {"0": 1}}, "env_config.0: is a name"),
        (spec() | {"prices": {"c5.xlrge": 1}}, "no effect.*did you mean ml.c5.xlarge"),
    ],
)
def test_what_has_no_effect_is_warned_of_with_what_to_use(given, warning):
    with pytest.warns(UserWarning, match=warning) as caught:
        spotrl.validate(given)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (spec(evaluation_interval=5), "use the spec's own `evaluation`"),
        (spec(model={"use_attention": True}), "model_config.use_attention: would be ignored"),
        (spec(model={"use_lstm": True}, model_config={"use_lstm": False}), "use `model_config`"),
        (spec(model_config={"lstm_use_prev_action": True}), "add it to the observation"),
        (spec(model_config={"lstm_cell_size": 8}), "without `use_lstm: true`"),
        (spec(use_gae=False, lambda_=0.9), "only with `lambda_: 1`"),
        (spec(lambda_=1, **{"lambda": 0.5}), "config.lambda: would be ignored beside"),
        (spec(seed=1) | {"seed": 2}, "config.seed: would be ignored beside"),
        (spec("APPO", vtrace=False), "config.vtrace: would be ignored"),
        (spec("APPO", lambda_=0), "config.lambda_: would be ignored"),
        (spec("SAC", lr=0.1), "use `actor_lr` and `critic_lr`"),
        (spec("TD3", model_config={"fcnet_hiddens": [8]}), "use `actor_hiddens`"),
        (spec("TD3", replay_buffer_config={"alpha": 1}), "without `type: Prioritized"),
        (spec("DQN", replay_buffer_config={"prioritized_replay_alpha": 1}), "`alpha`"),
        (spec("mine:Own", exploration_config={"type": "x"}), "would be ignored"),
    ],
)
def test_what_would_change_the_learning_and_is_not_read_is_refused(given, cause):
    with pytest.raises(spotrl.RefusedError, match=cause):
        spotrl.validate(given)


def test_older_names_are_translated():
    given = spec(model={"use_lstm": True}, model_config={"lstm_cell_size": 8}, use_gae=False)
    network = {"use_lstm": True, "lstm_cell_size": 8}
    assert spotrl.validate(given).config == {"model_config": network, "lambda_": 1}


@pytest.mark.parametrize(
    "source",
    ["./out/job/model", "model.zip", "job@newest", "job@", "https://a.b/c", "s3://b", "a b"],
)
def test_a_warm_start_that_cannot_be_one_is_refused(source):
    with pytest.raises(spotrl.RefusedError, match="warm_start: must be RUN, RUN@latest"):
        spotrl.validate(spec() | {"warm_start": source})


def test_what_holds_anyway_and_an_own_networks_settings_are_not_warned_of():
    given = spec(use_gae=True, framework="torch", rl_module="a:B", model_config={"depth": 3})
    assert resolve(given)[1] == []
    assert resolve(spec(callbacks="a:B", evaluation_interval=1))[1] == []


def test_quoted_text_for_the_users_own_code_stays_text():
    own = {"env_config": {"version": "1.10", "country": "NO"}, "policies_to_train": ["0"]}
    assert spotrl.validate(spec(**own, lr="0.1")).config == own | {"lr": 0.1}


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (spec(model_config={"fcnet_activation": "Sigmod"}), "a class in torch.nn"),
        (spec(model_config={"fcnet_kernel_initializer": "orthogonl_"}), "like orthogonal_"),
        (spec(algorithm_config_overrides_per_module={"a": {"lrr": 1}}), "a.lrr: .*did you mean lr"),
        (spec("DQN", v_min=5, v_max=-5), "less than v_max"),
    ],
)
def test_names_that_torch_lacks_and_a_policys_own_settings_are_checked(given, cause):
    with pytest.raises(spotrl.RefusedError, match=cause):
        spotrl.validate(given)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (spec(lr="fast"), "config.lr: must be a number from 0 up, or a schedule"),
        (spec(lr=-1), "config.lr: must be"),
        (spec(lr=[1e-4, 3e-4]), "config.lr: must be"),
        (spec(lr=[[10, 1], [20, 0]]), "from step 0"),
        (spec(lr=[[0, 1], [20, -1]]), "config.lr: must be"),
        (spec(gamma=7), "config.gamma: must be a number from 0 to 1, not 7"),
        (spec(gamma=True), "config.gamma: must be"),
        (
            spec(minibatch_size=5000) | FIXED,
            r"minibatch_size \(5000\) must be at most .* \(4000\)",
        ),
        (spec(train_batch_size=64) | FIXED, r"config.train_batch_size: minibatch_size \(128\)"),
        (spec(rollout_fragment_length=3000) | FIXED, "overshoot a batch of 4000"),
        (spec(train_batch_size=64, minibatch_size=128), r"must be at most train_batch_size \(64"),
        (spec("APPO", minibatch_size=64), "a multiple of rollout_fragment_length"),
        (spec("SAC", rollout_fragment_length=2, n_step=3), "at least n_step"),
        (spec(observation_filter="MeanStd"), "must be NoFilter or MeanStdFilter"),
        (spec(framework="tf2"), "must be torch"),
        (spec(callbacks="Track"), "must be module:name"),
        (spec(model_config={"fcnet_hidens": [8]}), "did you mean fcnet_hiddens?"),
        (spec(model_config={"fcnet_hiddens": 8}), "a list of layers' sizes"),
        (spec(model_config={"fcnet_activation": "rellu"}), "must be relu"),
        (spec("DQN", replay_buffer_config={"capacty": 8}), "did you mean capacity?"),
    ],
)
def test_what_cannot_work_is_refused(given, cause):
    with pytest.raises(spotrl.RefusedError, match=cause):
        spotrl.validate(given)


def test_the_command_and_the_receipt_warn_with_the_line(world, tmp_path):
    text = "extends: cartpole\nconfig:\n  num_gpus: 1\n"
    warning = "line 3: config.num_gpus: has no effect; the machines decide this"
    (tmp_path / "job.yaml").write_text(text)
    code, output = finish(command("validate", tmp_path / "job.yaml"))
    assert (code, output.count(f"warning: {warning}\n")) == (0, 1)
    world.s3.write("jobs/run.yaml", text.encode())
    answer = receipt(world, "jobs/run.yaml")
    assert (answer["outcome"], answer["warnings"]) == ("started", [warning])


def test_a_plain_upload_is_told_that_only_the_client_installs_requirements(world):
    world.submit(requirements=["mujoco"])
    assert "submit with `spotrl run`" in receipt(world, "jobs/run.json")["errors"][0]
