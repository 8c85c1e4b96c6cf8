"""Everything outside the coordinator, in one value that tests and the simulator can replace."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, Self

from aws_lambda_powertools import Logger
from botocore.config import Config

from spotrl_contract.storage.bucket import Bucket
from spotrl_coordinator.adapters.isolation import Launcher
from spotrl_coordinator.adapters.network import Network
from spotrl_coordinator.adapters.registry import Registry
from spotrl_coordinator.adapters.sagemaker import SageMaker
from spotrl_coordinator.adapters.secrets import Secrets
from spotrl_coordinator.settings import Settings

logger = Logger(service="spotrl")


def _config(attempts: int) -> Config:
    """Short enough that no one call can use up an invocation."""
    retries: Any = {"mode": "standard", "total_max_attempts": attempts}
    return Config(connect_timeout=3, read_timeout=8, retries=retries)


@dataclass(frozen=True)
class Cloud:
    settings: Settings
    bucket: Bucket
    sagemaker: SageMaker
    registry: Registry
    sns: Any
    secrets: Secrets
    network: Network
    now: Callable[[], datetime] = lambda: datetime.now(UTC)
    sleep: Callable[[float], None] = time.sleep

    @classmethod
    def connect(cls, environment: Mapping[str, str], client: Callable[..., Any]) -> Self:
        settings = Settings.from_environment(environment)
        # Retrying throttled calls is the sweep's work; every invocation doing so is a storm.
        sagemaker, launcher = partial(client, "sagemaker", config=_config(1)), None
        if settings.launcher_role:
            launcher = Launcher(settings.launcher_role, client("sts", config=_config(2)), sagemaker)
        return cls(
            settings,
            Bucket(client("s3", config=_config(3)), settings.bucket),
            SageMaker(sagemaker(), launcher),
            Registry(
                client("ecr", config=_config(3)),
                settings.repository,
                settings.allowed_registries,
                settings.stack,
            ),
            client("sns", config=_config(2)),
            Secrets(client("secretsmanager", config=_config(2))),
            Network(partial(client, "ec2", config=_config(2)), settings.subnets),
        )
