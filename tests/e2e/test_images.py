"""Encoded images in place of tensors, against Pillow."""

import base64
import io
import json
import struct
import zlib

import numpy as np
import pytest
import tritonclient.http as triton
from PIL import Image, ImageOps

from tests.e2e.media import add_colour_model, add_image_model, encode, photograph, write_json
from tests.harness import Result, Server, run_hearth

PHOTO = photograph(150, 101)
MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def png_of(width, height, depth, colour_type, rows):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    pixels = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def with_alpha(image):
    image = image.copy()
    image.putalpha(photograph(*image.size, seed=1).convert("L"))
    return image


def with_black_ink(image):
    return Image.merge("CMYK", [*image.split(), photograph(*image.size, seed=2).convert("L")])


FILES = {
    "baseline": encode(PHOTO),
    "progressive": encode(PHOTO, progressive=True, subsampling=0),
    "grey jpeg": encode(PHOTO.convert("L")),
    "cmyk": encode(with_black_ink(PHOTO)),
    "png": encode(PHOTO, "PNG"),
    "alpha": encode(with_alpha(PHOTO), "PNG"),
    "grey alpha": encode(with_alpha(PHOTO.convert("L")), "PNG"),
    "palette": encode(PHOTO.quantize(13), "PNG", transparency=2),
    "one bit": encode(PHOTO.convert("1"), "PNG"),
    "16 bits": png_of(
        150, 101, 16, 2, [(row.astype(int) * 256 + 77).astype(">u2").tobytes() for row in np.array(PHOTO)]
    ),
    "png turned": encode(PHOTO, "PNG", 6),
    "tiny": encode(photograph(1, 1), "PNG"),
    "sliver": encode(photograph(3, 700), "PNG"),
    **{f"orientation {turn}": encode(PHOTO, orientation=turn) for turn in range(1, 9)},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("images")
    resnet = {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 28, "crop_pct": 0.875}
    write_json(root / "resnet/preprocessor_config.json", {**resnet, "image_mean": [*MEAN], "image_std": [*STD]})
    add_image_model(root / "resnet", [3, "height", "width"])
    for name, shape, dtype, settings in [
        ("bytes", [101, 150, 3], np.uint8, "{resize: 101x150, channels: bgr, max_pixels: 20000}"),
        ("grey", [1, 20, 30], np.float32, "{divide_by: 1, mean: 100, std: [2]}"),
        ("framed", [3, 14, 14], np.float32, "{resize: 8x10, crop: 14}"),
    ]:
        (add_image_model(root / name, shape, dtype) / "model.yaml").write_text(f"image: {settings}")
    add_image_model(root / "bare", [3, 8, 8])
    write_json(root / "detr/preprocessor_config.json", {"image_processor_type": "DetrImageProcessor"})
    add_image_model(root / "detr", [3, 8, 8])
    add_colour_model(root / "colours")
    with Server(root) as running:
        yield running


def text_of(file):
    return base64.b64encode(file).decode()


def send(server, model, *files):
    tensor = {"name": "pixel_values", "data": [*map(text_of, files)], "datatype": "BYTES", "shape": [len(files)]}
    return server.post(f"/v2/models/{model}/infer", {"inputs": [tensor]})


def seen(server, model, *files):
    return Result(send(server, model, *files))["seen"]


def resnet_levels(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")
    width, height = (32 * side // min(image.size) for side in image.size)
    left, top = (width - 28) // 2, (height - 28) // 2
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC))[top : top + 28, left : left + 28]


def assert_within_a_level(tensor, file):
    levels = (tensor.transpose(1, 2, 0) * STD + MEAN) * 255
    np.testing.assert_allclose(levels, resnet_levels(file), atol=1.001, rtol=0)


@pytest.mark.parametrize("name", FILES)
def test_files_as_cameras_and_editors_write_them(server, name):
    assert_within_a_level(seen(server, "resnet", FILES[name])[0], FILES[name])


def test_16_bit_grey_keeps_its_high_byte(server):
    levels = np.array(PHOTO.convert("L"))
    file = png_of(150, 101, 16, 0, [(row.astype(int) * 257).astype(">u2").tobytes() for row in levels])
    np.testing.assert_array_equal(seen(server, "bytes", file)[0, ..., 1], levels)


def test_settings_from_model_yaml(server):
    np.testing.assert_array_equal(seen(server, "bytes", FILES["png"])[0], np.array(PHOTO)[..., ::-1])
    grey = PHOTO.resize((30, 20), Image.Resampling.BILINEAR).convert("L")
    np.testing.assert_allclose(seen(server, "grey", FILES["png"])[0, 0] * 2 + 100, grey, atol=1)
    framed = np.pad(PHOTO.resize((10, 8), Image.Resampling.BILINEAR), [(3, 3), (2, 2), (0, 0)])
    np.testing.assert_allclose(seen(server, "framed", FILES["png"])[0].transpose(1, 2, 0) * 255, framed, atol=1.001)


def test_every_way_to_send_a_batch_gives_the_same_tensor(server):
    files = [FILES["baseline"], FILES["sliver"]]
    expected = seen(server, "resnet", *files)
    for tensor, file in zip(expected, files, strict=True):
        assert_within_a_level(tensor, file)

    given = triton.InferInput("pixel_values", [2, 1], "BYTES")
    given.set_data_from_numpy(np.array([[file] for file in files], object))
    with triton.InferenceServerClient(server.address) as client:
        np.testing.assert_array_equal(client.infer("resnet", [given]).as_numpy("seen"), expected)

    objects = [{"b64": base64.encodebytes(files[0]).decode()}, {"b64": f"data:image/png;base64,{text_of(files[1])}"}]
    for body in [
        {"instances": objects},
        {"instances": [{"pixel_values": each} for each in objects]},
        {"inputs": objects},
        {"inputs": {"pixel_values": objects}},
    ]:
        [outputs] = server.post("/v1/models/resnet:predict", json.dumps(body).replace("/", "\\/")).ok().json().values()
        np.testing.assert_array_equal(np.float32(outputs), expected)


def test_classify(server):
    file = encode(Image.new("RGB", (40, 30), (0, 255, 51)), "PNG")
    powers = np.exp([-1, 1, -0.6])
    green, blue, red = server.post("/v1/models/colours:classify", file).ok().json()
    assert green == {"label": "green", "score": pytest.approx(powers[1] / powers.sum()), "index": 1}
    assert (blue["label"], red["label"]) == ("blue", "red")
    assert server.post("/v1/models/colours/versions/1:classify?top=1", file).json() == [green]
    assert "an output of scores" in server.post("/v1/models/resnet:classify", file).error


@pytest.mark.parametrize(
    ("model", "file", "status", "cause"),
    [
        *(("resnet", encode(PHOTO, kind), 400, f"the image is {kind}") for kind in ("GIF", "WebP", "BMP", "TIFF")),
        ("resnet", b"hello", 400, "in no known format"),
        ("resnet", FILES["baseline"][:-900], 400, "cannot read the JPEG"),
        ("resnet", FILES["progressive"][:2000], 400, "cannot read the JPEG"),
        ("resnet", FILES["png"][:-900], 400, "the file ends early"),
        ("resnet", png_of(60000, 60000, 8, 2, []), 413, "60000 x 60000 pixels"),
        ("bytes", encode(photograph(200, 101)), 413, "image.max_pixels is 20000"),
        ("bare", FILES["png"], 400, "no preprocessor_config.json"),
        ("detr", FILES["png"], 400, "DetrImageProcessor is not supported"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(server, model, file, status, cause):
    reply = send(server, model, file)
    assert (reply.status, cause in reply.error) == (status, True), reply.error


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/v1/models/resnet:predict", {"instances": [{"b64": "not base64!"}]}, "not an image in base64"),
        ("/v1/models/resnet:predict", {"instances": [{"b64": 1}]}, "expected an image in base64"),
        ("/v1/models/colours:classify", b"", "the image is empty"),
        ("/v1/models/colours:classify?top=0", FILES["tiny"], "'top' must be 1 or more"),
        (
            "/v2/models/resnet/infer",
            {"inputs": [{"name": "pixel_values", "datatype": "BYTES", "shape": [2], "data": ["AAAA"]}]},
            "has shape [2], but 1 elements",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_requests(server, path, body, cause):
    reply = server.post(path, body)
    assert (reply.status, cause in reply.error) == (400, True), reply.error


def test_damaged_files_are_answered(server):
    random = np.random.default_rng(0)
    for name in ("orientation 6", "progressive", "cmyk", "palette", "png turned"):
        for _ in range(40):
            damaged = np.frombuffer(FILES[name], np.uint8).copy()
            damaged[random.integers(4, 700, 3)] = random.integers(0, 256, 3)
            assert server.post("/v1/models/colours:classify", damaged.tobytes()).status in (200, 400, 413)


def test_decoding_counts_against_the_memory_limit_only_while_it_lasts(tmp_path):
    add_colour_model(tmp_path / "colours")
    with Server(tmp_path, "--max-request-memory", "3MB") as server:
        assert send(server, "colours", *[encode(Image.new("RGB", (700, 700)))] * 4).status == 200
        assert send(server, "colours", encode(Image.new("RGB", (1000, 1000)))).status == 413


def test_a_fault_in_model_yaml_is_named(tmp_path):
    (add_colour_model(tmp_path / "colours") / "model.yaml").write_text("image: {std: [1, 0, 1]}")
    result = run_hearth("serve", tmp_path, "--port", 0, "--exit-on-error", "--state", tmp_path / ".state")
    assert "image.std must be one number or three, and not 0" in result.stderr
