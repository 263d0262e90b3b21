"""Makes each fuzz target's seeds, and the files that it works beside: python -m tests.fuzz.seeds FOLDER"""

import base64
import json
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, message_factory, text_format
from onnx import helper, numpy_helper

from tests.e2e import media, serving
from tests.e2e.lazy_jobs import Job, dump, entries, reals, write_variables
from tests.e2e.test_oneflow_ops import CASES
from tests.e2e.test_triton_config import BROKEN, SCALARS, SHAPED
from tests.harness import ROOT, encode_request, make_model, safetensors_bytes, save_model
from tests.harness.client import DATATYPES
from tests.onnx.cases import node_cases, with_static_shapes
from tests.onnx.test_bags import LOOPS, bags
from tests.onnx.variants import FAMILIES

Seeds = Iterator[bytes | str]
LARGEST_SEED = 16384
TEXT = "The unbelievable Café, İstanbul 中文 한😀 e\u0301\u0323 [MASK]\t\u200b"


def tensor_json(_: Path) -> Seeds:
    for dtype, name in DATATYPES.items():
        yield json.dumps({"datatype": name, "shape": [2, 3], "data": np.arange(6).astype(dtype).tolist()})
        yield json.dumps({"data": np.ones((2, 1, 2), dtype).tolist(), "shape": [2, 1, 2], "datatype": name})
    for name in "FP16", "BF16", "FP32", "FP64":
        numbers = "NaN, -Infinity, -0.0, 1e-45, 6.5E+4, 0.1234567890123456789012, 4.9e-324"
        yield f'{{"name": "\\u00e9", "datatype": "{name}", "shape": [7], "parameters": {{}}, "data": [{numbers}]}}'
    yield json.dumps({"datatype": "INT64", "shape": [], "data": -(2**63)})
    yield json.dumps({"datatype": "FP32", "shape": [40], "data": reals(40).tolist()}, separators=(",", ":"))


def request(folder: Path) -> Seeds:
    """The letters are those of `paths` in request.c."""
    for name in "pair", "lookup":
        serving.add_model(folder / "models", name)
    port = (np.bool_, ["n"])
    save_model(
        make_model([helper.make_node("Not", ["x"], ["y"])], {"x": port}, {"y": port}), folder / "models/mask/model.onnx"
    )
    media.add_text_model(folder / "models/text")
    media.add_colour_model(folder / "models/colour")
    rows = np.ones((2, 3), np.int32)
    feeds = {b"a": {"a": rows, "b": rows}, b"b": {"ids": np.array([[0, 3]])}, b"c": {"x": np.array([True, False])}}
    for route, inputs in feeds.items():
        for binary in False, True:
            parameters = {"tensor_list": binary, "priority": 1, "timeout": 10**9, "snapshot": "base"}
            body, headers = encode_request(inputs, binary=binary, parameters=parameters, request_id="7")
            split = int(headers.get("Inference-Header-Content-Length", len(body)))
            yield route + body[:split] + b"\x1e" * binary + body[split:]
    yield b"b\x1e" + bytes(32)
    yield "e" + json.dumps({"instances": [{"a": [1, 2, 3], "b": [4, 5, 6]}], "signature_name": "serving_default"})
    yield "e" + json.dumps({"inputs": {"a": rows.tolist(), "b": rows.tolist()}})
    for kind in "JPEG", "PNG":
        image = media.encode(media.photograph(9, 6), kind, orientation=6)
        text, packed = base64.b64encode(image).decode(), len(image).to_bytes(4, "little") + image
        head = {"name": "pixel_values", "datatype": "BYTES", "shape": [1]}
        outputs = [{"name": "logits", "parameters": {"classification": 2, "binary_data": True}}]
        yield "d" + json.dumps({"inputs": [{**head, "data": [text]}], "outputs": outputs})
        sized = json.dumps({"inputs": [{**head, "parameters": {"binary_data_size": len(packed)}}]})
        yield b"d" + sized.encode() + b"\x1e" + packed
        yield "f" + json.dumps({"instances": [{"b64": text}]})
        yield b"g\x1e" + image
    for given in TEXT, ["the cat", TEXT], [[2, 5, 3]]:
        yield "h" + json.dumps({"model": "text", "input": given, "encoding_format": "base64", "dimensions": 4})
        yield "i" + json.dumps({"model": "text", "inputs": given, "add_special_tokens": True}, ensure_ascii=False)


