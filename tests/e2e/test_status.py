"""What the server sends for the status page. tests/models drives the page itself, in a browser."""

import re

from tests.e2e.media import add_colour_model, add_text_model
from tests.harness import Server


def test_only_browsers_get_the_page(common):
    assert common.get("/", {"Accept": "*/*"}).json() == {"status": "alive"}
    page = common.get("/", {"Accept": "text/html,*/*;q=0.8"}).ok()
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    style, script = re.findall(r'"(status/[^"]+)"', page.body.decode())
    assert common.get(f"/{style}").ok().headers["Content-Type"] == "text/css"
    modules = re.findall(r'from "\./(.+)"', common.get(f"/{script}").ok().body.decode())
    assert {common.get(f"/status/{name}").ok().headers["Content-Type"] for name in modules} == {"text/javascript"}
    assert common.get("/status/other.js").status == 404


def test_figures_need_the_api_key(tmp_path):
    add_colour_model(tmp_path / "colours")
    add_text_model(tmp_path / "ranker", ["relevance"])
    key = {"X-API-Key": "sesame"}
    with Server(tmp_path, env={"HEARTH_API_KEY": "sesame"}) as server:
        assert server.get("/status.json").status == 401
        server.post("/rerank", {"query": "a", "texts": ["b", "c"]}, key).ok()
        colours, ranker = server.get("/status.json?model=ranker", key).ok().json()["models"]
    assert "snapshots" not in colours
    assert ranker["routes"] == ["rerank", "predict"]
    assert (ranker["counts"]["successes"], ranker["counts"]["rows"]) == (1, 2)
    assert [(each["name"], each["live"], each["requests"]) for each in ranker["snapshots"]] == [("base", True, 1)]
