"""The scanner of long arrays against the general parser, which defines what a request means."""

import json
import math
import random
import struct
from fractions import Fraction

import numpy as np
import pytest

from anyshape.uploads import LONG_JSON
from anyshape.wire import json_arrays, json_text
from anyshape_kernels.cpu.json_scan import LEAST_VALUES
from anyshape_kernels.dtypes import NUMPY
from anyshape_kernels.runtime import cache
from anyshape_kernels.untyped import Numbers
from tests.fuzz.json_arrays import SEEDS, WORDS, check, in_room, scanner
from tests.service.calls import execute, ok, op, out, problem, tensor

# Each is tried at the end of a long array, as every dtype and as untyped data.
ODD_VALUES = """
    0 -0 0.0 -0.0 -0e0 0e9999 1E2 1e+2 1e-02 1e00002 300 300.0 -129 0.5 16777217 16777217.0 7.038531e-26 65519.99 65520
    9007199254740993 9007199254740993.0 1152921573326323713 9223372036854775807 9223372036854775808 9999999999999999999
    -9223372036854775808 -9223372036854775809 18446744073709551617 9223372036854775808.0 -9223372036854775808.0 1e19
    1.7976931348623157e308 1.7976931348623159e308 1e309 1e999999999999999999999 1e-400 5e-324 2.2250738585072014e-308
    2.2250738585072011e-308 1e-45 3.4028236e38 0.00000000000000000000000000000123 1.00000005960464477539062500001
    NaN Infinity -Infinity "NaN" "-Infinity" "12" "1.5" true false null [1] [] {} 01 -01 00.5 1. .5 -.5 +1 - --1 1e 1e+
    1.e2 1.5.5 1e2e2 1e2.5 0x1 1_0 1f 1, 1: 1/ 0.1: 0.1/ 0.1é 1] é
"""


def any_double(rng):
    return struct.unpack("d", struct.pack("Q", rng.randrange(1 << 52, 0x7FE << 52)))[0]


def near_a_tie(rng):
    """Up to 19 digits on either side of the middle between two neighbouring floats."""
    below = min(max(any_double(rng), 1e-300), 1e300)
    power = math.floor(math.log10(below)) - rng.randint(15, 17)
    middle = (Fraction(below) + Fraction(math.nextafter(below, math.inf))) / 2
    return f"{middle // Fraction(10) ** power + rng.randint(0, 1)}e{power}"


def exact_tie(rng):
    """An odd number of 54 bits, times a power of two."""
    if (power := rng.randint(-4, 22)) < 0:
        return f"{(rng.randrange(1 << 53, 3 << 52) | 1) * 5**-power}e{power}"
    return f"{(rng.randrange((1 << 53) // 5**power, (1 << 54) // 5**power) | 1) << rng.randint(0, 8)}e{power}"


def any_digits(rng):
    digits = str(rng.randrange(1, 10 ** rng.randint(1, 19)))
    cut = rng.randrange(len(digits))
    point = f"{digits[:cut]}.{digits[cut:]}" if cut else f"0.{'0' * rng.randrange(25)}{digits}"
    return point + rng.choice(["", f"e{rng.randint(-280, 280)}", f"E+{rng.randrange(30):03}"])


