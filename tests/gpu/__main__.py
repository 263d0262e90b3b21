"""The two commands for a machine with a GPU."""

import argparse
import sys
from pathlib import Path

from tests.gpu import checks, timings

COMMANDS = {"check": checks.main, "time": timings.main}

parser = argparse.ArgumentParser(description="Checks the CUDA back end on a GPU, or times it beside PyTorch.")
parser.add_argument("command", choices=COMMANDS)
parser.add_argument("logs", nargs="?", type=Path, default=Path("logs"), help="a folder for logs (default: logs)")
parser.add_argument("--only", default="", metavar="REGEX", help="picks checks, or networks to time, by name")
arguments = parser.parse_args()
arguments.logs.mkdir(parents=True, exist_ok=True)
sys.exit(0 if COMMANDS[arguments.command](arguments.logs.resolve(), arguments.only) else 1)
