"""A GPU machine must not train on its processor, at a GPU's price, without a word."""

import importlib
import re
from pathlib import Path

from spotrl_contract.spec.schema.instance_types import has_gpu
from spotrl_trainer.errors import UserError

_DRIVER = Path("/proc/driver/nvidia/version")


def require_usable(instance_type: str) -> None:
    if not has_gpu(instance_type):
        return
    torch = importlib.import_module("torch")
    if torch.version.cuda and not torch.cuda.is_available():  # The CPU image is a choice.
        found = _DRIVER.exists() and re.search(r"\d{3}\.[\d.]+", _DRIVER.read_text())
        raise UserError(
            f"{instance_type} has no GPU that the image's CUDA {torch.version.cuda} can use: its "
            f"NVIDIA driver is {found[0] if found else 'missing'}, and CUDA 13 needs 580 or later. "
            "Choose another instance type, or an image with a torch that fits that driver"
        )


def require_counted(by_torch: int, by_ray: float) -> None:
    if by_ray < by_torch:
        raise UserError(
            f"torch finds {by_torch} GPUs and Ray {by_ray:g}, so RLlib would train on the "
            "processor. Ray needs NVIDIA's management library; or use the array engine"
        )
