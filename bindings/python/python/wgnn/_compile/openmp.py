"""Finds torch's threads, on which the passes compute."""

import ctypes

import torch

# The lookup reaches the libraries that torch links, except on Windows.
_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_ADDRESS = ctypes.cast(_parallel, ctypes.c_void_p).value if _parallel else None


def torch_threads() -> tuple[int | None, int]:
    """Returns the address of the function that starts a parallel region, if torch has OpenMP, and the thread count."""
    return _ADDRESS, torch.get_num_threads()
