"""Greedy decoding and beam search, with one request for each new token."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from anyshape import Handle, Resident, ops
from examples.llama import Llama

# Masks are padded to a multiple of this, so that the server sees the same shapes for many steps running.
MASK_STEP = 32
FEWEST_SLOTS = 256


class Candidate(NamedTuple):
    """A beam with one more token. Its score is the sum of its tokens' log-probabilities."""

    score: float
    parent: int
    token: int


def branched(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A slot for each new beam, and the mask by which it sees that and what its parent has `seen`.

    Nothing in the cache has to move. Slots that only dropped beams saw are used again, which keeps attention short.
    """
    width, used = seen.shape
    mask = np.hstack([seen, np.zeros((width, width), bool)])
    slots = np.flatnonzero(~mask.any(axis=0))[:width]
    mask[np.arange(width), slots] = True
    return slots, mask[:, : max(used, slots[-1] + 1)]


class Decoder:
    """Continues prompts. The cache is kept between them, so only what a prompt adds to the last is read again."""

    def __init__(self, model: Llama):
        self._model = model
        self.cache = model.empty_cache()
        # The tokens in the first slots of the cache.
        self._held: list[int] = []

        # With these dimensions named, neither a longer text nor a larger cache is traced again.
        cache = model.cache_shape("B", "C")
        shapes = {"tokens": ["B", "T"], "slots": ["T"], "mask": ["T", "S"], "cache": cache}
        self.best_token = model.client.function(self._best_token, **shapes)
        self._best_candidates = model.client.function(self._candidates, scores=["W", 1], **shapes)
        self._grow = model.client.function(self._grown, cache=cache)

    def _best_token(self, tokens: Handle, slots: Handle, mask: Handle, cache: list[Handle]) -> Handle:
        hidden = self._model.forward(tokens, slots, mask, cache)
        return self._model.logits(hidden[:, -1:]).argmax(axis=2)

    def _candidates(
        self, tokens: Handle, slots: Handle, mask: Handle, cache: list[Handle], scores: Handle, count: int
    ) -> tuple[Handle, Handle, int]:
        """The best continuations of the last W tokens, and the size of the vocabulary."""
        hidden = self._model.forward(tokens, slots, mask, cache)
        totals = self._model.logits(hidden[:, -scores.shape[0] :]).log_softmax() + scores
        return *totals.flatten().topk(count), totals.shape[2]

    def _grown(self, cache: list[Handle], more: int) -> None:
        for stored in cache:
            stored.update(ops.concat([stored, ops.full(self._model.cache_shape("B", more), 0)], axis=3))

    def greedy(self, prompt: Sequence[int], limit: int, end: int | None) -> Iterator[int]:
        """Up to `limit` tokens, as far as the token `end`."""
        tokens = self._unread(prompt)
        for _ in range(limit):
            token = self.best_token(*self._inputs(tokens, *self._causal(tokens))).item()
            self._held += tokens
            yield token
            if token == end:
                return
            tokens = [token]

    def beam_search(self, prompt: Sequence[int], limit: int, end: int | None, width: int) -> list[int]:
        """The continuation with the best mean log-probability, by the default rules of `transformers`."""
        tokens = self._unread(prompt)
        slots, mask = self._causal(tokens)
        beams = [Candidate(0.0, 0, 0)]
        history: list[list[Candidate]] = []
        # For the best of the beams that have ended: the mean score, the length and the last step.
        ended: list[tuple[float, int, Candidate]] = []
        for length in range(1, limit + 1):
            scores = np.array([[beam.score] for beam in beams], np.float32)
            # Twice the width leaves enough to go on with, even if every beam could end here.
            totals, places, vocabulary = self._best_candidates(*self._inputs(tokens, slots, mask), scores, 2 * width)
            self._held = list(prompt)
            found = [Candidate(total, *divmod(at, vocabulary)) for total, at in zip(totals.tolist(), places.tolist())]

            ended += [(c.score / length, length, c) for c in found[:width] if c.token == end or length == limit]
            ended = sorted(ended, key=lambda beam: -beam[0])[:width]
            mask = mask[-len(beams) :]
            beams = [candidate for candidate in found if candidate.token != end][:width]
            if len(ended) == width and beams[0].score / length <= ended[-1][0]:
                break
            history.append(beams)
            tokens = [beam.token for beam in beams]
            slots, mask = branched(mask[[beam.parent for beam in beams]])

        _, length, last = ended[0]
        steps = [*history[: length - 1], [last] * width]
        ids = [[[beam.token for beam in step]] for step in steps]
        parents = [[[beam.parent for beam in step]] for step in steps]
        return self._model.client.gather_tree(ids, parents)[:, 0, 0].tolist()

    def _unread(self, prompt: Sequence[int]) -> list[int]:
        """Forgets the cache from where the prompt departs from it, and gives the rest: at least the last token."""
        same = 0
        while same < min(len(self._held), len(prompt) - 1) and self._held[same] == prompt[same]:
            same += 1
        del self._held[same:]
        return list(prompt[same:])

    def _causal(self, tokens: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The slots and the mask of tokens that follow those held."""
        # `is_causal` would align the first query with the first key, which is wrong over a filled cache.
        used = np.arange(len(self._held) + len(tokens))
        slots = used[len(self._held) :]
        return slots, used <= slots[:, None]

    def _inputs(
        self, tokens: list[int], slots: np.ndarray, mask: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[Resident]]:
        """The arguments of a step."""
        used = mask.shape[1]
        padded = np.zeros((len(tokens), used + -used % MASK_STEP), bool)
        padded[:, :used] = mask
        while (room := self.cache[0].shape[3]) < padded.shape[1]:
            self._grow(self.cache, max(room, FEWEST_SLOTS))
        return np.array([tokens], np.int64), slots, padded, self.cache
