"""Starts a node's command, with the folders and variables that it is promised."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from spotrl_contract.protocol.record import PRIMARY, Record
from spotrl_contract.spec.checks import commands
from spotrl_trainer.node.host import Host
from spotrl_trainer.node.output_throttle import Capped
from spotrl_trainer.node.program import Program

CHECKPOINTS, MODEL, SIGNS = "checkpoints", "model", "signs"
SAVED = "saved"  # Among the signs.

_TORCH_PORT = 29500  # Its usual one, for when Ray has the head's.


@dataclass(frozen=True)
class Launch:
    record: Record
    host: Host
    scratch: Path

    @property
    def rank(self) -> int:
        return int(self.host.name.rpartition("-")[2]) - 1

    @property
    def roots(self) -> dict[str, Path]:
        """The folders that are watched."""
        path = self.record.spec.checkpoint.path
        return {
            CHECKPOINTS: self.host.root / (f"code/{path}" if path else "checkpoints"),
            MODEL: self.host.root / "model",
            SIGNS: self.scratch / "signs",
        }

    @property
    def metrics_file(self) -> Path:
        return self.roots[SIGNS] / "metrics.jsonl"

    @property
    def event_folders(self) -> list[Path]:
        return [self.host.root / name for name in ("code", "checkpoints", "model", "output")]

    def start(self) -> Program:
        spec = self.record.spec
        command = spec.command_of(self.host.slot)
        assert command
        for folder in self.roots.values():
            folder.mkdir(parents=True, exist_ok=True)
        arguments, usual = [], {"WANDB_RUN_ID": self.record.id, "WANDB_RESUME": "allow"}
        if self.host.slot == PRIMARY:
            arguments = commands.arguments(spec.hyperparameters)
            usual |= self._for_torchrun()
        argv = commands.as_argv(command, arguments)
        unsaid = {name: value for name, value in usual.items() if name not in spec.environment}
        return Program(argv, unsaid | self._promised(), Capped(2), Capped(1))

    def _promised(self) -> dict[str, str]:
        record, head = self.record, self.record.head
        assert head
        seed = int(record.id[:7], 16) if record.spec.seed is None else record.spec.seed
        return {
            "SM_HPS": json.dumps(record.spec.hyperparameters),
            "SPOTRL_CHECKPOINT_DIR": str(self.roots[CHECKPOINTS]),
            "SPOTRL_SAVED": str(self.roots[SIGNS] / SAVED),
            "SPOTRL_METRICS_FILE": str(self.metrics_file),
            "SPOTRL_RUN_ID": record.id,
            "SPOTRL_EPOCH": str(record.epoch),
            "SPOTRL_SEED": str(seed),
            "SPOTRL_HEAD_ADDRESS": head.address,
            "SPOTRL_NODE": self.host.node,
        } | ({"RAY_ADDRESS": f"{head.address}:{head.port}"} if record.spec.needs_ray else {})

    def _for_torchrun(self) -> dict[str, str]:
        """torchrun reads its flags from the `PET_` ones. The rest serve a process for each host."""
        spec, head = self.record.spec, self.record.head
        assert head
        if spec.primary.count == 1:
            return {}
        flags = {
            "MASTER_ADDR": head.address,
            "MASTER_PORT": _TORCH_PORT if spec.needs_ray else head.port,
            "NNODES": spec.primary.count,
            "NODE_RANK": self.rank,
        }
        interface = os.environ["SM_NETWORK_INTERFACE_NAME"]
        values = flags | {f"PET_{name}": value for name, value in flags.items()}
        values |= {"RANK": self.rank, "WORLD_SIZE": spec.primary.count}
        values |= {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
        return {name: str(value) for name, value in values.items()}
