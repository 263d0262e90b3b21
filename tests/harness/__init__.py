"""What every Python test and benchmark uses to make small models, run Hearth and talk to it.

save_model(linear_model(weight, bias), tmp_path / "m" / "1" / "model.onnx")
with Server(tmp_path) as server:
    before = server.infer("m", {"x": x})["y"]
    server.upload("m", "new", safetensors_bytes({"weight": 2 * weight, "bias": bias})).ok()
    server.load("m", "new").ok()
    assert server.infer("m", {"x": x}).snapshot == "new"
"""

from tests.harness.client import Client, HttpError, Reply, Result, Tensors, encode_request, relative_error
from tests.harness.files import linear_model, make_model, safetensors_bytes, save_model, save_safetensors
from tests.harness.server import (
    HEARTH,
    ROOT,
    SANITIZED,
    TOKEN,
    Server,
    free_port,
    process_status,
    run_hearth,
    wait_until,
)

__all__ = [
    "HEARTH",
    "ROOT",
    "SANITIZED",
    "TOKEN",
    "Client",
    "HttpError",
    "Reply",
    "Result",
    "Server",
    "Tensors",
    "encode_request",
    "free_port",
    "linear_model",
    "make_model",
    "process_status",
    "relative_error",
    "run_hearth",
    "safetensors_bytes",
    "save_model",
    "save_safetensors",
    "wait_until",
]
