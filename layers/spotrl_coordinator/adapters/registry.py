"""The ECR adapter: pins an image to its digest, so that every job of a run has the same code."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from urllib.request import urlopen

from botocore.exceptions import BotoCoreError, ClientError

from spotrl_contract.errors import RefusedError
from spotrl_contract.storage.bucket import UnavailableError
from spotrl_contract.version import IMAGE_LABEL, UNSTATED, VERSION

if TYPE_CHECKING:
    from mypy_boto3_ecr import ECRClient

_READ_TIMEOUT_S = 8
_ADDRESS = re.compile(
    r"(?P<registry>(?P<account>\d{12})\.dkr\.ecr\.[\w.-]+)/(?P<repository>[a-z0-9._/-]{2,150})"
    r"(:(?P<tag>\w[\w.-]{0,127}))?(@(?P<digest>sha256:[0-9a-f]{64}))?"
)


@dataclass(frozen=True)
class Registry:
    client: ECRClient
    repository: str
    allowed_registries: list[str]
    stack: str

    def pin(self, image: str) -> str:
        """`image` is a tag in the stack's repository, or a full ECR address."""
        own = "/" not in image
        address = _ADDRESS.fullmatch(f"{self.repository}:{image}" if own else image)
        if address is None:
            raise RefusedError(f"{image} is neither a tag nor the address of an image in ECR")
        registry, repository = address["registry"], address["repository"]
        name = f"{registry}/{repository}"
        if name != self.repository and registry not in self.allowed_registries:
            raise RefusedError(f"{registry} is not one of the stack's AllowedRegistries")
        digest, tag = address["digest"], address["tag"] or "latest"
        wanted: Any = {"imageDigest": digest} if digest else {"imageTag": tag}
        absent = f"there is no image {name}:{tag}; {self._how_to_build(image)}"
        with _calling(image, absent if own else f"{image} is not in this region, or not readable"):
            reply = self.client.describe_images(**_repository_of(address), imageIds=[wanted])
        return f"{name}@{reply['imageDetails'][0]['imageDigest']}"

    def _how_to_build(self, image: str) -> str:
        if "/" in image:
            return "build it again on the trainer's image"
        flags = {"cpu": "", "gpu": " --gpu"}.get(image, f" --dockerfile FILE --tag {image}")
        return f"run `spotrl image push --stack {self.stack}{flags}`"

    def pin_current(self, image: str) -> str:
        """Another release's nodes would bill, unable to work with this stack."""
        if (version := self._version(pinned := self.pin(image))) != VERSION:
            raise RefusedError(
                f"{image} is of spotrl {version}, and the stack of {VERSION}; "
                f"{self._how_to_build(image)}"
            )
        return pinned

    def _version(self, pinned: str) -> str:
        address = _ADDRESS.fullmatch(pinned)
        assert address
        repository = _repository_of(address)
        rights = "ecr:BatchGetImage and ecr:GetDownloadUrlForLayer"
        with _calling(pinned, f"cannot read the labels of {pinned}, which needs {rights}"):
            digest = self._manifest(repository, address["digest"])["config"]["digest"]
            link = self.client.get_download_url_for_layer(**repository, layerDigest=digest)
            with urlopen(link["downloadUrl"], timeout=_READ_TIMEOUT_S) as reply:
                labels = json.load(reply)["config"].get("Labels") or {}
            return str(labels.get(IMAGE_LABEL, UNSTATED))

    def _manifest(self, repository: dict[str, Any], digest: str) -> Any:
        reply = self.client.batch_get_image(**repository, imageIds=[{"imageDigest": digest}])
        manifest = json.loads(reply["images"][0]["imageManifest"])
        for image in manifest.get("manifests", []):  # An index, of images for several platforms.
            if image["platform"]["architecture"] == "amd64":
                return self._manifest(repository, image["digest"])
        return manifest


def _repository_of(address: re.Match[str]) -> dict[str, Any]:
    return {"registryId": address["account"], "repositoryName": address["repository"]}


@contextmanager
def _calling(image: str, refusal: str) -> Iterator[None]:
    """Refuses for what waiting will not mend."""
    try:
        yield
    except (LookupError, ValueError):  # No such image, or not one that a job could run.
        raise RefusedError(refusal) from None
    except (ClientError, BotoCoreError, OSError) as error:
        code = error.response["Error"]["Code"] if isinstance(error, ClientError) else ""
        if code.startswith(("ImageNotFound", "RepositoryNotFound", "AccessDenied")):
            raise RefusedError(refusal) from None
        raise UnavailableError(f"ECR failed on {image}: {error}") from error
