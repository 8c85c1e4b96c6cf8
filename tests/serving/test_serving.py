"""A model at work: `spotrl.load`, the predict JSON, and `spotrl serve`."""

import http.client
import json
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest
from support.small_specs import spec_for

import spotrl
from spotrl.artifacts import loading
from spotrl.artifacts.server import Server
from spotrl_contract.protocol import keys
from spotrl_serving import handler, predict
from spotrl_serving.inputs import Input
from spotrl_serving.policy import Policy
from spotrl_trainer.envs import episodes
from spotrl_trainer.envs.env_spec import EnvSpec

pytestmark = pytest.mark.xdist_group("serving")

FILTERED = {"observation_filter": "MeanStdFilter"}
MEMORY = {"model_config": {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 4}}
SPECS = {
    "plain": spec_for("PPO", FILTERED, env="toys:Puppet"),
    "nested": spec_for(
        "PPO", MEMORY | FILTERED, "toys:Echo", observations="nested", actions="choices"
    ),
    "masked": spec_for("PPO", env="toys:Forbidding", how="info"),
}


@pytest.fixture(scope="module")
def models(trainer, tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in SPECS}
    for name, folder in folders.items():
        trainer(SPECS[name], folder).train(1).export(folder)
    return {name: folder / "model" for name, folder in folders.items()}


@pytest.mark.parametrize("name", SPECS)
def test_a_loaded_policy_acts_as_the_export_did_on_what_the_environment_gives(models, name):
    from spotrl_trainer.evaluate.playback import ModelPlayer

    policy, steps = spotrl.load(models[name]), []
    player = ModelPlayer.of_card(models[name], policy.card)
    list(
        episodes.play(
            EnvSpec.of_card(policy.card), player, 3, watchers=[lambda _, s: steps.append(s)]
        )
    )
    for step in steps:
        if not step.number:
            policy.reset()
        seen = step.observations[None]
        given = (seen["observation"], seen["action_mask"]) if name == "masked" else (seen,)
        np.testing.assert_equal(policy.act(*given), step.actions[None])
    request = policy.card["policies"][0]["sample_request"]
    assert list(predict.answer(loading.model_of(models[name], None), request)) == ["predictions"]


def test_sampling_keeps_to_the_mask_and_the_seed(models):
    def draws():
        policy = spotrl.load(models["masked"], seed=1)
        return [policy.act(0, [0, 1, 1, 1], sample=True) for _ in range(60)]

    assert (set(first := draws()), draws()) == ({1, 2, 3}, first)
    with pytest.raises(ValueError, match="action_mask: is missing"):
        spotrl.load(models["masked"]).act(0)
    with pytest.raises(ValueError, match="observation is 7; it must be from 0 to 3"):
        spotrl.load(models["masked"]).act(7, [1] * 4)


@pytest.mark.parametrize(
    ("observation", "cause"),
    [
        ([100, np.nan], r"observation\[1\] is nan; it must be a finite number"),
        ([100, 1e300], "is inf"),
        ([[100, 100]], r"must have the shape \[2\], not \[1, 2\]"),
        (["100", 100], "must hold numbers"),
    ],
)
def test_a_bad_observation_is_refused(models, observation, cause):
    with pytest.raises(spotrl.RefusedError, match=cause):
        spotrl.load(models["plain"]).act(np.array(observation))


def test_a_price_in_another_unit_is_flagged_and_a_somewhat_higher_one_is_not(models):
    with pytest.warns(UserWarning, match=r"observation\[0\] is 0.1, far outside its range"):
        spotrl.load(models["plain"]).act([0.1, 100])
    price, flags = Input("price", {"shape": [], "dtype": "float32"}, {"low": 20, "high": 900}), []
    for value in (0.09, 30, 1500, 90_000):
        price.batch([value], flags)
    assert [flag.partition(",")[0] for flag in flags] == ["price is 0.09", "price is 90"]


