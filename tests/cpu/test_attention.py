from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest

from anyshape_kernels.runtime.engine import Engine
from tests.compiler.graphs import graph, node, normal, run, tensors
from tests.ops import case as ops_case

OP = "scaled_dot_product_attention"
TOLERANCE = {"float32": 2e-5, "float64": 1e-12}
# A program that meets several sizes is planned with symbolic ones, so equal programs are shared.
PROGRAMS = {}


class Sizes(NamedTuple):
    batch: int
    heads: int
    groups: int
    queries: int
    keys: int
    key_size: int = 16
    value_size: int = 16

    def arrays(self, dtype="float32"):
        shapes = {
            "query": (self.batch, self.queries, self.heads * self.groups, self.key_size),
            "key": (self.batch, self.keys, self.heads, self.key_size),
            "value": (self.batch, self.keys, self.heads, self.value_size),
            "out_grad": (self.batch, self.queries, self.heads * self.groups, self.value_size),
        }
        return {name: normal(*shape, dtype=dtype, seed=seed) for seed, (name, shape) in enumerate(shapes.items())}


DECODE = Sizes(1, 3, 3, 1, 1500, 64, 64)
PROMPT = Sizes(1, 2, 2, 130, 1100, 24, 40)
SIZES = [
    DECODE,
    PROMPT,
    Sizes(1, 1, 1, 1, 1, 1, 1),
    Sizes(2, 9, 1, 5, 300, 7, 33),
    Sizes(1, 1, 1, 700, 600, 64, 128),
    Sizes(2, 1, 100, 3, 19, 5, 1),
    # Blocks and strips that straddle the end of a block of keys, and heads too wide to pack.
    Sizes(1, 1, 7, 540, 530, 9, 17),
    Sizes(1, 1, 5, 530, 520, 600, 3),
]


def reference(query, key, value, out_grad, attn_mask=None, causal=False):
    """The result and the gradients, in float64."""
    groups = query.shape[2] // key.shape[2]
    q, g = (x.astype(np.float64).swapaxes(1, 2) for x in (query, out_grad))
    k, v = (x.astype(np.float64).swapaxes(1, 2).repeat(groups, 1) for x in (key, value))
    scale = q.shape[-1] ** -0.5
    scores = q @ k.mT * scale
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    top = scores.max(-1, keepdims=True)
    weights = np.exp(scores - np.where(top == -np.inf, 0, top))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1)
    slopes = weights * (g @ v.mT - (weights * (g @ v.mT)).sum(-1, keepdims=True))

    def shared(x):
        return x.reshape(len(x), -1, groups, *x.shape[2:]).sum(2)

    results = [weights @ v, slopes @ k * scale, shared(slopes.mT @ q * scale), shared(weights.mT @ g)]
    results = [x.swapaxes(1, 2) for x in results]
    if attn_mask is not None and attn_mask.dtype != bool:
        results.append(slopes.sum(tuple(axis for axis in range(4) if attn_mask.shape[axis] == 1), keepdims=True))
    return results


def attention(engine, arrays, causal=False, before=()):
    """The same from the engine. Nodes in `before` are named for the input that they replace, with a leading "_"."""
    wiring = {name: name for name in arrays} | {call.name[1:]: call.name for call in before}
    forward = {name: source for name, source in wiring.items() if name != "out_grad"}
    grads = [f"back.{name}_grad" for name in forward if arrays[name].dtype != bool]
    program = graph(
        *before,
        node("out", OP, {"is_causal": causal}, **forward),
        node("back", f"{OP}_grad", {"is_causal": causal}, **wiring),
        outputs=("out", *grads),
    )
    return list(run(engine, PROGRAMS.setdefault(repr(program), program), **arrays).values())


def assert_matches(got, want):
    for x, y in zip(got, want, strict=True):
        assert x.shape == y.shape
        np.testing.assert_allclose(x, y, rtol=0, atol=TOLERANCE[x.dtype.name] * (1 + np.nan_to_num(abs(y)).max()))


def check(engine, arrays, causal=False):
    got = attention(engine, arrays, causal)
    assert_matches(got, reference(**arrays, causal=causal))
    return got


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("sizes", SIZES, ids=lambda sizes: str(tuple(sizes)))
def test_blocks_of_queries_and_keys(engine, sizes, dtype, causal):
    check(engine, sizes.arrays(dtype), causal)


@pytest.mark.parametrize("kept", list(np.ndindex(2, 2, 2, 2)), ids=str)
def test_a_mask_s_gradient_is_summed_into_its_own_shape(engine, kept):
    for sizes in (Sizes(1, 2, 2, 110, 45), Sizes(9, 3, 1, 3, 37), Sizes(2, 5, 1, 100, 20)):
        full = sizes.batch, sizes.heads * sizes.groups, sizes.queries, sizes.keys
        mask = normal(*(size if keep else 1 for size, keep in zip(full, kept)))
        check(engine, sizes.arrays() | {"attn_mask": mask}, causal=sizes.batch == 2)


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize("sizes", [DECODE._replace(queries=3), PROMPT], ids=["decode", "prompt"])
def test_a_window_that_hides_whole_blocks_and_a_row_that_sees_nothing(engine, sizes, additive):
    first = np.linspace(0, sizes.keys - 20, sizes.queries)[:, None]
    shown = (np.arange(sizes.keys) >= first) & (np.arange(sizes.keys) < first + 30)
    shown[1] = False
    mask = np.where(shown, 0, -np.inf).astype(np.float32) if additive else shown
    out, query_grad, *_ = check(engine, sizes.arrays() | {"attn_mask": mask[None, None]})
    assert not out[:, 1].any() and not query_grad[:, 1].any()


