"""Float matrix products by cuBLAS."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from anyshape_kernels.compiler.loops import View
from anyshape_kernels.compiler.strides import reshaped, same
from anyshape_kernels.cuda.step import Address, Step, start_of
from anyshape_kernels.dims import Dim, product
from anyshape_kernels.dtypes import FLOATS, DType, widened

# cuBLAS takes sizes as 32-bit integers. Whole matrices are held to that as well, as its kernels index within them.
LIMIT = 1 << 31
DATA_TYPES = {"float16": "CUDA_R_16F", "bfloat16": "CUDA_R_16BF", "float32": "CUDA_R_32F", "float64": "CUDA_R_64F"}


@dataclass(frozen=True)
class Gemm(Step):
    """Its words: m, n, k and the batch count, then for A, B and C the address, transpose flag, ld and batch stride."""

    dtype: DType = "float32"
    result: DType = "float32"


def as_column_major(view: View) -> list[Dim | Address] | None:
    """The words under which cuBLAS sees the transpose of `view`, if it can."""
    *batch, rows, columns = view.shape
    *_, down, across = view.access.strides
    flat = reshaped(view.access, view.shape, (product(batch), rows, columns))
    if flat is None or flat.strides[0] < 0:
        return None
    for flag, (lines, between, length, along) in enumerate(
        [(rows, down, columns, across), (columns, across, rows, down)]
    ):
        leading: Dim = length if same(lines, 1) else between
        if (same(length, 1) or same(along, 1)) and leading >= length and lines * leading < LIMIT:
            return [start_of(view), flag, leading, flat.strides[0]]
    return None


def gemm_step(a: View, b: View, result: View) -> Gemm | None:
    """None where cuBLAS cannot read these operands in place."""
    dtype = a.buffer.dtype
    *batch, m, n = result.shape
    if dtype not in FLOATS or b.buffer.dtype != dtype or result.buffer.dtype not in (dtype, widened(dtype)):
        return None
    # Row-major a @ b is column-major b.T @ a.T, so the operands swap.
    first, second = as_column_major(b), as_column_major(a)
    if not (first and second and m * n < LIMIT and product(batch) < LIMIT):
        return None
    words = [n, m, a.shape[-1], product(batch), *first, *second, start_of(result), 0, n, m * n]
    source, work = f"# cublasGemmStridedBatchedEx on {dtype}\n", product(result.shape) * a.shape[-1]
    return Gemm(source, words, work=work, dtype=dtype, result=result.buffer.dtype)


class Blas:
    """A handle whose work goes to `stream`. The context must be current."""

    def __init__(self, stream: int):
        from nvmath import CudaDataType
        from nvmath.bindings import cublas

        self._cublas, self._handle = cublas, cublas.create()
        self._types = {dtype: CudaDataType[name] for dtype, name in DATA_TYPES.items()}
        cublas.set_stream(self._handle, stream)
        # Or it may round the parts of a sum to the result's dtype before adding them.
        cublas.set_math_mode(self._handle, cublas.Math.DISALLOW_REDUCED_PRECISION_REDUCTION)

    def gemm(self, step: Gemm, words: Sequence[int]) -> None:
        cublas, summed = self._cublas, widened(step.dtype)
        m, n, k, batches, a, a_flag, lda, a_stride, b, b_flag, ldb, b_stride, c, _, ldc, c_stride = words
        # Read before the call returns. The compute types without "FAST" never use TF32.
        alpha, beta = np.ones(1, summed), np.zeros(1, summed)
        compute = cublas.ComputeType.COMPUTE_64F if summed == "float64" else cublas.ComputeType.COMPUTE_32F
        cublas.gemm_strided_batched_ex(
            *(self._handle, cublas.Operation(a_flag), cublas.Operation(b_flag), m, n, k, alpha.ctypes.data),
            *(a, self._types[step.dtype], lda, a_stride),
            *(b, self._types[step.dtype], ldb, b_stride),
            *(beta.ctypes.data, c, self._types[step.result], ldc, c_stride),
            *(batches, compute, cublas.GemmAlgo.DEFAULT),
        )
