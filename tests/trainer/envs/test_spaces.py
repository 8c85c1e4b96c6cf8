"""Any space of fixed size: each observation arrives intact, and each action is in the space."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from spotrl_trainer.envs.spaces import conforming, encoding, leaves, masks
from spotrl_trainer.envs.spaces.actions import Actions
from spotrl_trainer.envs.spaces.observations import Observations
from spotrl_trainer.errors import UserError
from spotrl_trainer.export import graph

SHAPES = st.lists(st.integers(1, 3), max_size=4).map(tuple)
STARTS = st.integers(-5, 5)


@st.composite
def boxes(draw):
    kinds = np.float16, np.float32, np.float64, np.int8, np.uint8, np.int32, np.int64, bool
    dtype, shape = np.dtype(draw(st.sampled_from(kinds))), draw(SHAPES)
    bounds = {
        "f": [(-1, 1), (0.1, 0.7), (0.1, 0.1), (0.3, np.inf), (-np.inf, np.inf)],
        "i": [(-3, 2), (5, 5), (-100, 100)],
        "u": [(0, 255), (1, 4)],
        "b": [(0, 1)],
    }
    return spaces.Box(*draw(st.sampled_from(bounds[dtype.kind])), shape, dtype.type)


@st.composite
def several_choices(draw):
    shape = draw(SHAPES.filter(bool))
    counts = np.random.default_rng(draw(st.integers(0, 9))).integers(1, 5, shape)
    dtype = draw(st.sampled_from([np.int8, np.int64]))
    return spaces.MultiDiscrete(counts, dtype, start=np.full(shape, draw(STARTS)))


PICTURES = st.sampled_from([(16, 20), (3, 16, 20), (16, 20, 3), (2, 16, 20, 3)])
SPACES = st.recursive(
    boxes()
    | several_choices()
    | st.builds(spaces.Discrete, st.integers(1, 5), start=STARTS)
    | st.builds(spaces.MultiBinary, SHAPES.filter(bool))
    | PICTURES.map(lambda shape: spaces.Box(0, 255, shape, np.uint8)),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)
        | st.dictionaries(st.sampled_from(["z", "a", "action"]), inner, min_size=1).map(
            lambda members: spaces.Dict(list(members.items()))
        )
    ),
    max_leaves=5,
)
drawn = settings(derandomize=True, deadline=None, max_examples=200)


def recovered(space, part, values):
    """Undoes an encoding, by other means than made it."""
    if part.axes:
        arranged = values.reshape([space.shape[axis] for axis in part.axes])
        return np.transpose(arranged, np.argsort(part.axes)) * part.divisor
    if isinstance(space, spaces.Box):
        return values.reshape(space.shape) * part.divisor
    return spaces.unflatten(space, values.astype(np.int64))


@drawn
@given(SPACES)
def test_each_observation_arrives_intact_and_a_model_reads_it_alike(space):
    space.seed(0)
    observations, given = Observations(space), conforming.observation(space, space.sample())
    encoded = observations.encode(given)
    assert observations.space.contains(encoded)
    rest, inputs = encoded.ravel(), []
    for path, part in observations.parts.items():
        own, rest = np.split(rest, [np.prod(part.shape)])
        value = leaves.at(given, path)
        np.testing.assert_allclose(recovered(part.space, part, own), np.float64(value), rtol=1e-6)
        inputs.append(torch.tensor(np.array([value], graph.input_for(part.space)["dtype"])))
    assert rest.size == 0
    np.testing.assert_allclose(graph.observed(observations, tuple(inputs))[0], encoded, rtol=1e-6)


@drawn
@given(SPACES, st.sampled_from([0, 32]), st.booleans())
def test_each_action_is_in_the_space_and_a_model_gives_the_same(space, most_choices, apart):
    actions = Actions(space, most_choices, apart)
    plain, random = leaves.of(actions.space), np.random.default_rng(0)
    for scale in (1, 1000):  # A network's amounts know no bounds.
        made = {
            path: np.float32(scale * random.normal(size=value.shape))
            if isinstance(value, spaces.Box)
            else random.integers(getattr(value, "nvec", None) if value.shape else value.n)
            for path, value in plain.items()
        }
        action = actions.decode(leaves.nested(actions.space, made))
        rows = [torch.tensor(np.array([made[path]])) for path in sorted(made)]
        outputs = zip(actions.leaves, graph.decoded(actions, rows, normalized=False), strict=True)
        served = {path: values.numpy()[0, ...] for path, values in outputs}
        assert space.contains(action)
        assert space.contains(leaves.nested(space, served))
        for path, values in served.items():
            np.testing.assert_allclose(
                np.float64(values), np.float64(leaves.at(action, path)), 1e-3
            )


def test_every_choice_can_be_reached():
    actions = Actions(spaces.Tuple([spaces.Discrete(3, start=-1), spaces.Box(4, 5, (1,), int)]))
    assert actions.space == spaces.MultiDiscrete([3, 2])
    found = {(kind, *size) for kind, size in map(actions.decode, np.ndindex(3, 2))}
    assert found == {(kind, size) for kind in (-1, 0, 1) for size in (4, 5)}


@pytest.mark.parametrize(
    ("shape", "channels", "read"),
    [
        ((84, 84, 4), None, (84, 84, 4)),
        ((4, 84, 84), None, (84, 84, 4)),
        ((3, 42, 64), None, (42, 64, 3)),
        ((8, 8, 111), None, (8, 8, 111)),
        ((7, 7, 3), None, (7, 7, 3)),
        ((84, 84), None, (84, 84, 1)),
        ((4, 64, 48, 3), None, (64, 48, 12)),
        ((4, 84, 84), "last", (4, 84, 84)),
        ((7, 7, 3), "first", (7, 3, 7)),
        ((4, 4), None, (16,)),
    ],
)
def test_channels_are_found_first_or_last(shape, channels, read):
    assert Observations(spaces.Box(0, 255, shape, np.uint8), channels=channels).space.shape == read


def test_networks_that_the_first_release_began_read_as_it_did():
    picture = spaces.Box(0, 255, (3, 16, 16), np.uint8)
    assert Observations(picture, version=1).space.shape == (3, 16, 16)
    space = spaces.Dict(a=spaces.Discrete(2), b=picture, c=spaces.Tuple([picture]))
    seen = space.sample()
    expected = np.hstack([np.eye(2)[seen["a"]], seen["b"].ravel() / 255, seen["c"][0].ravel()])
    np.testing.assert_allclose(Observations(space, version=1).encode(seen), expected, 1e-6)


@pytest.mark.parametrize("shape", [(42 * 64 * 3,), (1, 42, 64, 3), (42, 64, 3, 1)])
def test_a_flat_frame_or_one_with_axes_of_length_one_is_taken(shape):
    frame = (space := spaces.Box(0, 255, (42, 64, 3), np.uint8)).sample()
    np.testing.assert_equal(conforming.observation(space, frame.reshape(shape).tolist()), frame)


@pytest.mark.parametrize(
    ("space", "value", "cause"),
    [
        (spaces.Box(0, 1, (42, 64, 3)), np.zeros((64, 42, 3)), r"\(64, 42, 3\).*\(42, 64, 3\)"),
        (spaces.Tuple([spaces.MultiBinary((2, 3))]), [[[0, 1]] * 3], r"\(2, 3\)"),
        (spaces.Discrete(3), -1, r"a value in Discrete\(3\)"),
    ],
)
def test_what_would_be_scrambled_is_refused(space, value, cause):
    with pytest.raises(conforming.MismatchError, match=cause):
        conforming.observation(space, value)


def test_names_are_paths_and_no_input_takes_an_outputs():
    one = spaces.Discrete(2)
    seen = spaces.Dict(arm=spaces.Dict(angle=one), action=spaces.Dict(kind=one))
    done = spaces.Dict(kind=one)
    assert set(leaves.input_names(seen, done).values()) == {"arm.angle", "observation.action.kind"}
    assert leaves.input_names(spaces.Tuple([one]), one) == {(0,): "observation.0"}
    assert leaves.output_names(done) == {("kind",): "action.kind"}
    with pytest.raises(UserError, match="each with a name of its own"):
        encoding.require_fixed_size(spaces.Dict({"a.b": one, "a": spaces.Dict(b=one)}), one)


def test_a_mask_over_a_dict_of_choices_is_in_the_spaces_own_order():
    actions = Actions(spaces.Dict([("move", spaces.Discrete(3)), ("attack", spaces.Discrete(2))]))
    assert actions.space == spaces.MultiDiscrete([3, 2])
    assert actions.decode([2, 1]) == {"move": 2, "attack": 1}


def test_bounded_amounts_are_not_joined_to_others_which_would_leave_them_unscaled():
    space = spaces.Dict(price=spaces.Box(100, 200), drift=spaces.Box(-np.inf, np.inf))
    rows = [torch.zeros(1, 1)] * 2
    assert graph.decoded(Actions(space), rows, normalized=True) == [0, 150]


def test_a_mask_may_come_in_parts():
    parts = spaces.Tuple([spaces.MultiBinary(3), spaces.MultiBinary(2)])
    seen = Observations(spaces.Dict(action_mask=parts, z=spaces.Box(0, 9)))
    encoded = seen.encode({"action_mask": ([1, 0, 0], [0, 1]), "z": [7]})
    assert (seen.mask_size, encoded.tolist()) == (5, [7, 1, 0, 0, 0, 1])


def test_a_list_of_legal_actions_is_no_mask():
    offers = [0, 1, 2], [True, False], (np.ones(3), np.zeros(2)), "all"
    assert list(map(masks.size, offers)) == [0, 2, 5, 0]
