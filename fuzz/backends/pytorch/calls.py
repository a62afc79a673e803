"""How PyTorch spells each op. Cases use its names, so most need only their module."""

from ulpfuzz.strategies.case import Case

from ..base import filled, keywords, unless

_IN_FUNCTIONAL = {"activation", "attention", "conv", "loss", "norm", "pool", "resample"}
_MODULES = {
    **dict.fromkeys(("linear", "softmax", "log_softmax", "pad", "embedding", "embedding_bag"), "F"),
    **dict.fromkeys(("normalize", "cosine_similarity"), "F"),
    "sigmoid": "torch",
    "vector_norm": "torch.linalg",
}
_SPELT = {
    "index_put": "torch.index_put(input, (indices,), values, accumulate={accumulate})",
    "index_add": "torch.index_add(input, {dim}, index, source, alpha={alpha})",
    "scatter_add": "torch.scatter_add(input, {dim}, index, src)",
    "scatter": "torch.scatter(input, {dim}, index, src)",
    "scatter_reduce": (
        "torch.scatter_reduce(input, {dim}, index, src, {reduce}, include_self={include_self})"
    ),
    "gather": "torch.gather(input, {dim}, index)",
    "index_select": "torch.index_select(input, {dim}, index)",
}

CONVOLUTIONS = [f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)]
_POOLS = ("avg_pool2d", "avg_pool3d", "max_pool2d", "max_pool3d", "adaptive_avg_pool2d")

ONEDNN_DENSE = {
    *CONVOLUTIONS,
    "matmul",
    "linear",
    "addmm",
    "mm",
    "bmm",
    "baddbmm",
    "einsum",
    "gelu",
    "int_mm",
    "scaled_mm",
}
"""The ops that may reach oneDNN from ordinary tensors."""

ONEDNN_OPAQUE = {
    **dict.fromkeys((*CONVOLUTIONS, *_POOLS, "batch_norm", "linear", "prelu"), ("input",)),
    **dict.fromkeys(("relu", "gelu", "sigmoid", "tanh", "softmax"), ("input",)),
    **dict.fromkeys(("add", "mul"), ("input", "other")),
}
"""The ops that take tensors in oneDNN's own format, and which inputs."""

NNPACK_OPS = {"conv1d", "conv2d"}
MIOPEN_OPS = {*CONVOLUTIONS, "batch_norm", "instance_norm"}
CUDNN_OPS = {*MIOPEN_OPS, "grid_sample", "scaled_dot_product_attention"}


def call(case: Case, operands: dict[str, str], spelt_out: tuple[str, ...] = ()) -> str:
    """The call, with each input as in `operands`. Only `spelt_out` parameters show a default."""
    if case.op in _SPELT:
        return filled(_SPELT[case.op], case)
    if case.op == "to":
        # Its releases differ on whether e4m3fn saturates.
        stated = (None, False) if case.params["dtype"] == "float8_e5m2" else (None,)
        unless(case.params["saturate"] in stated, "PyTorch does not state that behaviour")
        return f"{operands['input']}.to(torch.{case.params['dtype']})"
    if "equation" in case.params:
        return f"torch.einsum({case.params['equation']!r}, {', '.join(operands.values())})"
    # Optional inputs go by keyword, except the running statistics, which have no default.
    by_keyword = [name for name in case.spec.optional if not name.startswith("running_")]
    passed = [operands.get(name, "None") for name in case.spec.inputs if name not in by_keyword]
    passed += [f"{name}={operands[name]}" for name in by_keyword if name in operands]
    if "keepdim" in case.changed_params or "correction" in case.changed_params:
        spelt_out = ("dim",)
    params = {name: case.arguments[name] for name in spelt_out} | case.changed_params
    if case.spec.family == "resample":  # It takes no list of one for several axes.
        params = {name: case.arguments[name] for name in params}
    module = _MODULES.get(case.op, "F" if case.spec.family in _IN_FUNCTIONAL else "torch")
    return f"{module}.{case.op}({', '.join(passed + keywords(params))})"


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
        rank = len(case.arguments.get("stride") or case.params["output_size"]) + 2
        unless(len(tensors[0].shape) == rank, "oneDNN tensors need a batch axis")
    operands = {name: f"{name}.to_mkldnn()" if name in converted else name for name in case.inputs}
    # oneDNN's pooling gradient needs the stride.
    return call(case, operands, ("stride",) if "kernel_size" in case.params else ())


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
