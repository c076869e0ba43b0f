"""The form of a loop's kernel whose passes run along the rows, as the lanes do. It also serves loops with no axis."""

from __future__ import annotations

from anyshape_kernels.compiler.body import Stage, total_dtype
from anyshape_kernels.compiler.loops import Access, Buffer, Expr, Loop, Store
from anyshape_kernels.compiler.writer import ADDS_IN_A_BLOCK, block_dtype, converted
from anyshape_kernels.cpu.lanes.features import AVX512
from anyshape_kernels.cpu.loop_measures import IS_LARGE
from anyshape_kernels.cpu.loop_read_ahead import ReadsAhead
from anyshape_kernels.cpu.loop_source import Temporary, TileWriter
from anyshape_kernels.cpu.step import FIRST_COLUMN, FIRST_ROW
from anyshape_kernels.dims import Dim
from anyshape_kernels.dtypes import ITEMSIZE

BAND_ROWS = 16
# In bytes. AMD's CPUs without AVX-512 copy shorter rows quicker in a loop.
SHORTEST_LIBRARY_COPY = 512 if AVX512 else 16 << 10
UNROLLED_POINTS = 8


class AlongRows(ReadsAhead):
    part_start = FIRST_COLUMN

    def write(self) -> None:
        with self.counting("row", "0", "rows"):
            for number, stage in enumerate(self.stages):
                self.before_pass(stage)
                if stage.reductions:
                    self.reduce(stage, number)
                elif stage.stores:
                    self.start_scans(stage)
                    self.last_pass(stage)

    def before_pass(self, stage: Stage) -> None:
        """Computes and stores what a row has one of."""
        for expr in stage.row_values:
            self.compute(expr)
        for store in stage.row_stores:
            self.store(store, 1)

    def final_total(self, reduction: Expr) -> str:
        return f"{self.name(reduction)}_total"

    def sweep(self, stage: Stage) -> None:
        with self.each_vector():
            self.point(stage)

    def last_pass(self, stage: Stage) -> None:
        """Where no total depends on how the lanes fall, the first vector is cut short to align the rest."""
        lead = stage.stores[0]
        if lead.index or lead.access.strides[-1] != 1 or stage.scans:
            self.sweep(stage)
            return
        start = self.row_start((lead.buffer, lead.access), True)
        self.line("column = 0")
        if source := self.copied_row(stage):
            itemsize = ITEMSIZE[lead.buffer.dtype]
            # The C library's copy does not read the lines that it is about to fill.
            with self.block(f"if columns >= {SHORTEST_LIBRARY_COPY // itemsize} and not huge"):
                self.line(f"copy({self.corner(lead.buffer, lead.access)[0]}, {source}, columns * {itemsize})")
                self.line("column = columns")
        self.line(f"end = until_aligned({start}, {ITEMSIZE[lead.buffer.dtype]}, columns)")
        with self.block("while column < columns"):
            self.line("count = end - column")
            self.point(stage)
            # The loads' own test, so that this joins their branch and the next vector need not wait for it.
            self.line(f"column = end if count < {self.lanes} else column + {self.lanes}")
            self.line("end = columns")

    def copied_row(self, stage: Stage) -> str | None:
        """The address of the row that a pass copies whole, if it does nothing else."""
        store, *others = stage.stores
        load = store.value
        if others or store.combine or stage.values != [load] or load.kind != "load" or not load.access:
            return None
        # A row that is repeated stays in the first cache, from where a loop is quicker.
        if not load.args and load.access.strides[-2] == 0 and store.access.strides[-2] != 0:
            return None
        address, step = self.addresses(load.detail, load.access, next(iter(load.args), None))
        return address if step == str(ITEMSIZE[load.dtype]) else None

    def reduce(self, stage: Stage, number: int) -> None:
        totals = {expr: f"{self.name(expr)}_total" for expr in stage.reductions}
        partials = {expr: self.row_start(Temporary("part", total_dtype(expr), expr), True) for expr in totals}
        with self.block(f"if phase <= {number}"):
            self.reduce_row(stage)
            with self.block(f"if phase == {number}"):
                for expr, total in totals.items():
                    self.line(f"store({partials[expr]} + part * {ITEMSIZE[total_dtype(expr)]}, {total}, 1)")
                self.line("row += 1")
                self.line("continue")
        with self.block("else"):
            for expr, total in totals.items():
                self.line(f"{total} = {self.identity(expr, total_dtype(expr), 1)}")
            with self.counting("other", "0", "parts"):
                for expr, total in totals.items():
                    partial = self.read(
                        total_dtype(expr), f"{partials[expr]} + other * {ITEMSIZE[total_dtype(expr)]}", "0"
                    )
                    self.line(f"{total} = {expr.detail}({total}, {partial})")

    def reduce_row(self, stage: Stage) -> None:
        if all(block_dtype(expr) == total_dtype(expr) for expr in stage.reductions):
            self.start_block(stage)
            self.sweep(stage)
            lanes = "block"
        else:
            for expr in stage.reductions:
                self.line(f"{self.name(expr)}_lanes = {self.identity(expr, total_dtype(expr), self.lanes)}")
            self.line("column = 0")
            with self.block("while column < columns"):
                self.line(f"end = column + {ADDS_IN_A_BLOCK * self.lanes}")
                self.line("end = end if end < columns else columns")
                self.start_block(stage)
                with self.each_vector(None, "end"):
                    self.point(stage)
                for expr in stage.reductions:
                    self.line(f"{self.name(expr)}_lanes = {self.with_block(expr, f'{self.name(expr)}_lanes')}")
            lanes = "lanes"
        for expr in stage.reductions:
            self.fold(expr, f"{self.name(expr)}_{lanes}")

    def fold(self, reduction: Expr, lanes: str) -> None:
        self.line(f'{self.name(reduction)}_total = resize(fold({lanes}, "{reduction.detail}"), 1)')

    def streams(self, store: Store) -> str:
        return "huge"

    def addend(self, expr: Expr) -> str:
        return f"keep({super().addend(expr)}, count, {self.identity(expr, block_dtype(expr), self.lanes)})"

    def scan(self, expr: Expr) -> str:
        name, dtype = self.name(expr), total_dtype(expr)
        addend = converted(self.use(expr.args[0], self.lanes), expr.dtype, dtype)
        self.line(f'{name}_prefix = prefix({addend}, "{expr.detail}")')
        self.line(f"{name}_lanes = {expr.detail}({name}_total, {name}_prefix)")
        self.line(f"{name}_total = {expr.detail}({name}_total, last({name}_prefix))")
        return converted(f"{name}_lanes", dtype, expr.dtype)


