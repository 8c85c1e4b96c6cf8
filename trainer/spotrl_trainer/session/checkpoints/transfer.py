"""How a checkpoint's folder reaches the bucket, and comes back."""

import logging
import shutil
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from spotrl_contract.protocol import keys
from spotrl_contract.protocol.node_files import CheckpointFacts, CheckpointManifest
from spotrl_contract.protocol.record import Record
from spotrl_contract.storage import folders
from spotrl_contract.storage.bucket import Bucket
from spotrl_trainer.session.checkpoints.uploads import retrying

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Downloaded:
    id: str
    folder: Path
    facts: CheckpointFacts
    changed: frozenset[str] = frozenset()  # The spec's dotted keys, by resumes since it was made.
    keeps_replay: bool = True


def upload(bucket: Bucket, run: str, folder: Path, facts: CheckpointFacts) -> None:
    """The folder's name is the checkpoint's id. It is removed afterwards."""
    manifest = CheckpointManifest(files=folders.digests(folder), **dict(facts))
    folders.publish(bucket, folder, manifest, _manifest_key(run, folder.name))
    shutil.rmtree(folder)


def download(bucket: Bucket, record: Record, checkpoint: str, folder: Path) -> Downloaded | None:
    """None if it is corrupt, or another run's."""
    try:
        retrying(partial(folders.fetch, bucket, _manifest_key(record.name, checkpoint), folder))
    except folders.CorruptError as error:
        log.warning("%s", error)
        return None
    facts = CheckpointFacts.model_validate_json((folder / keys.CHECKPOINT_MANIFEST).read_bytes())
    return Downloaded(checkpoint, folder, facts) if facts.is_of(record.id) else None


def _manifest_key(run: str, checkpoint: str) -> str:
    return keys.RunKeys(run).checkpoint(checkpoint) + keys.CHECKPOINT_MANIFEST
