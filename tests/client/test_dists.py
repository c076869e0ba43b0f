import numpy as np
import pytest
from numpy.testing import assert_array_equal

import anyshape
from anyshape import Dist, Spec

X = np.arange(12, dtype=np.float32).reshape(3, 4)
ROWS, COLUMNS = Dist([2], [0, -1]), Dist([2], [-1, 0])


def test_a_handle_tells_its_layout(client):
    rows = client.put(X, "rows", dist=ROWS)
    assert rows.dist == client.tensor("rows").dist == (rows + 1).dist == ROWS
    assert rows.T.dist == COLUMNS and client.put(X).dist is None
    rows.update(rows.reshard(COLUMNS))
    assert rows.dist == COLUMNS
    assert_array_equal(rows.numpy(), X)


def test_a_function_sees_the_layout_of_each_argument(client):
    @client.function
    def replace(old, new):
        old.update(new.reshard(old.dist))

    for dist in (ROWS, COLUMNS):
        kept = client.put(np.zeros_like(X), dist=dist)
        replace(kept, X)
        assert kept.dist == dist
        assert_array_equal(kept.numpy(), X)


def test_a_spec_cannot_be_run(client):
    with pytest.raises(anyshape.Invalid, match=r"float32\[3, 4\]> has no values"):
        client.assign(Spec("float32", [3, 4], ROWS))
