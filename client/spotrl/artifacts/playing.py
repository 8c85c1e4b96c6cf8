"""Plays a run's model or checkpoint with the run's own code, in a process of its own."""

import importlib.util
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

from spotrl.artifacts import models
from spotrl.artifacts.models import Evaluation, Order
from spotrl.backends.targets import Target
from spotrl.history import run_list
from spotrl_contract.errors import RefusedError, SpotrlError
from spotrl_contract.protocol import keys
from spotrl_contract.protocol.record import Record
from spotrl_contract.spec.schema.model import RANDOM
from spotrl_contract.storage import folders, record_store
from spotrl_contract.storage.bucket import Bucket
from spotrl_trainer.node import env_vars, ml_root, source

_ONE_HOST = {"current_host": "algo-1", "hosts": ["algo-1"], "network_interface_name": "lo"}


def evaluate(target: Target, record: Record, choice: str | None, order: Order) -> Evaluation:
    """Without a `choice`, its model if it has one, and else its best checkpoint."""
    if record.spec.command:
        raise RefusedError(
            f"{record.name} ran a command, whose policy spotrl cannot load; fetch its files with "
            f"`spotrl fetch {record.name}`, and play them with its own code"
        )
    checkpoint, model = record.checkpoint(choice or "best"), run_list.current_model(record)
    if not checkpoint and (choice or not model):
        kept = ", ".join(checkpoint.id for checkpoint in record.checkpoints) or "none"
        raise RefusedError(f"{record.name} has no checkpoint {choice or 'yet'}; it has: {kept}")
    if unknown := order.inputs.keys() - record.spec.inputs.keys():
        lack = f"{record.name} has no such input; it has: {', '.join(record.spec.inputs) or 'none'}"
        raise RefusedError(f"--input {min(unknown)}: {lack}")
    if model and (not choice or (checkpoint and checkpoint.id == model.checkpoint)):
        manifest, name = model.prefix + keys.MODEL_MANIFEST, "model"
    else:
        assert checkpoint
        if not importlib.util.find_spec("ray"):
            raise SpotrlError("playing a checkpoint needs the `trainer` extra; or export it first")
        place = keys.RunKeys(record.name).checkpoint(checkpoint.id)
        manifest, name = place + keys.CHECKPOINT_MANIFEST, "checkpoint"
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        order = target.read(partial(_with_baselines, record, order, root))
        target.read(partial(_bring, record, order.inputs, root))
        target.read(lambda bucket: folders.fetch(bucket, manifest, root / name))
        if name == "checkpoint":
            (root / "spec.json").write_text(record.spec.model_dump_json())
            _run("spotrl_trainer.export.local", record, root)
        (root / "order").write_bytes(pickle.dumps(replace(order, inputs={})))
        _run(__name__, record, root)
        answer, notes = pickle.loads((root / "answer").read_bytes())
    for note in notes:
        warnings.warn(note, stacklevel=3)
    if isinstance(answer, SpotrlError):
        raise answer
    assert isinstance(answer, Evaluation)
    return answer


def _with_baselines(record: Record, order: Order, root: Path, bucket: Bucket) -> Order:
    """Downloads each baseline that is a model in the bucket, and names its file instead."""
    known = record.spec.baselines | {RANDOM: RANDOM}

    def local(number: int, given: str) -> str:
        if re.fullmatch(r"[\w.-]+", given := known.get(given, given)) and given != RANDOM:
            found = record_store.load(bucket, given)
            model = found and found[0].model
            if not (model and bucket.head(model.prefix + keys.ONNX_MODEL)):
                what = "has no model of a single policy" if found else models.NO_BASELINE
                raise RefusedError(f"--against {given}: {what}")
            if found and found[0].spec.env_wrappers != record.spec.env_wrappers:
                raise RefusedError(f"--against {given}: its model needs other env_wrappers")
            given = f"s3://{bucket.name}/{model.prefix}{keys.ONNX_MODEL}"
        if not given.startswith("s3://"):
            return given
        bucket.download(bucket.key_of(given), path := root / f"baseline{number}.onnx")
        return str(path)

    named = enumerate((order.against or {name: name for name in known}).items())
    brought = {name: local(number, given) for number, (name, given) in named}
    return replace(order, against=brought) if order.against else replace(order, baselines=brought)


def _bring(record: Record, inputs: dict[str, Path], root: Path, bucket: Bucket) -> None:
    """The code and the inputs, laid out as a machine has them under /opt/ml."""
    source.install(bucket, record.spec.source, root / "code", root)
    for name, address in record.spec.inputs.items():
        channel = root / "input/data" / name
        if name in inputs:
            shutil.copytree(inputs[name], channel)
            continue
        bucket_name = address.split("/")[2]  # Only a stack's run can name another bucket.
        holder = bucket if bucket_name == bucket.name else Bucket(bucket.client, bucket_name)
        folders.fetch_all(holder, holder.key_of(address), channel)
    for folder in ("input/config", "output/data", "output/intermediate"):
        (root / folder).mkdir(parents=True, exist_ok=True)


def _run(module: str, record: Record, root: Path) -> None:
    """In another process, since this one may have imported today's version of the run's code."""
    search_path = filter(None, [str(root / "code"), os.environ.get("PYTHONPATH")])
    variables = {
        **env_vars.defaults(),
        **os.environ,
        **env_vars.of_sagemaker(root, _ONE_HOST, record.name, os.cpu_count() or 1),
        **ml_root.relocated(record.spec.environment, root),
        **env_vars.isolation(root, "127.0.0.1"),
        env_vars.USERS_HOME: os.environ.get("HOME", ""),
        "SPOTRL_ML_ROOT": str(root),
        "PYTHONPATH": os.pathsep.join(search_path),
    }
    command = [sys.executable, "-Pm", module, str(root)]
    if subprocess.run(command, env=variables, cwd=root / "code", stdout=2).returncode:
        raise SpotrlError(f"playing {record.name} failed, as shown above")


def _play(root: Path) -> None:
    answer: tuple[Evaluation | SpotrlError, list[str]]
    try:
        answer = models.play(root / "model", pickle.loads((root / "order").read_bytes()))
    except SpotrlError as error:
        answer = (RefusedError if isinstance(error, RefusedError) else SpotrlError)(str(error)), []
    (root / "answer").write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    _play(Path(sys.argv[1]))
