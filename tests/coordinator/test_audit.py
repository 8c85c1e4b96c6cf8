"""Who did what, and undoing a deletion."""

from dataclasses import replace
from datetime import timedelta

import boto3
import pytest
from moto import mock_aws
from support import iam
from support.scenes import once, raising, receipt, start

from simulator.searching import by_learning_rate
from simulator.world import Crash, Faults, World
from spotrl.history import audit
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Receipt
from spotrl_contract.storage import record_store, unused
from spotrl_coordinator import inbox
from spotrl_coordinator.audit import Sender, log_sender
from spotrl_coordinator.audit import log as log_deed
from spotrl_coordinator.cloud import Cloud
from spotrl_coordinator.intake import restoring
from spotrl_local import ACCOUNT
from spotrl_local.template import Template


def log(world, name=None):
    return [(d.run, d.action, d.requester) for d in audit.read(world.bucket, name, 1)]


def ask(world, kind, run="run"):
    world.run_for(20)
    world.request(kind, run)
    return receipt(world, f"requests/{run}/{kind}")["errors"]


def test_the_log_outlives_the_run_and_says_unknown_for_a_lost_event(world):
    start(world)
    assert ask(world, "resume")  # Refused, and so not done.
    ask(world, "stop")
    ask(world, "resume")
    world.faults = Faults(event_lost=1)
    ask(world, "stop")  # The same key and bytes as the first.
    world.faults = Faults()
    world.finish()
    ask(world, "delete")
    assert not world.s3.keys(keys.RUNS)
    assert [deed[1:] for deed in log(world)] == [
        ("submit", ACCOUNT), ("stop", ACCOUNT), ("resume", ACCOUNT), ("stop", "unknown"),
        ("delete", ACCOUNT),
    ]  # fmt: skip


def test_late_and_repeated_events_name_the_sender_of_what_the_sweep_has_done(world):
    world.faults = Faults(event_late=1, event_repeated=1)
    for n in range(4):
        world.submit(f"run{n}", stop={"iterations": 1})
    world.run_for(65)
    assert "unknown" in str(log(world))
    world.run_for(600)
    assert sorted(log(world)) == [(f"run{n}", "submit", ACCOUNT) for n in range(4)]


def test_a_deletion_is_logged_though_its_invocation_dies_after_the_last_file(world):
    world.submit(stop={"iterations": 1})
    world.finish()
    once(world, "delete_object", raising(Crash), "status.json", when="after_call")
    ask(world, "delete")
    assert log(world)[-1] == ("run", "delete", ACCOUNT)


def test_a_refused_request_does_not_sign_for_the_deed_before_it(world):
    key = keys.RunKeys("run").request("delete")
    etag = world.bucket.put(key, b"")
    upload = world.bucket.get(key)
    for requester in ("first", "refused"):
        log_sender(world.bucket, key, etag, Sender(at=upload.modified_at, requester=requester))
        log_deed(world.bucket, upload, "run", "delete")
    assert log(world) == [("run", "delete", "first")]


def test_a_groups_log_has_its_runs_and_no_namesakes(world):
    start(world, name="run")
    world.submit("run2", seed=[1, 2])
    ask(world, "stop", "run2.seed1")
    whole = [("run2", "submit", ACCOUNT), ("run2.seed1", "stop", ACCOUNT)]
    assert log(world, "run2") == log(world, "run2.seed1") == whole
    assert log(world, "run2.seed2") == whole[:1]
    assert log(world, "run") == [("run", "submit", ACCOUNT)]


def test_nothing_is_restored_without_the_parameter(world):
    assert "KeepDeletedDays" in ask(world, "restore")[0]


class Kept:
    """What the simulator has made, in a versioned bucket on moto, with a coordinator."""

    def __init__(self, **spec):
        with World() as world:
            world.machines.script.adapt = by_learning_rate
            world.s3.write("sources/code.zip", b"code")
            world.submit(source="s3://spotrl/sources/code.zip", stop={"iterations": 4}, **spec)
            world.finish(48 * 3600)
        self.template = Template(KeepDeletedDays=7)
        self.cloud = Cloud.connect(self.template.environment, boto3.client)
        self.bucket, s3 = self.cloud.bucket, self.cloud.bucket.client
        s3.create_bucket(Bucket="spotrl")
        s3.put_bucket_versioning(Bucket="spotrl", VersioningConfiguration={"Status": "Enabled"})
        for key, item in world.s3.items.items():
            self.bucket.put(
                key, item.body.replace(b'"2029-', b'"2020-').replace(b'"2030-', b'"2021-')
            )

    def files(self):
        found = [*self.bucket.entries(keys.RUNS), *self.bucket.entries(keys.SOURCES)]
        return {e.key: e.key.endswith("status.json") or e.etag for e in found}

    def ask(self, kind, run="run"):
        self.bucket.put(key := keys.RunKeys(run).request(kind), b"")
        while self.bucket.head(key):
            inbox.take(self.cloud, key)
        return Receipt.model_validate_json(self.bucket.get(keys.receipt(key)).body).errors


