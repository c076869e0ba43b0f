from xml.etree import ElementTree

import numpy as np

from anyshape import Dist, Spec, ops
from anyshape.client.drawing import MOST_BOXES

HOSTILE = '<img src="x">&'


def texts(drawn):
    html = drawn._repr_html_().replace("<br>", "<br/>")
    return [text.strip() for text in ElementTree.fromstring(f"<p>{html}</p>").itertext() if text.strip()]


def test_names_are_escaped(client):
    tensor = client.put(np.ones(2, np.float32), HOSTILE)
    assert texts(tensor) == [HOSTILE, "float32", "2"]
    assert HOSTILE in texts(tensor.exp())
    assert any("<" in text for text in texts(Spec("bool", ["A if A < B*B else 2*B"])))


def test_a_mesh_shows_what_each_rank_holds():
    assert texts(Dist([2, 3], [-1, 1], partial=[0]))[-3:] == ["rank 5", "dim 1: part 3 of 3", "one term of a sum"]
    assert "whole" in texts(Dist([2], [-1]))
    assert texts(Spec("int8", [7, 2], Dist([3], [0, -1])))[-1] == "[6:7, 0:2]"


def test_a_graph_shows_ops_and_shapes_up_to_a_limit():
    values, _ = ops.topk(Spec("float32", ["B", 8]), 2)
    assert {"float32[B, 8]", "topk", "float32[B, 2]"} <= set(texts(values))
    for _ in range(MOST_BOXES):
        values = values + values.exp()
    assert texts(values)[-1] == f"and {MOST_BOXES + 2} more"
