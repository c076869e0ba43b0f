import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from anyshape_kernels.errors import Cancelled, Invalid, InvalidData, InvalidShape, TooLarge
from anyshape_kernels.runtime.engine import Engine
from anyshape_kernels.tensor import Spec
from anyshape_kernels.untyped import Untyped
from tests.compiler.graphs import graph, node, normal, run, tensors


def attend_over_a_growing_cache(**declared):
    return graph(
        node("grown", "concat", x=["cache", "new"]),
        node("scores", "matmul", {"transpose_y": True}, x="new", y="grown"),
        node("weights", "softmax", x="scores"),
        node("mixed", "matmul", x="weights", y="grown"),
        node("mean", "mean", {"axis": 0}, x="grown"),
        outputs=("grown", "mixed", "mean"),
        **declared,
    )


@pytest.mark.parametrize(("declared", "first_served"), [({"cache": ("T", 64)}, 3), ({}, 4)])
def test_a_growing_cache_is_not_traced_again(engine, declared, first_served):
    program = attend_over_a_growing_cache(**declared)
    cache = normal(2, 64)
    for length in range(2, 300):
        new = normal(1, 64, seed=length)
        assert length < first_served or engine.cached(program, tensors(cache=cache, new=new))
        out = run(engine, program, cache=cache, new=new)
        cache = np.concatenate([cache, new])
        weights = np.exp(new.astype(np.float64) @ cache.T)
        np.testing.assert_array_equal(out["grown"], cache)
        np.testing.assert_allclose(out["mixed"], weights / weights.sum() @ cache, atol=1e-4)
        np.testing.assert_allclose(out["mean"], cache.mean(0), atol=1e-5)


def test_a_plan_for_many_sizes_still_refuses_wrong_ones_by_number(engine):
    program = graph(node("out", "add", x="x", y="y"))
    for size in (5, 6, 7):
        run(engine, program, x=normal(size), y=normal(size))
    with pytest.raises(InvalidShape, match=r"\[8\].*\[9\]"):
        run(engine, program, x=normal(8), y=normal(9))
    assert run(engine, program, x=normal(8), y=normal(1))["out"].shape == (8,)


def test_a_call_made_many_times_still_looks_at_its_inputs(engine):
    program = graph(
        node("rows", "embedding", x="ids", weight="table"),
        node("parts", "split", {"num_or_sections": 2}, x="rows"),
        node("flat", "flatten", x="table"),
        outputs=("flat", "parts", "ids"),
    )
    for table in (normal(5, 2), normal(5, 2, seed=1), normal(5, 3), normal(5, 3).astype(np.float64)):
        for first in range(5):
            ids = np.array([first, 1])
            out = engine.execute(program, tensors(ids=ids, table=table))
            assert list(out) == ["flat", "parts", "ids"]
            np.testing.assert_array_equal(out["flat"].numpy(), table.ravel(), strict=True)
            np.testing.assert_array_equal([part.numpy()[0] for part in out["parts"]], table[ids], strict=True)
            np.testing.assert_array_equal(out["ids"].numpy(), ids)
    with pytest.raises(InvalidData, match="7"):
        engine.execute(program, tensors(ids=np.array([7, 1]), table=table))
    with pytest.raises(Invalid, match="no data"):
        engine.execute(program, tensors(ids=ids) | {"table": Spec("float64", table.shape)})
    with pytest.raises(Invalid, match="table"):
        engine.execute(program, tensors(ids=ids, other=table))


UPDATE = node("new", "index_add", {"axis": 0}, x="table", index="index", value="rows")


def update_inputs(index):
    return tensors(table=np.zeros((1000, 8), np.float32), index=np.array(index), rows=np.ones((2, 8), np.float32))