def test_a_folder_is_loaded_with_numpy_and_onnxruntime_alone(models):
    others = "{'boto3', 'gymnasium', 'pydantic', 'scipy', 'torch'} & set(sys.modules)"
    code = f"import spotrl, sys; spotrl.load(sys.argv[1]).act([100, 100]); print({others})"
    assert subprocess.check_output([sys.executable, "-c", code, models["plain"]]) == b"set()\n"


@pytest.fixture
def published(models, monkeypatch):
    """The function, over a bucket that is a dict."""
    files = {
        f"published/live/{name}/{path.name}": path.read_bytes()
        for name, folder in models.items()
        for path in (folder / "card.json", folder / "model.onnx")
    }

    def point(name):
        files[keys.published("live")] = json.dumps(
            {"run": name, "prefix": f"published/live/{name}/"}
        )

    point("plain")
    monkeypatch.setattr(keys, "POINTER_FRESH_S", 0)
    return handler.Published(files.get).answer, point


def test_the_function_answers_both_forms_and_follows_its_pointer(published):
    answer, point = published
    rows = answer({"model": "live", "instances": [[100, 100], [0, 100]]})
    columns = answer({"model": "live", "inputs": {"observation": [[100, 100], [0, 100]]}})
    assert [row["action"] for row in rows["predictions"]] == columns["outputs"]["action"]
    assert "observation[0] is 0 in row 1, far outside" in rows["warnings"][0]
    point("masked")
    found = answer(
        {"model": "live", "instances": [{"observation": 1, "action_mask": [0, 0, 1, 0]}]}
    )
    assert (found["run"], found["predictions"][0]["action"]) == ("masked", 2)


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({"model": "other"}, "nothing is published as other"),
        ({"model": "../runs"}, "must be a published name"),
        ({"inputs": []}, 'either "instances" or "inputs"'),
        ({"instances": []}, "from 1 to 10,000"),
        ({"instances": [[1, 1]] * 10_001}, "up to 10,000"),
        ({"instances": [100, 100]}, "must have the shape [2], not []"),
        ({"instances": [[1, 1], [1]]}, "not all of one shape"),
        ({"instances": [[1, None]]}, "must hold numbers"),
        ({"instances": [{"price": [1, 1]}]}, "the model's inputs are observation"),
        ({"polcy": "a"}, "polcy: unknown key"),
    ],
)
def test_a_bad_request_gets_its_cause(published, request_, cause):
    assert cause in published[0]({"model": "live", "instances": [[100, 100]]} | request_)["error"]


def test_the_server_answers_the_same_on_loopback(models, published):
    def post(body, **headers):
        connection = http.client.HTTPConnection(*server.server_address)
        connection.request("POST", "/invocations", body, headers)
        reply = connection.getresponse()
        return reply.status, json.load(reply)

    with Server(loading.model_of(models["plain"], None), 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        request = {"model": "live", "instances": [[100, 90]]}
        status, found = post(json.dumps(request))
        assert (status, found | {"run": "plain"}) == (200, published[0](request))
        assert server.server_address[0] == "127.0.0.1"
        assert post('{"instances": [[NaN, 1]]}')[0] == post("{")[0] == 400
        assert post(" " * 9_000_000)[0] == 413
        assert post(json.dumps(request), Host="example.com")[0] == 403
        server.shutdown()


def test_a_card_without_ranges_flags_no_whole_number():
    flags = []
    Input("action_mask", {"shape": [3], "dtype": "int64"}, None).batch([[1, 0, 1]], flags)
    assert flags == []


@pytest.mark.parametrize("output", ["action", "action.move"])
def test_a_lone_choice_is_sampled_whatever_holds_it(output):
    network = mock.Mock(inputs={}, outputs=[output, "probabilities"])
    network.session.run.return_value = np.array([[1]]), np.array([[0.5, 0.5]])
    policy = Policy(mock.Mock(card={}, network=lambda _: network), seed=0)
    drawn = [policy.act({}, sample=True) for _ in range(20)]
    assert {(own["move"] if "." in output else own)[0] for own in drawn} == {1, 2}
