"""A V2 and admin client on the standard library. Threads may share one: each gets a connection of its own."""

import http.client
import json
import select
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

Tensors = Mapping[str, NDArray[Any]]
Headers = Mapping[str, str]
Body = bytes | str | Path | dict[str, Any] | list[Any] | None

JSON_LENGTH = "Inference-Header-Content-Length"
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{f"{kind}{bits}": np.dtype(f"{kind.lower()}{bits}") for kind in ("INT", "UINT") for bits in (8, 16, 32, 64)},
}
DATATYPES = {dtype: name for name, dtype in DTYPES.items()}


def relative_error(actual: ArrayLike, expected: ArrayLike) -> float:
    """The L2 distance over the L2 norm of `expected`. Shapes must be equal."""
    a, b = np.asarray(actual, np.float64), np.asarray(expected, np.float64)
    if a.shape != b.shape:
        raise AssertionError(f"shape {a.shape}, expected {b.shape}")
    return float(np.linalg.norm(a - b) / (np.linalg.norm(b) or 1.0))


@dataclass(frozen=True)
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def error(self) -> str:
        return str(self.json()["error"])

    def ok(self) -> Self:
        """Raises HttpError unless the status is 200."""
        if self.status != 200:
            raise HttpError(self)
        return self


class HttpError(AssertionError):
    def __init__(self, reply: Reply) -> None:
        super().__init__(f"{reply.status}: {reply.body[:2000].decode(errors='replace')}")
        self.reply = reply
        self.status = reply.status


class Result(dict[str, NDArray[Any]]):
    """The outputs of a successful inference, by name."""

    def __init__(self, reply: Reply) -> None:
        self.reply = reply.ok()
        offset = int(reply.headers.get(JSON_LENGTH, len(reply.body)))
        self.json = json.loads(reply.body[:offset])
        self.snapshot: str | None = self.json.get("parameters", {}).get("snapshot")
        for output in self.json["outputs"]:
            dtype = DTYPES[output["datatype"]]
            if "data" in output:
                flat = np.array(output["data"], dtype)
            else:
                size = output["parameters"]["binary_data_size"]
                flat = np.frombuffer(reply.body[offset : offset + size], dtype)
                offset += size
            self[output["name"]] = flat.reshape(output["shape"])
        if offset != len(reply.body):
            raise AssertionError(f"the reply has {len(reply.body)} bytes but describes {offset}")


def encode_request(
    inputs: Tensors,
    *,
    binary: bool = False,
    outputs: Sequence[str] | None = None,
    parameters: Mapping[str, Any] | None = None,
    request_id: str | None = None,
) -> tuple[bytes, dict[str, str]]:
    """The body and headers of a V2 inference. With `binary`, tensors travel as bytes both ways."""
    request: dict[str, Any] = {"inputs": []}
    for name, array in inputs.items():
        data = {"parameters": {"binary_data_size": array.nbytes}} if binary else {"data": array.ravel().tolist()}
        request["inputs"].append({"name": name, "datatype": DATATYPES[array.dtype], "shape": array.shape, **data})
    if request_id is not None:
        request["id"] = request_id
    if outputs is not None:
        request["outputs"] = [{"name": name} for name in outputs]
    if parameters or binary:
        request["parameters"] = {**({"binary_data_output": True} if binary else {}), **(parameters or {})}
    text = json.dumps(request).encode()
    if not binary:
        return text, {}
    return b"".join([text, *(array.tobytes() for array in inputs.values())]), {JSON_LENGTH: str(len(text))}


class Client:
    """A `model` argument may name a version, as in "ranker/versions/2". Nothing is ever retried."""

    def __init__(self, port: int, token: str | None = None, timeout: float = 120) -> None:
        self.port = port
        self.admin_port = port
        self.token = token
        self.timeout = timeout
        self._connections: dict[tuple[int, int], http.client.HTTPConnection] = {}

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    def disconnect(self) -> None:
        """Closes every thread's connection; call it while none is in a request."""
        while self._connections:
            self._connections.popitem()[1].close()

    def _connection(self, port: int) -> http.client.HTTPConnection:
        key = threading.get_ident(), port
        if key not in self._connections:
            self._connections[key] = http.client.HTTPConnection("127.0.0.1", port, self.timeout, blocksize=1 << 20)
        connection = self._connections[key]
        if connection.sock:
            idle = select.poll()
            idle.register(connection.sock, select.POLLIN)
            if idle.poll(0):  # The server has closed it.
                connection.close()
        return connection

    def request(
        self, method: str, path: str, body: Body = None, headers: Headers | None = None, *, port: int | None = None
    ) -> Reply:
        """Sends no token, and returns whatever the status. A dict or list goes as JSON, and a Path is streamed."""
        all_headers = dict(headers or {})
        if isinstance(body, dict | list):
            body = json.dumps(body)
        if isinstance(body, str):
            body = body.encode()
        if isinstance(body, Path):
            all_headers["Content-Length"] = str(body.stat().st_size)
        connection = self._connection(port or self.port)
        try:
            with body.open("rb") if isinstance(body, Path) else nullcontext(body) as content:
                connection.request(method, path, content, all_headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        except BaseException:
            connection.close()
            raise

    def get(self, path: str, headers: Headers | None = None) -> Reply:
        return self.request("GET", path, None, headers)

    def post(self, path: str, body: Body = None, headers: Headers | None = None) -> Reply:
        return self.request("POST", path, body, headers)

    def answers(self, path: str) -> bool:
        """Whether something is listening and a GET gives 200."""
        try:
            return self.get(path).status == 200
        except ConnectionError:
            return False

    def try_infer(
        self, model: str, inputs: Tensors, *, job: str | None = None, headers: Headers | None = None, **options: Any
    ) -> Reply:
        """`options` are those of encode_request."""
        body, framing = encode_request(inputs, **options)
        route = f"jobs/{job}/infer" if job else "infer"
        return self.post(f"/v2/models/{model}/{route}", body, {**framing, **(headers or {})})

    def infer(self, model: str, inputs: Tensors, **options: Any) -> Result:
        """As try_infer, but decodes the outputs or raises HttpError."""
        return Result(self.try_infer(model, inputs, **options))

    @property
    def _authorization(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.token}"}

    def index(self) -> list[dict[str, str]]:
        """Sends the token, which also stands in for an API key."""
        return list(self.post("/v2/repository/index", None, self._authorization).ok().json())

    def admin(self, method: str, path: str, body: Body = None, headers: Headers | None = None) -> Reply:
        """Sends the token. A path with no leading slash is taken from /admin/models/."""
        path = path if path.startswith("/") else f"/admin/models/{path}"
        return self.request(method, path, body, {**self._authorization, **(headers or {})}, port=self.admin_port)

    def upload(self, model: str, snapshot: str, content: bytes | Path) -> Reply:
        return self.admin("PUT", f"{model}/snapshots/{snapshot}", content)

    def load(self, model: str, snapshot: str, **options: Any) -> Reply:
        return self.admin("POST", f"{model}/snapshots/{snapshot}/load", options or None)

    def rollback(self, model: str, **options: Any) -> Reply:
        return self.admin("POST", f"{model}/rollback", options or None)
