"""The Kubernetes and KServe manifests, against those projects' own schemas."""

import re

import kserve.models
import kubernetes.client.models
import kubernetes_validate
import pytest
import yaml

from tests.harness import ROOT

BASE = ROOT / "docker/kubernetes"


@pytest.mark.parametrize("version", ["1.33", "1.36"])
def test_the_kustomize_base(version):
    files = yaml.safe_load((BASE / "kustomization.yaml").read_text())["resources"]
    resources = [resource for name in files for resource in yaml.safe_load_all((BASE / name).read_text())]
    assert len(resources) == 5
    for resource in resources:
        kubernetes_validate.validate(resource, version, strict=True)


def check(value, kind):
    """Follows the classes that are generated from KServe's OpenAPI document."""
    if item := re.fullmatch(r"list\[(.*)\]|dict[(\[]str, (.*)[)\]]", kind, re.IGNORECASE):
        for each in value.values() if item[2] else value:
            check(each, item[1] or item[2])
    elif model := getattr(kserve.models, kind, None) or getattr(kubernetes.client.models, kind, None):
        fields = {key: name for name, key in model.attribute_map.items()}
        for key, each in value.items():
            check(each, model.openapi_types[fields[key]])
        model(**{fields[key]: each for key, each in value.items()})
    else:
        assert kind in ("object", type(value).__name__)


def test_the_serving_runtime():
    runtime = yaml.safe_load((ROOT / "docker/kserve-runtime.yaml").read_text())
    check(runtime, "V1alpha1ServingRuntime")
    runtime["spec"]["containers"][0]["argz"] = []
    with pytest.raises(KeyError):
        check(runtime, "V1alpha1ServingRuntime")
