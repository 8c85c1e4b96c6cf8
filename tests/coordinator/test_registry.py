"""An image's version, from replies in ECR's own shapes."""

import json

import boto3
import pytest
from botocore.stub import Stubber

from spotrl_contract.errors import RefusedError
from spotrl_contract.storage.bucket import UnavailableError
from spotrl_coordinator.adapters.registry import Registry
from spotrl_local.ecr import config_link

REPOSITORY = "123456789012.dkr.ecr.us-east-1.amazonaws.com/ours"
PINNED = f"{REPOSITORY}@sha256:{'0' * 64}"
WHERE = {"registryId": "123456789012", "repositoryName": "ours"}


@pytest.fixture
def ecr():
    with Stubber(boto3.client("ecr")) as stub:
        yield stub


def version(ecr):
    return Registry(ecr.client, REPOSITORY, [], "stack")._version(PINNED)


@pytest.mark.parametrize(("labels", "expected"), [(None, "0.1.0"), ({"spotrl.version": "7"}, "7")])
def test_the_label_is_found_behind_an_index_of_platforms(ecr, labels, expected):
    images = [{"digest": f"sha256:{n}", "platform": {"architecture": n}} for n in ("a", "amd64")]
    for digest, manifest in {
        "0" * 64: {"manifests": images},
        "amd64": {"config": {"digest": "sha256:c"}},
    }.items():
        asked = WHERE | {"imageIds": [{"imageDigest": f"sha256:{digest}"}]}
        reply = {"images": [{"imageManifest": json.dumps(manifest)}]}
        ecr.add_response("batch_get_image", reply, asked)
    asked = WHERE | {"layerDigest": "sha256:c"}
    ecr.add_response("get_download_url_for_layer", config_link(labels), asked)
    assert version(ecr) == expected


@pytest.mark.parametrize(
    ("code", "kind", "cause"),
    [
        ("AccessDeniedException", RefusedError, "needs ecr:BatchGetImage"),
        ("ServerException", UnavailableError, "ECR failed"),
    ],
)
def test_a_denial_is_refused_by_name_and_an_outage_is_tried_again(ecr, code, kind, cause):
    ecr.add_client_error("batch_get_image", code)
    with pytest.raises(kind, match=cause):
        version(ecr)
