"""Scatters of whole rows, which threads share by the rows of the target."""

import numpy as np
import pytest

from anyshape_kernels.errors import InvalidData
from tests.cpu.test_short_axes import result, small


@pytest.mark.parametrize("targets", [1, 3, 4, 1001])
@pytest.mark.parametrize(("rows", "columns"), [(700, 301), (5000, 49), (9, 20_001)])
def test_each_row_is_written_once_and_in_order(engine, targets, rows, columns):
    rng = np.random.default_rng([targets, rows])
    x, value = small(rng, min(targets, rows), columns), small(rng, rows, columns)
    index = rng.integers(-len(x), len(x), rows)
    added, put = x.copy(), x.copy()
    for place, row in zip(index, value):
        added[place] += row
        put[place] = row
    np.testing.assert_array_equal(result(engine, "index_add", {"axis": 0}, x=x, index=index, value=value), added)
    got = result(engine, "put_along_axis", {"axis": 0}, x=x, indices=index[:, None], values=value)
    np.testing.assert_array_equal(got, put)
    index[-1] = len(x)
    with pytest.raises(InvalidData, match=str(len(x))):
        result(engine, "index_add", {"axis": 0}, x=x, index=index, value=value)