class SeededJob(Job):
    """Its variables have initializers, and so need no files."""

    INITIALIZERS = (
        {"random_uniform_conf": {"min": 0.5, "max": 1}},
        {"truncated_normal_conf": {"mean": 1, "std": 0.1}},
        {"xavier_conf": {"data_format": "channels_first"}},
    )

    def variable(self, name: str, value: Any, stored: bool = False, **conf: Any) -> str:
        real = self.INITIALIZERS[len(self.ops) % len(self.INITIALIZERS)]
        initializer = real if value.dtype.kind == "f" else {"constant_int_conf": {"value": 1}}
        return str(super().variable(name, value, stored, initializer=initializer, **conf))


def lazy_jobs() -> Iterator[list[dict[str, Any]]]:
    """For each blob in the tests of OneFlow's ops, the ops that it needs."""
    for build, _, _ in CASES.values():
        job = SeededJob()
        for blob, _ in build(job):
            job.returns(blob)
            needed = [job.ops.pop()]
            for op in reversed(job.ops):
                needed += [op] * (f"'{op['name']}/" in str(needed))
            yield needed[::-1]


def saved_model(ops: list[dict[str, Any]]) -> str:
    """Every other job has a signature."""
    job, first = Job(), ops[0].get("input_conf")
    if first and len(ops) % 2:
        like = reals(*first["blob_conf"]["shape"]["dim"])
        job.sign("serve", {"in": ("x/out", like)}, {"out": ops[-1]["return_conf"]["in"]})
    graph = {"op_list": ops, "signatures": entries(job.signatures)}
    return str(dump({"name": "m", "checkpoint_dir": "variables", "graphs": entries({"job": graph})}))


def text_proto(_: Path) -> Seeds:
    yield from (SHAPED, SCALARS, *(text for text, _ in BROKEN.values()))
    yield "# a comment\r\nname: 'm' \"\\x41\\101\\n\"; version_policy < specific { versions: [0x1, 02] } >,"
    yield 'parameters { key: "a" value: { string_value: "b" } } version_policy { latest { num_versions: 2 } }'
    yield json.dumps({"maxBatchSize": "2", "input": [{"name": "x", "dataType": 11, "dims": ["-1"]}]})
    yield from list(map(saved_model, lazy_jobs()))[::16]


def oneflow(folder: Path) -> Seeds:
    schema = folder / "schema.pb"
    subprocess.run(["protoc-c", f"--descriptor_set_out={schema}", "proto/oneflow.proto"], cwd=ROOT, check=True)
    types = message_factory.GetMessages(descriptor_pb2.FileDescriptorSet.FromString(schema.read_bytes()).file)

    def wire(kind: str, text: str) -> bytes:
        message = text_format.Parse(text, types[f"oneflow.{kind}"](), allow_unknown_field=True)
        return bytes(message.SerializeToString(deterministic=True))

    for i, ops in enumerate(lazy_jobs()):
        yield b"\x0a\x01m" + wire("SavedModel", saved_model(ops))  # Our schema leaves out the name, which comes first.
        if i % 4 == 0:
            yield saved_model(ops)
        if "variable_conf" not in str(ops):
            yield wire("Job", dump({"net": {"op": ops}, "job_conf": {"job_name": "job"}}))


