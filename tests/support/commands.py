"""Runs small scripts as commands, on one local cloud for a whole module."""

import textwrap

from spotrl_contract.protocol import keys

USUAL = {"quiet": "2s", "every": "auto"}  # In place of the quick settings that tests get.
PRELUDE = """
import json, os, pathlib, signal, subprocess, sys, time
saves = pathlib.Path(os.environ["SPOTRL_CHECKPOINT_DIR"])
model = pathlib.Path(os.environ["SM_MODEL_DIR"])
epoch = int(os.environ["SPOTRL_EPOCH"])
shared = pathlib.Path(os.environ["SHARED"])

def report(**numbers):
    with open(os.environ["SPOTRL_METRICS_FILE"], "a") as file:
        print(json.dumps(numbers), file=file)

def wait_for(name):
    while not (shared / name).exists():
        time.sleep(0.02)

def held():
    return {p.name: p.read_text() for p in saves.iterdir()}
"""


class Scripts:
    """A script and its test talk through files in `shared`."""

    def __init__(self, client, folder):
        self.client, self.shared, self.source = client, folder, folder / "src"
        self.source.mkdir()

    def spec(self, code, **changes):
        (self.source / "train.py").write_text(PRELUDE + textwrap.dedent(code))
        checkpoint = {"quiet": "0.3s", "every": "0.1s"} | changes.pop("checkpoint", {})
        places = {"SHARED": str(self.shared), "TEST_FOLDER": str(self.shared)}
        return {
            "command": "python train.py",
            "source": str(self.source),
            "environment": places | changes.pop("environment", {}),
            "checkpoint": checkpoint,
        } | changes

    def start(self, code, **changes):
        return self.client.submit(self.spec(code, **changes))

    def allow(self, name):
        (self.shared / name).touch()

    def model(self, run):
        folder = run.fetch(self.shared / "out") / "model"
        files = (path for path in folder.rglob("*") if path.is_file())
        return {p.relative_to(folder).as_posix(): p.read_text() for p in files}

    def stored(self, run):
        prefix = keys.RunKeys(run.name).files
        return self.client._target.read(
            lambda bucket: sorted(bucket.get(e.key).body.decode() for e in bucket.entries(prefix))
        )


def story(run):
    return "\n".join(event.text for event in run.events())
