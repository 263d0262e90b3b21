"""A user fine-tunes BERT, uploads the model.safetensors that transformers wrote, and gets PyTorch's answers."""

from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from tests.harness import Server, relative_error
from tests.models import zoo
from tests.models.networks import EXPORTERS, NETWORKS, TOLERANCE, build, fine_tune, make_inputs, run_pytorch


@pytest.fixture
def scratch():
    with zoo.scratch_folder() as folder:
        yield Path(folder)


def assert_serves(server, model, network, snapshot):
    inputs = make_inputs(network.inputs, batch=3, length=29)
    result = server.infer("m", inputs, binary=True)
    assert result.snapshot == snapshot
    for name, expected in run_pytorch(model, network, inputs).items():
        assert relative_error(result[name], expected) < TOLERANCE, name
    return result


def upload_fine_tune(server, model, scratch):
    fine_tune(model, seed=1)
    model.save_pretrained(scratch / "tuned")
    server.upload("m", "tuned", scratch / "tuned" / "model.safetensors").ok()


def place_with_checkpoint(name, exporter, scratch, from_hub=False):
    network = NETWORKS[name]
    model = build(network, pretrained=True)
    folder = zoo.link(f"{name}-{exporter}", scratch / "models" / "m" / "1")
    if from_hub:
        (folder / "model.safetensors").symlink_to(hf_hub_download(network.checkpoint, "model.safetensors"))
    else:
        model.save_pretrained(folder)
    return model, network


# The hub's own file has a `bert.` prefix, says gamma and beta, and holds pre-training heads that the graph lacks.
@pytest.mark.parametrize(("name", "from_hub"), [("bert-classifier", False), ("bert", True), ("distilbert", True)])
@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_fine_tuned_checkpoint_gives_pytorchs_answers(name, from_hub, exporter, scratch):
    model, network = place_with_checkpoint(name, exporter, scratch, from_hub)
    with Server(scratch / "models") as server:
        before = assert_serves(server, model, network, "base")
        upload_fine_tune(server, model, scratch)
        server.load("m", "tuned").ok()
        after = assert_serves(server, model, network, "tuned")
        assert all(relative_error(after[name], before[name]) > 100 * TOLERANCE for name in before)
        server.restart(kill=True)
        assert_serves(server, model, network, "tuned")


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_a_checkpoint_whose_batch_norms_were_folded_is_refused(exporter, scratch):
    model, network = place_with_checkpoint("resnet50", exporter, scratch)
    with Server(scratch / "models") as server:
        upload_fine_tune(server, model, scratch)
        reply = server.load("m", "tuned")
        assert 400 <= reply.status < 500
        assert "ONNX" in reply.error
        assert_serves(server, build(network, pretrained=True), network, "base")
