"""Seeded requests with layouts, and the check that ranks give the unsharded result. Any backend can be the ranks."""

import itertools
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from anyshape_kernels.dtypes import FLOATS, FROM_NUMPY, NUMPY
from anyshape_kernels.errors import InvalidData
from anyshape_kernels.program import Program
from anyshape_kernels.sharding.in_process import run_in_process
from anyshape_kernels.sharding.inference import infer_layouts
from anyshape_kernels.sharding.layout import Layout, coordinates
from anyshape_kernels.sharding.shards import assemble
from anyshape_kernels.tensor import Tensor
from anyshape_kernels.tracing import infer
from tests.compiler.graphs import tensors
from tests.dims.texts import admits
from tests.graphs.random_graphs import Builder
from tests.graphs.test_random_graphs import largest, nudged, random_arrays
from tests.ops.case import Case, flatten, is_float
from tests.ops.judge import TOLERANCE, assert_close
from tests.ops.test_table import described

MESHES = [(2,), (3,), (4,), (2, 2), (2, 3), (3, 2)]
# On those meshes they give even, uneven and empty shards.
SIZES = (2, 3, 4, 5, 6, 7, 12)


def layout(mesh, text):
    """From the mesh axis of each dimension or a dot, then a plus and the partial axes: "0.+1"."""
    dims, _, summed = text.partition("+")
    return Layout(mesh, tuple(-1 if axis == "." else int(axis) for axis in dims), tuple(map(int, summed)))


def in_process(sharder):
    """A backend. It takes a request and each rank's shards of the plan's feeds, and gives each rank's outputs."""

    def run(program, inputs, layouts, pieces):
        return run_in_process(sharder, sharder.plan(program, inputs, layouts), pieces)

    return run


@dataclass(frozen=True)
class Sample:
    program: Program
    arrays: dict
    layouts: dict
    # By flat name, if the outputs must be exactly these. Otherwise the unsharded engine gives them.
    exact: dict | None = None

    def check(self, sharder, run=None):
        """Ranks hold the layouts that inference foretold, their copies agree, and together they hold the result."""
        engine, inputs, rng = sharder.engine, tensors(**self.arrays), np.random.default_rng(0)
        plan = sharder.plan(self.program, inputs, self.layouts)
        foretold = flatten(infer_layouts(self.program, described(self.arrays), self.layouts).outputs)
        assert {name: output.layout for name, output in plan.outputs.items()} == foretold

        by_feed = [shards_of(self.arrays[feed.name], feed.layout, rng) for feed in plan.feeds]
        pieces = [[Tensor.from_numpy(own[rank]) for own in by_feed] for rank in range(math.prod(plan.mesh))]
        results = (run or in_process(sharder))(self.program, inputs, self.layouts, pieces)
        if not self.exact:
            wanted, precision = self.unsharded(engine, self.arrays), self.precision
            nearby = [self.unsharded(engine, nudged(self.arrays, precision, rng)) for _ in range(2)]
        for name, (_, shape, layout, _) in plan.outputs.items():
            held, label = [outputs[name] for outputs in results], f"{name} as {layout} from {self.layouts}"
            assert_copies_agree(held, shape, layout, label)
            got = assemble(held, shape, layout, engine.host_pool).numpy()
            if self.exact:
                np.testing.assert_array_equal(got, self.exact[name], label, strict=True)
            else:
                want = wanted[name]
                assert got.dtype == want.dtype, label
                # Sums are taken in another order, and their terms rounded. Nudging shows what that may come to.
                slack = precision * largest(want) + max(largest(other[name], want) for other in nearby)
                assert_close(got, want, label, 4 * slack)

    def unsharded(self, engine, arrays):
        return {name: x.numpy() for name, x in flatten(engine.execute(self.program, tensors(**arrays))).items()}

    @property
    def precision(self):
        """That of the narrowest float in the request."""
        dtypes = [FROM_NUMPY[x.dtype] for x in self.arrays.values()]
        dtypes += [call.attrs.get("dtype") for call in self.program.calls]
        return max([TOLERANCE[dtype] for dtype in dtypes if dtype in FLOATS], default=TOLERANCE["float32"])


def assert_copies_agree(held, shape, layout, label):
    firsts = {}
    for rank, piece in enumerate(held):
        assert piece.shape == layout.local_shape(shape, rank), label
        place = coordinates(layout.mesh, rank)
        own = tuple(index for axis, index in enumerate(place) if axis in (*layout.dims_mapping, *layout.partial))
        assert_close(piece.numpy(), firsts.setdefault(own, piece).numpy(), f"{label}, rank {rank}")


