import numpy as np
import pytest

from anyshape import Spec
from examples import decoding
from examples.decoding import Decoder
from examples.llama import Llama
from tests.examples import tiny_llama as reference

PROMPT = np.random.default_rng(3).integers(reference.VOCABULARY, size=21).tolist()


@pytest.fixture(scope="module")
def model(local_client):
    return Llama(local_client, reference.CONFIG, reference.FILE)


@pytest.fixture
def decoder(model, monkeypatch):
    # Small, so that the cache grows in the middle of a reply.
    monkeypatch.setattr(decoding, "FEWEST_SLOTS", decoding.MASK_STEP)
    return Decoder(model)


def test_greedy_decoding_from_an_empty_cache(decoder):
    assert decoder.cache[0].shape[3] == 0
    want = reference.greedy(PROMPT, 20, None)
    assert len(set(want)) > 5
    assert list(decoder.greedy(PROMPT, 20, None)) == want
    assert list(decoder.greedy(PROMPT, 20, want[7])) == want[: want.index(want[7]) + 1]


def test_beam_search_whichever_token_ends_it(decoder):
    lengths = set()
    for end in (None, 0, 3, 7, 17, 22):
        want = reference.beam_search(PROMPT, 10, end, 4)
        assert decoder.beam_search(PROMPT, 10, end, 4) == want
        lengths.add(len(want))
    assert len(lengths) > 2


def test_later_turns_read_only_what_is_new(decoder, model, monkeypatch):
    text = [*PROMPT, *decoder.beam_search(PROMPT, 6, None, 4), 3, 4, 5]
    reply = list(decoder.greedy(text, 4, None))
    assert reply == reference.greedy(text, 4, None)

    sent, execute = [], model.client._execute
    monkeypatch.setattr(model.client, "_execute", lambda *call: sent.append(call[1]["tokens"].size) or execute(*call))
    text += [*reply, 7, 8]
    assert list(decoder.greedy(text, 4, None)) == reference.greedy(text, 4, None)
    assert sent == [3, 1, 1, 1]


def test_the_whole_model_is_inferred_with_symbolic_sizes(decoder, model):
    cache = [Spec("float32", model.cache_shape("B", "C"))] * len(decoder.cache)
    graph = decoder.best_token.graph(Spec("int64", ["B", "T"]), Spec("int64", ["T"]), Spec("bool", ["T", "S"]), cache)
    token, *updated = model.client.infer(graph).outputs
    assert token.shape[0] == cache[0].shape[0] and updated == cache
