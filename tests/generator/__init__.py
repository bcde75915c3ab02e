"""Random well-typed Tile programs whose results are exact, with the arguments that `tilec check` runs them on."""

from .choices import Choices
from .kernels import Case, generate

__all__ = ["Case", "Choices", "generate"]
