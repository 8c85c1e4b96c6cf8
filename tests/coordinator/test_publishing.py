"""A published name is a pointer to its own copy of a model."""

import json

import pytest
from support.scenes import once, receipt

from spotrl_contract.protocol import keys


def ask(world, kind, run, **asked):
    world.request(kind, run, **asked)
    return receipt(world, keys.RunKeys(run).request(kind))["errors"]


def live(world):
    pointer = json.loads(world.s3.items[keys.published("live")].body)
    return pointer["run"], world.s3.items[pointer["prefix"] + "model.onnx"].body.decode()


@pytest.fixture
def models(world):
    world.submit("old", stop={"iterations": 2})
    world.finish()
    world.machines.script.worse_than = ("rule",)
    world.submit("new", stop={"iterations": 4})
    world.finish()
    return {run: (run, world.record(run).model.checkpoint) for run in ("old", "new")}


def test_publishing_switches_rolls_back_outlives_the_run_and_is_logged(world, models):
    assert ask(world, "publish", "old", name="live") == []
    assert "worse than rule; to publish it anyway" in ask(world, "publish", "new", name="live")[0]
    assert live(world) == models["old"]
    assert (ask(world, "publish", "new", name="live", force=True), live(world)) == (
        [],
        models["new"],
    )
    assert ask(world, "publish", "old", name="live") == ask(world, "delete", "old") == []
    assert live(world) == models["old"]
    assert "is old's model, and stays" in ask(world, "unpublish", "new", name="live")[0]
    assert ask(world, "unpublish", "old", name="live") == []
    assert not list(world.s3.keys(keys.PUBLISHED))
    deeds = [json.loads(world.s3.items[key].body) for key in world.s3.keys(keys.AUDIT)]
    assert sorted(d["action"] for d in deeds if d["name"] == "live") == [
        *["publish"] * 3,
        "unpublish",
    ]


@pytest.mark.parametrize(
    ("run", "asked", "cause"),
    [
        ("nobody", {"name": "a"}, "there is no run"),
        ("old", {"name": "../a"}, "name: must be"),
        ("old", {}, "name: is required"),
    ],
)
def test_a_bad_request_is_refused(world, models, run, asked, cause):
    assert cause in ask(world, "publish", run, **asked)[0]


def test_a_stalled_invocation_does_not_undo_a_later_publication(world, models):
    stalled = once(world, "copy", lambda: world.clock.sleep(85))
    assert ask(world, "publish", "old", name="live") == []  # The sweep has stepped in.
    assert ask(world, "publish", "new", name="live", force=True) == []
    world.run_for(120)
    assert (len(stalled), live(world)) == (1, models["new"])


def test_a_removal_leaves_the_files_of_a_publication_that_is_under_way(world, models):
    def remove():
        world.request("unpublish", "old", name="live")
        world.clock.sleep(20)

    assert ask(world, "publish", "old", name="live") == []
    overtaken = once(world, "get_object", remove, keys.published("live"))
    assert ask(world, "publish", "new", name="live", force=True) == []
    world.run_for(120)
    assert receipt(world, keys.RunKeys("old").request("unpublish"))["errors"] == []
    assert (len(overtaken), live(world)) == (1, models["new"])
