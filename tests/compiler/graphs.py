"""Short ways to write a graph and to run it on arrays."""

import numpy as np

from anyshape_kernels.program import Call, Program
from anyshape_kernels.tensor import Tensor


def node(name, op, attrs=None, **inputs):
    return Call(name, op, inputs, attrs or {})


def graph(*nodes, outputs=None, **declared):
    return Program(nodes, outputs or (nodes[-1].name,), {name: (None, shape) for name, shape in declared.items()})


def tensors(**arrays):
    return {name: Tensor.from_numpy(array) for name, array in arrays.items()}


def run(engine, program, **arrays):
    return {name: out.numpy() for name, out in engine.execute(program, tensors(**arrays)).items()}


def kernels(engine, program, **arrays):
    return engine.explain(program, tensors(**arrays))["kernels"]


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)
