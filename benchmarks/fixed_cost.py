"""`python -m benchmarks.fixed_cost [OTHER]` times `spotrl run` and `spotrl check`, less training.

OTHER is the `spotrl` program of another release, which is timed in turn with this one.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

_ROUNDS = int(os.environ.get("ROUNDS", "3"))
_SPEC = {
    "algorithm": "PPO",
    "env": "CartPole-v1",
    "stop": {"iterations": 1},
    "config": {"train_batch_size_per_learner": 512, "num_epochs": 1},
}


def seconds(program: str, command: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        (spec := Path(folder, "spec.json")).write_text(json.dumps(_SPEC))
        out, started = ["--out", folder] if command == "run" else [], time.monotonic()
        variables = os.environ | {"SPOTRL_HOME": f"{folder}/home"}
        subprocess.check_output([program, command, str(spec), *out], env=variables)
        whole_s = time.monotonic() - started
        line = json.loads(Path(folder, "metrics.jsonl").read_text()) if out else {}
        return float(whole_s - line.get("training_s", 0))


if __name__ == "__main__":
    programs = [str(Path(sys.executable).with_name("spotrl")), *sys.argv[1:]]
    for command in ("run", "check"):
        rounds = [[seconds(program, command) for program in programs] for _ in range(_ROUNDS)]
        print(command, *(f"{median(own):.1f} s" for own in zip(*rounds, strict=True)), flush=True)
