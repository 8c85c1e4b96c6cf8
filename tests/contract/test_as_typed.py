"""Specs as people type them: each is read as it was meant, or refused with its line."""

import json
from pathlib import Path

import pytest
from support.scenes import receipt

import spotrl
from spotrl.submit.specs import parse_overrides
from spotrl_contract.spec.schema.model import Spec

LEAST = "algorithm: PPO\nenv: CartPole-v1\nstop: {iterations: 2}\n"


@pytest.fixture
def read(tmp_path):
    def read(text, *assignments):
        (tmp_path / "job.yaml").write_text(text)
        return spotrl.validate(tmp_path / "job.yaml", parse_overrides(assignments))

    return read


@pytest.mark.parametrize("word", ["1.10", "on", "NO", "True", "007", "1e3", "1234e56", "1_000"])
def test_a_value_where_text_is_wanted_keeps_its_text(read, word):
    spec = read(LEAST + f"name: {word}\nenvironment: {{A: {word}}}\ntags: {{{word}: {word}}}")
    assert (spec.name, spec.environment, spec.tags) == (word, {"A": word}, {word: word})
    spec = read(LEAST + "aliases: {b: environment.B}", f"b={word}", f"primary.image={word}")
    assert (spec.environment, spec.primary.image) == ({"B": word}, word)


def test_text_keeps_its_spaces_and_commas_and_an_alias_is_read_for_its_place(read):
    spec = read(LEAST + "env_config: {v: &v 1.10}\nenvironment:\n  V: *v\n  S: ' a '\n  L: 0,1,")
    assert (spec.env_config, spec.environment) == (
        {"v": 1.1},
        {"V": "1.10", "S": " a ", "L": "0,1,"},
    )


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("config:\n  lr: 0.001,\n  use_critic: false,", "config: {lr: 0.001, use_critic: false}"),
        ("config: {lr: “0.001”, use_critic: “false”}", "config: {lr: 0.001, use_critic: false}"),
        ("env_config: {“mode”: \u2018easy\u2019, n: “1”}", "env_config: {mode: easy, n: '1'}"),
        ("config: {model_config: {use_lstm:true}}", "config: {model_config: {use_lstm: true}}"),
        ("env_config: {a:1,b:x:y, c:}", "env_config: {a: 1, b: 'x:y', c: null}"),
        ("seed: 1\t\n\t\nname:\ta\t# why\n\t# more", "seed: 1\nname: a"),
        ("env_config: {a: [64,64],\n\tb: 2}", "env_config: {a: [64, 64], b: 2}"),
        ("config: {lr: null, minibatch_size: 1e2}", "config: {minibatch_size: 100}"),
    ],
)
def test_a_slip_that_leaves_no_doubt_is_read_as_meant(read, typed, clean):
    assert read(LEAST + typed).model_dump_json() == read(LEAST + clean).model_dump_json()


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("env_config: {budget: 10,000}", "line 4: 10,000 is ambiguous"),
        ("env_config: {price: 2,5}", "line 4: 2,5 is ambiguous"),
        ("env_config:\n  budget: 1,000,000", "line 5: env_config.budget: 1,000,000 is ambiguous"),
        ("config: {lr: [[0, 1], [1,000, 0]]}", "line 4: 1,000 is ambiguous"),
        ("env_config: {modes: easy, hard}", "line 4: hard has no value"),
        ("env_config:\n  mode: easy,", "line 5: env_config.mode: easy, ends in a comma"),
        ("env_config:\n  sizes: [1, 2],", "line 5: .*remove the comma"),
        ("env_config: {a: [“x, y”]}", "line 4: .*curly quote that is not closed"),
        ("env_config: {a: {1: x, 1.0: y}}", "line 4: 1.0 is given twice"),
        ("limits: {retries: 1e300}", "line 4: limits.retries: must be less than or equal to 20"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_line(read, typed, cause):
    with pytest.raises(spotrl.RefusedError, match=cause):
        read(LEAST + typed)


def test_keys_that_are_numbers_reach_the_environment_as_numbers(read, world):
    meant = {"rewards": {0: 1.0, 1: 5, "2": 2, 0.5: 3, "on": 4}}
    text = LEAST + "env_config: {rewards: {0: 1.0, 1: -1, '2': 2, 0.5: 3, on: 4}}"
    spec = read(text, "env_config.rewards.1=5")
    assert spec.env_config == Spec.model_validate_json(spec.model_dump_json()).env_config == meant
    assert spotrl.validate({"extends": "cartpole", "env_config": meant}).env_config == meant
    world.s3.write("jobs/run.json", spec.model_dump_json().encode())
    assert receipt(world, "jobs/run.json")["errors"] == []
    assert world.record("job").spec.env_config == meant


def test_a_null_removes_what_the_extended_spec_set(read, tmp_path):
    base = {"extends": "cartpole-dqn", "env_config": {"a": 1, "b": 2}, "config": {"tau": 0.5}}
    (tmp_path / "base.json").write_text(json.dumps(base))
    own = "env_config: {a: null, c: null}\nconfig: {lr: null, grad_clip: null}\nevaluation: null"
    spec = read(f"extends: base.json\n{own}")
    assert (spec.env_config, spec.evaluation) == ({"b": 2, "c": None}, None)
    assert ("lr" in spec.config, spec.config["grad_clip"], spec.config["tau"]) == (False, None, 0.5)


def test_a_tilde_is_the_home_folder(read, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "code").mkdir()
    spec = read(LEAST + "source: ~/code\ninputs: {data: ~/code}")
    assert Path(spec.source[0]) == Path(spec.inputs["data"]) == tmp_path / "code"


def test_wrappers_are_named_with_or_without_arguments(read):
    spec = read(LEAST + "env_wrappers:\n  - atari\n  - a.b:C\n  - a:D:\n  - a:E: {size: 3}")
    assert spec.env_wrappers == [{"atari": {}}, {"a.b:C": {}}, {"a:D": {}}, {"a:E": {"size": 3}}]
    for text, cause in {"[Atary]": "atari, minigrid or", "\n- a:E:\n  size: 3": "under it"}.items():
        with pytest.raises(spotrl.RefusedError, match=rf"line \d: env_wrappers.0: .*{cause}"):
            read(f"{LEAST}env_wrappers: {text}")
