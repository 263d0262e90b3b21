"""The list of checks for a GPU is kept apart from the C cases that it names."""

import re

from tests.gpu.checks import all_checks
from tests.harness import ROOT


def test_the_checks_name_every_case_and_no_other():
    text = "".join(
        file.read_text() for part in ("cuda/kernels", "gpu/unit") for file in (ROOT / "tests" / part).glob("*.c")
    )
    cases = {*re.findall(r"^(?:TEST_CASE|KERNEL_CASES)\((\w+)", text, re.MULTILINE)}
    cases |= {f"layers_{name}" for name in re.findall(r"^LAYERS_IN\((\w+)", text, re.MULTILINE)}
    assert {check.environment.get("CK_RUN_CASE") for check in all_checks()} - {None} == cases
