"""A command's link to the local cloud: the first one that needs it hosts it, and others attach."""

import importlib.util
import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from typing import IO, Any

import boto3
import botocore.session
from botocore.config import Config

from spotrl_contract.errors import RefusedError, SpotrlError
from spotrl_contract.protocol import keys
from spotrl_contract.storage.bucket import Bucket
from spotrl_local import BUCKET, REGION, launch
from spotrl_local.disk import Disk
from spotrl_local.home import Address, Home

_NEEDS = ("werkzeug", "aws_lambda_powertools", "ray", "torch", "tensorflow", "onnxruntime")
_START_S = 120


class Link:
    def __init__(self, home: Home) -> None:
        if not all(importlib.util.find_spec(name) for name in _NEEDS):
            raise SpotrlError(
                "running on this machine needs the `local` extra: install spotrl again with "
                "[local] after its name, or pass --stack to run on AWS"
            )
        self.home = home
        self._hosted: subprocess.Popen[bytes] | None = None
        self._followed: dict[str, IO[bytes] | None] = {}
        self._lent: dict[str, dict[str, str]] = {}
        self._connection: tuple[Address, Bucket] | None = None
        self.disk = Disk(home.bucket)

    @property
    def has_work(self) -> bool:
        return any(
            any(self.disk.keys(prefix)) for prefix in (keys.ACTIVE, keys.JOBS, keys.REQUESTS)
        )

    @property
    def address(self) -> Address:
        return (self._connection or self.reconnect())[0]

    @property
    def bucket(self) -> Bucket:
        return (self._connection or self.reconnect())[1]

    @property
    def hosting(self) -> bool:
        return self._hosted is not None and self._hosted.poll() is None

    def reconnect(self) -> tuple[Address, Bucket]:
        deadline = time.monotonic() + _START_S
        while not ((address := self.home.address()) and _call(address, "Ping", {})):
            failed = self._hosted is not None and (self._hosted.poll() or 0) > 0
            if failed or time.monotonic() > deadline:
                said = self._hosted.communicate()[0] if self._hosted and failed else b""
                self.close()
                why = f"see {self.home.logs}/cloud.log\n{said.decode(errors='replace')}".strip()
                raise SpotrlError(f"the local cloud did not start; {why}")
            if not self.hosting and not self.home.is_locked("cloud"):
                if self._hosted:
                    self._hosted.communicate()
                self._hosted = launch.cloud(self.home.root)
            time.sleep(0.02)
        if self._lent:
            _call(address, "Lend", self._lent)
        self._connection = address, Bucket(_client(address), BUCKET)
        return self._connection

    def follow(self, upload_key: str) -> None:
        """Tells the next host that this run is wanted, should the present one end."""
        if upload_key not in self._followed:
            self._followed[upload_key] = self.home.lock(upload_key, shared=True)

    def detach(self, runs: list[str]) -> None:
        self.control("Linger", runs=runs)

    def lend(self, upload_key: str, variables: Iterable[str]) -> None:
        """This shell's secrets. The cloud may have another's, and holds these in memory alone."""
        values = {name: os.environ.get(name, "") for name in variables}
        if unset := [name for name, value in values.items() if not value]:
            remedy = "on this machine it comes from the shell; export"
            raise RefusedError(*(f"secrets.{name}: {remedy} {name} first" for name in unset))
        if values:
            self._lent[upload_key] = values
            self.reconnect()

    def forget(self, run: str) -> None:
        shutil.rmtree(self.home.logs / run, ignore_errors=True)

    def control(self, operation: str, **request: Any) -> None:
        while not _call(self.address, operation, request):
            self.reconnect()

    def close(self) -> None:
        for lock in filter(None, self._followed.values()):
            lock.close()
        if self._hosted and self._hosted.stdin and self._hosted.stdout:
            self._hosted.stdin.close()
            self._hosted.stdout.close()
            if not self.home.is_locked("lingering"):
                self._hosted.wait()
        self._hosted, self._followed = None, {}


def _call(address: Address, operation: str, request: dict[str, Any]) -> bool:
    headers = {"Authorization": f"Credential={address.key}///spotrl/", "X-Amz-Target": operation}
    connection = HTTPConnection("127.0.0.1", address.port, timeout=5)
    with suppress(OSError, HTTPException), closing(connection):
        connection.request("POST", "/", json.dumps(request), headers)
        return connection.getresponse().status == 200
    return False


def _client(address: Address) -> Any:
    ignored = (None, None, None, None)
    no_files = (None, None, os.devnull, None)
    session = botocore.session.Session(
        {"profile": ignored, "config_file": no_files, "credentials_file": no_files}
    )
    config = Config(
        retries={"total_max_attempts": 1},
        proxies={},
        use_fips_endpoint=False,
        use_dualstack_endpoint=False,
    )
    session.set_config_variable("defaults_mode", "legacy")  # `auto` asks the metadata address.
    session.set_credentials(address.key, "local")
    endpoint = address.variables["AWS_ENDPOINT_URL"]
    return boto3.Session(botocore_session=session).client(
        "s3", REGION, endpoint_url=endpoint, config=config
    )
