"""One worker of the server that one would write around an engine, tuned: orjson, async, no validation, no log."""

import socket
import sys

import numpy as np
import orjson
import uvicorn
from fastapi import FastAPI, Request, Response

from tests.bench.peer_engine import open_engine

DTYPES = {"FP32": np.float32, "INT64": np.int64}

engine, _ = open_engine()


async def infer(request: Request) -> Response:
    body = orjson.loads(await request.body())
    inputs = {t["name"]: np.array(t["data"], DTYPES[t["datatype"]]).reshape(t["shape"]) for t in body["inputs"]}
    outputs = [
        {"name": name, "datatype": "FP32", "shape": array.shape, "data": array.ravel()}
        for name, array in zip(engine.output_names, engine.run(inputs), strict=True)
    ]
    reply = {"id": body.get("id"), "model_name": request.path_params["model"], "outputs": outputs}
    return Response(orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")


# Plain routes skip FastAPI's dependency injection.
app = FastAPI(openapi_url=None)
app.add_route("/v2/models/{model}/infer", infer, methods=["POST"])


def main() -> None:
    # With a socket each, the kernel spreads connections over the workers. On a shared one, a worker may take them all.
    listener = socket.create_server(("127.0.0.1", int(sys.argv[1])), reuse_port=True)
    print("listening", flush=True)
    quiet = {"log_level": "warning", "access_log": False, "proxy_headers": False, "server_header": False}
    uvicorn.Server(uvicorn.Config(app, loop="uvloop", http="httptools", timeout_keep_alive=600, **quiet)).run(
        [listener]
    )


if __name__ == "__main__":
    main()
