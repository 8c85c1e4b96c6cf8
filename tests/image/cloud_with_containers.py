"""The local cloud, with each host in a buildah container that has a real /opt/ml."""

import os
import sys
from functools import partial
from pathlib import Path

from spotrl_local import cloud
from spotrl_local.home import Home
from spotrl_local.hosts import Hosts

PASSED_IN = ("AWS_", "SPOTRL_", "TRAINING_")


def in_container(self, environment):
    root = environment["SPOTRL_ML_ROOT"]
    variables = {k: v for k, v in environment.items() if k.startswith(PASSED_IN) and v != root}
    command = [
        *("buildah", "run", f"--volume={root}:/opt/ml", "--volume=/dev/shm:/dev/shm"),
        *(f"--env={name}={value}" for name, value in variables.items()),
        *(os.environ["CONTAINER"], "--", *os.environ["ENTRYPOINT"].split(), "train"),
    ]
    return partial(os.execvp, command[0], command)


Hosts.trainer = in_container
cloud.main(Home(Path(sys.argv[1])))
