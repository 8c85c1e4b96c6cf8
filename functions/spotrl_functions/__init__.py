"""The Lambda handlers. template.yaml holds the rules that wake them."""

import functools
import os

import boto3

from spotrl_coordinator.cloud import Cloud


@functools.cache
def cloud() -> Cloud:
    return Cloud.connect(os.environ, boto3.client)
