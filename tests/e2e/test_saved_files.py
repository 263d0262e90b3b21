"""Settings, labels and requests as editors save them: the same result as clean ones, or the cause."""

import json

import pytest

from tests.e2e.scaled import index, refused, write
from tests.e2e.serving import add_model, tensor
from tests.harness import Server, wait_until

FILES = {
    "model.yaml": "# café\nbatching:\n  max_rows: 7\n",
    "config.pbtxt": '# café\nmax_batch_size: 7\nplatform: "onnxruntime_onnx"\n',
    "labels.txt": "crème brûlée\ncafé\n猫\n",
}
FORMS = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "marked": lambda text: text.encode("utf-8-sig"),
    "unended": lambda text: text.rstrip().encode(),
    "padded": lambda text: (text.replace("\n", " \n") + "\n\n").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows": lambda text: text.encode("cp1252", "replace"),
    "linked": str.encode,
}
REFUSALS = {
    ("config.pbtxt", "utf-16"): "UTF-16",
    ("labels.txt", "utf-16"): "UTF-16",
    ("labels.txt", "windows"): "line 1 is not UTF-8",
    ("model.yaml", "windows"): "save the file as UTF-8",
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    root = tmp_path_factory.mktemp("saved") / "modèles à servir"
    for file, text in FILES.items():
        for form, save in FORMS.items():
            path = add_model(root, f"{form}-{file}", "linear") / file
            if form == "linked":
                path.symlink_to(write(root.parent / file, save(text)))
            else:
                write(path, save(text))
    (root / "dangling").symlink_to("nowhere")
    with Server(root, "--strict-readiness=false") as running:
        wait_until(lambda: all(entry["state"] != "LOADING" for entry in running.index()))
        yield running


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("file", FILES)
def test_a_file(server, file, form):
    name = f"{form}-{file}"
    if (file, form) in REFUSALS:
        assert file in index(server)[name]["reason"] and REFUSALS[file, form] in index(server)[name]["reason"]
    elif file == "labels.txt":
        outputs = [{"name": "y", "parameters": {"classification": 3}}]
        reply = server.post(f"/v2/models/{name}/infer", {"inputs": [tensor([1, 2, 3, 4], [1, 4])], "outputs": outputs})
        assert [each.split(":")[2] for each in reply.json()["outputs"][0]["data"]] == ["猫", "café", "crème brûlée"]
    else:
        assert server.get(f"/v2/models/{name}/config").ok().json()["max_batch_size"] == 7


def test_a_link_to_nothing_is_named(server):
    assert "dangling': it is a link to nothing" in server.log


@pytest.mark.parametrize("path", ["/v2/repository/index", "/v1/models/clean-labels.txt:predict", "/embed"])
def test_a_request(server, path):
    text = json.dumps({"instances": [[1, 2, 3, 4]]}, indent=2) + "\n"
    clean = server.post(path, text)
    for form in ("crlf", "marked", "padded"):
        assert server.post(path, FORMS[form](text)).body == clean.body
    refused(server.post(path, FORMS["utf-16"](text)), 400, "UTF-16")
