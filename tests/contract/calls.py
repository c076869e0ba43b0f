"""Calls the server at the URL given through the generated Python client."""

import json
import sys

from anyshape_client import Client, models
from anyshape_client.api.compute import execute
from anyshape_client.api.ops import add, concat, neg, reshape, sum_, swiglu
from anyshape_client.models import DType, Tensor

client = Client(sys.argv[1])


def out(route, body):
    return route.sync(client=client, body=body).outputs["out"].to_dict()


inputs = models.ExecuteRequestInputs()
inputs["x"] = Tensor(DType.FLOAT32, data=[1.5, -2])
nodes = [
    models.Node("twice", "multiply", models.NodeInputs.from_dict({"x": "x", "y": 2})),
    models.Node("out", "relu", models.NodeInputs.from_dict({"x": "twice"})),
]
graph = execute.sync(client=client, body=models.ExecuteRequest(graph=models.Graph(nodes, ["out"]), inputs=inputs))
problem = reshape.sync(client=client, body=models.ReshapeRequest(Tensor(data=[1, 2, 3]), shape=[2, 2]))
results = {
    "empty": out(swiglu, models.SwigluRequest(Tensor(DType.FLOAT32, [0, 4], []))),
    "scalar": out(sum_, models.SumRequest(Tensor(DType.FLOAT32, data=[1, 2, 3]))),
    "nan": out(neg, models.NegRequest(Tensor(data=["NaN", "-Infinity", 1.5]))),
    "int64": out(add, models.AddRequest(Tensor(DType.INT64, data=[2**53 + 1]), Tensor(data=[2]))),
    "list": out(concat, models.ConcatRequest(Tensor(items=[Tensor(DType.INT32, data=d) for d in ([1, 2], [3])]))),
    "graph": graph.outputs["out"].to_dict(),
    "graph_id": out(execute, models.ExecuteRequest(graph_id=graph.graph_id, inputs=inputs)),
    "error": [problem.status, problem.code],
}
print(json.dumps(results))
