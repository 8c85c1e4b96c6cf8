"""The export job's task. Imports are most of its time, so TensorFlow's run beside the others."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

from spotrl_trainer.export import tensorflow_process
from spotrl_trainer.importing import import_torch_first, uncollected

tensorflow = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
tensorflow.submit(tensorflow_process.preload)

with uncollected():
    import_torch_first()
    from spotrl_contract.protocol.node_files import Termination
    from spotrl_trainer.node import tasks
    from spotrl_trainer.node.mailbox import Mailbox


def _export(mailbox: Mailbox) -> Termination:
    with uncollected():  # In here, a library that cannot be imported is reported.
        from spotrl_trainer.export import job

    return job.export(mailbox, tensorflow)


tasks.run(_export)
