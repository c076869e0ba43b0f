"""What the host asks of the driver and of cuBLAS."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anyshape_kernels import cuda
from anyshape_kernels.dtypes import NUMPY
from anyshape_kernels.errors import Busy, Cancelled, DeviceUnavailable, InvalidData, TooLarge
from anyshape_kernels.program import Call, Program
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.tensor import Spec, Tensor
from tests.cuda.templates import VALUES, normal, product
from tests.ops.judge import assert_close, assert_values


def chain(op, length):
    calls = [Call(f"n{i}", op, {"x": f"n{i - 1}" if i else "x"}, {}) for i in range(length)]
    return Program(tuple(calls), (calls[-1].name,))


def on_card(engine, array):
    return engine.move(Tensor.from_numpy(array), "cuda")


def words_at(address, count):
    return (ctypes.c_int64 * count).from_address(address)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"version": 12040}, "CUDA 12.4"),
        ({"capability": (7, 5)}, "capability 7.5"),
        ({"failing": {"cuInit": "CUDA_ERROR_NO_DEVICE"}}, "NO_DEVICE"),
    ],
)
def test_an_unfit_machine_is_refused_with_the_reason(driver, change, reason):
    assert cuda.available() is None
    vars(driver).update(change)
    with pytest.raises(DeviceUnavailable, match=reason):
        Engine("cuda")


def test_memory_is_pooled_and_bounded(driver, fake_engine):
    assert fake_engine.describe()["devices"][1]["card"] == "A fake card"
    x = normal(1000)
    for _ in range(3):
        np.testing.assert_array_equal(fake_engine.move(on_card(fake_engine, x), "cpu").numpy(), x)
    assert driver.calls.count("cuMemAlloc") == 1
    with pytest.raises(TooLarge):
        fake_engine.pool.take(driver.memory)
    driver.failing["cuMemAlloc"] = "CUDA_ERROR_OUT_OF_MEMORY"
    with pytest.raises(Busy):
        fake_engine.pool.take(1 << 20)
    fake_engine.pool.trim()
    assert not driver.allocations


def test_a_block_that_dies_in_a_cycle_is_still_allocated_when_it_is_reused(driver, fake_engine):
    cycle = [fake_engine.pool.take(100)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert fake_engine.pool.take(100).address in driver.allocations


def test_any_thread_may_copy_run_and_free(driver, fake_engine):
    case = VALUES["float32"]
    for task in (lambda: case.run(fake_engine), lambda: case.run(fake_engine), fake_engine.pool.trim):
        with ThreadPoolExecutor(1) as thread:
            thread.submit(task).result()
    assert len(driver.launched) == 2 and len(driver.allocations) == 1


def test_one_graph_serves_new_addresses_and_sizes(driver, fake_engine):
    program, held = chain("argsort", 12), []
    for length in (5, 6, 7, 9):
        del driver.calls[:], driver.launched[:]
        held.append(x := on_card(fake_engine, np.zeros((3, length), np.int64)))
        fake_engine.prepare(program, {"x": x}).run({"x": x})
        assert driver.calls.count("cuGraphLaunch") == 1 and len(driver.launched) == 12
        assert {x.address, length} <= set(words_at(driver.launched[0].frame, 12))
    assert not {"cuGraphCreate", "cuModuleLoadData", "cuLaunchKernel"} & set(driver.calls)


def test_a_long_plan_stops_between_graphs(driver, fake_engine, monkeypatch):
    monkeypatch.setattr("anyshape_kernels.cuda.target.STEPS_BETWEEN_STOPS", 4)
    inputs, stop = {"x": on_card(fake_engine, np.zeros(5, np.int64))}, np.zeros(1, np.int64)
    driver.on_launch = lambda _: stop.fill(1)
    with pytest.raises(Cancelled):
        fake_engine.prepare(chain("argsort", 12), inputs).run(inputs, stop)
    assert len(driver.launched) == 4 and driver.calls[-1] == "cuStreamSynchronize"


def test_the_status_comes_back_and_is_cleared(driver, fake_engine):
    def fail(frame):
        words_at(words_at(frame - 16, 1)[0], 2)[:] = 1, 4321

    driver.on_launch = fail
    with pytest.raises(InvalidData, match=r"embedding.*4321"):
        VALUES["gather rows"].run(fake_engine)
    driver.on_launch = lambda _: None
    VALUES["gather rows"].run(fake_engine)


def test_a_second_server_compiles_nothing_and_all_is_released(driver, tmp_path, monkeypatch):
    for _ in range(2):
        engine = Engine("cuda", cache_dir=tmp_path)
        VALUES["argsort"].run(engine)
        engine.close()
        monkeypatch.setattr("anyshape_kernels.cuda.compile.to_ptx", None)
    del engine
    gc.collect()
    assert not driver.allocations
    assert driver.calls.count("cuModuleLoadData") == driver.calls.count("cuModuleUnload") == 2
    assert driver.calls.count("cuGraphInstantiate") == driver.calls.count("cuGraphExecDestroy") == 2


@pytest.fixture
def gemms(driver, monkeypatch):
    """Puts a NumPy model of column-major, strided, batched gemm in the place of cuBLAS, and lists its calls."""
    from nvmath.bindings import cublas

    dtypes, calls = {0: "float32", 1: "float64", 2: "float16", 14: "bfloat16"}, []

    def matrices(address, kind, leading, stride, batches, rows, columns, transposed=False):
        if transposed:
            return matrices(address, kind, leading, stride, batches, columns, rows).mT
        assert leading >= rows and stride >= 0
        dtype = NUMPY[dtypes[kind]]
        memory = ctypes.c_char * (dtype.itemsize * ((batches - 1) * stride + (columns - 1) * leading + rows))
        strides = dtype.itemsize * np.array([stride, 1, leading])
        return np.ndarray((batches, rows, columns), dtype, memory.from_address(address), 0, strides)

    def gemm(handle, a_op, b_op, m, n, k, alpha, *rest):
        a, b, beta, c, (batches, compute, _) = rest[:4], rest[4:8], rest[8], rest[9:13], rest[13:]
        out = matrices(*c, batches, m, n)
        wide = out.dtype == np.float64
        assert a[1] == b[1] and compute.name == f"COMPUTE_{64 if wide else 32}F"
        assert [matrices(scalar, int(wide), 1, 0, 1, 1, 1).item() for scalar in (alpha, beta)] == [1, 0]
        out[:] = matrices(*a, batches, m, k, a_op).astype(float) @ matrices(*b, batches, k, n, b_op).astype(float)
        calls.append(batches)

    monkeypatch.setattr(cublas, "create", lambda: 1)
    monkeypatch.setattr(cublas, "set_stream", lambda handle, stream: None)
    monkeypatch.setattr(cublas, "set_math_mode", lambda handle, mode: None)
    monkeypatch.setattr(cublas, "gemm_strided_batched_ex", gemm)
    return calls


@pytest.mark.parametrize("transpose_x", [False, True])
@pytest.mark.parametrize("transpose_y", [False, True])
@pytest.mark.parametrize(
    ("k", "batch", "dtype"), [(7, (), "float32"), (1, (), "float32"), (5, (1, 3), "float64"), (6, (), "bfloat16")]
)
def test_cublas_gets_the_right_layout(driver, gemms, fake_engine, transpose_x, transpose_y, k, batch, dtype):
    def make(*shape):
        return normal(*shape, dtype=dtype)

    case = product(9, k, 11, make, batch, transpose_x=transpose_x, transpose_y=transpose_y)
    assert_values(case, case.run(fake_engine))
    assert len(gemms) == 1 and not driver.launched


def test_cublas_reads_slices_broadcasts_and_halves_in_place(gemms, fake_engine):
    calls = (
        Call("part", "slice", {"x": "x"}, {"axes": [0, 1], "starts": [1, 2], "ends": [11, 9]}),
        Call("a", "cast", {"x": "part"}, {"dtype": "float32"}),
        Call("b", "cast", {"x": "y"}, {"dtype": "float32"}),
        Call("out", "matmul", {"x": "a", "y": "b"}, {}),
    )
    x, y = normal(12, 13, dtype="bfloat16"), normal(3, 7, 9, dtype="bfloat16")
    out = fake_engine.execute(Program(calls, ("out",)), {"x": Tensor.from_numpy(x), "y": Tensor.from_numpy(y)})["out"]
    assert_close(out.numpy(), x[1:11, 2:9].astype(float) @ y.astype(float))
    assert gemms == [3]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_cast_of_its_result_does_not_take_a_product_from_cublas(gemms, fake_engine, dtype):
    calls = (
        Call("wide", "cast", {"x": "x"}, {"dtype": "float32"}),
        Call("whole", "matmul", {"x": "wide", "y": "wide"}, {}),
        Call("out", "cast", {"x": "whole"}, {"dtype": "float16"}),
    )
    fake_engine.execute(Program(calls, ("out",)), {"x": Tensor.from_numpy(normal(9, 9, dtype=dtype))})
    assert gemms == [1]


def test_cublas_calls_keep_their_place_between_graphs(driver, gemms, fake_engine):
    calls = [Call("a", "matmul", {"x": "x", "y": "x"}, {}), Call("b", "sort", {"x": "a"}, {})]
    calls += [Call("c", "matmul", {"x": "b", "y": "x"}, {}), Call("d", "neg", {"x": "c"}, {})]
    driver.on_launch = lambda _: gemms.append("kernel")
    fake_engine.execute(Program(tuple(calls), ("d",)), {"x": Tensor.from_numpy(normal(9, 9))})
    assert gemms == [1, "kernel", "kernel", 1, "kernel"]


@pytest.mark.parametrize(("shape", "dtype"), [((64, 1 << 25), "float16"), ((1 << 16, 9), "float32"), ((9, 9), "int32")])
def test_what_cublas_cannot_take_goes_to_our_own_kernel(fake_engine, shape, dtype):
    program = Program.of_op("matmul", {"x": "x", "y": "x"}, {"transpose_y": True})
    assert "tiled" in fake_engine.explain(program, {"x": Spec(dtype, shape)})["kernels"][0]["source"]
