"""Exports the untrained policy, to learn early what the real export will make of it."""

from pathlib import Path

from spotrl_contract.protocol.node_files import Termination
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec.schema.model import Spec
from spotrl_trainer.envs import making
from spotrl_trainer.envs.env_snapshot import EnvSnapshot
from spotrl_trainer.errors import ExportError
from spotrl_trainer.export.model import NO_SAVED_MODEL, write_model
from spotrl_trainer.node import tasks
from spotrl_trainer.node.mailbox import Mailbox


def verdict(spec: Spec, folder: Path) -> Termination:
    try:
        manifest = write_model(spec, {}, folder, {}, most_steps=10)
    except ExportError as error:
        return Termination(outcome="user_error", reason=str(error))
    warnings = [note for note in manifest.notes if note.startswith(NO_SAVED_MODEL)]
    return Termination(outcome="finished", reason="; ".join(warnings))


def _beside_training(mailbox: Mailbox) -> Termination:
    making.stand_in_with(EnvSnapshot.read(mailbox.folder))
    return verdict(mailbox.wait_for(Record).spec, mailbox.folder / "model")


if __name__ == "__main__":
    # A flaky environment says nothing about the export.
    tasks.run(_beside_training, otherwise="system_error")
