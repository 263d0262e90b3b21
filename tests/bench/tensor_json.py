"""The figures of tensor_json.c, which also checks that every float comes back exact."""

import re
import subprocess

from tests.bench.compare import Case, Row, quantity
from tests.harness import HEARTH

LINE = re.compile(r"(read|write) (.+?) +([\d.]+) GB/s +([\d.]+) million floats/s")
READ_TARGET = 1.5
WRITE_TARGET = 60


def _row(verb: str, form: str, gigabytes: str, floats: str) -> Row:
    value, unit, target = (
        (float(gigabytes), "GB/s", READ_TARGET) if verb == "read" else (float(floats), "M floats/s", WRITE_TARGET)
    )
    return Row(f"{verb}, {form}", quantity(value, unit), {}, "", f"{target} {unit}", value >= target)


def _measure() -> list[Row]:
    output = subprocess.run(HEARTH.with_name("bench-json"), stdout=subprocess.PIPE, text=True, check=True).stdout
    return [_row(*fields) for fields in LINE.findall(output)]


def cases() -> list[Case]:
    return [Case("150,528 floats", _measure)]
