"""Models of many other kinds, served with no configuration, give ONNX Runtime's answers."""

import pytest

from tests.harness import Server
from tests.models import zoo
from tests.models.families import FAMILIES, load_examples
from tests.models.layers import LAYERS


@pytest.mark.parametrize("name", [*FAMILIES, *LAYERS])
def test_answers_match(name):
    model = zoo.fetch(name)
    with Server(model.parent) as server:
        for example in load_examples(model):
            result = server.infer(name, example.inputs, binary=True)
            example.check(result)
            assert all(result[output].dtype == array.dtype for output, array in example.outputs.items())
