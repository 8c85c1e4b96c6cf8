"""What runs in the container: a supervisor, and under it Ray and a training or export task."""

import logging

# With TensorFlow's import switched off, RLlib says so a hundred times in every process.
logging.getLogger("ray.rllib.utils.framework").setLevel(logging.ERROR)
