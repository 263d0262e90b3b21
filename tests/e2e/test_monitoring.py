"""/metrics and /openapi.json."""

import re
import subprocess

from openapi_spec_validator import validate

from tests.e2e.serving import BIAS, ROWS, WEIGHT, add_model, metric
from tests.harness import Server, linear_model, save_model


def test_metrics_follow_requests_and_swaps(tmp_path):
    save_model(linear_model(-WEIGHT, BIAS), add_model(tmp_path, "m", "linear") / "1/snapshots/new.onnx")
    with Server(tmp_path) as server:
        server.infer("m", {"x": ROWS})
        server.load("m", "new").ok()
        server.infer("m", {"x": ROWS[:1]})
        assert server.try_infer("m", {"x": ROWS[0]}).status == 400
        for name, labels, value in [
            ("nv_inference_request_success", {}, 2),
            ("nv_inference_request_failure", {"reason": "OTHER"}, 1),
            ("nv_inference_count", {}, 3),
            ("nv_inference_exec_count", {}, 2),
            ("hearth_request_duration_seconds_bucket", {"le": "+Inf"}, 2),
            ("hearth_batch_rows_bucket", {"le": "1"}, 1),
            ("hearth_batch_rows_sum", {}, 3),
            ("hearth_snapshot_live", {"snapshot": "new"}, 1),
            ("hearth_snapshot_live", {"snapshot": "base"}, 0),
            ("hearth_snapshot_requests_total", {"snapshot": "base"}, 1),
            ("hearth_snapshot_failures_total", {"snapshot": "new"}, 1),
            ("hearth_swap_duration_seconds_count", {}, 1),
        ]:
            assert metric(server, name, model="m", version="1", **labels) == value, name
        for name in ("hearth_stash_bytes", "hearth_last_swap_duration_seconds", "nv_inference_request_duration_us"):
            assert metric(server, name) > 0


NVML = """
#include <string.h>
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { *device = 0; return index != 1; }
int nvmlDeviceGetUUID(void *device, char *text, unsigned room) { strcpy(text, "GPU-1"); return 0; }
int nvmlDeviceGetUtilizationRates(void *device, unsigned *out) { out[0] = 25; out[1] = 7; return 0; }
int nvmlDeviceGetMemoryInfo(void *device, long *out) {
    out[0] = 80L << 30; out[1] = 79L << 30; out[2] = 1L << 30; return 0;
}
int nvmlDeviceGetPowerUsage(void *device, unsigned *out) { *out = 70500; return 0; }
int nvmlDeviceGetEnforcedPowerLimit(void *device, unsigned *out) { *out = 700000; return 0; }
int nvmlDeviceGetTotalEnergyConsumption(void *device, long *out) { return 3; }
"""


def test_gpu_metrics_come_from_the_drivers_library(tmp_path):
    build = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libnvidia-ml.so.1"]
    subprocess.run(build, input=NVML, text=True, check=True)
    add_model(tmp_path / "models", "linear")
    with Server(tmp_path / "models", "--device=cpu", env={"LD_LIBRARY_PATH": str(tmp_path)}) as server:
        expected = {
            "utilization": 0.25,
            "memory_total_bytes": 80 << 30,
            "memory_used_bytes": 1 << 30,
            "power_usage": 70.5,
        }
        assert {name: metric(server, f"nv_gpu_{name}", gpu_uuid="GPU-1") for name in expected} == expected
        assert b"nv_energy_consumption" not in server.get("/metrics").body


def test_an_odd_model_name_stays_one_label(tmp_path):
    name = 'a"} 1 é'
    add_model(tmp_path, name, "linear")
    with Server(tmp_path) as server:
        assert metric(server, "hearth_model_ready", model=name) == 1


def test_openapi_is_valid_and_each_of_its_routes_exists(common):
    document = common.get("/openapi.json").json()
    validate(document)
    assert {"/v2/models/{model}/versions/{version}/infer", "/v1/models/{model}:predict"} <= document["paths"].keys()
    for template, methods in document["paths"].items():
        path = re.sub(r"\{\w+\}", "1", template)
        for method, operation in methods.items():
            reply = common.request(method.upper(), path)
            assert operation["summary"]
            assert (reply.status == 401) == ("security" in operation), path
            assert reply.status != 405, path
            assert b"no route" not in reply.body, path
