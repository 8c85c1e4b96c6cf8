"""The packages behind well-known environments, and what to say where one is missing."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from spotrl_trainer.errors import UserError

_REGISTRARS = {r"ALE/.*|.*NoFrameskip-v\d": "ale_py", r"(MiniGrid|BabyAI)-.*": "minigrid"}
# By module, where the package has another name or does not come alone.
_PACKAGES = {
    "ale_py": "ale-py, opencv-python-headless",
    "Box2D": "box2d",
    "cv2": "opencv-python-headless",
    "dm_env_rpc": "dm-env-rpc",
    "grpc": "dm-env-rpc",
    "imageio": "mujoco, imageio",
    "mujoco": "mujoco, imageio",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
}


class MissingPackageError(UserError):
    def __init__(self, key: str, module: str) -> None:
        self.packages = _PACKAGES.get(module, module)
        remedy = f"add `requirements: [{self.packages}]` to the spec"
        own = "" if module in _PACKAGES else ", or put it in `source` if it is your own"
        super().__init__(f"{key}: there is no module {module}; {remedy}{own}")


def registrar_of(env_id: str) -> str | None:
    """The module that registers this id as it is imported."""
    return next((m for pattern, m in _REGISTRARS.items() if re.fullmatch(pattern, env_id)), None)


@contextmanager
def needed_by(key: str) -> Iterator[None]:
    """Gymnasium hides a failed import behind advice to run pip, which would mend only a laptop."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        for cause in (error, error.__cause__ or error.__context__):
            if isinstance(cause, ModuleNotFoundError) and cause.name and "." not in cause.name:
                raise MissingPackageError(key, cause.name) from error
        raise
