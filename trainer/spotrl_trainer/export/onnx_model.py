"""Writes a policy as ONNX."""

import io
import sys
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch

from spotrl_trainer import patching
from spotrl_trainer.errors import ExportError
from spotrl_trainer.export.policy import Policy

_OPSET = 20  # The same from either exporter.
_BUILT_IN = "torch.", "ray.rllib.", "spotrl_trainer."


def write(policy: Policy, path: Path) -> None:
    with _any_length(policy):
        (_traced if _is_traceable(policy) else _captured)(policy.eval(), path)
    model = onnx.load(path)
    if not all(value.type.tensor_type.shape.dim[0].dim_param for value in model.graph.input):
        raise ExportError("the network's code fixes the batch size; take it from `tensor.shape[0]`")
    for node in model.graph.node:  # These hold stack traces, with this machine's paths.
        del node.metadata_props[:]
    standard = [opset for opset in model.opset_import if not opset.domain]
    del model.opset_import[:]
    model.opset_import.extend(standard)
    onnx.save(model, path)


def _is_traceable(policy: Policy) -> bool:
    """A user's module may branch on its inputs, and a trace would keep only one branch.

    RLlib's dueling head calls `nanmean`, which the older exporter lacks.
    """
    return all(
        type(module).__module__.startswith(_BUILT_IN) and not getattr(module, "uses_dueling", False)
        for module in policy.network.modules()
    )


def _traced(policy: Policy, path: Path) -> None:
    """torch's older exporter takes a tenth of a second, where the newer takes several."""
    traced = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):  # Of its age, and of constants in the trace.
        torch.onnx.export(
            policy,
            policy.example(),
            traced,  # type: ignore[arg-type]
            input_names=list(policy.inputs),
            output_names=policy.outputs,
            dynamic_axes={name: {0: "batch"} for name in [*policy.inputs, *policy.outputs]},
            opset_version=_OPSET,
            dynamo=False,
        )
    # The basic level folds the trace's arithmetic on shapes, and uses only standard operators.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    options.intra_op_num_threads = 1
    onnxruntime.InferenceSession(traced.getvalue(), options, ["CPUExecutionProvider"])


def _captured(policy: Policy, path: Path) -> None:
    example = policy.example()
    try:
        torch.onnx.export(
            policy,
            example,
            path,
            input_names=list(policy.inputs),
            output_names=policy.outputs,
            dynamic_shapes=(tuple({0: torch.export.Dim("batch")} for _ in example),),
            opset_version=_OPSET,
            external_data=False,
            dynamo=True,
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise ExportError(f"no ONNX model can be made: {str(cause).splitlines()[0]}") from error


def _any_length(policy: Policy) -> ExitStack:
    """Python's `len` would fix the batch size, and RLlib's `free_log_std` uses it."""

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, torch.Tensor) else len(value)

    stack = ExitStack()
    for name in {type(module).__module__ for module in policy.network.modules()}:
        if not name.startswith("torch."):
            stack.enter_context(patching.replaced(sys.modules[name], "len", length))
    return stack
