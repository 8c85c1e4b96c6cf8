"""What AWS's documents say that SageMaker and S3 do, and a simple stand-in would not."""

import boto3
import pytest
from moto import mock_aws
from support.scenes import job, launched, receipt, start, story

from spotrl_contract.spec.schema.instance_types import has_local_disk
from spotrl_contract.storage.bucket import Bucket
from spotrl_coordinator.intake import freezing

TWO = {"instance_type": ["ml.c7i.xlarge", "ml.c5.xlarge"]}


def test_a_type_that_the_region_lacks_is_passed_over_at_once(world):
    world.sagemaker.conditions.missing_types = {"ml.c7i.xlarge"}
    world.submit(primary=TWO)
    world.submit("alone", primary={"instance_type": "ml.c7i.xlarge"})
    world.run_for(180)
    assert launched(world) == [("primary", "ml.c5.xlarge", True)]
    assert world.record("alone").state == "failed"
    assert "training-job/ml.c7i.xlarge is not available" in world.record("alone").reason


def test_a_job_stays_clear_of_the_usual_quota_of_five_days(world):
    world.sagemaker.conditions.longest_job_s = 5 * 86400 - 1
    world.submit()
    world.finish(3600)
    assert world.record().state == "succeeded"


def test_the_export_has_room_for_the_inputs_that_the_primary_had(world):
    world.s3.write("inputs/data/a.csv", b"1")
    world.submit(inputs={"data": "s3://spotrl/inputs/data"}, primary={"volume_gb": 500})
    world.finish()
    sizes = [job["ResourceConfig"]["VolumeSizeInGB"] for job in world.sagemaker.jobs.values()]
    assert sizes == [500, 500]


def test_a_long_download_is_no_stuck_job_but_has_a_deadline_too(world):
    world.sagemaker.conditions.downloading_s = 3000
    world.submit(secondary={"count": 1}, stop={"time": "1h"})
    world.finish()
    assert (world.record().state, len(launched(world))) == ("succeeded", 3)
    world.sagemaker.conditions.downloading_s = 10**6
    world.submit("stuck", limits={"retries": 0})
    world.finish(7 * 3600)
    assert "went silent" in world.record("stuck").reason


def test_a_job_that_fails_before_it_boots_moves_to_the_next_type_of_its_market(world):
    world.sagemaker.conditions.failing_types = {"ml.c7i.xlarge"}
    start(world, primary=TWO | {"on_demand_fallback": True})
    assert launched(world) == [("primary", kind, True) for kind in TWO["instance_type"]]
    world.sagemaker.conditions.failing_types = set(TWO["instance_type"])
    world.sagemaker.interrupt(job(world).name)
    world.finish()
    assert world.record().state == "failed"
    assert {spot for *_, spot in launched(world)} == {True}


@pytest.mark.parametrize(
    ("kind", "remedy"),
    [("ml.c5.xlarge", "raise volume_gb"), ("ml.g5.xlarge", "choose a larger instance type")],
)
def test_a_full_disk_gets_a_remedy_that_works_on_its_type(world, kind, remedy):
    start(world, primary={"instance_type": kind})
    world.head().fail("system_error", "the disk is full; raise volume_gb")
    world.run_for(60)
    assert f"the disk is full; {remedy}" in story(world)


def test_the_types_with_a_disk_of_their_own():
    local = ["g4dn.xlarge", "g5.xlarge", "g6e.xlarge", "p3dn.24xlarge", "p5.48xlarge", "r5d.large"]
    assert all(has_local_disk(f"ml.{name}") for name in local)
    assert not any(has_local_disk(f"ml.{n}") for n in ("c5n.xlarge", "p3.2xlarge", "t3.medium"))


def test_a_large_file_is_copied_in_parts_that_each_fit_the_timeout(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with mock_aws():
        bucket, calls = Bucket(boto3.client("s3"), "spotrl"), []
        bucket.client.create_bucket(Bucket="spotrl")
        bucket.put("large", body := bytes(70 * 1024**2))
        bucket.client.meta.events.register(
            "before-call", lambda model, **_: calls.append(model.name)
        )
        bucket.copy(bucket.head("large"), "copy")
        assert bucket.get("copy").body == body
    assert calls.count("UploadPartCopy") == 2
    assert not any("Tagging" in name for name in calls)  # The coordinator has no right to those.


def test_a_warm_start_that_is_too_large_to_copy_is_refused(world, monkeypatch):
    monkeypatch.setattr(freezing, "MAX_WARM_START_BYTES", 3)
    world.s3.write("sources/old/training.safetensors", b"1234")
    world.submit(warm_start="s3://spotrl/sources/old")
    assert "is larger than 5 GB" in receipt(world, "jobs/run.json")["errors"][0]
