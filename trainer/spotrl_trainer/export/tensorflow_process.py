"""What is asked of the process that has TensorFlow. Its callers need not import that."""

import importlib
import sys
from pathlib import Path

from spotrl_trainer.export.calls import Batch, Calls
from spotrl_trainer.importing import uncollected

# TensorFlow imports these if it can, which doubles its time.
_NEEDLESS = "h5py", "jax", "keras", "pandas", "scipy", "tensorboard"


def preload() -> None:
    sys.modules.update(dict.fromkeys(_NEEDLESS))  # type: ignore[arg-type]
    with uncollected():
        importlib.import_module("spotrl_trainer.export.saved_model")


def version() -> str:
    from spotrl_trainer.export import saved_model

    return str(saved_model.VERSION)


def write_and_call(onnx_path: Path, folder: Path, calls: Calls) -> list[list[Batch]]:
    """Writes a SavedModel, loads it again, and returns its reply to each batch."""
    from spotrl_trainer.export import saved_model

    saved_model.write(onnx_path, folder)
    return calls.replies_of(saved_model.load(folder))
