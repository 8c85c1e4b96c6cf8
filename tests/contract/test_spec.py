import contextlib
import json
from datetime import timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import spotrl
from spotrl.submit.specs import parse_overrides
from spotrl_contract.errors import RefusedError
from spotrl_contract.spec.checks.validation import check_spec
from spotrl_contract.spec.parse import document, durations
from spotrl_contract.spec.schema import paths
from spotrl_contract.spec.schema.model import ALGORITHMS, Spec, name_from_file

LEAST = "algorithm: PPO\nenv: CartPole-v1\nstop: {iterations: 5}\n"
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**20), 10**20) | st.text()
    | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3)
    | st.dictionaries(st.text().filter("<<".__ne__), inner, max_size=3),
    max_leaves=10,
)  # fmt: skip


def read(text):
    return check_spec(paths.read_spec(text if isinstance(text, bytes) else text.encode()))[0]


def problems(text):
    with pytest.raises(RefusedError) as refusal:
        read(text)
    return refusal.value.problems


def test_three_keys_are_a_whole_spec_for_one_small_spot_machine():
    spec = read(LEAST)
    assert spec.primary.options == [("ml.c5.xlarge", True)]
    assert spec.instances == 1


def test_every_fault_is_named_with_its_line_and_what_would_be_right():
    text = "algorithm: POP\nstop: {time: soon}\n"
    text += "primary:\n  count: 0\n  instance_type: c5.xlrge\nsecondry: []\n"
    assert sorted(problems(text)) == [
        "env: is required, like `env: CartPole-v1`",
        f"line 1: algorithm: must be {', '.join(ALGORITHMS)} or module:Class, not 'POP'",
        "line 2: stop.time: 'soon' is not a length of time; write it like 30s, 90m or 1h30m",
        "line 4: primary.count: must be greater than or equal to 1, not 0",
        "line 5: primary.instance_type: SageMaker has no instance type 'c5.xlrge'; "
        "did you mean ml.c5.xlarge?",
        "line 6: secondry: unknown key; did you mean secondary?",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_encodings_and_windows_line_ends_give_the_same_spec(encoding):
    assert read(LEAST.replace("\n", "\r\n").encode(encoding)) == read(LEAST)


def test_loose_spellings_give_the_same_spec():
    loose = "algorithm: ppo\nenv: x\nstop: {env_steps: 1e6, iterations: '1000', time: 90m}\n"
    exact = "algorithm: PPO\nenv: x\nstop: {env_steps: 1000000, iterations: 1000, time: 1h30m}\n"
    assert read(loose + "secondary: {instance_type: C5.xlarge}") == read(
        exact + "secondary: [{instance_type: [ml.c5.xlarge]}]"
    )


def test_quoted_numbers_and_switches_reach_rllib_as_numbers_and_switches():
    spec = read(
        LEAST + 'config: {lr: "3e-4", use_gae: "false", model_config: {fcnet_hiddens: ["64"]}}'
    )
    assert spec.config == {"lr": 3e-4, "lambda_": 1, "model_config": {"fcnet_hiddens": [64]}}


def test_values_keep_their_types_through_the_record():
    spec = read(
        LEAST + 'env_config: {a: 0.0003, b: 3e-4, c: false, d: null, e: [64, 64], f: "007"}'
    )
    stored = Spec.model_validate_json(spec.model_dump_json())
    assert stored.env_config == {
        "a": 3e-4,
        "b": 3e-4,
        "c": False,
        "d": None,
        "e": [64, 64],
        "f": "007",
    }


BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join(['*' + old] * 9)}]\n"
    for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LEAST + "config: {gama: 1}", "PPO has no such setting; did you mean gamma?"),
        ("", "must hold keys and values"),
        (LEAST + "env: other", "line 4: env is given twice (first on line 2)"),
        (LEAST + "config:\n\tlr: 1", "indent with spaces"),
        (LEAST + "seed: true", "must be a number"),
        (LEAST + "config: {grad_clip: '.inf'}", "line 4: config: .inf cannot be stored"),
        (LEAST + "config: {lr: [[0, '1e999']]}", "line 4: config: 1e999 cannot be stored"),
        (LEAST + "checkpoint: {every: 5}", "like '5 iterations'"),
        (LEAST + "secondary: {count: 1, min_count: 2}", "must be at most count"),
        (LEAST + "---\n" + LEAST, "second document"),
        (LEAST + "name: !!python/name:os.system", "tags are not supported"),
        (LEAST + "#" * 300_000, "larger than 256 KB"),
        ("a: " + "[" * 100_000, "nested more than"),
        (BOMB, "aliases are expanded"),
        (b"name: caf\xe9", "save the file as UTF-8"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_bad_files_are_refused_with_the_cause(text, cause):
    assert cause in "\n".join(problems(text))


@settings(derandomize=True, deadline=None)
@given(VALUES)
def test_any_json_is_read_as_json_reads_it(value):
    assert document.read(json.dumps({"v": value}, indent="\t").encode()).value == {"v": value}


@settings(derandomize=True, deadline=None)
@given(st.sampled_from([*Spec.model_fields, "stop.time", "primary.count", "secondary.0"]), VALUES)
def test_any_value_anywhere_is_refused_or_survives_being_stored(key, value):
    with contextlib.suppress(RefusedError):
        spec = spotrl.validate(document.read(LEAST.encode()).value, {key: value})
        assert Spec.model_validate_json(spec.model_dump_json()) == spec


def test_overrides_reach_nested_keys_and_lists():
    changes = parse_overrides(
        ["config.lr=3e-4", "secondary.0.count=3", "stop.iterations=null", "stop.time=2h"]
    )
    spec = spotrl.validate(document.read(LEAST.encode() + b"secondary: [{}]").value, changes)
    assert (spec.config, spec.secondary[0].count) == ({"lr": 3e-4}, 3)
    assert spec.stop.model_dump(exclude_none=True) == {"time": "2h"}


def test_lengths_of_time_round_trip():
    for seconds in (0.5, 59, 60, 5400, 86400 * 9):
        length = timedelta(seconds=seconds)
        assert durations.parse(durations.show(length)) == length


def test_a_file_name_becomes_a_safe_run_name():
    assert name_from_file("jobs/Mon essai été.YAML") == "Mon-essai-ete"
    assert name_from_file("jobs/強化.yaml") == "run"
