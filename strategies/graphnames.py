"""The names that a graph's values may have. They become variables of the programs that run it."""

import keyword
import re
import unicodedata
from collections import Counter

from .errors import require, shown
from .graph import Graph

_TAKEN = (
    r"F|np|torch|jax|jnp|sparse|onnx|ort|array|model|options|session|graph|compiled|run|forward"
    r"|backward|out|guard_(array|tensor)|__.*|(op|step)_\d.*|grad_output.*|\w+_of_\d+"
)
"""What those programs call other things."""
_DERIVED = r"(?:grad|tangent)_(\w+)|(\w+)_(?:indices|values|starts|own)"
"""What they call the gradient of a value, and its parts."""


def check_variables(graph: Graph) -> None:
    names = *graph.inputs, *graph.constants, *graph.outputs
    counts = Counter(unicodedata.normalize("NFKC", name) for name in names)  # As Python reads them.
    for name, count in counts.items():
        derived = re.fullmatch(_DERIVED, name)
        taken = keyword.iskeyword(name) or re.fullmatch(_TAKEN, name) or count > 1
        taken = taken or bool(derived and (derived[1] or derived[2]) in counts)
        problem = f"the name {shown(name)} means something else in a program; choose another"
        require(not taken, "", problem)
