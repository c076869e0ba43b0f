// Calls the server at $URL through the generated TypeScript client.
import { ComputeApi, Configuration, OpsApi, ProblemFromJSON, ResponseError, Tensor } from "./index";

declare const process: { env: { URL: string } };

async function main() {
  const configuration = new Configuration({ basePath: process.env.URL });
  const ops = new OpsApi(configuration);
  const compute = new ComputeApi(configuration);

  const inputs: Record<string, Tensor> = { x: { dtype: "float32", data: [1.5, -2] } };
  const nodes = [
    { name: "twice", op: "multiply", inputs: { x: "x", y: 2 } },
    { name: "out", op: "relu", inputs: { x: "twice" } },
  ];
  const graph = await compute.execute({ executeRequest: { graph: { nodes, outputs: ["out"] }, inputs } });
  const items: Tensor[] = [[1, 2], [3]].map((data) => ({ dtype: "int32", data }));
  const replies = {
    empty: await ops.swiglu({ swigluRequest: { x: { dtype: "float32", shape: [0, 4], data: [] } } }),
    scalar: await ops.sum({ sumRequest: { x: { dtype: "float32", data: [1, 2, 3] } } }),
    nan: await ops.neg({ negRequest: { x: { data: ["NaN", "-Infinity", 1.5] } } }),
    int64: await ops.add({ addRequest: { x: { dtype: "int64", data: [`${2n ** 53n + 1n}`] }, y: { data: [2] } } }),
    list: await ops.concat({ concatRequest: { x: { items } } }),
    graph,
    graph_id: await compute.execute({ executeRequest: { graphId: graph.graphId, inputs } }),
  };
  const error = await ops
    .reshape({ reshapeRequest: { x: { data: [1, 2, 3] }, shape: [2, 2] } })
    .catch(async ({ response }: ResponseError) => {
      const problem = ProblemFromJSON(await response.json());
      return [problem.status, problem.code];
    });
  const results = Object.entries(replies).map(([name, reply]) => [name, reply.outputs.out]);
  console.log(JSON.stringify({ ...Object.fromEntries(results), error }));
}

main();