def terms_of(x, count, rng):
    """`count` arrays that add up to exactly `x`. None of them need be near it."""
    if count == 1:
        return [x]
    first = rng.integers(count, size=x.shape)
    second = (first + rng.integers(1, count, size=x.shape)) % count
    zero = np.zeros_like(x)
    with np.errstate(all="ignore"):
        if is_float(x):
            pair = np.where(np.isfinite(x + x), x + x, x), np.where(np.isfinite(x + x), -x, zero)
        elif x.dtype == bool:
            pair = x, x & (rng.random(x.shape) < 0.5)
        else:
            noise = rng.integers(np.iinfo(x.dtype).min, np.iinfo(x.dtype).max, x.shape, x.dtype)
            pair = x - noise, noise
    return [np.where(first == k, pair[0], np.where(second == k, pair[1], zero)) for k in range(count)]


def shards_of(x, layout, rng):
    terms = {(): x}
    for axis in layout.partial:
        terms = {
            (*at, k): term for at, y in terms.items() for k, term in enumerate(terms_of(y, layout.mesh[axis], rng))
        }
    shards = []
    for rank, place in enumerate(itertools.product(*map(range, layout.mesh))):
        block = [slice(held.start, held.stop) for held in layout.block(x.shape, rank)]
        shards.append(terms[tuple(place[axis] for axis in layout.partial)][*block, ...])
    return shards


def every_layout(mesh, rank):
    for roles in itertools.product([*range(rank), "copies", "partial"], repeat=len(mesh)):
        if all(roles.count(dim) < 2 for dim in range(rank)):
            mapping = tuple(roles.index(dim) if dim in roles else -1 for dim in range(rank))
            yield Layout(mesh, mapping, tuple(axis for axis, role in enumerate(roles) if role == "partial"))


def pick(options, rng):
    options = list(options)
    return options[rng.integers(len(options))]


def with_random_layouts(program, arrays, mesh, rng):
    """An op with no inputs has no layouts, and runs on one rank."""
    return Sample(program, arrays, {name: pick(every_layout(mesh, x.ndim), rng) for name, x in arrays.items()})


def op_sample(row, form, dtype, gradient, rng, meshes=MESHES, sizes=SIZES):
    """A form of the op table, or its gradient."""
    mesh = pick(meshes, rng)
    case = row.case(form, dtype, rng.choice(sizes, len(form.size_names)).tolist(), rng)
    if "dist" in case.attrs:
        dist = pick(every_layout(mesh, case.inputs["x"].ndim), rng).as_json()
        case = Case(case.op, case.inputs, {"dist": dist}, case.reference)
    if gradient:
        case = case.gradient(case.random_cotangents(rng))
    return with_random_layouts(case.program, case.arrays, mesh, rng)


def reshard_samples(mesh, shape, dtype="float32"):
    """From every layout to every layout."""
    x = (np.arange(math.prod(shape)) % 61 + 1).astype(NUMPY[dtype]).reshape(shape)
    for new in every_layout(mesh, len(shape)):
        program = Program.of_op("reshard", {"x": "x"}, {"dist": new.as_json()})
        for old in every_layout(mesh, len(shape)):
            yield Sample(program, {"x": x}, {"x": old}, {"out": x})


def graph_samples(engine, seed, count, meshes=MESHES, sizes=SIZES, orders=1):
    """A random graph that ends in `grad`, at up to `count` choices of sizes and layouts."""
    builder, rng = Builder(seed), np.random.default_rng(seed)
    builder.grow(builder.rng.randint(4, 9))
    floats = [name for name, value in builder.values.items() if value.dtype in FLOATS]
    outputs, summed = [floats[-1]], [floats[-1], builder.pick()]
    for _ in range(orders):
        outputs.append(builder.add("grad", {"of": builder.loss(summed), "wrt": [*floats[:4], floats[-2]]}))
        summed = [f"{outputs[-1]}.{k}" for k in range(4)]
    program = builder.program(outputs)
    admitted = partial(admits, infer(program, builder.inputs).constraints)
    for named in filter(admitted, [{name: int(rng.choice(sizes)) for name in "ABC"} for _ in range(count)]):
        sample = with_random_layouts(program, random_arrays(builder.inputs, named, rng), pick(meshes, rng), rng)
        try:
            sample.unsharded(engine, sample.arrays)
        except InvalidData:
            # Indices made for one axis were taken along a shorter one.
            continue
        yield sample
