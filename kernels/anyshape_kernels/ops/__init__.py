"""Every op and gradient op, by name. Importing a family's module registers its ops."""

from anyshape_kernels.ops import (  # noqa: F401
    activations,
    binary,
    creation,
    indexing,
    layout,
    losses,
    norms,
    parts,
    products,
    reductions,
    sorting,
    unary,
)
from anyshape_kernels.ops.registry import OPS, Op

__all__ = ["OPS", "Op"]
