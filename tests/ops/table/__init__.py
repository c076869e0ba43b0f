"""The op table: one row for each op, from which the tests and the benchmark make their inputs.

row = ROWS["matmul"]
case = row.case(row.forms[0], "float32", (3, 0, 5), np.random.default_rng(0))
assert_values(case, case.run(engine))
"""

from tests.ops.case import Case
from tests.ops.table import creation, elementwise, indexing, layers, layout, reductions

FAMILIES = elementwise, reductions, layout, creation, indexing, layers
ROWS = {row.op: row for family in FAMILIES for row in family.ROWS}


def case_of(op, inputs, **attrs):
    """A case of given arrays, with the reference of the op's row."""
    return Case(op, inputs, attrs, ROWS[op].reference)