@pytest.mark.parametrize("donated", [(), ("table",)])
def test_an_update_overwrites_only_what_is_donated(engine, donated):
    program = graph(
        node("before", "sum", x="table"), UPDATE, node("after", "sum", x="new"), outputs=("new", "after", "before")
    )
    inputs = update_inputs([3, 3])
    job = engine.prepare(program, inputs, updates={"new": "table"})
    assert job.in_place == {"table"}
    out = job.run(inputs, donated=donated)
    assert (out["new"].address == inputs["table"].address) == bool(donated)
    assert (out["before"].numpy(), out["after"].numpy()) == (0, 16)
    assert out["new"].numpy()[3].tolist() == [2] * 8
    assert inputs["table"].numpy().any() == bool(donated)


@pytest.mark.parametrize("donated", [(), ("t1",), ("t0", "t2"), ("t0", "t1", "t2")])
def test_each_of_several_updates_is_in_place_or_copied_by_itself(engine, donated):
    updates = {f"n{k}": f"t{k}" for k in range(3)}
    nodes = [node(new, "index_add", {"axis": 0}, x=old, index="index", value="rows") for new, old in updates.items()]
    tables = {old: normal(5 + k, 2, seed=k) for k, old in enumerate(updates.values())}
    inputs = tensors(index=np.array([3]), rows=np.ones((1, 2), np.float32), **{k: x.copy() for k, x in tables.items()})
    out = engine.prepare(graph(*nodes, outputs=tuple(updates)), inputs, updates=updates).run(inputs, donated=donated)
    for new, old in updates.items():
        want = tables[old].copy()
        want[3] += 1
        np.testing.assert_array_equal(out[new].numpy(), want)
        np.testing.assert_array_equal(inputs[old].numpy(), want if old in donated else tables[old])


def test_a_failed_or_stopped_update_changes_nothing(engine):
    program = graph(UPDATE)
    bad, good = update_inputs([3, 1000]), update_inputs([3, 4])
    job = engine.prepare(program, bad, updates={"new": "table"})
    with pytest.raises(InvalidData, match="1000"):
        job.run(bad, donated=("table",))
    with pytest.raises(Cancelled):
        job.run(good, stop=np.ones(1, np.int64), donated=("table",))
    assert not bad["table"].numpy().any()
    assert not good["table"].numpy().any()


@pytest.mark.parametrize(
    "later",
    [
        [node("out", "subtract", x="new", y="table")],
        [node("whole", "cast", {"dtype": "int64"}, x="new"), node("out", "floor_divide", x="whole", y="whole")],
        [node("out", "assign", x="table")],
    ],
)
def test_no_update_in_place_before_a_check_or_a_read_of_the_old_value(engine, later):
    program = graph(UPDATE, *later, outputs=("new", "out"))
    assert not engine.prepare(program, update_inputs([3, 4]), updates={"new": "table"}).in_place


def test_an_update_is_in_place_when_rows_read_from_the_old_value_are_used_twice(engine):
    table, index = normal(10, 4), np.array([7, 2])
    program = graph(node("rows", "gather", x="table", index="index"), UPDATE, outputs=("new", "rows"))
    inputs = tensors(table=table.copy(), index=index)
    out = engine.prepare(program, inputs, updates={"new": "table"}).run(inputs, donated=("table",))
    assert out["new"].address == inputs["table"].address
    np.testing.assert_array_equal(out["rows"].numpy(), table[index])
    table[index] *= 2
    np.testing.assert_array_equal(out["new"].numpy(), table)


def test_an_update_is_in_place_when_quick_steps_from_the_old_value_are_used_before_and_after(engine):
    program = graph(
        node("twice", "multiply", x="table", y=2.0),
        node("odd", "add", x="twice", y=1.0),
        node("before", "sum", x="odd"),
        UPDATE,
        node("after", "subtract", x="new", y="odd"),
        outputs=("new", "before", "after"),
    )
    inputs = update_inputs([3, 4])
    out = engine.prepare(program, inputs, updates={"new": "table"}).run(inputs, donated=("table",))
    assert out["new"].address == inputs["table"].address
    assert out["before"].numpy() == 8000
    np.testing.assert_array_equal(out["after"].numpy(), out["new"].numpy() - 1)


