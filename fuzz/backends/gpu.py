"""What an exception means on a GPU, whichever framework passes it on."""

import re

_OUT_OF_MEMORY = re.compile(
    r"OutOfMemoryError|RESOURCE_EXHAUSTED|ResourceExhaustedError|[Oo]ut of memory|OUT_OF_MEMORY"
    r"|STATUS_ALLOC_FAILED|DEVICE_ALLOCATION_FAILED|miopenStatusAllocFailed"
    r"|Failed to allocate memory"
)
# PyTorch is also "unable to find an engine" when every launch has failed, so that is no refusal.
_REFUSAL = re.compile(
    r"CU(DNN|BLAS|SPARSE)_STATUS_NOT_SUPPORTED"
    r"|operation not supported when calling `cusparse"
    r"|miopenStatus(NotImplemented|UnsupportedOp)"
)
_DEVICE_ERROR = re.compile(
    r"(CUDA|HIP) (error|failure)|CUDA_ERROR_|cudaError|hipError|Triton Error \["
)


def is_out_of_memory(error: str) -> bool:
    return bool(_OUT_OF_MEMORY.search(error))


def is_refusal(error: str) -> bool:
    """Whether a GPU library says that it has no kernel for the case."""
    return bool(_REFUSAL.search(error))


def is_device_error(error: str) -> bool:
    """Such an error is no refusal, even if it names a sparse kernel or a layout."""
    return bool(_DEVICE_ERROR.search(error))
