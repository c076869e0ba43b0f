import anyshape.ApiClient;
import anyshape.ApiException;
import anyshape.api.ComputeApi;
import anyshape.api.OpsApi;
import anyshape.model.*;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** Calls the server at the URL given through the generated Java client. */
public class Calls {
  static Tensor tensor(DType dtype, Object... data) {
    return new Tensor().dtype(dtype).data(List.of(data));
  }

  public static void main(String[] arguments) throws Exception {
    var client = new ApiClient();
    client.updateBaseUri(arguments[0]);
    var ops = new OpsApi(client);
    var compute = new ComputeApi(client);

    var inputs = Map.of("x", tensor(DType.FLOAT32, 1.5, -2));
    var graph = new Graph()
        .addNodesItem(new Node().name("twice").op("multiply").inputs(Map.of("x", "x", "y", 2)))
        .addNodesItem(new Node().name("out").op("relu").inputs(Map.of("x", "twice")))
        .addOutputsItem("out");
    var first = compute.execute(new ExecuteRequest().graph(graph).inputs(inputs));
    var items = List.of(tensor(DType.INT32, 1, 2), tensor(DType.INT32, 3));
    var replies = Map.of(
        "empty", ops.swiglu(new SwigluRequest().x(tensor(DType.FLOAT32).shape(List.of(0L, 4L)))),
        "scalar", ops.sum(new SumRequest().x(tensor(DType.FLOAT32, 1, 2, 3))),
        "nan", ops.neg(new NegRequest().x(tensor(null, Double.NaN, Double.NEGATIVE_INFINITY, 1.5))),
        "int64", ops.add(new AddRequest().x(tensor(DType.INT64, (1L << 53) + 1)).y(tensor(null, 2))),
        "list", ops.concat(new ConcatRequest().x(new Tensor().items(items))),
        "graph", first,
        "graph_id", compute.execute(new ExecuteRequest().graphId(first.getGraphId()).inputs(inputs)));

    var results = new HashMap<String, Object>();
    replies.forEach((name, reply) -> results.put(name, reply.getOutputs().get("out")));
    try {
      ops.reshape(new ReshapeRequest().x(tensor(null, 1, 2, 3)).shape(List.of(2L, 2L)));
    } catch (ApiException error) {
      var problem = client.getObjectMapper().readValue(error.getResponseBody(), Problem.class);
      results.put("error", List.of(problem.getStatus(), problem.getCode()));
    }
    System.out.println(client.getObjectMapper().writeValueAsString(results));
  }
}