def mlir(folder: Path) -> Seeds:
    """Jobs of one op, in the spellings of OneFlow 0.9."""
    write_variables(folder, {"w": reals(3, 2, 2, 2), "v": reals(2)})
    window = 'data_format = "channels_first", kernel_size = [2 : si32, 2 : si32]'
    for op in [
        f'conv2d"(%x, %w) {{{window}, strides = [1, 1], dilation_rate = [1, 2], padding_before = [1, 0], groups = 1',
        f'max_pool_2d"(%x) {{{window}, stride = [2, 2], padding = [0, 0], dilation = [1, 1], ceil_mode = true',
        f'avg_pool_2d"(%x) {{{window}, stride = [1, 2], padding = [1, 1], count_include_pad = true',
        'adaptive_avg_pool2d"(%x) {output_size = [2 : si64, 3 : si64]',
        'normalization_infer"(%x, %v, %v, %v, %v) {axis = 1, epsilon = 9.9E-6 : f32, '
        "operand_segment_sizes = dense<[1, 1, 1, 1, 1, 0]> : vector<6xi32>",
        'upsample_bilinear_2d"(%x) {height_scale = 2.0 : f64, width_scale = 0x3FC00000 : f32, align_corners',
        'scalar_mul"(%x) {has_float_operand = true, float_operand = -5.0e-01 : f64, parallel = #sbp.p<[] -> [#sbp.B]>',
        'transpose"(%x) {perm = array<i32: 0, 2, 3, 1>',
        'reshape"(%x) {shape = [1 : si64, -1 : si64], sizes = dense<1> : vector<3xi32>, note = "a\\22b"',
        'slice"(%x) {start = [0, 0, 1, 0], stop = [1, 2, 4, 4], step = [1, 1, 2, 1]',
        'pad"(%x) {padding_before = [0, 0, 1, 1], padding_after = [0, 0, 1, 2], floating_constant_value = 1.0 : f64',
        'expand"(%v) {expand_shape = [3, 2]',
        'narrow"(%x) {dim = 2, start = 1, length = 2',
        'concat"(%x, %x) {axis = 1 : si64',
        'matmul"(%x, %x) {transpose_b = true',
        'arange"() {integer_start = 1, integer_limit = 9, integer_delta = 2',
        'arange"() {dtype = 2, float_start = 1.0, float_limit = 3.0, float_delta = 0.5',
        'constant"() {dtype = 6, shape = [2, 3], integer_value = 4',
        'roll"(%x) {dims = [2, 3], shifts = [1, -5]',
        'flip"(%x) {dims = [1, 3]',
        'squeeze"(%x) {axes = [0]',
        'expand_dims"(%x) {axis = 2',
        'stack"(%x, %x) {axis = 2',
        'reflection_pad2d"(%x) {padding = [1, 2, 0, 3]',
        'var"(%x) {dim = [2, 3], unbiased = true',
        'cumsum"(%x) {dim = 2',
        'where"(%x, %x, %x) {hierarchy = [1]',
        'masked_fill"(%x, %x) {has_int_operand = true, int_operand = 3',
        'dim_gather"(%x, %x) {dim = 3',
        'prelu"(%x, %v) {hierarchy = [1]',
    ]:
        results = "%y:2" if op.startswith("max_pool") else "%y"
        yield f"""module {{
  oneflow.job @graph(%arg0: tensor<1x2x4x4xf32>) -> tensor<*xf32> {{
    %x = "oneflow.input"(%arg0) {{data_type = 2 : i32, op_name = "x", shape = [1 : si64, 2, 4, 4]}} : () -> f32
    %w = "oneflow.variable"() {{data_type = 2, op_name = "w", shape = [3, 2, 2, 2]}}
    %v = "oneflow.variable"() {{data_type = 2, op_name = "v", shape = [2]}}
    {results} = "oneflow.{op}, op_name = "y"}}
    %z = "oneflow.output"({results.replace(":2", "#0")}) {{op_name = "z"}}
    oneflow.return %z : tensor<*xf32>
  }}
}}"""


def onnx(folder: Path) -> Seeds:
    yield from (variant.model.SerializeToString() for family in FAMILIES for variant in family())
    yield from (bags(loop, ragged).SerializeToString() for loop in LOOPS for ragged in (False, True))
    seen = set()
    for case in node_cases():
        model = (with_static_shapes(case) or case).model
        kind = str([(node.op_type, len(node.input), [a.name for a in node.attribute]) for node in model.graph.node])
        if kind not in seen and "expanded" not in case.name:
            seen.add(kind)
            yield model.SerializeToString()
            # With stored operands, the op is worked out as the model loads.
            model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in case.inputs.items())
            yield model.SerializeToString()
    model = serving.MODELS["linear"]()
    (folder / "data").write_bytes(serving.WEIGHT.tobytes())
    weight = model.graph.initializer[0]
    weight.ClearField("raw_data")
    weight.data_location = weight.EXTERNAL
    for key, value in {"location": "data", "offset": "0", "length": "48"}.items():
        weight.external_data.add(key=key, value=value)
    yield model.SerializeToString()


