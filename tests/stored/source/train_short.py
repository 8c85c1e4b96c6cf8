import gymnasium as gym
from ray.tune.registry import register_env
from sagemaker_rl.ray_launcher import SageMakerRayLauncher


class Launcher(SageMakerRayLauncher):
    def register_env_creator(self):
        register_env("Short-v0", lambda config: gym.make("CartPole-v1", **config))

    def get_experiment_config(self):
        config = {
            "env_config": {"max_episode_steps": 7},
            "train_batch_size": 100,
            "sgd_minibatch_size": 50,
            "num_sgd_iter": 1,
            "model": {"fcnet_hiddens": [8]},
        }
        stop = {"training_iteration": 2}
        return {"training": {"env": "Short-v0", "run": "PPO", "stop": stop, "config": config}}


Launcher.train_main()