class ShortRows(AlongRows):
    """For many rows of a few vectors, where starting and ending a row is most of the work. None is split or aligned."""

    def sweep(self, stage: Stage) -> None:
        """The last vector has code of its own, so that its mask is made once for all rows."""
        with self.counting("column", "0", f"columns & -{self.lanes}", self.lanes):
            self.line(f"count = {self.lanes}")
            self.point(stage)
        self.line(f"count = columns & {self.lanes - 1}")
        with self.block("if count"):
            self.point(stage)

    last_pass = sweep

    def reduce(self, stage: Stage, number: int) -> None:
        self.start_block(stage)
        self.sweep(stage)
        for expr in stage.reductions:
            self.fold(expr, converted(f"{self.name(expr)}_block", block_dtype(expr), total_dtype(expr)))

    def read_ahead(self, buffer: Buffer, access: Access, is_indexed: bool) -> None:
        if access.strides[-1] in (1, -1) and not is_indexed:
            self.read_on(buffer, access, IS_LARGE)

    def streams(self, store: Store) -> str:
        return TileWriter.streams(self, store)


class OneByOne(ShortRows):
    """For one lane. Anything more that it did for each point, even a prefetch, would be much of its work."""

    def last_pass(self, stage: Stage) -> None:
        self.line("column, count = 0, 1")
        # Each point has an exit of its own. LLVM's unrolling would leave these short rows to its slow remainder.
        with self.block("while True"):
            for _ in range(UNROLLED_POINTS):
                self.point(stage)
                self.line("column += 1")
                with self.block("if column == columns"):
                    self.line("break")

    def read_ahead(self, buffer: Buffer, access: Access, is_indexed: bool) -> None:
        pass


class Overlapping(ShortRows):
    """For short rows with no totals, of at least one vector. The last vector is whole too, so the loop must be one
    that may repeat points.
    """

    def last_pass(self, stage: Stage) -> None:
        self.line(f"column, count, end = 0, {self.lanes}, columns - {self.lanes}")
        # LLVM cannot count the turns of this form, and so does not unroll it for rows far longer than these.
        with self.block("while True"):
            self.point(stage)
            with self.block("if column == end"):
                self.line("break")
            self.line(f"column = column + {self.lanes} if column + {self.lanes} < end else end")


class OwnedRows(AlongRows):
    """Scatters whole rows. The first axis counts owners: each goes through all the rows, in order, and writes those
    that fall within its `share` of the target.
    """

    def __init__(self, loop: Loop, share: Dim):
        self.share = Expr("constant", "int64", detail=share)
        super().__init__(loop, len(loop.shape) - 1)

    def last_pass(self, stage: Stage) -> None:
        (store,) = stage.stores
        assert store.index
        owner = self.number((None, Access(0, (1, *(0 for _ in store.access.strides[1:])))))
        share, place = (f"first({self.use(expr, 1)})" for expr in (self.share, store.index))
        with self.block(f"if 0 <= {place} - at{owner} * {share} < {share}"):
            self.sweep(stage)


class InBands(AlongRows):
    """A tile is a band. A store that combines, with no index, folds the band's rows into one."""

    def store(self, store: Store, lanes: int) -> None:
        if not store.combine:
            return super().store(store, lanes)
        address, step = self.corner(store.buffer, store.access)
        address += f" + frame[{FIRST_ROW}] // {BAND_ROWS} * columns * {step}"
        value = self.use(store.value, lanes)
        self.line(f"store({address}, {self.combined(store, address, step, value)} if row else {value}, count)")
