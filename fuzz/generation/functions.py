"""The source of cases for any function of PyTorch. Each takes its turn, in each of its dtypes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from random import Random

from ulpfuzz.strategies.case import Case, snippet_case
from ulpfuzz.strategies.dtypes import DTYPES, FLOATS
from ulpfuzz.strategies.edits import with_gradients
from ulpfuzz.strategies.errors import CaseError
from ulpfuzz.strategies.functions import functions
from ulpfuzz.strategies.graph import Interface
from ulpfuzz.strategies.sample import Sample
from ulpfuzz.strategies.snippet import OUT, TRANSFORM, Snippet
from ulpfuzz.workers.pytorch import PyTorchWorkers

from .batch import Batch
from .factorisations import has_no_slope, lines_for
from .samples import Variation
from .stream import Cell, Stream

SAMPLES = 4
"""In each turn."""
_TRIES = 3
_COMPLEX_WEIGHTS = {"complex64": 3, "complex128": 1}
_CONSTANT_SHARE = 0.25


def _weight(dtype: str) -> float:
    return _COMPLEX_WEIGHTS.get(dtype) or DTYPES[dtype].weight


class Functions:
    def __init__(
        self,
        stream: Stream,
        menu: Mapping[str, Sequence[str]],
        pytorch: Callable[[], PyTorchWorkers],
        folds: bool = False,
    ) -> None:
        """If a backend `folds` constants, some inputs become constants."""
        self._stream, self._menu, self._pytorch, self._folds = stream, menu, pytorch, folds
        names = stream.order("functions").sample(list(menu), len(menu))
        self.cells: Sequence[Cell] = [(name, max(menu[name], key=_weight)) for name in names]
        self.refusal = ""
        """Why PyTorch has last refused a variation."""

    def samples(self, name: str, rng: Random, dtype: str = "") -> list[Sample]:
        """Raises `NoOpInfo`."""
        dtypes = self._menu[name]
        dtype = dtype or rng.choices(dtypes, [_weight(own) for own in dtypes])[0]
        return self._pytorch().samples(name, dtype, rng.getrandbits(31), SAMPLES)

    def batches(self, number: int) -> Iterator[Batch]:
        rng = self._stream.random("functions turn", number)
        name, dtype = self.cells[number % len(self.cells)]
        samples = self.samples(name, rng, dtype if number < len(self.cells) else "")
        for sample in (samples * SAMPLES)[:SAMPLES]:
            if case := self.case(name, sample, rng):
                yield Batch([case])

    def case(self, name: str, sample: Sample, rng: Random) -> Case | None:
        """PyTorch may refuse a variation. The last try is the sample as it is."""
        has_floats = not set(FLOATS).isdisjoint(functions()[name].dtypes)
        for tries in reversed(range(_TRIES + 1)):
            own = Variation(sample, has_floats, rng)
            lines = lines_for(name, sample.call, next(iter(sample.inputs)))
            if tries:
                for change in (own.arguments, own.sizes, own.values, own.dtypes, own.layouts):
                    change()
                if self._folds and own.free and rng.random() < _CONSTANT_SHARE:
                    folded, value = rng.choice(own.free), rng.choice((0, 1, 1, 2))
                    lines = f"{folded} = torch.full_like({folded}, {value})", *lines
                else:
                    own.form()
            snippet = Snippet(lines, sample.complex)
            interface = Interface(
                {}, {}, sample.gradients, own.structured, like_eager=False, snippet=snippet
            )
            try:
                case = snippet_case(name, interface, own.inputs, own.params, self._pytorch().trace)
            except CaseError as error:
                self.refusal = error.problem
                continue
            backward = rng.random() < 0.5 and not (case.params[OUT] or case.params[TRANSFORM])
            backward = backward and not has_no_slope(case)
            return with_gradients(case) if backward else case
        return None
