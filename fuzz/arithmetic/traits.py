"""What a backend may declare of itself, and the further switches of the error model."""

FLUSHES = "flush_subnormals"
OTHER_CONVENTIONS = "other_conventions"
"""It need not give the number that PyTorch documents where the formula gives NaN."""
BATCH_INVARIANT = "batch_invariant"
TENSOR_CORES = "tensor_cores"
"""Products are added with truncation, and those of float8 in 14 bits."""
FAST_MATH = "fast_math"
SATURATES = "saturates"
"""An unsigned integer that overflows need not wrap."""
TRAITS = (
    *(FLUSHES, "tf32", "fast_conv", "approximate_division", TENSOR_CORES, FAST_MATH),
    *(SATURATES, OTHER_CONVENTIONS, BATCH_INVARIANT),
)

OWN_KERNEL = "own_kernel"
"""Of every kernel that is judged against a traced reference."""
OF_FLOAT8 = "of_float8"
"""Of a case that has such inputs."""
KEEPS_TAILS = "keeps_tails"
"""A small result keeps half of its bits, even where the textbook formula cancels."""
ANY_FORM = "any_form"
"""A share may be as far off as its textbook formula allows, however far that is."""
UNROUNDED = "unrounded"
"""A graph may go on with a wider value than the one that it returns."""
TYPICAL = "typical"
"""The radius is a standard deviation, and no bound."""
SYSTEMATIC = "systematic"
"""Beside `TYPICAL`: only of the errors that may all point one way."""
STACKED = "stacked"
"""Leaves out the allowance that follows from the largest value of all, which is another case's."""
