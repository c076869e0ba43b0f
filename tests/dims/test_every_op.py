"""Each op's symbolic answer, at random sizes, must be what `infer` says of those sizes: shapes and refusals alike."""

import os
import random

import pytest

from anyshape_kernels.errors import Invalid
from anyshape_kernels.ops import OPS
from anyshape_kernels.program import Program
from anyshape_kernels.tracing import Described, infer
from tests.dims.texts import admits, value_of
from tests.ops.case import flatten, map_items
from tests.ops.table import ROWS
from tests.ops.table.rows import T

ROUNDS = int(os.environ.get("ANYSHAPE_TEST_ROUNDS", 1))
SIZES = (0, 0, 1, 1, 2, 3, 4, 6)
# Attributes in which any integer means a place or a number. Elsewhere a negative one is a sign, and no size.
SIGNED = {"starts", "ends", "diagonal", "start", "end", "step", "padding_idx"}
# Where a size decides the rank of the result, or meets a fraction, it cannot be symbolic.
NEEDS_A_NUMBER = {"squeeze": "depends on whether", "gather_nd": "depends on whether", "arange": "whole numbers"}


def answer(op, inputs, attrs, names=()):
    """The outputs under flat names and the constraints, or the refusal."""
    wiring = {name: x if isinstance(x, bool | int | float) else name for name, x in inputs.items()}
    tensors = {name: x for name, x in flatten(inputs).items() if isinstance(x, Described)}
    # Attributes may use the names that some input's shape has.
    tensors |= {f"holder of {name}": Described("bool", (name,)) for name in names}
    try:
        inference = infer(Program.of_op(op, wiring, attrs), tensors)
    except Invalid as refusal:
        return refusal
    return flatten(inference.outputs), inference.constraints


def valid_call(op, rng, number):
    row = ROWS[op.removesuffix("_grad")]
    forms = [form for form in row.forms if row.dtypes(form, gradient=op != row.op)]
    form = forms[number % len(forms)]
    dtype = rng.choice(row.dtypes(form, gradient=op != row.op))
    inputs, attrs = row.arguments(form, dtype, [rng.choice([1, 2, 3, 4]) for _ in form.size_names])
    inputs = map_items(lambda x: Described(x.dtype or dtype, x.shape) if isinstance(x, T) else x, inputs)
    if op != row.op:
        first = OPS[row.op].outputs[0]
        outputs = [x for name, x in answer(row.op, inputs, attrs)[0].items() if name.startswith(first.name)]
        inputs[f"{first.name}_grad"] = outputs if first.is_list else outputs[0]
    return inputs, attrs


def with_sizes(op, inputs, attrs, change):
    """The call with `change(size, attribute or None)` for every size in it."""

    def tensor(x):
        return Described(x.dtype, tuple(change(size, None) for size in x.shape)) if isinstance(x, Described) else x

    def attribute(name, x):
        if isinstance(x, list | tuple):
            return [attribute(name, item) for item in x]
        return change(x, name) if type(x) in (int, str) and OPS[op].takes_dims(name) else x

    return map_items(tensor, inputs), {name: attribute(name, x) for name, x in attrs.items()}


def with_names(op, inputs, attrs, rng):
    """The call with names for most sizes, some of them shared, and the values of the names that make it valid."""
    valid = {}

    def named(size, attribute):
        offset = 5 if attribute in SIGNED else 0
        if type(size) is not int or not 0 <= size + offset < 100 or rng.random() < 0.25:
            return size
        # The number of results cannot be symbolic.
        if attribute == "num_or_sections" and type(attrs[attribute]) is int:
            return size
        equal = [name for name, value in valid.items() if value == size + offset]
        name = rng.choice(equal) if equal and rng.random() < 0.4 else f"N{len(valid)}"
        valid[name] = size + offset
        return f"{name} - {offset}" if offset else name

    return *with_sizes(op, inputs, attrs, named), valid


def bindings(valid, rng):
    """The valid sizes; then equal sizes changed together, which often stays valid, and single ones changed."""
    yield valid
    for _ in range(20):
        together = {size: rng.choice(SIZES) for size in valid.values() if rng.random() < 0.3}
        single = rng.sample(list(valid), min(len(valid), rng.choice([0, 1, 1, 2])))
        yield {name: rng.choice(SIZES) if name in single else together.get(size, size) for name, size in valid.items()}


@pytest.mark.parametrize("op", OPS)
def test_symbolic_answers_agree_with_concrete_ones(op):
    rng = random.Random(op)
    for number in range(ROUNDS * max(3, len(ROWS[op.removesuffix("_grad")].forms))):
        inputs, attrs, valid = with_names(op, *valid_call(op, rng, number), rng)
        symbolic = answer(op, inputs, attrs, valid)
        if isinstance(symbolic, Invalid):
            assert NEEDS_A_NUMBER[op.removesuffix("_grad")] in str(symbolic), (inputs, attrs, symbolic)
            continue
        outputs, constraints = symbolic
        for sizes in bindings(valid, rng):
            where = inputs, attrs, symbolic, sizes
            concrete = answer(op, *with_sizes(op, inputs, attrs, lambda size, _, at=sizes: bound(size, at)))
            assert admits(constraints, sizes) != isinstance(concrete, Invalid), (where, concrete)
            if not isinstance(concrete, Invalid):
                shapes = {name: (x.dtype, tuple(value_of(d, sizes) for d in x.shape)) for name, x in outputs.items()}
                assert (shapes, []) == concrete, where


def bound(size, sizes):
    return value_of(size, sizes) if isinstance(size, str) and size[1:2].isdigit() else size
