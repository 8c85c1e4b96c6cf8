"""Turns a spec's `secrets` into variables. Their values stay on this machine."""

import os

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from spotrl_trainer.errors import MachineError, UserError
from spotrl_trainer.node import redaction

_PASSING = ("InternalServiceError", "ThrottlingException")


def install(names: dict[str, str]) -> None:
    if not names or redaction.NAMES in os.environ:
        return
    for variable, name in names.items():
        lent = os.environ.pop(f"SPOTRL_SECRET_{variable}", None)  # By the local cloud.
        os.environ[variable] = lent or _fetch(variable, name)
    os.environ[redaction.NAMES] = " ".join(names)
    redaction.mask_output()


def _fetch(variable: str, name: str) -> str:
    config = Config(connect_timeout=5, read_timeout=20, retries={"mode": "standard"})
    client = boto3.client("secretsmanager", region_name=os.environ["SPOTRL_REGION"], config=config)
    try:
        value = client.get_secret_value(SecretId=name).get("SecretString")
    except ClientError as error:
        kind = MachineError if error.response["Error"]["Code"] in _PASSING else UserError
        raise kind(f"secrets.{variable}: {error.response['Error']['Message']}") from None
    except BotoCoreError as error:
        remedy = "the stack's subnets need a route to it"
        raise MachineError(f"Secrets Manager did not answer; {remedy} ({error})") from None
    if not value or "\0" in value:
        raise UserError(f"secrets.{variable}: {name} must hold text")
    return str(value)
