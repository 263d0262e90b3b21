"""The status page in headless Chromium."""

import io
import json
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from tests.e2e.media import add_colour_model, add_text_model, encode
from tests.harness import Server, linear_model, save_model, save_safetensors, wait_until

MARKUP = "<img src=x onerror=alert(1)> é#&?"
WEIGHT, BIAS = np.float32([[1, 2], [3, 4]]), np.float32([10, 20])

expect.set_options(timeout=20_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("neither chromium nor google-chrome is installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def server(tmp_path, request):
    root = tmp_path / "models"
    save_model(linear_model(WEIGHT, BIAS), root / MARKUP / "model.onnx")
    add_colour_model(root / "colours")
    add_text_model(root / "embedder")
    add_text_model(root / "ranker", ["relevance"])
    add_text_model(root / "moods", ["sad", MARKUP])
    (root / "broken").mkdir()
    (root / "broken" / "model.onnx").write_text("not a model")
    with Server(root, "--strict-readiness=false", env=getattr(request, "param", None), wait="live") as running:
        wait_until(lambda: running.answers("/v2/health/ready"))
        yield running


@pytest.fixture
def page(browser, server):
    """Fails the test if a script does, or if the page reaches for another host."""
    faults = []
    with browser.new_page() as opened:
        opened.on("pageerror", lambda error: faults.append(error))
        opened.on("dialog", lambda dialog: faults.append(dialog))
        opened.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        opened.on("request", lambda request: server.url in request.url or faults.append(request.url))
        opened.goto(server.url)
        yield opened
    assert not faults


def choose(page, name):
    page.get_by_role("link").filter(has_text=name).click()
    expect(page.locator("#name")).to_have_text(name)


def test_models_signatures_and_traffic(page, server):
    expect(page.locator("#name")).to_have_text(MARKUP)
    expect(page.locator("#jobs tr").first).to_have_text("inputxFP32[-1, 2]")
    assert page.locator("img:not(#preview)").count() == 0
    for _ in range(5):
        server.post("/embed", {"inputs": ["the cat", "the cat"]}).ok()
    choose(page, "embedder")
    expect(page.locator("#snapshots tr")).to_contain_text("baselive100%5")
    expect(page.locator("figure").filter(has_text="Batch size").locator(".series")).to_have_attribute(
        "d", re.compile(r"^M[\d.]+ 6h0")
    )
    choose(page, "broken")
    expect(page.locator("#reason")).to_contain_text("model.onnx")


def test_trying_json_text_and_a_dropped_image(page):
    def send(text):
        page.get_by_label("Request", exact=True).fill(text)
        page.get_by_role("button", name="Send").click()
        return expect(page.locator("#answer"))

    expect(page.locator("#jobs")).to_contain_text("FP32")
    page.get_by_role("button", name="Send").click()
    assert json.loads(page.locator("#answer pre").inner_text())["outputs"][0]["data"] == [14, 26]
    send("{}").to_contain_text("the request has no 'inputs'")

    choose(page, "embedder")
    expect(page.get_by_label("Embed")).to_be_checked()
    send("the cat\nThe Cat").to_contain_text("cosine with the first: 1.000")
    choose(page, "ranker")
    page.get_by_label("Query").fill("cat")
    send("first\n<b>").to_contain_text("<b>")
    choose(page, "moods")
    expect(page.get_by_label("Classify")).to_be_checked()
    send("the cat").to_contain_text(MARKUP)

    choose(page, "colours")
    expect(page.locator("#drop")).to_be_visible()
    transfer = page.evaluate_handle(
        "bytes => { const t = new DataTransfer(); t.items.add(new File([new Uint8Array(bytes)], 'a.png')); return t; }",
        list(encode(Image.new("RGB", (9, 9), "blue"), "PNG")),
    )
    page.dispatch_event("#drop", "drop", {"dataTransfer": transfer})
    expect(page.locator("#answer tr").first).to_contain_text("blue")


def test_upload_canary_load_and_rollback(page, server, tmp_path):
    expect(page.locator("#snapshots tr")).to_have_count(1)
    expect(page.get_by_role("button", name="Roll back")).to_be_hidden()
    page.get_by_label("Token").fill(server.token)
    file = save_safetensors({"weight": WEIGHT, "bias": -BIAS}, tmp_path / "<b>é.safetensors")
    expect(page.get_by_role("button", name="Upload")).to_be_visible()
    page.get_by_label("Snapshot files").set_input_files(file)
    page.get_by_role("button", name="Upload").click()
    row = page.locator("#snapshots tr").filter(has_text="<b>é")
    expect(row).to_contain_text("on disk")
    row.get_by_role("button", name="Canary").click()
    expect(row).to_contain_text("canary10%")
    row.get_by_role("button", name="Load").click()
    expect(row).to_contain_text("live100%")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#answer")).to_contain_text("[-6.0,-14.0]")
    expect(page.locator("#timing")).to_contain_text("from <b>é")
    page.get_by_role("button", name="Roll back").click()
    expect(page.locator("#outcome")).to_have_text("base is live.")


@pytest.mark.parametrize("server", [{"HEARTH_API_KEY": "sesame"}], indirect=True)
def test_an_api_key_hides_the_models_and_allows_no_change(page):
    expect(page.locator("#summary")).to_contain_text("API key is missing")
    expect(page.get_by_role("link")).to_have_count(0)
    page.get_by_label("Token").fill("sesame")
    expect(page.get_by_role("link")).to_have_count(6)
    expect(page.locator("#locked")).to_contain_text("the admin token is wrong")
    expect(page.get_by_role("button", name="Roll back")).to_be_hidden()


def test_light_and_dark(page):
    expect(page.locator("#snapshots tr")).to_have_count(1)
    for scheme, is_bright in (("light", True), ("dark", False)):
        page.emulate_media(color_scheme=scheme)
        picture = Image.open(io.BytesIO(page.screenshot())).convert("L")
        assert (np.mean(picture) > 128) == is_bright
