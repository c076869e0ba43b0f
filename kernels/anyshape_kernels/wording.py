"""Pieces of error messages. They quote what a caller sent without echoing bulk data."""

import difflib
import reprlib
from collections.abc import Iterable
from itertools import islice

_BRIEF = reprlib.Repr()
_BRIEF.maxlevel, _BRIEF.maxlist, _BRIEF.maxstring = 2, 8, 80
brief = _BRIEF.repr


def nearest(name: str, choices: Iterable[str]) -> str:
    """The end of a sentence about a wrong name. Only the first 2,000 choices are looked at."""
    folded = {choice.casefold(): choice for choice in islice(choices, 2000) if len(choice) < 200}
    close = difflib.get_close_matches(name[:80].casefold(), folded, n=1)
    return f"; did you mean {brief(folded[close[0]])}?" if close else ""
