"""Writes a TensorFlow SavedModel by running the ONNX graph's operators in TensorFlow."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tensorflow as tf

from spotrl_trainer.errors import ExportError

VERSION = tf.__version__


def _gemm(a: Any, b: Any, c: Any = 0.0, *, alpha: float = 1, beta: float = 1, **flip: int) -> Any:
    product = tf.matmul(a, b, bool(flip.get("transA")), bool(flip.get("transB")))
    return alpha * product + beta * c


def _arg_max(x: Any, axis: int = 0, keepdims: int = 1, **_: Any) -> Any:
    index = tf.argmax(x, axis)
    return tf.expand_dims(index, axis) if keepdims else index


def _clip(x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else tf.maximum(x, low)
    return x if high is None else tf.minimum(x, high)


def _div(a: Any, b: Any) -> Any:
    return (tf.truncatediv if tf.as_dtype(a.dtype).is_integer else tf.divide)(a, b)


def _is_inf(x: Any, detect_negative: int = 1, detect_positive: int = 1) -> Any:
    return tf.math.is_inf(x) & tf.where(x < 0, bool(detect_negative), bool(detect_positive))


def _reshape(x: Any, shape: Any, allowzero: int = 0) -> Any:
    """A size of zero keeps the input's."""
    if allowzero or tf.is_tensor(shape):
        return tf.reshape(x, shape)
    return tf.reshape(x, [size or tf.shape(x)[n] for n, size in enumerate(shape.tolist())])


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    index = [slice(None)] * len(x.shape)
    for n, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(starts[n], ends[n], 1 if steps is None else steps[n])
    return x[tuple(index)]


def _split(x: Any, sizes: Any = None, axis: int = 0, num_outputs: int = 0) -> Any:
    return tf.split(x, num_outputs if sizes is None else sizes, axis)


def _unsqueeze(x: Any, axes: Any) -> Any:
    return functools.reduce(tf.expand_dims, sorted(np.ravel(axes)), x)


def _reduction(reduce: Any) -> Callable[..., Any]:
    return lambda x, axes=None, keepdims=1, **_: reduce(x, axes, bool(keepdims))


def _conv(x: Any, kernel: Any, bias: Any = 0.0, **options: Any) -> Any:
    if options.get("group", 1) != 1 or len(x.shape) != 4:
        raise NotImplementedError("it is grouped, or not two-dimensional")
    top, left, bottom, right = options.get("pads", [0] * 4)
    # TensorFlow's CPU kernels take channels last.
    x = tf.pad(tf.transpose(x, [0, 2, 3, 1]), [[0, 0], [top, bottom], [left, right], [0, 0]])
    strides, dilations = options.get("strides", 1), options.get("dilations")
    y = tf.nn.conv2d(x, tf.transpose(kernel, [2, 3, 1, 0]), strides, "VALID", dilations=dilations)
    return tf.transpose(y + bias, [0, 3, 1, 2])


def _pad(x: Any, pads: Any, value: Any = None, mode: bytes = b"constant") -> Any:
    pairs = np.reshape(pads, (2, -1)).T
    return tf.pad(x, pairs, mode.decode(), 0 if value is None else value)


def _layer_norm(x: Any, scale: Any, bias: Any = 0.0, **options: Any) -> Any:
    axes = list(range(options.get("axis", -1) % len(x.shape), len(x.shape)))
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + options.get("epsilon", 1e-5)) * scale + bias


_OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": tf.abs,
    "Add": tf.add,
    "And": tf.logical_and,
    "ArgMax": _arg_max,
    "Cast": lambda x, to, **_: tf.cast(x, onnx.helper.tensor_dtype_to_np_dtype(to)),
    "Clip": _clip,
    "Concat": lambda *parts, axis: tf.concat(parts, axis),
    "ConstantOfShape": lambda shape, value: tf.fill(shape, onnx.numpy_helper.to_array(value)[0]),
    "Conv": _conv,
    "Div": _div,
    "Elu": lambda x, alpha=1.0: tf.where(x > 0, x, alpha * tf.nn.elu(x)),
    "Equal": tf.equal,
    "Exp": tf.exp,
    "Expand": lambda x, shape: x + tf.zeros(shape, x.dtype),
    "Flatten": lambda x, axis=1: tf.reshape(x, [-1, tf.reduce_prod(tf.shape(x)[axis:])]),
    "Gather": lambda x, indices, axis=0: tf.gather(
        x, indices % tf.shape(x, tf.int64)[axis], axis=axis
    ),
    "Gemm": _gemm,
    "Greater": tf.greater,
    "Identity": tf.identity,
    "IsInf": _is_inf,
    "IsNaN": tf.math.is_nan,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda x, alpha=0.01: tf.nn.leaky_relu(x, alpha),
    "Less": tf.less,
    "Log": tf.math.log,
    "MatMul": tf.matmul,
    "Max": lambda *parts: functools.reduce(tf.maximum, parts),
    "Min": lambda *parts: functools.reduce(tf.minimum, parts),
    "Mul": tf.multiply,
    "Neg": tf.negative,
    "Not": tf.logical_not,
    "Or": tf.logical_or,
    "Pad": _pad,
    "Pow": lambda x, power: tf.pow(x, tf.cast(power, x.dtype)),
    "ReduceMax": _reduction(tf.reduce_max),
    "ReduceMean": _reduction(tf.reduce_mean),
    "ReduceSum": _reduction(tf.reduce_sum),
    "Relu": tf.nn.relu,
    "Reshape": _reshape,
    "Round": tf.round,
    "Shape": lambda x, start=0, end=None: tf.shape(x, tf.int64)[start:end],
    "Sigmoid": tf.sigmoid,
    "Slice": _slice,
    "Softmax": lambda x, axis=-1: tf.nn.softmax(x, axis),
    "Split": _split,
    "Sqrt": tf.sqrt,
    "Squeeze": lambda x, axes=None: tf.squeeze(x, None if axes is None else axes.tolist()),
    "Sub": tf.subtract,
    "Tanh": tf.tanh,
    "Tile": tf.tile,
    "Transpose": lambda x, perm=None: tf.transpose(x, perm),
    "Unsqueeze": _unsqueeze,
    "Where": tf.where,
}


def write(onnx_path: Path, folder: Path) -> None:
    graph = onnx.load(onnx_path).graph
    if unknown := sorted({node.op_type for node in graph.node} - _OPERATORS.keys()):
        raise ExportError(f"there is no translation for the operator {', '.join(unknown)}")
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}

    def serve(*inputs: Any) -> dict[str, Any]:
        values: dict[str, Any] = {"": None, **constants}
        values |= {port.name: value for port, value in zip(graph.input, inputs, strict=True)}
        for node in graph.node:
            options = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
            try:
                result = _OPERATORS[node.op_type](*(values[name] for name in node.input), **options)
            except Exception as error:
                raise ExportError(f"the operator {node.op_type} failed: {error}") from error
            values |= zip(
                node.output, result if isinstance(result, list) else [result], strict=False
            )
        return {graph_output.name: values[graph_output.name] for graph_output in graph.output}

    module = tf.Module()
    module.serve = tf.function(
        serve, [_signature(graph_input) for graph_input in graph.input], autograph=False
    )
    try:
        tf.saved_model.save(module, str(folder), signatures=module.serve)
    except ValueError as error:  # To TensorFlow, `a.b` and `A_b` are the same name.
        raise ExportError(f"TensorFlow refuses it: {error}") from error


def _signature(value: onnx.ValueInfoProto) -> Any:
    tensor = value.type.tensor_type
    shape = [None, *(dimension.dim_value for dimension in tensor.shape.dim[1:])]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return tf.TensorSpec(shape, dtype, _name(value.name))


def _name(given: str) -> str:
    """TensorFlow allows only these characters in an input's."""
    return re.sub(r"[^\w.-]", "_", given, flags=re.ASCII)


def load(folder: Path) -> Callable[[dict[str, Any]], dict[str, Any]]:
    loaded = tf.saved_model.load(str(folder))

    def serve(inputs: dict[str, Any]) -> dict[str, Any]:
        named = {_name(name): values for name, values in inputs.items()}
        return {k: v.numpy() for k, v in loaded.signatures["serving_default"](**named).items()}

    return serve
