"""A fused graph gives what its nodes give one at a time. `ANYSHAPE_TEST_ROUNDS=50` tries 50 times as many graphs."""

import os
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pytest

from anyshape_kernels.dtypes import FLOATS, FROM_NUMPY, NUMPY
from anyshape_kernels.errors import Invalid, InvalidData
from anyshape_kernels.ops import OPS
from anyshape_kernels.program import Program
from anyshape_kernels.tracing import infer
from tests.compiler.graphs import tensors
from tests.dims.texts import admits, value_of
from tests.graphs.random_graphs import INDEX_INPUTS, Builder
from tests.ops.case import Case, flatten, is_float, map_items, widen
from tests.ops.judge import TOLERANCE, assert_close

ROUNDS = int(os.environ.get("ANYSHAPE_TEST_ROUNDS", 1))


def with_numbers(call, sizes):
    def number(x):
        return [number(item) for item in x] if isinstance(x, list) else value_of(x, sizes)

    return replace(call, attrs={k: number(x) if OPS[call.op].takes_dims(k) else x for k, x in call.attrs.items()})


def result_name(call, output):
    return f"{call.name}.{output}" if len(OPS[call.op].outputs) > 1 else call.name + output.removeprefix("out")


def node_by_node(engine, calls, arrays, loss, wrt):
    """Every value, and the gradients of `loss` from `<op>_grad` applied backwards."""
    values, cases = dict(arrays), []
    for call in calls:
        case = Case(call.op, map_items(lambda x: values.get(x, x), call.inputs), call.attrs)
        outputs = case.run(engine)
        values.update({result_name(call, output): x for output, x in outputs.items()})
        cases.append((call, case, [output for output, x in outputs.items() if is_float(x)]))

    terms = defaultdict(list, {loss: [1.0]})

    def gradient(name):
        return np.asarray(sum(terms.get(name, []), np.zeros(values[name].shape))).astype(values[name].dtype)

    for call, case, outputs in reversed(cases):
        if f"{call.op}_grad" in OPS and any(result_name(call, output) in terms for output in outputs):
            seeds = {output: gradient(result_name(call, output)) for output in outputs}
            for name, term in case.gradient(seeds).run(engine).items():
                terms[flatten(call.inputs)[name.replace("_grad", "")]].append(term.astype(np.float64))
    return values | {f"gradient.{k}": gradient(name) for k, name in enumerate(wrt)}


def random_arrays(inputs, sizes, rng):
    arrays = {}
    for name, (dtype, dims) in inputs.items():
        shape = [value_of(dim, sizes) for dim in dims]
        limit = sizes[name[-1]] or 1 if name in INDEX_INPUTS else None
        arrays[name] = np.asarray(rng.integers(-limit, limit, shape) if limit else rng.normal(size=shape), NUMPY[dtype])
    return arrays


def nudged(arrays, precision, rng):
    def nudge(x):
        return np.asarray(widen(x) * rng.uniform(1 - precision, 1 + precision, x.shape), x.dtype)

    return {name: nudge(x) if is_float(x) else x for name, x in arrays.items()}


def largest(x, origin=0.0):
    with np.errstate(invalid="ignore"):
        distance = np.abs(np.asarray(x, np.float64) - np.asarray(origin, np.float64))
    return np.max(distance, initial=0, where=np.isfinite(distance))


@pytest.mark.parametrize("seed", range(6 * ROUNDS))
def test_a_fused_graph_and_its_gradients_agree_with_its_nodes(engine, seed):
    builder, rng = Builder(seed), np.random.default_rng(seed)
    builder.grow(builder.rng.randint(5, 12))
    floats = [name for name, value in builder.values.items() if value.dtype in FLOATS]
    outputs = list(dict.fromkeys([floats[-1], builder.pick(), builder.rng.choice(list(builder.values))]))
    loss = builder.loss([floats[-1], builder.pick()])
    forward, wrt = list(builder.calls), [*floats[:4], builder.rng.choice(floats)]
    gradients = builder.add("grad", {"of": loss, "wrt": wrt})
    program = builder.program([*outputs, loss, gradients] if seed % 3 else outputs)
    constraints = infer(program, builder.inputs).constraints
    precision = max(TOLERANCE[builder.values[name].dtype] for name in floats)

    for turn, choices in enumerate([(2, 3, 5), (3, 7, 17, 35), (2, 6, 16, 19), (1, 1, 2, 9), (0, 2, 3)]):
        sizes = {name: int(rng.choice(choices)) for name in "ABC"}
        arrays = random_arrays(builder.inputs, sizes, rng)
        if not admits(constraints, sizes):
            with pytest.raises(Invalid):
                engine.execute(program, tensors(**arrays))
            continue
        calls = [with_numbers(call, sizes) for call in forward]
        try:
            expected = node_by_node(engine, calls, arrays, loss, wrt)
        except InvalidData:
            # Indices made for one axis were taken along a shorter one.
            continue
        # Declared names make the plan symbolic. The first turn has numbers in their place.
        fixed = Program(tuple(with_numbers(call, sizes) for call in program.calls), program.outputs)
        fused = flatten(engine.execute(program if turn else fixed, tensors(**arrays)))
        # Roundings may go either way, and a graph may magnify them. How much is seen by nudging its inputs.
        nearby = [node_by_node(engine, calls, nudged(arrays, precision, rng), loss, wrt) for _ in range(2)]
        for name, tensor in fused.items():
            key = name.replace(f"{gradients}.", "gradient.")
            want = expected[key]
            assert tensor.dtype == FROM_NUMPY[want.dtype]
            slack = 2 * precision * largest(want) + max(largest(other[key], want) for other in nearby)
            assert_close(tensor.numpy(), want, f"{name} at {sizes}", slack)
