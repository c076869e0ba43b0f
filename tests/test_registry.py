"""What every op gets from the registry: checked names and attributes, settled dtypes, and a gradient op."""

import math
from pathlib import Path

import numpy as np
import pytest

from anyshape_kernels.errors import Invalid
from anyshape_kernels.ops import OPS, manual
from anyshape_kernels.program import Call, Program
from anyshape_kernels.tensor import Spec, Tensor
from anyshape_kernels.tracing import trace
from anyshape_kernels.untyped import Untyped

MATRIX = Spec("float32", (2, 3))


def vector(dtype):
    return Spec(dtype, (3,))


def untyped(*values):
    return Untyped(values, (len(values),))


def outputs(op, inputs, **attrs):
    """The specs of an op's outputs. An input is a Spec, Untyped data or a bare number."""
    tensors = {name: given for name, given in inputs.items() if isinstance(given, Spec | Untyped)}
    traced = trace(Program.of_op(op, inputs | {name: name for name in tensors}, attrs), tensors)
    return {name: Spec(value.dtype, value.shape) for name, value in traced.outputs.items()}


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "field", "message"),
    [
        ("sum", {"x": MATRIX}, {"keepdims": True}, "attrs.keepdims", "did you mean 'keepdim'"),
        ("linear", {"x": MATRIX, "weights": MATRIX}, {}, "inputs.weights", "did you mean 'weight'"),
        ("add", {"x": MATRIX}, {}, "inputs.y", "the input y is missing"),
        ("reshape", {"x": MATRIX}, {}, "attrs.shape", "the attribute shape is missing"),
        ("concat", {"x": MATRIX}, {}, "inputs.x", "a list of at least one tensor"),
        ("sum", {"x": MATRIX}, {"axis": 1.0}, "attrs.axis", r"must be int \| int\[\] \| null, but is 1.0"),
        ("sum", {"x": MATRIX}, {"axis": True}, "attrs.axis", "but is True"),
        ("sum", {"x": MATRIX}, {"axis": [[0]]}, "attrs.axis", r"but is \[\[0\]\]"),
        ("sum", {"x": MATRIX}, {"keepdim": 1}, "attrs.keepdim", "must be bool"),
        ("sum", {"x": MATRIX}, {"dtype": "float31"}, "attrs.dtype", "but is 'float31'"),
        ("sum", {"x": MATRIX}, {"axis": 2}, "attrs.axis", r"axis 2 is outside \[-2, 1\]"),
        ("tril", {"x": MATRIX}, {"diagonal": 2**63}, "attrs.diagonal", "outside int64"),
        ("reshape", {"x": MATRIX}, {"shape": [1] * 33}, "attrs.shape", "may have 32 items, but has 33"),
        ("split", {"x": Spec("bool", (0,))}, {"num_or_sections": 2**40}, "attrs.num_or_sections", "1 to 65536 parts"),
        ("relu", {"x": vector("int32")}, {}, "inputs.x", "x cannot be int32"),
        ("gather", {"x": MATRIX, "index": untyped(True)}, {}, "inputs.index", "index cannot be bool"),
        ("add", {"x": vector("int32"), "y": Spec("int64", ())}, {}, "inputs.y", "are int32 and int64"),
        ("matmul", {"x": vector("float32"), "y": vector("float64")}, {}, "inputs.y", "are float32 and float64"),
        ("add", {"x": vector("uint8"), "y": 300}, {}, None, "the number 300 does not fit uint8"),
        ("add", {"x": vector("int8"), "y": 1}, {"alpha": 0.5}, None, "the number 0.5 does not fit int8"),
        ("exp_grad", {"x": vector("int32"), "out_grad": vector("float32")}, {}, "inputs.x", "x cannot be int32"),
        ("exp_grad", {"x": MATRIX, "out_grad": vector("float32")}, {}, None, r"the output's shape \[2, 3\]"),
        ("exp_grad", {"x": vector("float32"), "out_grad": vector("float64")}, {}, "inputs.out_grad", "be float32"),
        ("cast_grad", {"x": MATRIX, "out_grad": MATRIX}, {"dtype": "int8"}, None, "only floats have gradients"),
    ],
)
def test_a_refusal_names_its_cause(op, inputs, attrs, field, message):
    with pytest.raises(Invalid, match=message) as caught:
        outputs(op, inputs, **attrs)
    assert caught.value.field == field


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "dtype"),
    [
        ("add", {"x": vector("float16"), "y": vector("bfloat16")}, {}, "float32"),
        ("add", {"x": vector("float16"), "y": vector("float64")}, {}, "float64"),
        ("add", {"x": 0.5, "y": vector("bfloat16")}, {}, "bfloat16"),
        ("add", {"x": vector("int8"), "y": 2}, {}, "int8"),
        ("add", {"x": vector("int8"), "y": 2.0}, {}, "float32"),
        ("add", {"x": vector("bool"), "y": 2}, {}, "int64"),
        ("add", {"x": vector("bool"), "y": True}, {}, "bool"),
        ("add", {"x": untyped(1, 2), "y": untyped(1, 2)}, {}, "int64"),
        ("add", {"x": untyped(1, 2), "y": 0.5}, {}, "float32"),
        ("add", {"x": Spec("int8", (1,)), "y": untyped()}, {}, "int8"),
        ("divide", {"x": vector("uint8"), "y": 256}, {}, "float32"),
        ("divide", {"x": vector("uint8"), "y": 2}, {"rounding_mode": "floor"}, "uint8"),
        ("matmul", {"x": untyped(1, 2, 3), "y": vector("float64")}, {}, "float64"),
        ("softmax", {"x": untyped(1, 2)}, {}, "float32"),
        ("gather", {"x": vector("float16"), "index": untyped(1.0)}, {}, "float16"),
        ("cross_entropy", {"x": Spec("float16", (0, 3)), "label": untyped()}, {}, "float16"),
        ("clip", {"x": vector("int32")}, {"max": 2}, "int32"),
        ("clip", {"x": vector("int32")}, {"max": "Infinity"}, "float32"),
        ("scale", {"x": vector("int32")}, {"scale": 2.0}, "int32"),
        ("scale", {"x": vector("int32")}, {"scale": 0.5}, "float32"),
    ],
)
def test_the_result_dtype(op, inputs, attrs, dtype):
    assert outputs(op, inputs, **attrs)["out"].dtype == dtype


