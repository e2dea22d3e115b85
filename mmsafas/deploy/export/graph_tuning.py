"""Rewrites of an ONNX graph that keep its outputs and make it faster on a CPU.

ONNX Runtime's fast convolutions use the blocked NCHWc layout. An operator that does not
support it costs two layout conversions, and its PReLU kernel is also slow.
"""

from itertools import count
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

#: The largest NCHWc block, in channels, which AVX-512 uses.
BLOCK_SIZE = 16


def optimize_graph(path: Path) -> None:
    """Pad channels and decompose PReLU nodes in the ONNX file ``path``, in place."""
    model = ir.load(path)
    for node in list(model.graph):
        node.metadata_props.clear()  # the exporter's stack trace, which contains local paths
        _pad_channels(node)
    for node in list(model.graph):
        if node.op_type == "PRelu":
            _decompose_prelu(node)
    RemoveUnusedNodesPass()(model)
    ir.save(model, path)


def save_with_dynamic_input_size(source: Path, output_path: Path) -> None:
    """Copy a fully convolutional network, making its input height and width dynamic."""
    model = ir.load(source)
    model.graph.inputs[0].shape = ir.Shape([1, 3, "height", "width"])
    for node in model.graph:
        for value in node.outputs:
            value.shape = value.shape and ir.Shape([None] * len(value.shape))
    ir.save(model, output_path)


def _pad_channels(first: ir.Node) -> None:
    """Pad a pruned block's inner channels with zeros, to a multiple of ``BLOCK_SIZE``."""
    width = len(_get_weights(first)) if _is_dense_conv(first) else 0
    if not (padding := -width % BLOCK_SIZE):
        return
    chain = [first]
    while (last := _get_only_consumer(chain[-1])) and _is_channelwise(last, width):
        chain.append(last)
    if last is None or not _is_dense_conv(last):
        return
    for node in chain:
        for index in range(1, len(node.inputs)):
            _pad_weights(node, index, -3 if node.op_type == "PRelu" else 0, padding)
        if node is not first and node.op_type == "Conv":
            node.attributes["group"] = ir.AttrInt64("group", width + padding)
        node.outputs[0].shape = None
    _pad_weights(last, 1, 1, padding)


def _decompose_prelu(node: ir.Node) -> None:
    """Replace PReLU with ``x + relu((slope - 1) * x)``, whose operators all support NCHWc."""
    if not _has_constant_weights(node):
        return
    features, slopes = node.inputs[0], _get_weights(node)
    if slopes.shape[-3:] != (slopes.size, 1, 1) or slopes.size % BLOCK_SIZE or slopes.max() > 1:
        return
    factors = _add_initializer(node, slopes.reshape(-1, 1, 1, 1) - 1)
    scaled = ir.node("Conv", [features, factors], {"group": slopes.size})
    correction = ir.node("Relu", scaled.outputs)
    total = ir.node("Add", [features, *correction.outputs])
    node.prepend([scaled, correction, total])
    node.outputs[0].replace_all_uses_with(total.outputs[0])


def _is_dense_conv(node: ir.Node) -> bool:
    is_conv = node.op_type == "Conv" and _has_constant_weights(node)
    return is_conv and node.attributes.get_int("group", 1) == 1


def _is_channelwise(node: ir.Node, width: int) -> bool:
    if not _has_constant_weights(node):
        return False
    if node.op_type == "Conv":
        return 1 < node.attributes.get_int("group", 1) == len(_get_weights(node)) == width
    if node.op_type == "PRelu":
        return _get_weights(node).shape[-3:] == (width, 1, 1)
    return node.op_type == "Relu"


def _get_only_consumer(node: ir.Node) -> ir.Node | None:
    consumers = node.outputs[0].consumers()
    return consumers[0] if len(consumers) == 1 and not node.outputs[0].is_graph_output() else None


def _has_constant_weights(node: ir.Node) -> bool:
    return all(value is not None and value.is_initializer() for value in node.inputs[1:])


def _get_weights(node: ir.Node, index: int = 1) -> np.ndarray:
    value = node.inputs[index]
    assert value is not None and value.const_value is not None
    return value.const_value.numpy()


def _pad_weights(node: ir.Node, index: int, axis: int, channels: int) -> None:
    weights = _get_weights(node, index)
    widths = [(0, 0)] * weights.ndim
    widths[axis] = (0, channels)
    node.replace_input_with(index, _add_initializer(node, np.pad(weights, widths)))


def _add_initializer(node: ir.Node, array: np.ndarray) -> ir.Value:
    graph = node.graph
    assert graph is not None
    name = next(name for n in count() if (name := f"tuned_{n}") not in graph.initializers)
    value = ir.val(name, const_value=ir.tensor(array, name=name))
    graph.register_initializer(value)
    return value
