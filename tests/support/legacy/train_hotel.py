import argparse
import json
import os
from pathlib import Path

from ray.tune.registry import register_env
from sagemaker_rl.configuration_list import ConfigurationList
from sagemaker_rl.docker_utils import ONLY_IN_THE_COPY
from sagemaker_rl.ray_launcher import SageMakerRayLauncher
from sagemaker_rl.tf_serving_utils import export_tf_serving

parser = argparse.ArgumentParser()
parser.add_argument("--nights", type=int)


class Launcher(SageMakerRayLauncher):
    def register_env_creator(self):
        from old_envs import Hotel

        register_env("Hotel-v0", lambda env_config: Hotel(env_config))

    def get_experiment_config(self):
        import tariffs

        assert ONLY_IN_THE_COPY
        assert ConfigurationList()
        seen = {
            "rate": tariffs.RATE,
            "season": Path(os.environ["SM_CHANNEL_CALENDAR"], "season.txt").read_text(),
            "hps": json.loads(os.environ["SM_HPS"]),
            "cpus": self.num_cpus,
            "town": os.environ["TOWN"],
        }
        Path("/opt/ml/output/intermediate/seen.json").write_text(json.dumps(seen))
        return {
            "training": {
                "run": "DDPG",
                "stop": {"training_iteration": 12, "time_total_s": 900},
                "checkpoint_freq": 2,
                "config": {
                    "env": "Hotel-v0",
                    "env_config": {"nights": parser.parse_known_args()[0].nights},
                    "use_pytorch": False,
                    "num_workers": self.num_cpus - 1,
                    "num_gpus": self.num_gpus,
                    "learning_starts": 100,
                    "timesteps_per_iteration": 50,
                    "sample_batch_size": 10,
                    "train_batch_size": 16,
                    "min_iter_time_s": 1,
                    "observation_filter": "MeanStdFilter",
                },
            }
        }

    def create_tf_serving_model(self, algorithm=None, env_string=None):
        export_tf_serving(None, "/opt/ml/model")


if __name__ == "__main__":
    Launcher().train_main()
