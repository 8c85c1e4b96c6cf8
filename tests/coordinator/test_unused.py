"""Deleting the sources and inputs that no run uses."""

import re

from support.scenes import once, receipt

from spotrl_contract.protocol import keys
from spotrl_contract.storage import unused

ASKED = keys.RunKeys(keys.UNUSED).request("delete")
DAY_S = 86_400


def clear(world):
    world.s3.write(ASKED, b"")
    return receipt(world, ASKED)["errors"]


def left(world):
    found = world.s3.keys(keys.SOURCES) + world.s3.keys(keys.INPUTS)
    return sorted(re.sub(r"\w{16}-sources_|(?<=claims/).*", "", key) for key in found)


def finished(world, name, **spec):
    world.submit(name, stop={"iterations": 2}, **spec)
    world.until(lambda record: record.ended, name)
    world.finish()


def test_only_what_no_run_warm_start_or_submission_needs_is_deleted(world):
    for key in ("kept.zip", "gone.zip", "claimed.zip", "never.zip"):
        world.s3.write(keys.SOURCES + key, key.encode())
    for key in ("kept/a", "gone/a", "slow/a"):
        world.s3.write(keys.INPUTS + key, b"")
    for name in ("gone", "kept"):
        own = {
            "source": f"s3://spotrl/sources/{name}.zip",
            "inputs": {"a": f"s3://spotrl/inputs/{name}/"},
        }
        finished(world, name, **own, warm_start="gone" if name == "kept" else None)
    world.request("delete", "gone")
    before = left(world)
    world.run_for(DAY_S)
    assert left(world) == before
    world.s3.write(unused.claim_key("sources/claimed.zip"), b"")
    world.s3.write("sources/new.zip", b"")
    world.s3.write("inputs/slow/b", b"")
    assert clear(world) == []
    warm = world.bucket.key_of(world.record("kept").spec.warm_start)
    assert left(world) == sorted([
        "inputs/kept/a", "inputs/slow/a", "inputs/slow/b", "sources/claimed.zip", "sources/claims/",
        "sources/frozen/kept.zip", "sources/kept.zip", "sources/new.zip", warm,
    ])  # fmt: skip


def test_nothing_is_deleted_while_a_spec_is_unanswered_or_a_record_is_damaged(world):
    world.s3.write("sources/code.zip", b"")
    world.run_for(DAY_S)
    world.s3.write("runs/damaged/status.json", b"{")
    assert "cannot be known" in clear(world)[0]
    world.s3.remove("runs/damaged/status.json")
    world.faults.event_lost = 1
    world.s3.write(ASKED, b"")
    world.submit(source="s3://spotrl/sources/code.zip")
    assert "jobs/run.json has not been answered" in receipt(world, ASKED)["errors"][0]
    assert "sources/code.zip" in left(world)


def test_a_spec_that_comes_during_a_clearing_keeps_its_source(world):
    world.s3.write("sources/code.zip", b"")
    world.run_for(DAY_S)
    source = "s3://spotrl/sources/code.zip"
    came = once(world, "list_objects_v2", lambda: world.submit(source=source), keys.INPUTS)
    assert "has not been answered" in clear(world)[0]
    assert (bool(came), receipt(world, "jobs/run.json")["outcome"]) == (True, "started")


def test_a_submission_waits_for_a_clearing_even_one_that_died(world):
    world.s3.write(keys.CLEARING, b"")
    world.submit()
    world.run_for(100)
    assert "jobs/run.json" in world.s3.items
    assert receipt(world, "jobs/run.json")["outcome"] == "started"
    assert clear(world) == []
    assert left(world) == []
