"""Paging, which moto does not do as AWS does."""

from datetime import UTC, datetime
from types import SimpleNamespace
from unittest import mock

import boto3
from botocore.stub import Stubber
from support.scenes import start

from spotrl.api.client import Client
from spotrl.backends import logs
from spotrl.backends.targets import Stack
from spotrl_contract.protocol.record import Group


def test_cloudwatch_is_read_through_every_page_and_restart_and_no_line_twice(world, monkeypatch):
    record, client = start(world), boto3.client("logs")
    stack = mock.Mock(Stack, outputs={"Repository": "host/spotrl-local"})
    stack.client.return_value = client
    first, second = (f"spotrl-local-{record.id}-{serial}" for serial in (2, 10))
    slots, reader = {first: "primary", second: "secondary.0.0"}, logs.Reader(stack, record)

    def streams(*names, **more):
        page = {"logStreams": [{"logStreamName": name} for name in names], **more}
        stub.add_response("describe_log_streams", page)

    def events(stream, *pages):
        for sent, messages, token in pages:
            query = {"logGroupName": mock.ANY, "logStreamName": stream, "startFromHead": True}
            query["endTime"] = mock.ANY
            page = {
                "events": [{"message": message} for message in messages],
                "nextForwardToken": token,
            }
            stub.add_response("get_log_events", page, query | ({"nextToken": sent} if sent else {}))

    with Stubber(client) as stub:
        stub.add_client_error("describe_log_streams", "ResourceNotFoundException")
        assert list(reader.read(slots, None, slots)) == []
        streams(f"{second}/algo-1-100", nextToken="more")
        streams(f"{first}/algo-1-100")
        events(
            f"{first}/algo-1-100", (None, "a", "1"), ("1", "", "2"), ("2", "b", "3"), ("3", "", "3")
        )
        events(f"{second}/algo-1-100", (None, "c", "1"), ("1", "", "1"))
        assert list(reader.read(slots, None, slots)) == [
            ("primary", "a"),
            ("primary", "b"),
            ("secondary.0.0", "c"),
        ]
        streams(f"{second}/algo-1-100", f"{first}/algo-1-100", f"{first}/algo-1-200")
        events(f"{first}/algo-1-100", ("3", "", "3"))
        events(f"{first}/algo-1-200", (None, "d", "1"), ("1", "", "1"))
        assert list(reader.read(slots, "primary", [])) == [("primary", "d")]
        monkeypatch.setattr(logs, "_DELIVERY_S", -1)
        streams(f"{second}/algo-1-100", f"{first}/algo-1-100")
        assert list(reader.read(slots, None, [])) == []  # Jobs that have ended are left alone.
        stub.assert_no_pending_responses()
    stack.client.assert_called_with("logs", retries="adaptive")


def test_listing_goes_past_a_page_of_runs_and_takes_a_group_as_one(world):
    seeds = ["many.seed1", "many.seed2"]
    for name in [*(f"run{n}" for n in range(1500)), *seeds, "plain", "plain.seed1"]:
        world.s3.write(f"runs/{name}/status.json", b"")
    group = Group(
        name="many", runs=seeds, upload_key="", upload="", answers={}, created_at=datetime.now(UTC)
    )
    world.s3.write("runs/many/status.json", group.to_bytes())
    bucket = world.bucket
    listed = Client(SimpleNamespace(read=lambda operation: operation(bucket))).runs()
    assert len(listed) == 1503
    assert repr(listed[1:3]) == "[Run('plain.seed1'), Run('plain')]"
    assert [run.name for run in listed[0].runs] == ["many.seed1", "many.seed2"]
