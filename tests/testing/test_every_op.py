"""Every op of ours works in a reference: its call passes against itself, and fails if spoilt."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import drawn
from torch.utils import _pytree as pytree

from ulpfuzz import Mismatch, assert_matches
from ulpfuzz.backends import BUILT_IN
from ulpfuzz.backends.base import Unsupported
from ulpfuzz.backends.own.tensors import as_torch
from ulpfuzz.backends.pytorch import quantised
from ulpfuzz.strategies import edits
from ulpfuzz.strategies.ops import OPS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_cause")]


def ordinary(case):
    dense = all(tensor.size > 1 and not tensor.storage.sparse for tensor in case.inputs.values())
    usual = case.dtype == "float32" or "float32" not in case.spec.dtypes
    return dense and usual and case.work < 5000 and not case.call_forms


def calls(op):
    """Those that PyTorch takes, and whose results are numbers."""
    for case in (case for count in (1, 20) for case in drawn(count, [op], keep=ordinary)):
        case = edits.with_normal_values(case, 1, 0.5)
        names = {"torch": torch, "F": F, "np": np}
        exec("".join(quantised.IMPORTS.values()), names)
        wanted = case.differentiable if op != "floor_divide" else ()  # PyTorch has no slope for it.
        tensors = [as_torch(t).requires_grad_(name in wanted) for name, t in case.inputs.items()]
        try:
            call = BUILT_IN["aten"].call(case, "")
            function = eval(f"lambda {', '.join(case.inputs)}: {call}", names)
            output = pytree.tree_leaves(function(*(tensor.clone() for tensor in tensors)))[
                0
            ].float()
            if output.requires_grad:
                output.sum().backward()
        except (Unsupported, RuntimeError):
            continue
        if output.numel() and output.isfinite().all():
            yield function, tensors


@pytest.mark.parametrize("op", OPS)
def test_an_op_works_in_a_reference(op):
    function, tensors = next(calls(op))

    def spoilt(*tensors):
        first, *rest = pytree.tree_leaves(function(*tensors))
        return (first.float().abs() * -2 - 1).to(first.dtype), *rest

    assert_matches(function, function, *tensors)
    with pytest.raises(Mismatch):
        assert_matches(spoilt, function, *tensors)
