"""Serves `swiglu` with KServe."""

import logging
import sys

from formulas import swiglu
from kserve import InferOutput, InferRequest, InferResponse, Model, ModelServer
from kserve.constants.constants import FASTAPI_APP_IMPORT_STRING
from kserve.protocol.rest.server import RESTServer


class Swiglu(Model):
    async def predict(self, request: InferRequest, headers: dict[str, str] | None = None) -> InferResponse:
        out = swiglu(request.inputs[0].as_numpy())
        outputs = [InferOutput("out", list(out.shape), "FP32", out)]
        return InferResponse("0", self.name, outputs, use_binary_outputs=True)


if __name__ == "__main__":
    model = Swiglu("swiglu")
    model.ready = True
    logging.disable(logging.INFO)
    server = ModelServer()
    server.register_model(model)
    # `ModelServer.start` would listen on every interface, and has no setting for that.
    rest = RESTServer(FASTAPI_APP_IMPORT_STRING, server.dataplane, server.model_repository_extension, int(sys.argv[1]))
    rest.config.host = "127.0.0.1"
    rest.run()
