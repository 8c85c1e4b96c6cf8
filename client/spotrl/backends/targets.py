"""Where runs go: the local cloud, or a stack on AWS."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import boto3
from botocore import exceptions
from botocore.config import Config

from spotrl_contract.errors import RefusedError, SpotrlError
from spotrl_contract.storage.bucket import Bucket, DeniedError, UnavailableError
from spotrl_contract.version import UNSTATED, VERSION
from spotrl_local.home import Home
from spotrl_local.link import Link

Result = TypeVar("Result")

_PAUSES_S = (1, 4, 15, 40, 60)
_REMEDIES: dict[type, str] = {
    exceptions.NoCredentialsError: "no AWS credentials; set AWS_PROFILE, or run `aws configure`",
    exceptions.NoRegionError: "no AWS region; set AWS_REGION, or run `aws configure`",
}


@contextmanager
def aws_errors() -> Iterator[None]:
    try:
        yield
    except (exceptions.BotoCoreError, exceptions.ClientError) as error:
        general = f"{str(error).rstrip('.')}; check AWS_PROFILE, its login and its permissions"
        raise SpotrlError(_REMEDIES.get(type(error), general)) from error


def aws_session() -> boto3.Session:
    # boto3 reads only AWS_DEFAULT_REGION, but the AWS command line reads both.
    return boto3.Session(region_name=os.environ.get("AWS_REGION"))


class Stack:
    readers = 10  # Calls at once, which is as many as boto3 has connections for.

    def __init__(self, name: str) -> None:
        self.name, self.flag = name, f" --stack {name}"
        with aws_errors():
            self._session = aws_session()
            self.outputs, self.parameters = self._describe()
            self.bucket = Bucket(self.client("s3"), self.outputs["Bucket"])

    @property
    def region(self) -> str:
        return self._session.region_name

    def require_same_version(self) -> None:
        """Before anything starts a machine. Stopping and reading work across an upgrade."""
        if (version := self.outputs.get("Version", UNSTATED)) != VERSION:
            raise RefusedError(
                f"this is spotrl {VERSION}, and the stack {self.name} is of {version}; install "
                f"spotrl {version}, or stop its runs and run `sam build && sam deploy` from "
                f"{VERSION}, and then `spotrl image push{self.flag}`"
            )

    def client(self, service: Any, retries: Any = "standard", region: str | None = None) -> Any:
        config = Config(retries={"mode": retries}, connect_timeout=10)
        return self._session.client(service, region, config=config)

    def attempt(self, operation: Callable[[Bucket], Result]) -> Result:
        """Outlasts a short loss of the network, such as a laptop's sleep."""
        for pause_s in _PAUSES_S:
            try:
                return operation(self.bucket)
            except DeniedError:
                raise
            except UnavailableError:
                time.sleep(pause_s)
        return operation(self.bucket)

    read = attempt

    def follow(self, upload_key: str) -> None:
        """A stack's runs go on whether or not anybody follows them."""

    def detach(self, runs: list[str]) -> None:
        """The same."""

    def lend(self, upload_key: str, variables: Iterable[str]) -> None:
        """A stack's nodes fetch their own secrets."""

    def forget(self, run: str) -> None:
        """CloudWatch's logs are not spotrl's to delete."""

    def close(self) -> None:
        self.bucket.client.close()

    def _describe(self) -> tuple[dict[str, str], dict[str, str]]:
        try:
            stack = self.client("cloudformation").describe_stacks(StackName=self.name)["Stacks"][0]
        except exceptions.ClientError as error:
            if "does not exist" not in str(error):
                raise
            where = f"{self.name} in {self._session.region_name}"
            raise SpotrlError(f"there is no stack {where}; run `sam build && sam deploy`") from None
        outputs = {
            output["OutputKey"]: output["OutputValue"] for output in stack.get("Outputs", [])
        }
        if not {"Bucket", "Repository"} <= outputs.keys():
            state = f"{self.name} ({stack['StackStatus']})"
            raise SpotrlError(f"the stack {state} is not a deployed spotrl; run `sam deploy`")
        return outputs, {p["ParameterKey"]: p["ParameterValue"] for p in stack["Parameters"]}


class Local(Link):
    flag = ""
    readers = 1

    def __init__(self, home: str | Path | None) -> None:
        super().__init__(Home.find(home))

    def require_same_version(self) -> None:
        if (version := self.address.version) != VERSION:
            raise RefusedError(
                f"this is spotrl {VERSION}, and the local cloud that is running is of {version}; "
                "`spotrl stop` its runs, and end any other spotrl command"
            )

    def attempt(self, operation: Callable[[Bucket], Result]) -> Result:
        """The command that hosts the cloud may end at any moment; this one then takes over."""
        for _ in range(3):
            try:
                return operation(self.bucket)
            except UnavailableError:
                self.reconnect()
        return operation(self.bucket)

    def read(self, operation: Callable[[Bucket], Result]) -> Result:
        """Needs no cloud, but what is unfinished does."""
        if self.has_work:
            self.control("Ping")
        return operation(self.disk)


Target = Stack | Local
