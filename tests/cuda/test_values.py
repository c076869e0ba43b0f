"""Values against NumPy, on a card. Where there is none, test_simulator.py runs this file in the simulator."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anyshape_kernels import cuda
from anyshape_kernels.cuda.step import MOST_THREADS, WARP
from anyshape_kernels.dtypes import ALL, NUMPY
from anyshape_kernels.errors import Cancelled, InvalidData, TooLarge
from anyshape_kernels.program import Call, Program
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.tensor import Spec, Tensor
from tests.cuda.templates import GRADIENTS, LONG, MIXED_PRODUCT, VALUES, integers, normal
from tests.ops.case import run
from tests.ops.judge import assert_close, assert_gradients, assert_values
from tests.ops.table import ROWS, case_of

pytestmark = pytest.mark.skipif(bool(cuda.available()), reason=str(cuda.available()))


@pytest.fixture(scope="module")
def engine():
    engine = Engine("cuda")
    yield engine
    engine.close()


def tensors(**arrays):
    return {name: Tensor.from_numpy(array) for name, array in arrays.items()}


@pytest.mark.parametrize("name", VALUES)
def test_each_template(engine, name):
    assert_values(VALUES[name], VALUES[name].run(engine), long=name.startswith("split") and "argmax" not in name)


@pytest.mark.parametrize("name", GRADIENTS)
def test_each_gradient_routine(engine, name):
    case, rng = GRADIENTS[name], np.random.default_rng(0)
    cotangents = case.random_cotangents(rng)
    assert_gradients(case, cotangents, case.gradient(cotangents).run(engine), rng)


@pytest.mark.parametrize("op", ROWS)
def test_each_op_in_its_first_and_last_dtype(engine, op):
    """This reaches every scalar function, on integers and on floats with their extremes."""
    row, rng = ROWS[op], np.random.default_rng(0)
    form = row.forms[0]
    for dtype in (row.dtypes(form)[0], row.dtypes(form)[-1]):
        case = row.case(form, dtype, [5] * len(form.size_names), rng, extremes=True)
        assert_values(case, case.run(engine), dtype)


@pytest.mark.parametrize("source", ALL)
def test_casts_agree_with_the_cpu(engine, source):
    # Among them ties of the halves, which only digits beyond float32's break.
    whole = [0, 1, -1, 127, 128, -129, 300, 2**31, -(2**63), 2**63 - 1, 2**30 + 2**22 + 1, 2**62 + 2**54 + 1]
    real = [*whole, np.nan, np.inf, -np.inf, -0.0, -0.9, 1e-40, 6e-8, 65520, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40]
    calls = tuple(Call(dtype, "cast", {"x": "x"}, {"dtype": dtype}) for dtype in ALL)
    with np.errstate(over="ignore", invalid="ignore"):
        x = tensors(x=np.array(real if "float" in source else whole).astype(NUMPY[source]))
    got, want = (engine.execute(Program(calls, ALL), x, device) for device in ("cuda", "cpu"))
    for dtype in ALL:
        compared = np.float64 if "float" in dtype else dtype
        np.testing.assert_array_equal(*(each[dtype].numpy().astype(compared) for each in (got, want)), dtype)


def test_integer_edges(engine):
    x, y = np.array([[-128, -7, 7, 1, -1, 2, 3], [-1, 2, -2, -5, -5, -1, 7]], np.int8)
    assert run(engine, "floor_divide", {"x": x, "y": y}).tolist() == [-128, -4, -4, -1, 0, -2, 0]
    assert run(engine, "remainder", {"x": x, "y": y}).tolist() == [0, 1, -1, -4, -1, 0, 3]
    assert run(engine, "pow", {"x": x, "y": y}).tolist() == [0, 49, 0, 1, -1, 0, 3**7 % 256 - 256]


def test_random_streams_agree_with_the_cpu(engine):
    program = Program.of_op("uniform", {}, {"shape": [3, 7], "seed": 5})
    got, want = (engine.execute(program, {}, device)["out"].numpy() for device in ("cuda", "cpu"))
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("rows", [2, 11])
def test_half_weights_with_float32_activations(engine, rows):
    x, w = normal(rows, 13), normal(13, 10, dtype="bfloat16")
    assert_close(engine.execute(MIXED_PRODUCT, tensors(x=x, w=w))["out"].numpy(), x.astype(float) @ w.astype(float))


def test_one_plan_serves_growing_sizes(engine):
    for length in (5, 6, 7, 40, 41, LONG, LONG + 1, 6):
        case = case_of("sum", {"x": integers(2, length)}, axis=1)
        assert_values(case, case.run(engine))


BY_SHAPE = {
    "add": lambda x: case_of("add", {"x": x, "y": x[0].copy()}),
    "transpose": lambda x: case_of("transpose", {"x": x}, perm=[1, 0]),
    "flip": lambda x: case_of("flip", {"x": x}, axis=[1]),
    "tril": lambda x: case_of("tril", {"x": x}, diagonal=x.shape[1] // 2),
    "sum along": lambda x: case_of("sum", {"x": x}, axis=1),
    "sum down": lambda x: case_of("sum", {"x": x}, axis=0),
    "argmax": lambda x: case_of("argmax", {"x": x}, axis=1),
    "cumsum": lambda x: case_of("cumsum", {"x": x}, axis=1),
    "softmax along": lambda x: case_of("softmax", {"x": x}, axis=1),
    "softmax down": lambda x: case_of("softmax", {"x": x}, axis=0),
    "gather": lambda x: case_of("take_along_axis", {"x": x, "indices": integers(*x.shape, below=x.shape[1])}, axis=1),
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", BY_SHAPE)
def test_rows_that_end_anywhere_in_a_thread_a_warp_or_a_block(engine, name, dtype):
    rng = np.random.default_rng(0)
    for threads in (1, WARP, 3 * WARP, MOST_THREADS + WARP):
        lanes = threads * 32
        for columns in (lanes - 8 * rng.integers(4), lanes + 1, rng.integers(2, lanes)):
            case = BY_SHAPE[name](rng.integers(-8, 8, (rng.integers(2, 5), columns)).astype(NUMPY[dtype]))
            assert_values(case, case.run(engine), dtype)


def test_thin_products_join_what_follows_them(engine):
    calls = [Call(name, "matmul", {"x": "x", "y": f"{name}_weight"}, {"transpose_y": True}) for name in ("gate", "up")]
    program = Program((*calls, Call("out", "multiply", {"x": "gate", "y": "up"}, {})), ("out",))
    x, gate, up = normal(1, 37), normal(11, 37), normal(11, 37)
    given = tensors(x=x, gate_weight=gate, up_weight=up)
    assert len(engine.explain(program, given)["kernels"]) == 1
    assert_close(engine.execute(program, given)["out"].numpy(), (x.astype(float) @ gate.T) * (x.astype(float) @ up.T))


def test_a_product_that_is_wanted_whole_too_is_not_rounded(engine):
    calls = (
        Call("wide", "cast", {"x": "x"}, {"dtype": "float32"}),
        Call("whole", "matmul", {"x": "wide", "y": "wide"}, {}),
        Call("half", "cast", {"x": "whole"}, {"dtype": "float16"}),
    )
    x = normal(9, 9, dtype="float16")
    for outputs in (("whole", "half"), ("half",)):
        for result in engine.execute(Program(calls, outputs), tensors(x=x)).values():
            assert_close(result.numpy(), x.astype(float) @ x.astype(float))


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_a_product_is_summed_in_its_own_dtype_before_it_is_rounded(engine, dtype):
    calls = Call("whole", "matmul", {"x": "x", "y": "y"}, {}), Call("out", "cast", {"x": "whole"}, {"dtype": "float16"})
    x, y = np.tile(np.array([2**30 + 1, -(2**30)], dtype), (9, 1)), np.ones((2, 9), dtype)
    np.testing.assert_array_equal(engine.execute(Program(calls, ("out",)), tensors(x=x, y=y))["out"].numpy(), x @ y)


@pytest.mark.parametrize("bad", [9, -10, 2**63 - 1])
@pytest.mark.parametrize("name", ["gather rows", "gather lanes", "scatter rows", "scatter lanes", "gather_tree"])
def test_a_bad_index_is_refused_and_the_next_call_served(engine, name, bad):
    good = VALUES[name]
    key = [key for key, x in good.inputs.items() if x.dtype == np.int64][-1]
    indices = good.inputs[key].copy()
    indices.flat[-1] = bad
    with pytest.raises(InvalidData, match=rf"^{good.op}.*{bad}\b"):
        case_of(good.op, good.inputs | {key: indices}, **good.attrs).run(engine)
    assert_values(good, good.run(engine))


def test_the_first_step_to_fail_is_the_one_reported(engine):
    calls = (
        Call("rows", "gather", {"x": "x", "index": "i"}, {}),
        Call("order", "argsort", {"x": "rows"}, {}),
        Call("ratio", "remainder", {"x": "order", "y": "order"}, {}),
    )
    for index, node in ((7, "rows"), (1, "ratio")):
        with pytest.raises(InvalidData) as refusal:
            engine.execute(Program(calls, ("ratio",)), tensors(x=normal(2, 5), i=np.array([0, index])))
        assert refusal.value.node == node


def test_a_stopped_run_is_cancelled(engine):
    case = VALUES["float32"]
    with pytest.raises(Cancelled):
        engine.prepare(case.program, case.tensors).run(case.tensors, np.ones(1, np.int64))


def test_endless_work_is_refused(engine):
    calls = Call("wide", "expand", {"x": "x"}, {"shape": [10**8, 10**8]}), Call("out", "sum", {"x": "wide"}, {})
    with pytest.raises(TooLarge, match="cannot be stopped"):
        engine.execute(Program(calls, ("out",)), tensors(x=normal(1, 1)))


def test_more_blocks_than_a_launch_can_have_are_refused(engine):
    with pytest.raises(TooLarge, match="blocks"):
        engine.explain(Program.of_op("logsumexp", {"x": "x"}, {"axis": 1}), {"x": Spec("float32", (1 << 32, 4096))})


def test_threads_share_a_plan(engine):
    cases = [case_of("cumsum", {"x": integers(3, 9)}, axis=1) for _ in range(8)]
    with ThreadPoolExecutor(4) as threads:
        for case, outputs in zip(cases, threads.map(lambda case: case.run(engine), cases)):
            assert_values(case, outputs)


@pytest.mark.huge
@pytest.mark.skipif(cuda.SIMULATED, reason="needs a card")
@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_float16_sum_past_2_to_the_31(engine, axis):
    x = np.full((46_349, 46_351), 0.1, np.float16)
    x.reshape(-1)[2**31 :] = 1000
    got = run(engine, "sum", {"x": x}, axis=axis, dtype="float32", keepdim=True)
    np.testing.assert_allclose(got, x.sum(axis, np.float64, keepdims=True), rtol=1e-6)
