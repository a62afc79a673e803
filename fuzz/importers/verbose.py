"""oneDNN's verbose log, from version 1.0 on."""

import re
from collections.abc import Iterator

from . import onednn
from .memory import Memory
from .problems import Reading, Unrepresentable, Words, insist

START = re.compile(r"(?:onednn|dnnl|mkldnn)_verbose,(?!\s)")
TEMPLATE: Words = (
    *("operation", "engine", "primitive", "implementation", "prop_kind", "memory_descriptors"),
    *("attributes", "auxiliary", "problem_desc", "exec_time"),
)
"""The fields of a line, until the log's own header says otherwise."""
NEW_WORD = re.compile(r"(diff_)?(src|wei|bia|dst|data|diff|ws)[_:]|attr-|(alpha|beta|axis):")
"""What follows a space inside a field."""
MORE_SIZES = re.compile(r"(?=.*\d)[\dx:_mbgcioksdphw]+")
"""The rest of a descriptor that was wrapped."""
TIMED = re.compile(r",[\d.e+-]*\s*$")

_NEEDED = (
    "primitive",
    "prop_kind",
    "memory_descriptors",
    "attributes",
    "auxiliary",
    "problem_desc",
)
_OPERATION = re.compile(r"(exec|create(_nested)?)(:start|:\w*cache\w*|:from_blob)?")
_INFORMATION = re.compile(r"(debug)?info|error|warn(ing)?|common|\w+:(dispatch|check)")
_PYTORCH_EPS = 1e-5
_BOOKKEEPING = ("reorder", "sum")
"""Primitives that a framework runs around the real ones."""
_DRIVERS = {
    "convolution": "conv",
    "deconvolution": "deconv",
    "batch_normalization": "bnorm",
    "inner_product": "ip",
    "matmul": "matmul",
    "pooling": "pool",
    "eltwise": "eltwise",
    "softmax": "softmax",
    "binary": "binary",
}
_OLD_ATTRIBUTES = {"scratchpad_mode": "attr-scratchpad", "post_ops": "attr-post-ops"}
_OLD_TENSOR = re.compile(r"^(\w+?)_(b?f\d\w*|[su]\d+|undef):")
_ROLES = {"data": "src", "diff": "dst"}


def template_of(line: str) -> Words | None:
    """The names of the fields, if the line is the header that gives them."""
    names = line.partition("template:")[2].strip().split(",")
    return tuple(names[names.index("operation") :]) if set(TEMPLATE) <= set(names) else None


def is_untimed(line: str) -> bool:
    """Whether the line was printed before its call, and so ends with the problem's descriptor."""
    fields = line.split(",", 5)[:5]
    return any(field.endswith(":start") for field in fields) and not TIMED.search(line)


def fields_of(line: str, template: Words) -> Words | None:
    """The fields that describe the problem: none in a line of information, None if cut short."""
    fields = line.strip().split(",") + [""] * is_untimed(line)
    for position, field in enumerate(fields[:5]):
        if _OPERATION.fullmatch(field):
            named = dict(zip(template, fields[position:], strict=False))
            if "graph" in fields[:position]:
                return ("graph",) + ("",) * (len(_NEEDED) - 1)
            return tuple(named[name] for name in _NEEDED) if len(named) == len(template) else None
        if _INFORMATION.fullmatch(field):
            return ()
    return None


def _tensors(text: str) -> tuple[dict[str, Memory], dict[str, str]]:
    """Of words such as src:f32:a:blocked:abcd::f0. Also gives the option that a bias holds."""
    tensors: dict[str, Memory] = {}
    options = {}
    for word in text.split():
        # Older versions join the name and the data type, as in src_f32.
        parts = _OLD_TENSOR.sub(r"\1:\2:", word).split(":")
        insist(len(parts) >= 5, f"cannot read the tensor {word[:60]!r}")
        name, dtype, properties, kind, tag, *rest = parts
        role = _ROLES.get(name, name.removeprefix("diff_"))
        if name == "src" and role in tensors:
            role = "wei"
        if dtype == "undef" or role not in ("src", "wei", "bia", "dst"):
            continue
        insist(kind != "sparse", f"the sparse tensor {word[:60]!r} is not imported")
        if mask := re.search(r"_mask(\d+)", word):
            options["bia_mask"] = mask[1]
        memory = Memory(dtype, tag, rest[0] if rest and rest[0][:1].isdigit() else "")
        # "a" marks a format that oneDNN chose. Only a plain source then tells of the user's.
        chosen = "a" in properties and (role != "src" or memory.blocked)
        tensors.setdefault(role, Memory(dtype) if chosen or kind != "blocked" else memory)
    insist("src" in tensors or "dst" in tensors, "the line describes no source tensor")
    return tensors, options


def _attributes(text: str) -> Iterator[tuple[str, str]]:
    """Older versions end each with a semicolon, and quote a list."""
    for word in re.findall(r"(?:'[^']*'|[^\s;])+", text):
        name, _, value = word.partition(":")
        name = _OLD_ATTRIBUTES.get(name, name if name.startswith("attr-") else f"attr-{name}")
        yield name, value.strip("';") or "true"


def read(fields: Words | None) -> Iterator[Reading]:
    """The case for the result of `fields_of`."""
    if fields is None:
        raise Unrepresentable("the line is cut short, or is from a version before 1.0")
    kind, direction, memory, attributes, auxiliary, descriptor = fields
    if kind in _BOOKKEEPING:
        return
    insist(kind != "graph", "a graph partition cannot be imported")
    driver = _DRIVERS.get(kind.removesuffix("_v2"), "")
    insist(driver, f"the primitive {kind[:40]!r} is not one of {', '.join(_DRIVERS)}")
    tensors, options = _tensors(memory)
    options |= dict(word.partition(":")[::2] for word in auxiliary.split())
    options |= dict(_attributes(attributes), eps=str(_PYTORCH_EPS))
    backward = direction.startswith("backward")
    reading = onednn.read(onednn.Primitive(driver, descriptor.strip(), tensors, backward, options))
    if driver == "bnorm":
        reading = reading.noting(f"the log records no epsilon, and the case has {_PYTORCH_EPS}")
    yield reading
