"""The local cloud and the command line, with no run that gets as far as Ray."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import boto3
import pytest
from botocore.exceptions import ClientError
from moto import mock_aws
from support.processes import command, finish, left_over
from support.waiting import wait_for

import spotrl
from spotrl_contract.storage.bucket import ABSENT, ConflictError, UnavailableError


def test_local_up_prints_what_a_plain_s3_client_needs(monkeypatch):
    process = command("local", "up", AWS_PROFILE="no-such-profile")
    while (line := process.stdout.readline()).startswith("export "):
        monkeypatch.setenv(*line.removeprefix("export ").strip().split("="))
    s3 = boto3.Session().client("s3")
    s3.put_object(Bucket="spotrl", Key="jobs/été 1.yaml", Body=b"algorithm: PPO")
    wait_for(lambda: not s3.list_objects_v2(Bucket="spotrl", Prefix="jobs/")["KeyCount"])
    receipt = json.load(s3.get_object(Bucket="spotrl", Key="receipts/été 1.yaml.json")["Body"])
    assert [error.split(":")[0] for error in receipt["errors"]] == ["env", "stop"]
    with pytest.raises(ClientError, match="InvalidAccessKeyId"):
        boto3.Session("another", "user").client("s3").list_buckets()
    process.send_signal(signal.SIGINT)
    assert finish(process)[0] == 0
    assert left_over() == []


def test_writes_are_atomic_and_outlive_the_cloud(tmp_path):
    odd = ["a/../../b", "a//c/", "a/%41 é"]
    (tmp_path / "big").write_bytes(bytes(range(256)) * 40_000)  # Uploaded in parts.
    with spotrl.connect() as host, spotrl.connect() as guest:
        host._target.reconnect()
        bucket = guest._target.bucket

        def claim(number):
            try:
                return bucket.put("claim", str(number).encode(), ABSENT)
            except ConflictError:
                return None

        with ThreadPoolExecutor(8) as pool:
            assert sum(map(bool, pool.map(claim, range(16)))) == 1
        for key in [*odd, "gone/1", "gone/2"]:
            bucket.put(key, key.encode())
        bucket.upload(tmp_path / "big", "big")
        bucket.delete(["gone/1"])
        bucket.discard(bucket.head("gone/2"))
        with pytest.raises(UnavailableError, match="also a folder"):
            bucket.put("claim/below", b"")
        host.close()
        found = guest._target.attempt(lambda bucket: [entry.key for entry in bucket.entries("")])
        assert sorted(found) == sorted([*odd, "big", "claim"])
        assert guest._target.bucket.get("big").body == (tmp_path / "big").read_bytes()


def test_reads_from_the_disk_are_answered_as_s3_answers_them():
    names = ["a-b", "a/1", "a/2/x", "a/2/y", "a/3 <&>+é", "a0", "b/"]
    with spotrl.connect() as client:
        s3, where = client._target.bucket.client, {"Bucket": "spotrl"}
        etags = [s3.put_object(**where, Key=key, Body=key.encode())["ETag"] for key in names]

        def listed(operation, **query):
            pages = s3.get_paginator(operation).paginate(**where, **query, MaxKeys=2)
            found = pages.search("[Contents[].Key, CommonPrefixes[].Prefix][]")
            return sorted(filter(None, found))

        for operation in ("list_objects_v2", "list_objects"):
            assert listed(operation) == names
            assert listed(operation, Delimiter="/") == ["a-b", "a/", "a0", "b/"]
            assert listed(operation, Prefix="a/", Delimiter="/") == ["a/1", "a/2/", names[4]]
            assert listed(operation, Prefix="a", Delimiter="2") == [
                "a-b",
                "a/1",
                "a/2",
                *names[4:6],
            ]
            assert (
                listed(operation, Prefix="a0/") == listed(operation, Prefix="x" * 300 + "/") == []
            )
        assert [entry["ETag"] for entry in s3.list_objects_v2(**where)["Contents"]] == etags
        assert s3.get_object(**where, Key="a/2/x", Range="bytes=1-3")["Body"].read() == b"/2/"
        s3.copy_object(**where, Key="copy", CopySource={**where, "Key": names[4]})
        assert (
            s3.get_object(**where, Key="copy", IfMatch=etags[4])["Body"].read().decode() == names[4]
        )
        for code, asked in {
            "NoSuchKey": {"Key": "a"},
            "304": {"Key": "a0", "IfNoneMatch": etags[5]},
            "PreconditionFailed": {"Key": "a0", "IfMatch": etags[0]},
            "InvalidRange": {"Key": "a0", "Range": "bytes=5-"},
        }.items():
            with pytest.raises(ClientError, match=code):
                s3.get_object(**where, **asked)
        with pytest.raises(ClientError, match="PreconditionFailed"):
            s3.put_object(**where, Key="a0", IfMatch=etags[0])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["validate", "missing.yaml"], "cannot read missing.yaml"),
        (["run", "examples/cartpole.yaml", "--set", "stop.time=soon"], "error: stop.time: 'soon'"),
        (["run", "examples/cartpole.yaml", "--set", "source=nowhere"], "is not a folder"),
        (["run", "examples/cartpole.yaml", "--interrupt", "head@1"], "like primary@2"),
        (["run", "examples/cartpole.yaml", "--set", "secondary.0.count=99"], "MaxInstancesPerRun"),
        (["status", "nobody"], "there is no run nobody"),
    ],
)
def test_bad_input_is_a_sentence_and_exit_status_2(arguments, message, home):
    code, output = finish(command(*arguments))
    assert (code, len(output.splitlines())) == (2, 1)
    assert message in output
    assert not (home / "jobs").exists()


def test_validate_prints_the_resolved_spec():
    code, output = finish(command("validate", "examples/cartpole.yaml", "--set", "seed=7"))
    resolved = json.loads(output)
    assert (code, resolved["name"], resolved["seed"]) == (0, "cartpole", 7)


def _calls(s3):
    """The outcome of each call that spotrl or a general client makes to write, copy or delete."""
    where, other = {"Bucket": "spotrl"}, '"0"'

    def outcome(operation, *fields, **asked):
        try:
            found = getattr(s3, operation)(**where, **asked)
        except ClientError as error:
            return operation, error.response["Error"]["Code"]
        return operation, [found.get(field) for field in fields]

    yield outcome("create_bucket")
    yield outcome("head_bucket")
    yield outcome("get_bucket_location", "LocationConstraint")
    yield [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]
    yield outcome("put_object", Key="a", IfMatch=other)
    for _ in range(2):
        yield outcome("put_object", "ETag", Key="a", Body=b"1", IfNoneMatch="*")
    first = s3.head_object(**where, Key="a")["ETag"]
    for _ in range(2):
        yield outcome("put_object", "ETag", Key="a", Body=b"22", IfMatch=first)
    yield outcome("put_object", "ETag", Key="empty")
    for key in ("a", "empty", "missing"):
        yield outcome("copy_object", Key=f"<{key}> é", CopySource={**where, "Key": key})
        yield outcome("head_object", "ETag", "ContentLength", Key=f"<{key}> é")
    yield outcome("copy_object", Key="b", CopySource="elsewhere/a")
    yield outcome("get_object_tagging", "TagSet", Key="a")
    yield outcome("delete_object", Key="a", IfMatch=first)
    yield outcome("delete_object", Key="a", IfMatch=s3.head_object(**where, Key="a")["ETag"])
    yield outcome("delete_object", Key="a")
    yield outcome("delete_objects", "Deleted", Delete={"Objects": [{"Key": "<a> é"}]})
    yield [entry["Key"] for entry in s3.list_objects_v2(**where)["Contents"]]


def test_writes_are_answered_as_moto_answers_them(home, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    with mock_aws():
        expected = list(_calls(boto3.client("s3", "us-east-1")))
    with spotrl.connect() as client:
        s3 = client._target.bucket.client
        assert list(_calls(s3)) == expected
        with pytest.raises(ClientError, match="PreconditionFailed"):
            s3.copy_object(
                Bucket="spotrl", Key="b", CopySource="spotrl/empty", CopySourceIfMatch="0"
            )
        both = {"Objects": [{"Key": "empty", "ETag": "0"}, {"Key": "<empty> é"}]}
        found = s3.delete_objects(Bucket="spotrl", Delete=both)
        assert (found["Errors"][0]["Key"], found["Deleted"]) == ("empty", both["Objects"][1:])
        with pytest.raises(ClientError, match="NotImplemented"):
            s3.put_object_tagging(Bucket="spotrl", Key="empty", Tagging={"TagSet": []})
        assert not list((home / "uploading").iterdir())
