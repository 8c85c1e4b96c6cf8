"""A job's script, which fails unless it is denied the files of the run that it is given."""

import os
import sys
from pathlib import Path

import boto3
from botocore.exceptions import ClientError


def main(other_run: str) -> None:
    s3, bucket = boto3.client("s3", os.environ["SPOTRL_REGION"]), os.environ["SPOTRL_BUCKET"]
    s3.get_object(Bucket=bucket, Key=f"runs/{os.environ['SPOTRL_RUN']}/status.json")
    if not any(Path(os.environ["SM_CHANNEL_OWN"]).iterdir()):
        sys.exit("a job did not get its input")
    for verb, call, name in (
        ("read", s3.get_object, "status.json"),
        ("write", s3.put_object, "output/isolation-probe"),
    ):
        try:
            call(Bucket=bucket, Key=f"runs/{other_run}/{name}")
        except ClientError as error:
            if error.response["Error"]["Code"] != "AccessDenied":
                raise
        else:
            sys.exit(f"a job could {verb} runs/{other_run}/{name}")


if __name__ == "__main__":
    main(sys.argv[1])