FORMS = {
    "float64": lambda rng: repr(any_double(rng)),
    "float32": lambda rng: repr(float(np.float32(abs(rng.gauss(0, 1))))),
    "near a tie": near_a_tie,
    "exact tie": exact_tie,
    "any digits": any_digits,
    "mixed": lambda rng: rng.choice([str(rng.getrandbits(rng.randint(1, 63))), any_digits(rng)]),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_number_is_what_python_reads(form):
    rng = random.Random(form)
    text = "[" + ",".join(rng.choice(["", "-"]) + FORMS[form](rng) for _ in range(10_000)) + "]"
    ((_, _, numbers),) = scanner().arrays(in_room(text.encode()))
    assert list(map(repr, numbers)) == list(map(repr, json.loads(text)))
    check(f'{{"op": "assign", "inputs": {{"x": {text}}}}}'.encode())


def test_odd_values_are_read_or_refused_as_ever():
    rng = random.Random(0)
    long_ones = [f"{rng.random():.{digits}{style}}" for digits in range(17, 41) for style in "ef"]
    for value in [*ODD_VALUES.split(), *long_ones]:
        for dtype in [None, rng.choice(list(NUMPY))]:
            check(
                f'{{"op": "assign", "inputs": {{"x": {{"dtype": {json.dumps(dtype)}, "data": [#{value}]}}}}}}'.encode()
            )


@pytest.mark.parametrize("shape", [(600,), (600, 1), (1, 600), (3, 1, 20, 10), (2,) * 10, (1,) * 31 + (600,)])
@pytest.mark.parametrize("style", [{"separators": (",", ":")}, {"indent": "\t", "separators": (" \r,", " : ")}])
def test_any_nesting_and_spacing_is_scanned(shape, style):
    data = np.arange(math.prod(shape)).reshape(shape)
    text = json.dumps({"a": '":[\\', "x": data.tolist()}, **style).encode()
    ((start, end, numbers),) = scanner().arrays(in_room(text))
    assert (numbers.shape, list(numbers)) == (shape, data.ravel().tolist())
    assert json.loads(text[start:end]) == data.tolist()


@pytest.mark.parametrize(
    "data",
    ["[[#1],[#1,1]]", "[[#1],1]", "[1,[#1]]", "[[#1],[[#1]]]", "[[[#1]],[#1]]", "[[[#1]],[[#1],[#1]]]", "[[#1],[]]"]
    + ["[[#1][#1]]", "[[#1],]", "[#1 1]", "[#\f1]", "[#\0001]"]
    + ["[" * depth + "#1" + "]" * depth for depth in (33, 199, 300)],
)
def test_wrong_nesting_is_refused_as_ever(data):
    check(f'{{"op": "assign", "inputs": {{"x": {data}}}}}'.encode())


def test_damaged_requests_are_read_or_refused_as_ever():
    rng = random.Random(0)
    pieces = [b"", *(word.encode() for word in [*WORDS, *'[]{},:"\\ -.e0'])]
    for _ in range(1000):
        at = rng.randrange(len(seed := rng.choice(SEEDS)))
        check(seed[:at] + rng.choice(pieces) + seed[at + rng.randint(0, 2) :])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32-be"])
def test_other_encodings_are_read_as_ever(encoding):
    check(json.dumps(op("assign", x=[0.5] * LEAST_VALUES)).encode(encoding))


def test_every_form_of_an_input_makes_no_lists():
    data = [0.5] * LEAST_VALUES
    request = op("concat", x=[{"data": data}], y={"items": [{"data": data}]}, z={"data": data}, bare=data)
    x, y, z, bare = json_arrays.parse(in_room(json.dumps(request).encode()), scanner(), dict)["inputs"].values()
    assert {type(given["data"]) for given in (x[0], y["items"][0], z, bare)} == {Numbers}


@pytest.mark.anyio
async def test_long_bodies_reach_the_general_parser_without_their_data(client, monkeypatch):
    lengths, parse = [], json_text.parse
    monkeypatch.setattr(json_text, "parse", lambda text: lengths.append(len(text)) or parse(text))
    data = (np.arange(LONG_JSON // 4).reshape(-1, 8) / 4).tolist()
    assert out(await execute(client, op("assign", x=data))) == tensor(data)
    assert out(await client.post("/v1/ops/assign/execute", json={"x": tensor(data)})) == tensor(data)
    ok(await client.put("/v1/tensors/w", json=data))
    assert ok(await client.get("/v1/tensors/w")) == tensor(data)
    problem(await execute(client, op("assign", x={"dtype": "int8", "data": data})), 422, "0.25 at position 1")
    assert len(lengths) == 4 and max(lengths) < 200


@pytest.mark.anyio
async def test_a_long_tensor_within_a_put_is_refused_as_ever(client):
    response = await client.put("/v1/tensors/w", json=[[1], {"data": [0.5] * LONG_JSON}])
    problem(response, 422, "stands beside {'data': [0.5, 0.5")


@pytest.mark.anyio
async def test_long_bodies_are_read_where_no_more_kernels_can_load(client, monkeypatch):
    monkeypatch.setattr(cache, "_loaded", {})
    monkeypatch.setattr(cache, "LOADED_LIMIT", 0)
    assert ok(await client.put("/v1/tensors/w", json=[0.5] * LONG_JSON))["shape"] == [LONG_JSON]
