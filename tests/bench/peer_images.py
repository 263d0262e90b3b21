"""The peer server with Pillow in front, for ResNet-50: a JPEG in, and the five best classes out."""

import io

import numpy as np
import orjson
from fastapi import Request, Response
from PIL import Image, ImageOps

from tests.bench.peer_server import app, engine, main

RESIZED, CROPPED = 256, 224
MEAN = np.array([0.485, 0.456, 0.406], np.float32) * 255
STD = np.array([0.229, 0.224, 0.225], np.float32) * 255


async def classify(request: Request) -> Response:
    image = Image.open(io.BytesIO(await request.body()))
    ImageOps.exif_transpose(image, in_place=True)
    width, height = (RESIZED * side // min(image.size) for side in image.size)
    left, top = (width - CROPPED) // 2, (height - CROPPED) // 2
    resized = (image if image.mode == "RGB" else image.convert("RGB")).resize((width, height), Image.Resampling.BICUBIC)
    pixels = (np.asarray(resized)[top : top + CROPPED, left : left + CROPPED] - MEAN) / STD
    [[logits]] = engine.run({"pixel_values": np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])})
    powers = np.exp(logits - logits.max())
    best = [{"index": int(i), "score": float(powers[i] / powers.sum())} for i in np.argsort(-logits)[:5]]
    return Response(orjson.dumps(best), media_type="application/json")


app.add_route("/v1/models/{model}:classify", classify, methods=["POST"])

if __name__ == "__main__":
    main()
