"""Tile kernels for PyTorch, CuPy, JAX and NumPy arrays.

gemm = tilec.load("gemm.tile").gemm
c = gemm(a, b)
"""

from . import _native
from .errors import Error
from .kernel import Kernel
from .program import LIBRARY, Program, library, load, loads
from .signature import Parameter

__all__ = ["LIBRARY", "Error", "Kernel", "Parameter", "Program", "library", "load", "loads"]
__version__ = _native.version()
