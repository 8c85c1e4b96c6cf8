from functools import partial

from spotrl_contract import folders, keys
from spotrl_contract.node_files import Termination
from spotrl_contract.record import Record
from spotrl_trainer import host, saving, state, tasks, uploads
from spotrl_trainer.export.model import write_model


def export(mailbox: tasks.Mailbox) -> Termination:
    record, bucket = mailbox.wait_for(Record), host.connect()
    assert record.export
    checkpoint, model = mailbox.folder / "checkpoint", mailbox.folder / "model"
    wanted = [record.export.checkpoint]
    if corrupt := saving.download_checkpoint(bucket, record.name, wanted, checkpoint):
        return Termination(outcome="system_error", reason="corrupt checkpoint", corrupt=corrupt)
    origin = {"run": record.name, "checkpoint": record.export.checkpoint}
    manifest = write_model(record.spec, state.read_policy(checkpoint), model, origin)
    key = keys.RunKeys(record.name).model(host.Host.find().job) + keys.MODEL_MANIFEST
    uploads.patiently(partial(folders.publish, bucket, model, manifest, key))
    return Termination(outcome="finished", reason="the model is written")


tasks.run(export)
