"""Every template compiles to a cubin for sm_80 and sm_90, and its PTX has the instructions that make it fast."""

import re

import numpy as np
import pytest

from anyshape_kernels.cuda.compile import to_cubin, to_ptx
from anyshape_kernels.dtypes import ALL, FLOATS, HALVES, INTEGERS
from anyshape_kernels.runtime.cache import run_module
from anyshape_kernels.tensor import Tensor
from tests.cuda.templates import GRADIENTS, MIXED_PRODUCT, POINTWISE, VALUES, normal

pytest.importorskip("numba_cuda")

CAPABILITIES = (8, 0), (9, 0)
ON_NUMBERS = "add(x,x) sub(x,y) mul(x,y) neg(x) abs_(x) pow_(x,y) fma(x,y,y)"
ON_FLOATS = (
    "div(x,y) fmod(x,y) copysign(x,y) floor(x) ceil(x) rint(x) trunc(x) sqrt(x) rsqrt(x) "
    "exp(x) expm1(x) log(x) log1p(x)"
)
ON_BITS = "and_(x,y) or_(x,y) xor(x,y) not_(x)"
ON_ALL = "maximum(x,y) minimum(x,y) eq(x,y) ne(x,y) lt(x,y) select(le(x,y),x,y)"


def compiled(source):
    """The PTX for each capability. Each must also assemble."""
    kernel = run_module("kernel_under_test", source, "<kernel>").kernel
    for capability in CAPABILITIES:
        ptx = to_ptx(kernel, capability)
        assert ".target sm_{}{}".format(*capability) in ptx
        assert to_cubin(ptx, capability).startswith(b"\x7fELF")
        assert ("griddepcontrol.wait" in ptx) == (capability >= (9, 0))
        yield ptx


def kernels_of(engine, program, tensors):
    sources = {kernel["source"] for kernel in engine.explain(program, tensors)["kernels"]}
    return [ptx for source in sorted(sources) if "cublas" not in source for ptx in compiled(source)]


def assert_in_registers(ptx):
    assert not re.search(r"\b(ld\.local|st\.local|call)\b", ptx)


@pytest.mark.parametrize("name", VALUES)
def test_each_template(fake_engine, name):
    for ptx in kernels_of(fake_engine, VALUES[name].program, VALUES[name].tensors):
        assert_in_registers(ptx)
        if name in POINTWISE:
            assert "ld.global.v4" in ptx and ".f64" not in ptx and "bar.sync" not in ptx
            assert "st.global.v4" in ptx or name == "bool"
        if name in ("rows", "columns", "split sum", "few rows"):
            assert "ld.global.v4" in ptx and "shfl.sync" in ptx and "atom." not in ptx


def test_the_gradient_of_attention(fake_engine):
    case = GRADIENTS["attention"]
    case = case.gradient(case.random_cotangents(np.random.default_rng(0)))
    for ptx in kernels_of(fake_engine, case.program, case.tensors):
        assert_in_registers(ptx)
        assert "atom." not in ptx


def test_half_weights_are_read_in_place(fake_engine):
    tensors = {"x": Tensor.from_numpy(normal(20, 30)), "w": Tensor.from_numpy(normal(30, 40, dtype="float16"))}
    kernels = kernels_of(fake_engine, MIXED_PRODUCT, tensors)
    assert len(kernels) == len(CAPABILITIES)
    assert all("cvt.f32.f16" in ptx and "fma.rn.f32" in ptx for ptx in kernels)


def scalar_kernel(dtype, formulas):
    lines = [f'{name} = load(frame + {i}, 0, "{dtype}", 1, 1)' for name, i in (("x", 0), ("y", 8))]
    lines += [f"store(frame + {16 + 8 * i}, 0, {formula}, 1)" for i, formula in enumerate(formulas)]
    return (
        "from anyshape_kernels.cuda.lanes import *\ndef kernel(frame):\n    wait_for_earlier()\n    "
        + "\n    ".join(lines)
    )


@pytest.mark.parametrize("dtype", ALL)
def test_every_scalar_function_and_cast(dtype):
    if dtype in FLOATS:
        formulas = "" if dtype in HALVES else f"{ON_ALL} {ON_NUMBERS} {ON_FLOATS} log2(x) tanh(x) erf(x) sin(x) cos(x)"
    else:
        formulas = f"{ON_ALL} {ON_BITS}" + f" {ON_NUMBERS} quot(x,y) rem(x,y) shl(x,y) shr(x,y)" * (dtype in INTEGERS)
    assert list(compiled(scalar_kernel(dtype, formulas.split() + [f'cast(x, "{other}")' for other in ALL])))


def test_float32_is_never_widened_and_products_are_never_fused():
    for ptx in compiled(scalar_kernel("float32", f"{ON_ALL} {ON_NUMBERS} {ON_FLOATS} log2(x) tanh(x) erf(x)".split())):
        assert ".f64" not in ptx
    for ptx in compiled(scalar_kernel("float32", ["sub(mul(x,y),y)"])):
        assert "mul.rn.f32" in ptx and "fma" not in ptx
