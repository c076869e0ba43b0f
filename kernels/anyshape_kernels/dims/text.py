"""Writes forms as Python, in the syntax of the API: no `>`, `>=`, `not` or `**`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from anyshape_kernels.dims.terms import Atom, Dim, Terms

# How tightly each kind of text binds.
CHOICE, SUM, QUOTIENT, WORD = range(4)
_BINDING = {"if": CHOICE, "//": QUOTIENT, "%": QUOTIENT}


def of_terms(terms: Terms) -> str:
    match terms:
        case ():
            return "0"
        case (((atom,), 1),):
            return atom.text
    written = ""
    for monomial, coefficient in sorted(terms, key=lambda term: term[1] < 0):
        # A leading minus binds tighter than `//`; one between terms does not.
        bare = len(monomial) == 1 and (coefficient == 1 or (coefficient == -1 and written))
        factors = [_atom_within(atom, SUM if bare else WORD) for atom in monomial]
        if abs(coefficient) != 1 or not monomial:
            factors.insert(0, str(abs(coefficient)))
        sign = (" - " if written else "-") if coefficient < 0 else (" + " if written else "")
        written += sign + "*".join(factors)
    return written


def of_atom(kind: str, args: tuple[Any, ...]) -> str:
    if kind == "if":
        return f"{_within(args[1], SUM)} if {args[0].text} else {_within(args[2], CHOICE)}"
    if kind in ("min", "max"):
        return f"{kind}({', '.join(_within(arg, CHOICE) for arg in args)})"
    if kind in ("//", "%"):
        return (" % " if kind == "%" else kind).join((_within(args[0], QUOTIENT), _within(args[1], WORD)))
    return args[0]


def of_condition(kind: str, args: tuple[Any, ...]) -> str:
    if kind in ("and", "or"):
        return f" {kind} ".join(f"({arg.text})" if arg.kind in ("and", "or") else arg.text for arg in args)
    form, bound = args
    left = tuple(term for term in form.terms if term[1] > 0)
    right = tuple((monomial, -coefficient) for monomial, coefficient in form.terms if coefficient < 0)
    if kind == ">=":
        kind, left, right, bound = "<=", right, left, -bound
    if kind == "<=" and bound == -1:
        kind, bound = "<", 0
    if bound < 0 and right:
        left += (((), -bound),)
    elif bound:
        right += (((), bound),)
    return f"{_terms_within(left, SUM)} {kind} {_terms_within(right, SUM)}"


def _within(dim: Dim, binding: int) -> str:
    return str(dim) if isinstance(dim, int) else _terms_within(dim.terms, binding)


def _terms_within(terms: Terms, binding: int) -> str:
    match terms:
        case (((atom,), 1),):
            return _atom_within(atom, binding)
    own = QUOTIENT if len(terms) == 1 and terms[0][1] > 0 else SUM
    return f"({of_terms(terms)})" if own < binding else of_terms(terms)


def _atom_within(atom: Atom, binding: int) -> str:
    return f"({atom.text})" if _BINDING.get(atom.kind, WORD) < binding else atom.text
