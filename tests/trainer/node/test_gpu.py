import pytest
import torch

from spotrl_trainer.errors import UserError
from spotrl_trainer.node import gpu


def test_a_gpu_machine_that_torch_cannot_use_names_its_driver(tmp_path, monkeypatch):
    (tmp_path / "version").write_text("NVRM version: NVIDIA UNIX x86_64 Kernel Module  550.163.01")
    monkeypatch.setattr(gpu, "_DRIVER", tmp_path / "version")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", None)
    gpu.require_usable("ml.g5.xlarge")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    gpu.require_usable("ml.c5.xlarge")
    with pytest.raises(UserError, match=r"driver is 550\.163\.01, and CUDA 13 needs 580"):
        gpu.require_usable("ml.g5.xlarge")


def test_rllib_does_not_train_on_the_processor_when_ray_misses_a_gpu():
    gpu.require_counted(1, 1.0)
    with pytest.raises(UserError, match="torch finds 1 GPUs and Ray 0"):
        gpu.require_counted(1, 0)
