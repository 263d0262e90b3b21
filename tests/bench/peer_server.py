"""The server that one would write around ONNX Runtime, tuned: orjson, an async handler, no validation, no log.

PEER_MODEL, PEER_THREADS and PEER_SPIN set it up, since uvicorn's workers take no arguments.
"""

import os

import numpy as np
import orjson
from fastapi import FastAPI, Request, Response

from tests.bench.peer_engine import create_session

DTYPES = {"FP32": np.float32, "INT64": np.int64}

session = create_session(os.environ["PEER_MODEL"], int(os.environ["PEER_THREADS"]), os.environ["PEER_SPIN"] == "1")
output_names = [tensor.name for tensor in session.get_outputs()]


async def infer(request: Request) -> Response:
    body = orjson.loads(await request.body())
    inputs = {t["name"]: np.array(t["data"], DTYPES[t["datatype"]]).reshape(t["shape"]) for t in body["inputs"]}
    outputs = [
        {"name": name, "datatype": "FP32", "shape": array.shape, "data": array.ravel()}
        for name, array in zip(output_names, session.run(output_names, inputs), strict=True)
    ]
    reply = {"id": body.get("id"), "model_name": request.path_params["model"], "outputs": outputs}
    return Response(orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")


async def ready(_: Request) -> Response:
    return Response()


# Plain routes skip FastAPI's dependency injection.
app = FastAPI(openapi_url=None)
app.add_route("/v2/models/{model}/infer", infer, methods=["POST"])
app.add_route("/v2/health/ready", ready)
