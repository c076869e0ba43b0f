import pytest

from anyshape_kernels.errors import Busy, TooLarge
from anyshape_kernels.runtime.memory import Pool
from anyshape_kernels.runtime.recent import Recent
from anyshape_kernels.tensor import Tensor

MIB = 1 << 20


def test_a_block_is_reused_only_when_its_last_view_ends():
    pool = Pool(8 * MIB)
    block = pool.take(MIB)
    address, view = block.address, Tensor("uint8", (MIB,), block.address, block).numpy()[5:]
    del block
    assert pool.used == MIB
    assert pool.take(MIB).address != address
    del view
    assert pool.used == 0
    assert pool.take(MIB).address == address


def test_the_budget_tells_never_from_not_now():
    pool = Pool(8 * MIB)
    held = pool.reserve(6 * MIB)
    with pytest.raises(TooLarge):
        pool.take(9 * MIB)
    with pytest.raises(Busy):
        pool.take(4 * MIB)
    del held
    assert pool.take(8 * MIB).address % 64 == 0


def test_a_cache_forgets_what_was_used_longest_ago():
    cache = Recent(10)
    for key in "abc":
        cache.put(key, key.upper(), 4)
        cache.get("a")
    assert [cache.get(key) for key in "abc"] == ["A", None, "C"]
