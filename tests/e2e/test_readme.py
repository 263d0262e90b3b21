"""The README's first screen, run as it is written, and the manual's links."""

import json
import re
import subprocess

import pytest

from tests.harness import ROOT, Server


def test_the_curl_commands_give_what_their_comments_say():
    commands = re.findall(r"^curl .*", (ROOT / "README.md").read_text(), re.MULTILINE)
    answers = []
    with Server(ROOT / "models", token="secret") as server:
        for command in commands:
            line = command.replace("localhost:8000", server.address).replace("curl", "curl -sf --noproxy '*'", 1)
            reply = json.loads(subprocess.check_output(line, shell=True, cwd=ROOT))
            if "outputs" in reply:
                answers.append(f'"{reply["parameters"]["snapshot"]}" says {reply["outputs"][0]["data"][0]}')
    assert len(answers) == 2
    assert answers == [command.partition("# ")[2] for command in commands if "# " in command]


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], (name, anchor)