def add_layers(folder: Path) -> None:
    """Its variables are kept in each way that the stash has: in pages, packed, as they are, and pinned."""
    node = helper.make_node
    nodes = [
        node("Gather", ["table", "ids"], ["rows"]),
        node("MatMul", ["rows", "weight"], ["product"]),
        node("Add", ["product", "cube"], ["sum"]),
        node("Mul", ["sum", "scale"], ["y"]),
    ]
    weights = {"table": reals(5, 4), "weight": reals(4, 4), "cube": reals(2, 3, 1, 4), "scale": reals(1)[0]}
    model = make_model(nodes, {"ids": (np.int64, ["n"])}, {"y": (np.float32, None)}, weights)
    save_model(model, folder / "model.onnx")


def safetensors(folder: Path) -> Seeds:
    add_layers(folder)
    (folder / "shard").write_bytes(safetensors_bytes({"weight": reals(4, 4)}))
    yield json.dumps({"metadata": {"total_size": 64}, "weight_map": {"weight": "shard"}})
    for tensors in (
        {"weight": reals(4, 4)},
        {"table": reals(8, 4).astype(np.float16)},
        {"table@values": reals(2, 4), "table@rows": np.array([0, 3])},
        {"table": reals(3, 4), "scale": reals(1)[0], "other": np.ones(12, bool)},
    ):
        for metadata in None, {"format": "pt", "hearth.format": "1", "hearth.over": "0" * 32}:
            file = safetensors_bytes(tensors, metadata)
            yield file
            yield file[8 : 8 + int.from_bytes(file[:8], "little")]


class Stored:
    """Pickles as an object with attributes, as OneFlow's tensors and modules do."""

    def __init__(self, **attributes: Any) -> None:
        self.__dict__.update(attributes)


def pickles(folder: Path) -> Seeds:
    add_layers(folder)
    write_variables(folder / "snapshot", {"tensor_1": reals(4, 4), "tensor_2": reals(5, 4)})
    tensors = {"weight": Stored(path="tensor_1"), "table": Stored(path="tensor_2")}
    others = [None, True, 1.5, 2**70, 300, b"x", (1, 2), (1, 2, 3, 4), {1}]
    for data in tensors, Stored(_parameters=tensors, others=others), Stored(_modules={"a": Stored(_buffers=tensors)}):
        for protocol in 2, 3, 4:
            yield pickle.dumps({"protocol_version": 1, "data": data}, protocol)


def slices(folder: Path) -> Seeds:
    add_layers(folder)
    for variable in "0123":
        yield from (variable + text for text in ("", "0:4,:", "-1", "::-2, 1", "1,0:9:3,0,-3:"))


def tokenizer(_: Path) -> Seeds:
    words = [*media.SPECIALS, *media.WORDS[:10], *"e中한,"]
    made = media.make_tokenizer({word: i for i, word in enumerate(words)})
    made.add_tokens(["Believ"])
    file = json.loads(made.to_str())
    fixed = {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]}
    cased = {**file["normalizer"], "lowercase": False, "clean_text": False}
    for changes in {}, {"post_processor": fixed}, {"post_processor": None, "normalizer": cased}:
        yield json.dumps({**file, **changes}, ensure_ascii=False, separators=(",", ":")) + "\0" + TEXT


TARGETS: dict[str, Callable[[Path], Seeds]] = {
    **{make.__name__: make for make in (tensor_json, request, text_proto, mlir, safetensors, tokenizer, onnx, oneflow)},
    "pickle": pickles,
    "slice": slices,
}

if __name__ == "__main__":
    for target, make in TARGETS.items():
        root = Path(sys.argv[1]).resolve() / target
        (root / "seeds").mkdir(parents=True)
        for number, seed in enumerate(make(root)):
            if len(seed) <= LARGEST_SEED:
                (root / "seeds" / f"{number:04}").write_bytes(seed.encode() if isinstance(seed, str) else seed)
