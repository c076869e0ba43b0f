"""Tensors within lists, tuples and dicts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from anyshape.client.arrays import is_array_type
from anyshape.client.specs import Spec


def is_tensor(value: object) -> bool:
    return _is_tensor_type(type(value))  # type: ignore[arg-type]


@functools.lru_cache(256)
def _is_tensor_type(kind: type) -> bool:
    return is_array_type(kind) or issubclass(kind, Spec)


def flatten(tree: Any, found: list[Any]) -> Any:
    """Appends the tensors to `found`, and gives all the rest in a form that can be compared."""
    if is_tensor(tree):
        found.append(tree)
        return None
    if isinstance(tree, list | tuple):
        if all(map(_is_tensor_type, map(type, tree))):  # as a model's weights are, and they are many
            found += tree
            return type(tree), len(tree)
        return type(tree), *[flatten(item, found) for item in tree]
    if isinstance(tree, dict):
        return dict, *[(key, flatten(item, found)) for key, item in tree.items()]
    return type(tree), tree.hex() if isinstance(tree, float) else tree  # -0.0 is not 0.0, and NaN is itself


def tensors(tree: Any) -> list[Any]:
    found: list[Any] = []
    flatten(tree, found)
    return found


def mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    if is_tensor(tree):
        return change(tree)
    if isinstance(tree, dict):
        return {key: mapped(change, item) for key, item in tree.items()}
    if isinstance(tree, list | tuple):
        return getattr(tree, "_make", type(tree))([mapped(change, item) for item in tree])
    return tree


def refilled(tree: Any, values: list[Any]) -> Any:
    """The tree with `values` in the places of its tensors."""
    rest = iter(values)
    return mapped(lambda _: next(rest), tree)
