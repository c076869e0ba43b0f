"""A call for each path through each kernel template. Sizes follow the block, so they suit card and simulator."""

import numpy as np

from anyshape_kernels.cuda.step import BLOCK
from anyshape_kernels.dtypes import NUMPY
from anyshape_kernels.program import Call, Program
from tests.ops.table import case_of

RNG = np.random.default_rng(0)
# Long enough to be split into parts, with a ragged end.
LONG = 300 * BLOCK + 3
# More than one turn of a block.
SEQUENCE = 2 * BLOCK + 1
# As in cuda/tiles.py, which cannot be imported without the extra.
TILE = 4 * round(BLOCK**0.5)


def normal(*shape, dtype="float32"):
    return RNG.normal(size=shape).astype(NUMPY[dtype])


def integers(*shape, below=9, dtype="int64"):
    return RNG.integers(0, below, shape).astype(dtype)


def with_ties(*shape, dtype="float32"):
    return RNG.choice([-np.inf, -1, -0.0, 0, 1, 2, 3, np.inf, np.nan], shape).astype(NUMPY[dtype])


def attention(queries, keys, dtype="float32", depth=6, width=5, **more):
    shapes = {"query": (queries, 4, depth), "key": (keys, 2, depth), "value": (keys, 2, width)}
    inputs = {name: normal(1, *shape, dtype=dtype) for name, shape in shapes.items()}
    masks = {"attn_mask": more.pop("attn_mask")} if "attn_mask" in more else {}
    return case_of("scaled_dot_product_attention", inputs | masks, **more)


def product(m, k, n, make, batch=(), **attrs):
    x = make(*batch, *((k, m) if attrs.get("transpose_x") else (m, k)))
    return case_of(
        "matmul", {"x": x, "y": make(*batch[1:], *((n, k) if attrs.get("transpose_y") else (k, n)))}, **attrs
    )


POINTWISE = {
    "float32": case_of("swiglu", {"x": normal(3, 23), "y": normal(3, 23)}),
    "bfloat16 rows": case_of("swiglu", {"x": normal(3, 42, dtype="bfloat16")}),
    "float16 broadcast": case_of(
        "add", {"x": normal(2, 1, 3, 17, dtype="float16"), "y": normal(4, 1, 17, dtype="float16")}
    ),
    "several blocks": case_of("neg", {"x": integers(96 * BLOCK + 21, dtype="int8")}),
    "bool": case_of("less_than", {"x": normal(37), "y": 0.25}),
}
LOOPS = {
    "transpose": case_of("transpose", {"x": normal(5, 2, 7, dtype="float64")}, perm=[2, 1, 0]),
    "flip": case_of("flip", {"x": integers(3, 19, dtype="int16")}, axis=[1]),
    "position": case_of("tril", {"x": normal(6, 9)}),
    "short rows": case_of("softmax", {"x": normal(11, 3)}),
    "rows": case_of("layer_norm", {"x": normal(3, 16 * BLOCK + 5, dtype="float16")}, normalized_shape=[16 * BLOCK + 5]),
    "split rows": case_of("softmax", {"x": normal(1, LONG)}),
    "columns": case_of("softmax", {"x": normal(2, 9, 13)}, axis=1),
    "split columns": case_of("var", {"x": normal(LONG // 4, 6)}, axis=0),
    "split sum": case_of("sum", {"x": normal(LONG, dtype="float16")}, dtype="float32"),
    "split argmax": case_of("argmax", {"x": integers(LONG, dtype="int32")}),
    "narrow maximum": case_of("max", {"x": integers(9, 19, dtype="uint8")}, axis=0),
    "any": case_of("any", {"x": integers(5, 40, below=60) == 0}, axis=1),
    "product": case_of("prod", {"x": normal(3, 21)}, axis=1),
    "scan": case_of("cumsum", {"x": integers(3, 9 * BLOCK + 1)}, axis=1),
    "scan down": case_of("cumsum", {"x": normal(2, 21, 5)}, axis=1),
    "split scan": case_of("cumsum", {"x": integers(LONG, dtype="int32")}),
    "split scan down": case_of("cumsum", {"x": integers(LONG // 4, 3)}, axis=0),
    "gather rows": case_of("embedding", {"x": integers(7), "weight": normal(9, 18, dtype="bfloat16")}),
    "gather lanes": case_of("take_along_axis", {"x": normal(3, 9), "indices": integers(3, 14)}, axis=1),
    "scatter rows": case_of("index_add", {"x": normal(9, 10), "index": integers(20), "value": normal(20, 10)}, axis=0),
    "scatter lanes": case_of(
        "put_along_axis", {"x": normal(2, 9), "indices": integers(2, 31), "values": normal(2, 31)}, axis=1, reduce="add"
    ),
}
ROUTINES = {
    "few rows": product(3, 21, 18, normal),
    "few rows, transposed": product(2, 37, 11, lambda *shape: normal(*shape, dtype="bfloat16"), transpose_y=True),
    "few columns": product(10, 7, 2, normal, batch=(2,)),
    "float tiles": product(TILE + 3, 5, TILE + 1, normal, batch=(2, 2), transpose_x=True),
    "half tiles": product(TILE + 1, 6, 9, lambda *shape: normal(*shape, dtype="float16"), transpose_y=True),
    "integer tiles": product(9, TILE // 2 + 1, TILE + 2, lambda *shape: integers(*shape, below=1 << 40)),
    "argsort": case_of("argsort", {"x": with_ties(2, 70)}),
    "argsort down": case_of("argsort", {"x": with_ties(19, 3, dtype="bfloat16")}, axis=0, descending=True),
    "topk": case_of("topk", {"x": integers(2, 270, below=40, dtype="int16")}, k=5),
    "gather_tree": case_of("gather_tree", {"ids": integers(5, 3, 4), "parents": integers(5, 3, 4, below=4)}),
    "attention": attention(2, SEQUENCE, width=4 * BLOCK + 1),
    "causal attention": attention(BLOCK + 2, BLOCK + 1, "float16", is_causal=True),
    "masked attention": attention(
        3 * TILE // 4, SEQUENCE, attn_mask=np.arange(SEQUENCE) >= np.c_[[0, BLOCK + 1, SEQUENCE] * (TILE // 4)]
    ),
    "masked attention, few queries": attention(
        2, SEQUENCE, attn_mask=np.arange(SEQUENCE) >= np.c_[[BLOCK + 1, SEQUENCE]]
    ),
    "tiles of attention": attention(
        TILE + 3, 2 * TILE + 1, "float64", TILE + 2, TILE + 5, attn_mask=normal(TILE + 3, 2 * TILE + 1, dtype="float64")
    ),
}
VALUES = POINTWISE | LOOPS | ROUTINES

GRADIENTS = {
    "attention": attention(BLOCK + 1, BLOCK + 2, "float64", attn_mask=normal(BLOCK + 1, BLOCK + 2, dtype="float64")),
    "causal attention": attention(3, 5, "float64", is_causal=True),
}

# float32 activations by half weights, which are read in place.
MIXED_PRODUCT = Program(
    (Call("wide", "cast", {"x": "w"}, {"dtype": "float32"}), Call("out", "matmul", {"x": "x", "y": "wide"}, {})),
    ("out",),
)
