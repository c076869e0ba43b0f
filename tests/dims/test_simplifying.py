import pytest

from anyshape_kernels.dims import Sizes, any_of, eq, known, maximum, minimum, parse, require, select, show
from anyshape_kernels.errors import InvalidShape, TooLarge


def read(text, sizes):
    expression = parse(text)
    return expression.evaluate({name: sizes.name(name) for name in expression.names})


def constraints_of(*conditions):
    with Sizes.inferring() as sizes:
        for text, cond in [(text, read(f"1 if {text} else 0", sizes) > 0) for text in conditions]:
            require(cond, lambda text=text: f"needs {text}")
        return sizes.constraints


@pytest.mark.parametrize(
    ("text", "simple"),
    [
        ("B*24//8", "3*B"),
        ("(2*H)//2", "H"),
        ("(2*H)%2", 0),
        ("(4*H + 7)//2", "2*H + 3"),
        ("N//2//3", "N//6"),
        ("-N + 5", "5 - N"),
        ("(A + 1)*(A - 1) - A*A", -1),
        ("(8*B*T + 8*B*P)//(2*P + 2*T)", "4*B"),
        ("min(N, N + 1)", "N"),
        ("min(N, 9223372036854775807)", "N"),
        ("max(max(N - 1, 0) - 1, 0)", "max(N - 2, 0)"),
        ("min(N, 5) + max(N - 5, 0)", "N"),
        ("N - min(N, 1)", "max(N - 1, 0)"),
        ("N if N < 5 else 5", "min(N, 5)"),
        ("B if B != 1 else N", "N if B == 1 else B"),
        ("min(T, 2048) if T == 1 else T", "T"),
        ("(0 if B*S == 0 else B)*(0 if B*S == 0 else S)", "B*S"),
    ],
)
def test_expressions_read_as_a_person_would_write_them(text, simple):
    with Sizes.inferring() as sizes:
        assert sizes.describe(read(text, sizes)) == simple


@pytest.mark.parametrize(
    ("conditions", "constraints"),
    [
        (["64 == K", "2*K == 128", "K > 3"], ["K == 64"]),
        (["N >= 0", "N//2 <= N", "N % 4 < 4"], []),
        (["N + 1 <= M", "N - 3 >= 0"], ["N < M", "3 <= N"]),
        (["4*(N//4) == N"], ["N % 4 == 0"]),
        (["B == N or B == 1 or N == 1", "N == B"], ["B == N"]),
        (["N % M == 0"], ["M != 0", "N % M == 0"]),
    ],
)
def test_constraints_are_short_and_not_repeated(conditions, constraints):
    assert constraints_of(*conditions) == constraints


@pytest.mark.parametrize(
    "conditions",
    [
        ["K == 64", "K == 32"],
        ["A == B", "B == 3", "A == 4"],
        ["A*B == 6", "A == 4"],
        ["N >= 5", "N <= 3"],
        ["A <= B", "B <= 3", "A >= 5"],
        ["A + B == 3", "A >= 4"],
        ["N % 2 == 0", "N == 7"],
        ["N % 2 == 0", "(N + 1) % 2 == 0"],
        ["N % 4 == 0", "N % 2 == 1"],
        ["N % 2 == 1", "N % 4 == 0"],
        ["N == 2*H", "N % 2 == 1"],
        ["N == 1 or N == 3", "N == 2 or N == 4"],
    ],
)
def test_a_contradiction_is_refused_where_it_arises(conditions):
    constraints_of(*conditions[:-1])
    with pytest.raises(InvalidShape) as refusal:
        constraints_of(*conditions)
    assert str(refusal.value).startswith(f"needs {conditions[-1]}, given that ")


def test_each_unknown_is_separate_and_is_never_reported():
    with Sizes.inferring() as sizes:
        a, b, c, n = sizes.unknown(), sizes.unknown(), sizes.unknown(), sizes.name("N")
        require(eq(b, n), str)
        require(eq(b, 4), str)
        require(any_of(eq(a, n), eq(a, 1)), str)
        assert [sizes.describe(dim) for dim in (a - c, a - a, 2 * b)] == [-1, 0, 8]
        assert sizes.constraints == ["N == 4"]
        assert show([a, n, 3]) == "[-1, N, 3]"


def test_expressions_of_many_unknowns_stay_unknown():
    with Sizes.inferring() as sizes:
        total = chosen = sizes.unknown()
        for _ in range(400):
            total += sizes.unknown()
            chosen = select(eq(chosen, 1), sizes.unknown(), chosen)
        assert sizes.describe(total) == sizes.describe(chosen) == -1


def test_inference_does_not_guess():
    with Sizes.inferring() as sizes, pytest.raises(InvalidShape, match="whether N == 1"):
        bool(eq(sizes.name("N"), 1))


def test_broadcasting_again_and_again_does_not_grow():
    def broadcast(a, b):
        require(any_of(eq(a, b), eq(a, 1), eq(b, 1)), str)
        return select(eq(a, 1), b, a)

    with Sizes.inferring() as sizes:
        names = [sizes.name(name) for name in "ABC"]
        dim = names[0]
        for step in range(60):
            dim = broadcast(dim, names[step % 3]) if step % 2 else broadcast(names[step % 3], dim)
        assert len(str(dim)) < 60
        assert len(sizes.constraints) <= 4


def test_planning_guards_only_what_was_asked():
    with Sizes.planning() as sizes:
        rows, columns = sizes.symbol(5), sizes.symbol(8)
        assert known(rows * columns >= 4) and not known(rows <= 8)
        assert rows <= 8
        clamped = maximum(minimum(columns, 6), 3)
        guards, evaluate = sizes.guards(), sizes.evaluator([clamped, rows * columns])
        with pytest.raises(InvalidShape, match=r"^5 is not 8$"):
            require(eq(rows, columns), lambda: f"{rows} is not {columns}")
    assert [guards(given) for given in ([8, 2], [9, 2], [1, 2])] == [True, False, False]
    assert evaluate([8, 2]).tolist() == [3, 16]
    with pytest.raises(TooLarge):
        evaluate([8, 2**62])


def test_an_overgrown_expression_is_abbreviated_in_a_plan_and_refused_in_inference():
    def grown(dim):
        for step in range(2000):
            dim = dim * 3 // 2 % (1009 + step)
        return dim

    with Sizes.planning() as sizes:
        evaluate = sizes.evaluator([grown(sizes.symbol(5))])
        assert sizes.guards()([77]) and evaluate([77]).tolist() == [grown(77)]
    with Sizes.inferring() as sizes, pytest.raises(TooLarge, match="limit"):
        dim = sizes.name("A") + sizes.name("B")
        for _ in range(100):
            dim = dim * dim


@pytest.mark.parametrize(
    "text",
    [
        *("", "N +", "(N", "N M", "N / 2", "N ** 2", "1.5", "1e3", "0x10", "N.real", "N[0]", "f(N)", "min", "min()"),
        *("N == 1", "1 + (N < 2)", "1 if N", "N // 0", "é", "٣", "__import__('os')", "lambda", "None", "True", "NaN"),
        *("-Infinity", str(2**63), "N" * 65, "(" * 900 + "N" + ")" * 900, "-" * 1900 + "N", "N+" * 1000 + "N"),
    ],
    ids=lambda text: text[:20],
)
def test_anything_else_is_refused(text):
    with Sizes.inferring() as sizes, pytest.raises(InvalidShape):
        read(text, sizes)
