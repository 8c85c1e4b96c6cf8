"""A stand-in for ECR. Every image exists, since local hosts run this Python whatever they name."""

import hashlib
import json
from typing import Any
from urllib.parse import quote

from spotrl_contract.version import IMAGE_LABEL, VERSION

OPERATIONS = ("DescribeImages", "BatchGetImage", "GetDownloadUrlForLayer")


def call(operation: str, request: dict[str, Any]) -> dict[str, Any]:
    if operation == "DescribeImages":
        digest = hashlib.sha256(json.dumps(request["imageIds"]).encode()).hexdigest()
        return {"imageDetails": [{"imageDigest": f"sha256:{digest}"}]}
    if operation == "BatchGetImage":
        manifest = {"config": {"digest": request["imageIds"][0]["imageDigest"]}}
        return {"images": [{"imageManifest": json.dumps(manifest)}]}
    return config_link({IMAGE_LABEL: VERSION})


def config_link(labels: dict[str, str] | None) -> dict[str, str]:
    return {"downloadUrl": "data:," + quote(json.dumps({"config": {"Labels": labels}}))}
