"""The export job's task."""

import importlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from spotrl_contract.protocol.node_files import Termination
from spotrl_trainer.importing import uncollected
from spotrl_trainer.node import tasks
from spotrl_trainer.node.mailbox import Mailbox

# TensorFlow imports these if it can, which doubles its time.
_NEEDLESS = "h5py", "jax", "keras", "pandas", "scipy", "tensorboard"


def _import_tensorflow() -> None:
    sys.modules.update(dict.fromkeys(_NEEDLESS))  # type: ignore[arg-type]
    with uncollected():
        importlib.import_module("spotrl_trainer.export.saved_model")


def _export(mailbox: Mailbox) -> Termination:
    """Imports are most of an export's time, so TensorFlow's and torch's run side by side."""
    tensorflow = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
    tensorflow.submit(_import_tensorflow)
    with uncollected():
        from spotrl_trainer.export import job

    return job.export(mailbox, tensorflow)


tasks.run(_export)
