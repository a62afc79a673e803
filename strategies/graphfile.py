"""The graph in a case file."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from .errors import CaseError, require, shown
from .fields import read_field, read_object, within
from .graph import UNDECIDED_SHARE, Extent, Graph, Inputs, Interface, Node, Params, digest
from .graphnames import check_variables
from .ops.graph import graph_op
from .snippet import Snippet, read_results
from .tensorfile import read_tensor, write_tensor

_LISTS = ("gradients", "structured", "traits")


def written_params(params: Params) -> dict[str, Any]:
    return {k: str(v) if v in (math.inf, -math.inf) else v for k, v in params.items()}


def _names(found: Iterable[object], field: str) -> tuple[str, ...]:
    """They become variables of the programs that run the case."""
    for name in found:
        plain = isinstance(name, str) and name.isidentifier()
        require(plain, field, f"found {shown(name)}; expected a name of letters, digits and '_'")
    return tuple(map(str, found))


def _named_values(data: dict[str, Any], key: str) -> dict[str, str]:
    found = read_field(data, key, dict, {})
    return dict(zip(_names(found, key), _names(found.values(), key), strict=True))


def _read_node(found: object) -> Node:
    data = read_object(found, Node._fields)
    params = read_field(data, "params", dict, {})
    params = {k: tuple(v) if isinstance(v, list) else v for k, v in params.items()}
    params |= {name: float(value) for name, value in params.items() if value in ("inf", "-inf")}
    return Node(read_field(data, "op", str), _named_values(data, "inputs"), params)


def _read_extent(text: str) -> Extent:
    if not (found := re.fullmatch(r"(\d{1,9})|(?:([1-9]\d{0,8})\*)?(\w+)", text)):
        raise CaseError("shapes", f"found {shown(text)}; expected a size such as H, 2*H or 64")
    return Extent("", int(found[1])) if found[1] else Extent(found[3], int(found[2] or 1))


def read_shape(text: object) -> tuple[Extent, ...]:
    """Of text such as "B 2*H 64"."""
    if not isinstance(text, str):
        raise CaseError("shapes", f"found {shown(text)}; expected names such as 'B L D'")
    return tuple(map(_read_extent, text.replace(",", " ").split()))


def _shape_text(extents: Iterable[Extent]) -> str:
    return " ".join(
        f"{n}*{size}".removeprefix("1*").removesuffix("*") or "1" for size, n in extents
    )


def _read_interface(found: object, inputs: tuple[str, ...]) -> Interface:
    data = read_object(found, ("shapes", "params", *_LISTS, "undecided", "like_eager"))
    shapes, params = read_field(data, "shapes", dict), read_field(data, "params", dict, {})
    require(set(shapes) == set(inputs), "shapes", f"expected one for each of {', '.join(inputs)}")
    for name in _names(params, "params"):
        choices = read_field(params, name, list)
        plain = choices and not any(isinstance(choice, list | dict) for choice in choices)
        require(plain, f"params.{name}", "expected one or more numbers, flags or texts")
    share = data.get("undecided", UNDECIDED_SHARE)
    valid = type(share) in (int, float) and 0 <= share <= 1
    require(valid, "undecided", f"found {shown(share)}; expected a share from 0 to 1")
    gradients, structured, traits = (_names(read_field(data, k, list, []), k) for k in _LISTS)
    return Interface(
        {name: read_shape(shapes[name]) for name in inputs},
        {name: tuple(choices) for name, choices in params.items()},
        gradients,
        structured,
        traits,
        share,
        None if data.get("like_eager") is None else read_field(data, "like_eager", bool),
    )


def _read_snippet(found: object, inputs: tuple[str, ...]) -> Interface:
    data = read_object(found, ("lines", "complex", "results", "random", *_LISTS[:2]))
    named = {k: _names(read_field(data, k, list, []), k) for k in ("complex", *_LISTS[:2])}
    for key, names in named.items():
        require(set(names) <= set(inputs), key, f"expected some of {', '.join(inputs)}")
    lines, results = tuple(read_field(data, "lines", list)), read_results(data.get("results"))
    snippet = Snippet(lines, named["complex"], results, read_field(data, "random", bool, False))
    require(snippet.free_names, "lines", "expected them to read an input")
    return Interface(
        {}, {}, named["gradients"], named["structured"], like_eager=False, snippet=snippet
    )


def read_graph(found: object, tensors: Inputs, params: Params, folder: Path | None) -> Graph:
    """`tensors` and `params` are those of its case."""
    data = read_object(found, ("nodes", "outputs", "constants", "kernel", "pytorch"))
    inputs = _names([name for name in tensors if not name.startswith("grad_output_")], "inputs")
    nodes, constants = [], {}
    for position, entry in enumerate(read_field(data, "nodes", list)):
        with within(f"nodes[{position}]"):
            nodes.append(_read_node(entry))
    for name in _names(read_field(data, "constants", dict, {}), "constants"):
        with within(f"constants.{name}"):
            constants[name] = read_tensor(data["constants"][name], folder)
    graph = Graph(inputs, tuple(nodes), _named_values(data, "outputs"), constants)
    if "pytorch" in data:
        with within("pytorch"):
            graph = replace(graph, interface=_read_snippet(data["pytorch"], inputs))
        traced_on = digest((tensors[k] for k in inputs), graph_op("any", graph).read_params(params))
        return replace(graph, traced_on=traced_on)
    if "kernel" not in data:
        check_variables(graph)
        return graph
    with within("kernel"):
        interface = _read_interface(data["kernel"], inputs)
    defaults = {name: choices[0] for name, choices in interface.params.items()}
    traced_on = digest((tensors[name] for name in inputs), {**defaults, **params})
    return replace(graph, interface=interface, traced_on=traced_on)


def graph_text(graph: Graph, folder: Path | None) -> str:
    """With one line for each node."""
    nodes = (node._replace(params=written_params(node.params))._asdict() for node in graph.nodes)
    lines = [f"      {json.dumps({k: v for k, v in node.items() if v})}" for node in nodes]
    parts: dict[str, object] = {
        "outputs": graph.outputs,
        "constants": {k: write_tensor(t, folder) for k, t in graph.constants.items()},
    }
    if (interface := graph.interface) and (snippet := interface.snippet):
        own = {"gradients": interface.gradients, "structured": interface.structured}
        parts["pytorch"] = {k: v for k, v in (asdict(snippet) | own).items() if v}
    elif interface:
        shapes = {name: _shape_text(extents) for name, extents in interface.shapes.items()}
        parts["kernel"] = {k: v for k, v in vars(interface).items() if k != "snippet"} | {
            "shapes": shapes
        }
    entries = ['    "nodes": [\n' + ",\n".join(lines) + "\n    ]"]
    entries += [f'    "{key}": {json.dumps(part)}' for key, part in parts.items() if part]
    return "{\n" + ",\n".join(entries) + "\n  }"
