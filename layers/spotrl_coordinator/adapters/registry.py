"""The ECR adapter: pins an image to its digest, so that every job of a run has the same code."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from botocore.exceptions import BotoCoreError, ClientError

from spotrl_contract.errors import RefusedError
from spotrl_contract.storage.bucket import UnavailableError

if TYPE_CHECKING:
    from mypy_boto3_ecr import ECRClient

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
        try:
            reply = self.client.describe_images(
                registryId=address["account"], repositoryName=repository, imageIds=[wanted]
            )
        except (ClientError, BotoCoreError) as error:
            code = error.response["Error"]["Code"] if isinstance(error, ClientError) else ""
            if not code.startswith(("ImageNotFound", "RepositoryNotFound", "AccessDenied")):
                raise UnavailableError(f"ECR failed on {image}: {error}") from error
            if not own:
                raise RefusedError(f"{image} is not in this region, or not readable") from None
            flags = {"cpu": "", "gpu": " --gpu"}.get(image, f" --tag {image}")
            command = f"spotrl image push --stack {self.stack}{flags}"
            raise RefusedError(f"there is no image {name}:{tag}; run `{command}`") from None
        return f"{name}@{reply['imageDetails'][0]['imageDigest']}"
