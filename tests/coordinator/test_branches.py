"""A resume from an earlier checkpoint abandons what was trained after it."""

import pytest
from support.scenes import RUN, story


def iteration(world, choice):
    return world.record().checkpoint(choice).progress.iteration


@pytest.fixture
def forked(world):
    """Scores 1 to 6, and then, from iteration 4, only worse ones. Returns the first ids."""
    world.submit(stop={"iterations": 6}, checkpoint={"keep": 3})
    world.finish()
    ids = {
        checkpoint.progress.iteration: checkpoint.id for checkpoint in world.record().checkpoints
    }
    world.machines.script.score = lambda iteration: -iteration
    world.request("resume", checkpoint=ids[4], stop={"iterations": 5})
    world.finish()
    return ids


def test_best_is_among_the_current_branch(world, forked):
    assert world.record().model.checkpoint == world.record().best == forked[4]


def test_the_abandoned_best_is_kept_and_can_be_gone_on_from(world, forked):
    world.request("resume", stop={"iterations": 12})
    world.finish()
    world.request("resume", checkpoint=forked[6], stop={"iterations": 7})
    world.finish()
    branch = world.record().lineage(world.record().latest)
    assert [checkpoint.progress.iteration for checkpoint in branch[:2]] == [7, 6]
    assert world.record().model.checkpoint == forked[6]


def test_a_corrupt_checkpoint_falls_back_along_its_own_branch(world, forked):
    newest = world.record().latest
    world.s3.write(RUN.checkpoint(newest) + "training.safetensors", b"iteration ?")
    world.request("resume", stop={"iterations": 6})
    assert world.until(lambda record: record.epoch == 3).head.resume_from == [newest, forked[4]]
    world.finish()
    assert f"{newest} is corrupt; going back to {forked[4]}" in story(world)
    assert iteration(world, "best") == 4
