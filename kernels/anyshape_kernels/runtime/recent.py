"""A cache bounded by the total weight of what it holds."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Recent(Generic[Item]):
    """Forgets what was used longest ago, but never the newest item."""

    def __init__(self, limit: int):
        self._limit, self._weight = limit, 0
        self._items: OrderedDict[Hashable, tuple[Item, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Item | None:
        try:
            self._items.move_to_end(key)
            return self._items[key][0]
        except KeyError:
            return None

    def put(self, key: Hashable, item: Item, weight: int) -> None:
        with self._lock:
            self._weight += weight - self._items.pop(key, (item, 0))[1]
            self._items[key] = item, weight
            while self._weight > self._limit and len(self._items) > 1:
                self._weight -= self._items.popitem(last=False)[1][1]
