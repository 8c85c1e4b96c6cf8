"""Publishes what a command left in SM_MODEL_DIR, or else a checkpoint's files, unchecked.

The head does so at the end of training. An export job does so for a search's winner, or for a
checkpoint that was asked for.
"""

import shutil
from functools import partial
from pathlib import Path

from spotrl_contract.protocol import keys, node_files
from spotrl_contract.protocol.listing import Listing, SavedFolder
from spotrl_contract.protocol.node_files import ModelManifest, Termination
from spotrl_contract.protocol.record import Record
from spotrl_contract.storage import folders
from spotrl_contract.storage.bucket import Bucket
from spotrl_trainer.command import store
from spotrl_trainer.node import tasks
from spotrl_trainer.node.host import Host, connect
from spotrl_trainer.node.mailbox import Mailbox
from spotrl_trainer.node.redaction import redact_report
from spotrl_trainer.session.checkpoints import transfer
from spotrl_trainer.session.checkpoints.uploads import retrying

_UNCHECKED = "spotrl has not checked this model: it is the command's own files"


def publish(bucket: Bucket, host: Host, checkpoint: str, listing: Listing, scratch: Path) -> bool:
    """False if a file is corrupt."""
    folder, notes = scratch / "model", [_UNCHECKED]
    chosen = listing.model if listing.model.files else listing.saved
    if not store.unpack(bucket, host.run, chosen.model_copy(update={"absolute": []}), folder):
        return False
    if not chosen.files:
        notes = ["model/ is empty: the command wrote nothing to SM_MODEL_DIR, and never saved"]
    elif not listing.model.files:
        notes.append("model/ holds the checkpoint's files, which came with none from SM_MODEL_DIR")
    if (own := folder / keys.MODEL_MANIFEST).exists():
        own.rename(folder / f"own-{own.name}")
        notes.append(f"its {own.name} is now own-{own.name}, since the manifest has that name")
    names = [*chosen.files, *chosen.links, *chosen.links.values(), *chosen.folders]
    size_bytes = sum(len(name.encode()) + 150 for name in names)
    if len(names) > node_files.MOST_FILES or size_bytes > node_files.MAX_BYTES * 0.8:
        shutil.make_archive(str(scratch / "packed/files"), "tar", folder)
        folder, chosen = scratch / "packed", SavedFolder()
        notes.append("its files are too many to list, and are packed in files.tar")
    manifest = ModelManifest(
        files=folders.digests(folder),
        links=chosen.links,
        folders=chosen.folders,
        checkpoint=checkpoint,
        episode_return=listing.published_at.progress.episode_return,
        notes=notes,
        checked=False,
    )
    key = keys.RunKeys(host.run).model(host.job) + keys.MODEL_MANIFEST
    retrying(partial(folders.publish, bucket, folder, redact_report(manifest), key))
    return True


def export(mailbox: Mailbox) -> Termination:
    record, bucket = mailbox.wait_for(Record), connect()
    assert record.export
    wanted = record.export.checkpoint
    found = transfer.download(bucket, record, wanted, mailbox.folder / "checkpoint")
    listing = found and store.listing_of(found)
    if listing and publish(bucket, Host.find(), wanted, listing, mailbox.folder):
        return Termination(outcome="finished", reason="the model is written")
    return Termination(outcome="system_error", reason="corrupt checkpoint", corrupt=[wanted])


if __name__ == "__main__":
    tasks.run(export, otherwise="system_error")
