"""`python -m tests.stored.make COMMIT` has this checkout write a small SPOTRL_HOME, and packs it.

Run it once for each release, at its commit. test_stored.py opens every archive in this folder.
The stack's template is kept too, to show that an upgrade replaces no resource.
"""

import lzma
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).parent

SMALL = {"export": {"trial": False, "episodes": 3}, "record": {"videos": False}}
LAYERS = {"fcnet_hiddens": [8]}
PPO = SMALL | {
    "algorithm": "PPO",
    "env": "CartPole-v1",
    "config": {
        "train_batch_size_per_learner": 100,
        "minibatch_size": 50,
        "num_epochs": 2,
        "model_config": LAYERS,
    },
    "checkpoint": {"every": "2 iterations", "keep": 2},
}
FILTERED = PPO | {
    "name": "filtered",
    "config": PPO["config"] | {"observation_filter": "MeanStdFilter"},
    "stop": {"time": "1h"},
}
REPLAYING = SMALL | {
    "name": "replaying",
    "algorithm": "SAC",
    "env": "Pendulum-v1",
    "env_config": {"max_episode_steps": 10},
    "config": {
        "train_batch_size_per_learner": 8,
        "num_steps_sampled_before_learning_starts": 20,
        "min_sample_timesteps_per_iteration": 30,
        "min_time_s_per_iteration": 0,
        "replay_buffer_config": {"capacity": 1000},
        "model_config": LAYERS | {"fusionnet_hiddens": [8]},
    },
    "checkpoint": {"every": "2 iterations"},
    "stop": {"iterations": 4},
}
SEEDS = PPO | {"name": "seeds", "seed": [1, 2], "stop": {"iterations": 2}}
LAUNCHER = SMALL | {"name": "launcher", "entry_point": "train_short.py", "source": HERE / "source"}
SCALED = REPLAYING | {
    "name": "scaled",
    "algorithm": "DQN",
    "env": "gauges:Gauge",
    "env_config": {},
    "source": HERE / "source",
    "config": REPLAYING["config"]
    | {"model_config": LAYERS, "observation_filter": "MeanStdFilter", "normalize_rewards": True},
}
SCALED_RLLIB = SCALED | {"name": "scaled-rllib", "engine": "rllib"}
PLANES = PPO | {
    "name": "planes",
    "env": "gauges:Planes",
    "source": HERE / "source",
    "config": PPO["config"] | {"model_config": {"conv_filters": [[2, 3, 1]]}},
    "stop": {"iterations": 2},
}
CRITICS = REPLAYING | {
    "name": "critics",
    "config": REPLAYING["config"]
    | {"model_config": LAYERS | {"fcnet_use_layernorm": True, "head_fcnet_hiddens": [4]}},
}
IGNORED = SEEDS | {"name": "ignored", "seed": 1, "config": PPO["config"] | {"use_gae": False}}
SEARCH = PPO | {
    "name": "search",
    "stop": {"iterations": 4},
    "search": {
        "space": {"config.lr": {"loguniform": [1e-4, 1e-2]}},
        "trials": 2,
        "parallel": 1,
        "early_stopping": False,
        "finalists": 0,
    },
}
COMMAND = {
    "name": "command",
    "command": "python count.py",
    "source": HERE / "source",
    "hyperparameters": {"steps": 3},
}


def write(home):
    import spotrl

    with spotrl.connect(home=home) as client:
        stopped = client.submit(FILTERED)
        stopped.wait(lambda status: status.checkpoints_committed >= 2)
        stopped.stop()
        stopped.wait()
        stopped.export()
        assert stopped.wait().model
        others = SCALED, SCALED_RLLIB, PLANES, CRITICS, IGNORED, SEARCH, COMMAND
        for spec in (REPLAYING, LAUNCHER, *others):
            assert client.submit(spec).wait().state == "succeeded"
        assert [status.state for status in client.submit(SEEDS).wait()] == ["succeeded"] * 2


def make(commit):
    template = (HERE.parent.parent / "template.yaml").read_bytes()
    (HERE / f"{commit}.yaml.xz").write_bytes(lzma.compress(template))
    with tempfile.TemporaryDirectory() as home:
        # Models and warnings name the files that made them, and should not name this machine.
        (venv := Path(home) / "venv").symlink_to(sys.prefix)
        command = [venv / "bin/python", "-P", __file__, "--write", home]
        subprocess.run(command, check=True)
        for log in Path(home).glob("logs/**/*.log"):
            log.write_text(log.read_text().replace(sys.prefix, "").replace(sys.base_prefix, ""))
        with tarfile.open(HERE / f"{commit}.tar.xz", "w:xz") as tar:
            for folder in ("bucket", "jobs", "logs"):  # Not `locks`, which holds the cloud's key.
                tar.add(Path(home) / folder, folder)


if __name__ == "__main__":
    (write if sys.argv[1] == "--write" else make)(sys.argv[-1])
