"""Nodes' logs: CloudWatch's streams for a stack, and files for the local cloud."""

import time
from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from botocore.exceptions import ClientError

from spotrl.backends.targets import Stack, Target, aws_errors
from spotrl_contract.protocol.record import Record

_GROUP = "/aws/sagemaker/TrainingJobs"
_DELIVERY_S = 60  # A job's last lines may arrive after its end.


@dataclass(frozen=True)
class Stream:
    name: str
    job: str
    host: str


class _CloudWatch:
    def __init__(self, stack: Stack, record: Record) -> None:
        self._client = stack.client(
            "logs", retries="adaptive"
        )  # An account shares few calls a second.
        self._prefix = f"{stack.outputs['Repository'].partition('/')[2]}-{record.id}-"
        self._tokens: dict[Stream, str] = {}

    def streams(self) -> Iterator[Stream]:
        """Each start of a host has a stream of its own, named JOB/HOST-TIME."""
        paginator = self._client.get_paginator("describe_log_streams")
        with aws_errors():
            try:
                for page in paginator.paginate(
                    logGroupName=_GROUP, logStreamNamePrefix=self._prefix
                ):
                    for name in (stream["logStreamName"] for stream in page["logStreams"]):
                        job, _, start = name.partition("/")
                        yield Stream(name, job, start.rpartition("-")[0])
            except ClientError as error:  # An account has the group only after its first job.
                if error.response["Error"]["Code"] != "ResourceNotFoundException":
                    raise

    def news(self, stream: Stream) -> Iterator[str]:
        """A page may be empty; only a token that comes back unchanged marks the end."""
        query: dict[str, Any] = {"endTime": int(time.time() * 1000)}  # Or a busy log never ends.
        while True:
            if token := self._tokens.get(stream):
                query["nextToken"] = token
            with aws_errors():
                page = self._client.get_log_events(
                    logGroupName=_GROUP, logStreamName=stream.name, startFromHead=True, **query
                )
            yield from (event["message"] for event in page["events"])
            self._tokens[stream] = page["nextForwardToken"]
            if self._tokens[stream] == token:
                return


class _Files:
    def __init__(self, folder: Path, record: Record) -> None:
        self._folder, self._id = folder / record.name, record.id
        self._offsets: dict[Stream, int] = {}

    def streams(self) -> Iterator[Stream]:
        for path in self._folder.glob(f"*-{self._id}-*.log"):
            yield Stream(path.name, *path.name.split(".")[:2])

    def news(self, stream: Stream) -> Iterator[str]:
        with (self._folder / stream.name).open("rb") as file:
            file.seek(self._offsets.get(stream, 0))
            while (line := file.readline()).endswith(b"\n"):
                self._offsets[stream] = file.tell()
                yield line.decode(errors="replace").rstrip("\r\n")


class Reader:
    def __init__(self, target: Target, record: Record) -> None:
        self._source = (
            _CloudWatch(target, record)
            if isinstance(target, Stack)
            else _Files(target.home.logs, record)
        )
        self._ended_at: dict[str, float] = {}
        self._read_at = time.monotonic()

    def read(
        self, slots: dict[str, str], wanted: str | None, live: Container[str]
    ) -> Iterator[tuple[str, str]]:
        """Each new line with its node, oldest job first. `slots` is by job."""
        now = time.monotonic()
        for job in (slot for slot in slots if slot not in live):
            self._ended_at.setdefault(job, now)
        due = {j for j in slots if self._read_at <= self._ended_at.get(j, now) + _DELIVERY_S}
        self._read_at = now
        streams = [stream for stream in self._source.streams() if stream.job in due]
        for stream in sorted(streams, key=lambda s: (int(s.job.rpartition("-")[2]), s.name)):
            node = f"{slots[stream.job]}.{stream.host}"
            if wanted is None or f"{node}.".startswith(f"{wanted}."):
                yield from (
                    (node.removesuffix(".algo-1"), line) for line in self._source.news(stream)
                )
