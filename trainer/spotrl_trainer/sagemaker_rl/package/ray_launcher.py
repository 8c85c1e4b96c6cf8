"""The class that launcher scripts subclass."""

import json
import os
from typing import Any

from spotrl_trainer.errors import UserError
from spotrl_trainer.node import ml_root
from spotrl_trainer.sagemaker_rl.package.configuration_list import ConfigurationList
from spotrl_trainer.sagemaker_rl.script import Handover

INTERMEDIATE_DIR = str(ml_root.find() / "output/intermediate")
CHECKPOINT_DIR = str(ml_root.find() / "input/data/checkpoint")
MODEL_OUTPUT_DIR = str(ml_root.find() / "model")

_REPLACED = {
    "ray_init_config": "spotrl starts Ray; see a group's `ray` settings",
    "set_up_checkpoint": "spotrl resumes by itself; see `warm_start`",
    "copy_checkpoints_to_model_output": "checkpoints are kept in the run's folder",
    "create_tf_serving_model": "the export job writes the SavedModel",
    "save_checkpoint_and_serving_model": "the export job writes the model",
    "save_experiment_config": "the settings are in the model's card",
}


class SageMakerRayLauncher:
    is_master_node = True

    def __init__(self) -> None:
        self.num_cpus = int(os.environ.get("SM_NUM_CPUS", 1))
        self.num_gpus = int(os.environ.get("SM_NUM_GPUS", 0))
        self.host_name = os.environ.get("SM_CURRENT_HOST", "algo-1")
        self.hosts_info = json.loads(os.environ.get("SM_HOSTS", '["algo-1"]'))

    def register_env_creator(self) -> None:
        """Not needed for an environment that Gymnasium knows."""

    def register_algorithms_and_preprocessors(self) -> None: ...

    def get_experiment_config(self) -> dict[str, Any]:
        raise UserError(f"entry_point: {type(self).__name__} must define get_experiment_config")

    def customize_experiment_config(self, config: dict[str, Any]) -> dict[str, Any]:
        self.hyperparameters = ConfigurationList()
        for name, value in json.loads(os.environ.get("SM_HPS", "{}")).items():
            if name.startswith("rl.training."):
                self.hyperparameters.store(name, value)
        self.hyperparameters.apply_subset(config, "rl.")
        self._customized = True
        return config

    def launch(self) -> None:
        self.register_env_creator()
        self.register_algorithms_and_preprocessors()
        self._customized, config = False, self.get_experiment_config()
        config = self.customize_experiment_config(config) or config
        if not self._customized:  # An override must not silence the spec's hyperparameters.
            SageMakerRayLauncher.customize_experiment_config(self, config)
        unused = {
            name: f"not called: {why}" for name, why in _REPLACED.items() if hasattr(self, name)
        }
        if type(self).launch is not SageMakerRayLauncher.launch:
            if self._extends_launch():
                unused["launch"] = "runs as far as its call of the base class's launch"
            else:
                unused["launch"] = "not called: spotrl runs the training"
        raise Handover(config, unused)

    @classmethod
    def _extends_launch(cls) -> bool:
        """Any other override would start Ray and Tune itself."""
        return "launch" in cls.launch.__code__.co_names

    @classmethod
    def train_main(cls) -> None:
        launch = cls.launch if cls._extends_launch() else SageMakerRayLauncher.launch
        launch(cls())
