"""Normalisation nodes."""

from functools import partial

from .seen import Readers, Reading, Seen, reading


def _eps(node: Seen) -> float:
    return float(node.attribute("epsilon", 1e-5))


def _batch_norm(node: Seen) -> Reading:
    x, weight, bias, mean, var = node.inputs
    training = bool(node.attribute("training_mode"))
    return reading("batch_norm", [x, mean, var, weight, bias], eps=_eps(node), training=training)


def _row_norm(op: str, node: Seen) -> Reading:
    shape = node.x.shape[node.attribute("axis", -1) :]
    return reading(op, node.inputs, normalized_shape=shape, eps=_eps(node))


def _instance_norm(node: Seen) -> Reading:
    return reading("instance_norm", [node.x, None, None, *node.inputs[1:]], eps=_eps(node))


def _group_norm(node: Seen) -> Reading:
    groups = node.attribute("num_groups")
    return reading("group_norm", node.inputs, num_groups=groups, eps=_eps(node))


READERS: Readers = {
    "BatchNormalization": _batch_norm,
    "LayerNormalization": partial(_row_norm, "layer_norm"),
    "RMSNormalization": partial(_row_norm, "rms_norm"),
    "InstanceNormalization": _instance_norm,
    "GroupNormalization": _group_norm,
}
