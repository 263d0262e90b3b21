"""A model repository of real networks, each downloaded or exported once.

    python -m tests.models.zoo [NAME...]

The repository is $ZOO, or else build/zoo.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

import transformers
from huggingface_hub import hf_hub_download

from tests.models.families import FAMILIES
from tests.models.layers import LAYERS
from tests.models.networks import EXPORTERS, NETWORKS, build, export

ZOO = Path(os.environ.get("ZOO") or Path(__file__).parents[2] / "build" / "zoo").resolve()
DOWNLOADS = {"minilm-xenova": ("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")}
NAMES = [*DOWNLOADS, *(f"{network}-{exporter}" for network in NETWORKS for exporter in EXPORTERS)]

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def _make(name: str, path: Path) -> None:
    if name in DOWNLOADS:
        shutil.copyfile(hf_hub_download(*DOWNLOADS[name]), path)
    elif family := (FAMILIES | LAYERS).get(name):
        family.make(path, fetch)
    else:
        network_name, _, exporter = name.rpartition("-")
        network = NETWORKS[network_name]
        export(build(network, pretrained=True), network, exporter, path)


def fetch(name: str) -> Path:
    """The model's ONNX file. Its folder appears only once it is complete and checked."""
    folder = ZOO / name
    if not folder.exists():
        with scratch_folder() as scratch:
            partial = Path(scratch, name)
            partial.mkdir()
            _make(name, partial / "model.onnx")
            partial.rename(folder)
    return folder / "model.onnx"


def link(name: str, folder: Path) -> Path:
    """Puts the model in another repository's `folder`, where files can be added beside it."""
    # Hard links, since external data must lie in the model's own folder.
    shutil.copytree(fetch(name).parent, folder, copy_function=os.link)
    return folder


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """A temporary folder on the zoo's disk, as `link` needs. /tmp may be too small, or held in memory."""
    ZOO.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="scratch-", dir=ZOO.parent)


def main() -> None:
    known = [*NAMES, *FAMILIES, *LAYERS]
    parser = argparse.ArgumentParser(description="Downloads or exports real models into a model repository.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(known)}")
    names = parser.parse_args().names or known
    if unknown := set(names) - set(known):
        parser.error(f"unknown model {', '.join(sorted(unknown))}")
    for name in names:
        print(fetch(name), flush=True)


if __name__ == "__main__":
    main()
