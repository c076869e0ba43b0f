"""gather_tree: a thread follows one beam back from the last step."""

from anyshape_kernels.compiler.loops import Routine
from anyshape_kernels.cuda.common import checked, own_items, split
from anyshape_kernels.cuda.lanes import and_, cast, first, le, load, lt, ramp, store, wait_for_earlier, words
from anyshape_kernels.cuda.step import BLOCK, Kernel, Step, byte_strides, instance, start_of, striding
from anyshape_kernels.dims import ceil_div
from anyshape_kernels.dtypes import ITEMSIZE, DType


def schedule(routine: Routine) -> list[Step]:
    (ids, parents), (result,) = routine.operands, routine.results
    _, batches, beams = result.shape
    arguments = [start_of(ids), *byte_strides(ids), start_of(parents), *byte_strides(parents), start_of(result)]
    source, blocks = instance(follow, result.buffer.dtype), striding(ceil_div(batches * beams, BLOCK))
    return [Step(source, [*arguments, *result.shape], blocks, faults=(routine.params["fault"],))]


def follow(dtype: DType) -> Kernel:
    itemsize = ITEMSIZE[dtype]

    def kernel(frame: int) -> None:
        ids, id_step, id_batch, id_beam, parents, parent_step, parent_batch, parent_beam = words(frame, 8)
        wait_for_earlier()
        out, steps, batches, beams = words(frame + 64, 4)
        item, onward = own_items()
        while item < batches * beams:
            batch, beam = split(item, beams)
            for step in range(steps - 1, -1, -1):
                found = load(ids + step * id_step + batch * id_batch + beam * id_beam, 0, dtype, 1, 1)
                store(out + (step * batches * beams + item) * itemsize, 0, found, 1)
                if step:
                    at = parents + step * parent_step + batch * parent_batch + beam * parent_beam
                    parent = cast(load(at, 0, dtype, 1, 1), "int64")
                    inside = and_(le(ramp(0, 0, 1), parent), lt(parent, ramp(beams, 0, 1)))
                    beam = first(checked(parent, inside, 1, frame, 0))
            item += onward

    return kernel
