import inspect
import os
import sys
import tempfile
import threading
from functools import partial
from pathlib import Path

import pytest

from simulator.world import World
from spotrl_trainer.node import env_vars

# Set before anything imports Ray, boto3 or SAM: no test may reach beyond this machine.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
_isolation = env_vars.isolation(Path(tempfile.mkdtemp()), "127.0.0.1")
os.environ.update(env_vars.defaults())
os.environ.update({k: v for k, v in _isolation.items() if k not in ("HOME", "RAY_TMPDIR")})
os.environ.update(
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    SAM_CLI_TELEMETRY="0",
    MLFLOW_DISABLE_TELEMETRY="true",
    PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
)


@pytest.fixture
def world():
    with World() as made:
        yield made
    assert not made.errors


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("SPOTRL_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def _no_learner_outlives_its_test():
    """APPO's would poll for batches 10,000 times a second, and slow every later test."""
    yield
    for thread in threading.enumerate():
        if type(thread).__name__ == "_LearnerThread":
            thread.request_stop()
            thread.join()


@pytest.fixture(scope="session", autouse=True)
def _quick_stacks():
    """RLlib inspects the stack for each connector. A frame without a file searches all modules."""
    names = (frame.filename for frame in inspect.stack(0))
    inspect.modulesbyfile |= {name: "__main__" for name in names if not Path(name).exists()}


@pytest.fixture(scope="session")
def cluster():
    from support.in_process import Cluster

    with Cluster() as made:
        yield made


@pytest.fixture(scope="session")
def trainer(cluster):
    from support.in_process import Trainer

    return partial(Trainer, cluster)
