"""An exported model's policies, each as a function of batches."""

import json
from collections.abc import Callable
from typing import Any

import onnxruntime

from spotrl_contract.protocol import keys
from spotrl_serving.inputs import BadInputError, Input


class Network:
    def __init__(self, entry: dict[str, Any], onnx: bytes) -> None:
        """`entry` is one of the card's `policies`."""
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # A decision is too little to share out.
        self.session = onnxruntime.InferenceSession(onnx, options, ["CPUExecutionProvider"])
        ranges = entry.get("ranges", {})
        self.inputs = {n: Input(n, spec, ranges.get(n)) for n, spec in entry["inputs"].items()}
        self.outputs: list[str] = entry["outputs"]


class Model:
    def __init__(self, read: Callable[[str], bytes]) -> None:
        """`read` gives a file of the model's folder."""
        self.card: dict[str, Any] = json.loads(read(keys.CARD))
        self._entries = {entry["folder"]: entry for entry in self.card["policies"]}
        self._networks = {
            folder: Network(entry, read(f"{folder}/{keys.ONNX_MODEL}".removeprefix("./")))
            for folder, entry in self._entries.items()
        }

    def network(self, policy: Any = None) -> Network:
        """By the name of a policy or of one of its agents, which a lone one does not need."""
        for folder, entry in self._entries.items():
            is_lone = policy is None and len(self._entries) == 1
            if is_lone or (policy is not None and policy in (folder, *entry["agents"])):
                return self._networks[folder]
        if list(self._entries) == ["."]:
            raise BadInputError("policy: leave it out")
        raise BadInputError(f"policy: name one of {', '.join(self._entries)}")
