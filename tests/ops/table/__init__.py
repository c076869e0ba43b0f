"""The op table: one row for each op, from which the tests and the benchmark make their inputs.

row = ROWS["matmul"]
case = row.case(row.forms[0], "float32", (3, 0, 5), np.random.default_rng(0))
assert_values(case, case.run(engine))
"""

from tests.ops.table import elementwise, indexing, layers, layout, reductions

ROWS = {row.op: row for family in (elementwise, reductions, layout, indexing, layers) for row in family.ROWS}
