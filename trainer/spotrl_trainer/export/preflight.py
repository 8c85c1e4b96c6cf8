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
from spotrl_trainer.rollout.sampler import Policy
from spotrl_trainer.session.checkpoints import files


def verdict(spec: Spec, folder: Path, untrained: Policy | None = None) -> Termination:
    try:
        manifest = write_model(spec, untrained or {}, folder, {}, most_steps=10)
    except ExportError as error:
        return Termination(outcome="user_error", reason=str(error))
    warnings = [note for note in manifest.notes if note.startswith(NO_SAVED_MODEL)]
    return Termination(outcome="finished", reason="; ".join(warnings))


def _beside_training(mailbox: Mailbox) -> Termination:
    making.stand_in_with(EnvSnapshot.read(mailbox.folder))
    spec, folder = mailbox.wait_for(Record).spec, mailbox.folder
    return verdict(spec, folder / "model", files.read_policy(folder))


if __name__ == "__main__":
    # A flaky environment says nothing about the export.
    tasks.run(_beside_training, otherwise="system_error")