def test_an_endless_job_can_be_stopped(engine):
    program = graph(node("many", "expand", {"shape": [1 << 30, 1 << 15]}, x="x"), node("out", "sum", x="many"))
    inputs = tensors(x=np.ones((1, 1), np.float32))
    job, stop = engine.prepare(program, inputs), np.zeros(1, np.int64)
    threading.Timer(0.05, stop.fill, [1]).start()
    with pytest.raises(Cancelled):
        job.run(inputs, stop)


def test_an_output_past_the_budget_is_refused(engine):
    with pytest.raises(TooLarge, match="budget"):
        engine.execute(graph(node("out", "full", {"shape": [1 << 20, 1 << 20], "fill_value": 1})), {})


def test_an_empty_uninitialised_tensor_counts_as_complete(engine):
    out = engine.execute(graph(node("out", "sum", {"axis": 0}, x="x")), {"x": Spec("float32", (0, 3))})
    assert out["out"].numpy().tolist() == [0, 0, 0]


def test_concurrent_callers_share_the_team(engine):
    program = graph(node("out", "sum", {"axis": 1}, x="x"))

    def caller(seed):
        x = np.random.default_rng(seed).integers(0, 100, (300 + seed, 1000)).astype(np.float32)
        return all(np.array_equal(run(engine, program, x=x)["out"], x.sum(1)) for _ in range(200))

    with ThreadPoolExecutor(6) as callers:
        assert all(callers.map(caller, range(6)))


@pytest.mark.parametrize(
    "use",
    [
        node("out", "reshape", {"shape": [2]}, x="same"),
        node("out", "cast", {"dtype": "float32"}, x="same.out"),
        node("out", "concat", x=["same"]),
        node("out", "concat", x="x"),
    ],
)
def test_only_assign_takes_an_uninitialised_tensor_even_where_an_op_changes_nothing(engine, use):
    same, inputs = node("same", "assign", x="x.0"), {"x.0": Spec("float32", (2,))}
    assert engine.execute(graph(same), inputs) == {"same": inputs["x.0"]}
    with pytest.raises(Invalid, match=r"node 'out'.*no data"):
        engine.execute(graph(same, use), inputs)


def test_weak_data_that_does_not_fit_names_the_node_that_gave_it_its_dtype(engine):
    inputs = {"x": Untyped([1.5], (1,)), "index": Untyped([0.5], (1,))}
    with pytest.raises(Invalid, match=r"node 'out' \(gather\) on x .*: input 'index': .*0\.5") as caught:
        engine.execute(graph(node("out", "gather", x="x", index="index")), inputs)
    assert (caught.value.op, caught.value.node, caught.value.field) == ("gather", "out", "inputs.index")


def test_explain_refuses_a_peak_that_no_integer_holds(engine):
    with pytest.raises(TooLarge, match="64 bits"):
        engine.explain(graph(node("out", "exp", x="x")), {"x": Spec("float32", (1 << 31, 1 << 31))})


def test_large_programs_that_launch_nothing_are_forgotten_too(monkeypatch):
    monkeypatch.setattr("anyshape_kernels.runtime.engine.PLAN_LIMIT", 50)
    engine, kept = Engine("cpu"), []
    for _ in range(3):
        program = graph(*(node(f"n{k}", "assign", x="x") for k in range(400)))
        run(engine, program, x=normal(2))
        kept.append(weakref.ref(program))
    gc.collect()
    assert [bool(alive()) for alive in kept] == [False, False, True]


def test_an_error_found_by_running_names_the_node_and_its_shapes(engine):
    program = graph(node("rows", "embedding", x="ids", weight="table"), ids=("N",))
    with pytest.raises(InvalidData, match=r"node 'rows' \(embedding\) on x \[3\], weight \[5, 2\]: .*7"):
        run(engine, program, ids=np.array([0, 7, 1]), table=normal(5, 2))


def test_an_attribute_may_spell_an_integer_too_big_for_javascript(engine):
    program = graph(node("out", "full", {"shape": [1], "fill_value": "9007199254740993", "dtype": "int64"}))
    assert run(engine, program)["out"].tolist() == [2**53 + 1]
