"""What the coordinator does differently for a command."""

from dataclasses import replace

import pytest
from support.scenes import RUN, start, story

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.listing import Listing, SavedFile, SavedFolder
from spotrl_contract.protocol.node_files import Heartbeat, Progress
from spotrl_coordinator import pruning

COMMAND = {"command": "train", "algorithm": None, "env": None}


@pytest.mark.parametrize("is_silent", [True, False])
def test_only_a_command_that_has_reported_can_stall(world, is_silent):
    start(world, **COMMAND, limits={"stall": "5m"})
    work = world.head().work
    work.script.hung, report = True, work.report

    def beating():
        progress = Progress(iteration=not is_silent, training_s=world.clock.seconds % 10**6)
        return replace(report(), heartbeat=Heartbeat(progress=progress, unmeasured=is_silent))

    work.report = beating
    world.run_for(8 * 60)
    assert ("no progress since" in story(world)) != is_silent


def test_a_file_goes_once_no_kept_checkpoint_lists_it_and_never_before_its_commit(world):
    record = start(world, **COMMAND)
    first, coming = record.checkpoints[0].id, keys.checkpoint_id(1, 99)
    listed, unlisted, newer = (
        SavedFile(size_bytes=0, sha256=digit * 64, since=since, modified_ns=0)
        for digit, since in (("a", first), ("b", first), ("c", coming))
    )
    for file in (listed, unlisted, newer):
        world.s3.write(RUN.files + file.name, b"")
    assert pruning._unlisted_files(world.bucket, record) == []  # No listing could be read.
    for checkpoint in record.checkpoints:
        saved = SavedFolder(files={"a": listed} if checkpoint.id == first else {})
        world.s3.write(
            RUN.checkpoint(checkpoint.id) + keys.LISTING, Listing(saved=saved).to_bytes()
        )
    assert pruning._unlisted_files(world.bucket, record) == [RUN.files + unlisted.name]