@pytest.fixture
def kept(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with mock_aws():
        yield Kept


SEARCH = {"space": {"config.lr": {"uniform": [0.01, 0.5]}}, "trials": 2, "seeds": 1}


@pytest.mark.parametrize("spec", [{}, {"seed": [1, 2]}, {"search": SEARCH}], ids=str)
def test_what_was_deleted_comes_back_whole_even_bit_by_bit_and_twice(kept, spec, monkeypatch):
    stack = kept(**spec)
    before, record = stack.files(), record_store.find(stack.bucket, "run")
    for budget_s in (45, -1):
        assert stack.ask("delete") == []
        stack.bucket.delete([key for key in before if key.startswith(keys.FROZEN)])  # As --unused.
        assert list(stack.files()) == ["sources/code.zip"]
        with monkeypatch.context() as hurried:
            hurried.setattr(restoring, "_BUDGET", timedelta(seconds=budget_s))
            errors = stack.ask("restore")
        if budget_s < 0:
            assert "ask again" in errors[0]
            errors = stack.ask("restore")
        assert (errors, stack.files()) == ([], before)
        changed = {"answers", "generation"}
        back = record_store.find(stack.bucket, "run")
        assert back.model_dump(exclude=changed) == record.model_dump(exclude=changed)
    for member in getattr(record, "runs", None) or record.trial_runs:
        assert not record_store.find(stack.bucket, member).deleting


def test_a_search_comes_back_though_a_trial_never_had_a_run(kept):
    space = {
        "algorithm": {"grid_search": ["PPO", "DQN"]},
        "config.clip_param": {"uniform": [0.1, 0.3]},
    }
    stack = kept(seed=1, search={"space": space, "trials": 6, "seeds": 1})
    before, trials = stack.files(), record_store.find(stack.bucket, "run").trial_runs
    assert not all(record_store.find(stack.bucket, name) for name in trials)
    assert (stack.ask("delete"), stack.ask("restore"), stack.files()) == ([], [], before)


def test_what_was_pruned_stays_gone_and_a_long_list_is_followed_across_requests(kept):
    stack, beat = kept(), "runs/run/nodes/a/heartbeat.json"
    for n in range(12):
        stack.bucket.put(f"runs/run/checkpoints/0-{n}", b"")
        stack.bucket.delete([f"runs/run/checkpoints/0-{n}"])
        stack.bucket.put(beat, str(n).encode())
    before, pruned_at = stack.files(), stack.cloud.now()
    while stack.cloud.now().second == pruned_at.second:  # S3's clock has whole seconds.
        stack.files()
    stack.ask("delete")
    unpaged, pages, now = boto3.client("s3"), [], stack.cloud.now()
    stack.cloud = replace(stack.cloud, now=lambda: now + timedelta(seconds=10 * len(pages)))

    def page_as_s3_does(params, **_):
        """moto skips one version of a KeyMarker, and S3 all of them."""
        params["MaxKeys"] = 5
        pages.append(params)
        if key := params.get("KeyMarker"):
            versions = unpaged.list_object_versions(Bucket="spotrl", Prefix=key)["Versions"]
            params["VersionIdMarker"] = [v for v in versions if v["Key"] == key][-1]["VersionId"]

    events = stack.bucket.client.meta.events
    events.register("provide-client-params.s3.ListObjectVersions", page_as_s3_does)
    assert "ask again" in stack.ask("restore")[0]
    assert any(stack.ask("restore") == [] for _ in range(20))
    assert stack.files() == before


def test_a_restore_that_cannot_be_whole_is_refused(kept):
    stack = kept(seed=[1, 2])
    assert "there is a run named run" in stack.ask("restore")[0]
    assert "no run named never was deleted" in stack.ask("restore", "never")[0]
    stack.ask("delete")
    assert "restore run as a whole" in stack.ask("restore", "run.seed1")[0]
    later = stack.cloud.now() + timedelta(days=7) + unused.LONGEST_CLEARING
    stack.cloud = replace(stack.cloud, now=lambda: later)
    assert "within KeepDeletedDays (7)" in stack.ask("restore")[0]
    assert list(stack.bucket.entries(keys.RUNS)) == []
    for action, place in (("ListBucketVersions", ""), ("GetObjectVersion", "/runs/a/status.json")):
        assert iam.allows(
            stack.template, "CoordinatorRole", f"s3:{action}", f"arn:aws:s3:::spotrl{place}"
        )
