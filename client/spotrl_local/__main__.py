"""The local cloud's process, as `launch.py` starts it."""

import json
import os
import sys
from pathlib import Path

from spotrl_trainer.importing import uncollected

with uncollected():
    from spotrl_local import cloud
    from spotrl_local.home import Home

if line := sys.stdin.readline():
    home = Home(Path(json.loads(line)))
    home.logs.mkdir(exist_ok=True)
    with (home.logs / "cloud.log").open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    cloud.main(home)