def test_untyped_data_has_a_gradient_and_a_bare_number_has_none():
    inputs = {"x": untyped(1, 2, 3), "y": 2, "out_grad": vector("float64")}
    assert outputs("multiply_grad", inputs) == {"x_grad": vector("float64")}


def run_graph(engine, x, *calls):
    names = tuple(call.name for call in calls)
    results = engine.execute(Program(calls, names), {"x": Tensor.from_numpy(np.array(x, np.float32))})
    return {name: tensor.numpy().tolist() for name, tensor in results.items()}


def test_each_input_has_its_own_gradient_even_if_one_tensor_is_passed_twice(engine):
    got = run_graph(engine, [2, 3], Call("g", "multiply_grad", {"x": "x", "y": "x", "out_grad": "x"}, {}))
    assert got == {"g.x_grad": [4, 9], "g.y_grad": [4, 9]}


def test_a_gradient_op_does_not_follow_one_input_into_another(engine):
    inner = Call("g", "multiply_grad", {"x": "x", "y": "x", "out_grad": "x"}, {})
    outer = Call("h", "multiply_grad", {"x": "x", "y": "g.y_grad", "out_grad": "x"}, {})
    assert run_graph(engine, [2, 3], inner, outer)["h.x_grad"] == [8, 27]


def test_the_two_zeros_are_different_constants(engine):
    calls = [Call(name, "divide", {"x": "x", "y": zero}, {}) for name, zero in (("up", 0.0), ("down", -0.0))]
    assert run_graph(engine, [1, 2], *calls) == {"up": [math.inf] * 2, "down": [-math.inf] * 2}


def test_only_sizes_may_be_dimension_expressions():
    assert OPS["reshape_grad"].takes_dims("shape")
    assert OPS["arange"].takes_dims("end")
    assert not OPS["sum"].takes_dims("axis")
    assert not OPS["sum"].takes_dims("dtype")


def test_the_reference_page_is_current():
    page = (Path(__file__).parents[1] / "docs" / "ops.md").read_text()
    assert page == manual.page(), "run: python -m anyshape_kernels.ops.manual > docs/ops.md"
