import pytest

from tests.fuzz import binary_bodies, dimensions, json_arrays


@pytest.mark.parametrize("harness", [binary_bodies, dimensions, json_arrays])
def test_a_harness_passes_its_seeds_whole_and_cut_short(harness):
    for seed in harness.SEEDS:
        for end in range(len(seed), 0, -7):
            harness.check(seed[:end])
