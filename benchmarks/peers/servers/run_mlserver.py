"""Serves `silu` with MLServer."""

import sys

import uvloop
from formulas import silu
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceRequest, InferenceResponse


class Silu(MLModel):
    async def predict(self, request: InferenceRequest) -> InferenceResponse:
        out = silu(NumpyCodec.decode_input(request.inputs[0]))
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("out", out)])


async def main(port: int) -> None:
    settings = Settings(
        host="127.0.0.1",
        http_port=port,
        grpc_port=0,  # any that is free, as gRPC cannot be turned off
        metrics_endpoint=None,
        debug=False,
        gzip_enabled=False,
        parallel_workers=0,  # or each request would be pickled to another process, and its reply back
    )
    await MLServer(settings).start([ModelSettings(name="silu", implementation=Silu)])


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
