#!/bin/sh
# Packs programs, the libraries that they need and the Python tests: tests/gpu/bundle.sh ARCHIVE PROGRAM...
set -eu
archive=$1
shift
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bundle=$scratch/hearth-gpu
mkdir -p "$bundle/build" "$bundle/lib" "$bundle/tests"

cp "$@" "$bundle/build/"
scripts/copy-libraries "$bundle/lib" "$bundle/licenses" "$@"
cp pyproject.toml "$bundle/"
cp --parents tests/gpu/*.py tests/harness/*.py tests/onnx/*.py tests/models/networks.py "$bundle/"
touch "$bundle/tests/__init__.py" # or any installed package of that name would be imported first
mkdir "$bundle/onnx-cases"
cp -r "$("${PYTHON:-python3}" -c 'from tests.onnx.cases import DATA; print(DATA)')/node" "$bundle/onnx-cases/"
cp tests/gpu/run "$bundle/"

tar -C "$scratch" -czf "$archive" hearth-gpu
bytes=$(wc -c <"$archive")
echo "$archive: $((bytes / 1000000)) MB. Unpack it, then run hearth-gpu/run check and hearth-gpu/run time."
test "$bytes" -lt 50000000