def test_a_mask_and_causality_both_apply(engine):
    check(engine, PROMPT.arrays() | {"attn_mask": normal(1, 4, PROMPT.queries, PROMPT.keys) > 0}, causal=True)


@pytest.mark.parametrize("sizes", [DECODE, PROMPT], ids=["decode", "prompt"])
def test_a_huge_finite_mask_on_every_key_weighs_them_evenly(engine, sizes):
    arrays = sizes.arrays() | {"attn_mask": np.full((1, 1, 1, sizes.keys), np.finfo(np.float32).min)}
    out, *_ = check(engine, arrays)
    np.testing.assert_allclose(out[0, 0, 0], arrays["value"][0, :, 0].mean(0), atol=1e-6)


@pytest.mark.parametrize("sizes", [DECODE, PROMPT], ids=["decode", "prompt"])
@pytest.mark.parametrize(("name", "position"), [("query", 0), ("key", 0), ("key", -1), ("value", 600)])
def test_nan_passes(engine, sizes, name, position):
    arrays = sizes.arrays()
    arrays[name][0, position, 0, 3] = np.nan
    out, *_ = check(engine, arrays)
    assert np.isnan(out[0, 0, 0, 3]) and not np.isnan(out[:, :, -1]).any()


@pytest.mark.parametrize("sizes", [DECODE, PROMPT], ids=["decode", "prompt"])
def test_keys_and_values_in_half_precision(engine, sizes):
    arrays = sizes.arrays()
    arrays |= {name: arrays[name].astype(ml_dtypes.bfloat16) for name in ("key", "value")}
    widening = [node(f"_{name}", "cast", {"dtype": "float32"}, x=name) for name in ("key", "value")]
    assert_matches(attention(engine, arrays, before=widening), reference(**arrays))


@pytest.mark.parametrize("additive", [False, True])
def test_transposed_operands(engine, additive):
    mask = normal(2, 4, 35, 70)
    arrays = Sizes(2, 2, 2, 35, 70, 20, 33).arrays() | {"attn_mask": mask if additive else mask > 0}
    turning = [node(f"_{name}", "transpose", {"perm": [3, 2, 1, 0]}, x=name) for name in arrays]
    turned = {name: np.ascontiguousarray(x.T) for name, x in arrays.items()}
    assert_matches(attention(engine, turned, before=turning), reference(**arrays))


def test_one_plan_serves_a_growing_cache(engine):
    program = graph(node("out", OP, query="query", key="key", value="value"))
    for served, keys in enumerate([2, 3, 4, 17, 256, 257, 513, 1500, 4000]):
        arrays = DECODE._replace(keys=keys).arrays()
        inputs = {name: arrays[name] for name in ("query", "key", "value")}
        assert served < 3 or engine.cached(program, tensors(**inputs))
        assert_matches([run(engine, program, **inputs)["out"]], reference(**arrays)[:1])


@pytest.mark.parametrize("op", [OP, f"{OP}_grad"])
def test_the_scores_are_never_held_whole(engine, op):
    sizes = Sizes(1, 1, 1, 32768, 32768)
    arrays = {name: x for name, x in sizes.arrays().items() if name != "out_grad" or op != OP}
    wiring = node("out", op, **{name: name for name in arrays})
    program = graph(wiring, outputs=("out" if op == OP else "out.key_grad",))
    assert engine.explain(program, tensors(**arrays))["peak_memory"] < sizes.queries * sizes.keys * 4 // 16


def test_results_do_not_depend_on_the_number_of_threads():
    results = []
    for threads in (1, 3):
        engine = Engine("cpu", threads=threads)
        cases = [sizes.arrays() | {"attn_mask": normal(1, 1, 1, sizes.keys)} for sizes in (DECODE, PROMPT)]
        results.append([x.copy() for arrays in cases for x in attention(engine, arrays)])
        engine.close()
    np.testing.assert_equal(*results)


def test_heads_of_size_zero_average_the_values(engine):
    query, key = np.zeros((1, 2, 1, 0), np.float32), np.zeros((1, 4, 1, 0), np.float32)
    inputs = {"query": query, "key": key, "value": np.arange(4, dtype=np.float32).reshape(1, 4, 1, 1)}
    assert ops_case.run(engine, "scaled_dot_product_attention", inputs).ravel().tolist() == [1.5, 1.5]
    inputs["out_grad"] = np.ones((1, 2, 1, 1), np.float32)
    query_grad, key_grad, value_grad = ops_case.run(engine, "scaled_dot_product_attention_grad", inputs)
    assert (query_grad.shape, key_grad.shape, value_grad.ravel().tolist()) == (query.shape, key.shape, [0.5] * 4)
