"""How PyTorch spells each op. Cases use its names, so most need only their module."""

from ulpfuzz.strategies.case import Case

from ..base import keywords, unless

_IN_FUNCTIONAL = {"conv", "norm", "pool"}
_ALSO_IN_FUNCTIONAL = {"linear", "gelu", "relu", "softmax", "log_softmax"}

_INDEXED = {
    "index_put": "torch.index_put(input, (indices,), values, accumulate={accumulate!r})",
    "index_add": "torch.index_add(input, {dim!r}, index, source, alpha={alpha!r})",
    "scatter_add": "torch.scatter_add(input, {dim!r}, index, src)",
}

ONEDNN_DENSE = {
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose2d",
    "matmul",
    "linear",
    "addmm",
    "gelu",
}
"""The ops that may reach oneDNN from ordinary tensors."""

ONEDNN_OPAQUE = {
    **dict.fromkeys(("conv1d", "conv2d", "conv3d", "conv_transpose2d"), ("input",)),
    **dict.fromkeys(("batch_norm", "avg_pool2d", "max_pool2d", "linear"), ("input",)),
    **dict.fromkeys(("relu", "gelu", "sigmoid", "tanh", "softmax"), ("input",)),
    **dict.fromkeys(("add", "mul"), ("input", "other")),
}
"""The ops that take tensors in oneDNN's own format, and which inputs."""

NNPACK_OPS = {"conv1d", "conv2d"}
VENDOR_OPS = {"conv1d", "conv2d", "conv3d", "conv_transpose2d", "batch_norm"}
"""The ops that cuDNN and MIOpen may compute."""


def call(case: Case, operands: dict[str, str], spelt_out: tuple[str, ...] = ()) -> str:
    """The call, with each input as in `operands`. Only `spelt_out` parameters show a default."""
    if case.op in _INDEXED:
        return _INDEXED[case.op].format(**case.params)
    functional = case.spec.family in _IN_FUNCTIONAL or case.op in _ALSO_IN_FUNCTIONAL
    # Optional inputs go by keyword, except the running statistics, which have no default.
    by_keyword = [name for name in case.spec.optional if name in ("weight", "bias")]
    passed = [operands.get(name, "None") for name in case.spec.inputs if name not in by_keyword]
    passed += [f"{name}={operands[name]}" for name in by_keyword if name in operands]
    if "keepdim" in case.changed_params or "correction" in case.changed_params:
        spelt_out = ("dim",)
    params = {name: case.arguments[name] for name in spelt_out} | case.changed_params
    return f"{'F' if functional else 'torch'}.{case.op}({', '.join(passed + keywords(params))})"


def opaque_call(case: Case) -> str:
    """The call with oneDNN tensors, which leave PyTorch no other kernel."""
    unless(case.op in ONEDNN_OPAQUE, "no kernel for oneDNN tensors")
    converted = ONEDNN_OPAQUE[case.op]
    tensors = [case.inputs[name] for name in converted]
    unless(case.inputs["input"].dtype in ("float32", "bfloat16", "float16"), "no such oneDNN dtype")
    unless(all(t.shape and t.size for t in case.inputs.values()), "oneDNN tensors need elements")
    unless(len(tensors[0].shape) <= 5, "oneDNN tensors have at most 5 axes")
    unless(len({(t.shape, t.dtype) for t in tensors}) == 1, "oneDNN tensors do not broadcast")
    if case.spec.family in ("conv", "pool"):
        rank = len(case.arguments["stride"]) + 2
        unless(len(tensors[0].shape) == rank, "oneDNN tensors need a batch axis")
    operands = {name: f"{name}.to_mkldnn()" if name in converted else name for name in case.inputs}
    # oneDNN's pooling gradient needs the stride.
    return call(case, operands, ("stride",) if case.spec.family == "pool" else ())


def nnpack_call(case: Case) -> str:
    params, weight = case.params, case.inputs["weight"]
    plain = max(params["dilation"]) == 1 and params["padding"] != "same"
    unless(plain and len(case.inputs["input"].shape) == len(weight.shape) == 4, "plain conv2d only")
    inside = all(p < k for p, k in zip(params["padding"], weight.shape[2:], strict=True))
    unless(inside and max(weight.shape[2:]) <= 16, "NNPACK needs padding < kernel <= 16")
    unless(case.inputs["input"].size, "NNPACK needs a batch")
    bias = "bias" if "bias" in case.inputs else "None"
    geometry = f"{list(params['padding'])}, {list(params['stride'])}"
    single = f"torch._nnpack_spatial_convolution(input, weight, {bias}, {geometry})"
    if (groups := params["groups"]) == 1:
        return single
    # NNPACK has no groups. PyTorch too gives it one at a time.
    chunks = ", ".join(f"{name}.chunk({groups}, {int(name == 'input')})" for name in case.inputs)
    return f"torch.cat([{single} for {', '.join(case.inputs)} in zip({chunks})], 1)"
