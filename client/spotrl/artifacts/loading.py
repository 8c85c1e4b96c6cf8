"""Brings a model to act with, from a folder, a published name or a run."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from spotrl_contract.errors import RefusedError, SpotrlError
from spotrl_contract.protocol import keys

if TYPE_CHECKING:
    from spotrl_serving.model import Model
    from spotrl_serving.policy import Policy


def load(
    model: str | Path,
    *,
    stack: str | None = None,
    policy: str | None = None,
    seed: int | None = None,
) -> "Policy":
    """`policy` names one of several, or its agent. `seed` is for `act(..., sample=True)`."""
    loaded = model_of(model, stack)
    from spotrl_serving.policy import Policy

    return Policy(loaded, policy, seed)


def model_of(model: str | Path, stack: str | None) -> "Model":
    try:
        from spotrl_serving.model import Model
    except ModuleNotFoundError as error:
        raise SpotrlError(f"a model needs {error.name}: install numpy and onnxruntime") from None
    if not stack and (isinstance(model, Path) or "/" in model or find(model)):
        folder = folder_of(model)
        return Model(lambda name: (folder / name).read_bytes())
    from spotrl.artifacts import publishing  # A folder is loaded without boto3.
    from spotrl.backends.targets import Local, Stack

    with closing(Stack(stack) if stack else Local(None)) as target:
        return Model(publishing.files_of(target, str(model)))


def find(model: str | Path) -> Path | None:
    """The folder that holds the card."""
    places = Path(model), Path(model, "model")
    return next((place.resolve() for place in places if (place / keys.CARD).exists()), None)


def folder_of(model: str | Path) -> Path:
    if folder := find(model):
        return folder
    raise RefusedError(f"{model} has no {keys.CARD}; name the `model` folder of a fetched run")
