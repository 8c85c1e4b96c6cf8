"""From a run's checkpoint to its published model."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import partial
from typing import Any

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import ModelManifest, Termination
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec import differences
from spotrl_contract.storage import folders
from spotrl_trainer.envs import making
from spotrl_trainer.envs.env_snapshot import EnvSnapshot
from spotrl_trainer.evaluate import recording
from spotrl_trainer.export.model import write_model
from spotrl_trainer.node import host, watchdog
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.session.checkpoints import files, transfer, uploads

_RECORDING_S = 120


def export(mailbox: Mailbox, tensorflow: Executor) -> Termination:
    record, bucket = mailbox.wait_for(Record), host.connect()
    assert record.export
    checkpoint, model = mailbox.folder / "checkpoint", mailbox.folder / "model"
    wanted = record.export.checkpoint
    if not (found := transfer.download(bucket, record, wanted, checkpoint)):
        return Termination(outcome="system_error", reason="corrupt checkpoint", corrupt=[wanted])
    origin = {"run": record.name, "checkpoint": wanted}
    weights = files.read_policy(checkpoint)
    if record.spec.head_only_learns and (snapshot := EnvSnapshot.read(checkpoint)):
        making.stand_in_with(snapshot)
        spec = record.spec.model_copy(
            update={"export": record.spec.export.model_copy(update={"episodes": 1})}
        )
        manifest = write_model(
            spec, weights, model, origin, trained=found.facts, tensorflow=tensorflow
        )
    else:
        watchdog.start(mailbox, record.spec.limits.env_timeout.total_seconds(), "system_error")
        same_task = not differences.of_scoring(record.changed_since(wanted))
        evaluated = found.facts.evaluation if same_task else None
        write = partial(
            write_model,
            record.spec,
            weights,
            model,
            origin,
            evaluated=evaluated,
            tensorflow=tensorflow,
            players=_forked(1 + len(record.spec.baselines)),
        )
        manifest = _with_video(record, weights, write)
    key = keys.RunKeys(record.name).model(host.Host.find().job) + keys.MODEL_MANIFEST
    uploads.retrying(partial(folders.publish, bucket, model, manifest, key))
    return Termination(outcome="finished", reason="the model is written")


def _forked(processes: int) -> Executor:
    """They fork now, before torch or an environment has started a thread."""
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"))
    pool.submit(int)
    return pool


def _with_video(
    record: Record, weights: dict[str, Any], write: Callable[[], ModelManifest]
) -> ModelManifest:
    # Rendering can crash or hang, which must not cost the model.
    recorder = _forked(1).submit(recording.capture, record, weights, "final")
    manifest = write()
    try:
        note = recorder.result(_RECORDING_S)
    except Exception as error:
        note = f"there is no video: playing for it failed ({type(error).__name__})"
    manifest.notes = [*manifest.notes, note][:20] if note else manifest.notes
    return manifest
