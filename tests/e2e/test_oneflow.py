"""OneFlow's models through the server: the files that OneFlow wrote, jobs, signatures and initializers."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.e2e.lazy_jobs import Job, Word, reals, save_jobs, write_variables
from tests.harness import Server, run_hearth, safetensors_bytes

SAMPLES = next(
    (path for up in Path(__file__).resolve().parents if (path := up / "shared/samples/oneflow").is_dir()), None
)
needs_samples = pytest.mark.skipif(not SAMPLES, reason="../shared/samples/oneflow is absent")
X, W, V = reals(2, 4), reals(3, 4), reals(5, 3)


def refusal(folder):
    result = run_hearth("inspect", folder)
    assert result.returncode == 1
    return result.stderr


def golden():
    known = json.loads((SAMPLES / "mnist-mlp-savedmodel/golden.json").read_text())
    image = (np.float32(known["pixels_uint8_28x28"]).reshape(1, 1, 28, 28) - 128) / 255
    return image, {name.removeprefix("models/"): logits for name, logits in known["expected_logits"].items()}


@needs_samples
@pytest.mark.parametrize("form", ["saved_model.pb", "saved_model.prototxt"])
def test_mnist_gives_the_known_logits_and_swaps_variables(form, tmp_path):
    image, logits = golden()
    model = tmp_path / "mnist"
    for version, other in ("1", "3"), ("3", "1"):
        source = SAMPLES / "mnist-mlp-savedmodel/models"
        shutil.copytree(source / version / "variables", model / version / "variables")
        shutil.copytree(source / other / "variables", model / version / "snapshots/other")
        shutil.copy(source / version / form, model / version)
    with Server(model) as server:
        for version, other, name, output in ("1", "3", "image", "output"), ("3", "1", "Input_14", "Return_17"):
            path = f"mnist/versions/{version}"
            for expected in logits[version], logits[other]:
                for rows in 1, 37:
                    result = server.infer(path, {name: image.repeat(rows, 0)})
                    np.testing.assert_allclose(result[output], [expected] * rows, atol=1e-4, rtol=0)
                server.load(path, "other").ok()
        label = np.int32([7])
        np.testing.assert_allclose(
            server.infer("mnist/versions/1", {"image": image, "label": label}, job="mlp")["output"],
            [logits["3"]],
            atol=1e-4,
        )
        by_position = server.infer("mnist", {"INPUT_0": image, "INPUT_1": label}, outputs=["OUTPUT_0"])
        np.testing.assert_allclose(by_position["OUTPUT_0"], [logits["1"]], atol=1e-4)
        inputs = server.get("/v2/models/mnist/versions/1").json()["inputs"]
        assert [(port["name"], port["shape"], "optional" in port) for port in inputs] == [
            ("image", [-1, 1, 28, 28], False),
            ("label", [-1], True),
        ]


@needs_samples
@pytest.mark.parametrize("form", ["affine-mlir", "affine-job-pb"])
def test_affine_samples_give_their_known_answer(form, tmp_path):
    shutil.copytree(SAMPLES / form / "affine_with_parameter", tmp_path / "repository/with/1/model")
    shutil.copytree(SAMPLES / form / "affine_no_parameter", tmp_path / "repository/without")
    (tmp_path / "repository/with/config.pbtxt").write_text("""backend: "oneflow" max_batch_size: 5
        input [{name: "INPUT_0" data_type: TYPE_FP32 dims: [3]}]
        output [{name: "OUTPUT_0" data_type: TYPE_FP32 dims: [4]}]""")
    with Server(tmp_path / "repository") as server:
        for rows in 1, 5:
            np.testing.assert_array_equal(
                server.infer("with", {"INPUT_0": np.ones((rows, 3), np.float32)})["OUTPUT_0"], np.full((rows, 4), 4)
            )
        server.upload("with", "state_dict", safetensors_bytes({"a": W, "b": X[0]})).ok()
        server.load("with", "state_dict").ok()
        np.testing.assert_allclose(server.infer("with", {"INPUT_0": V})["OUTPUT_0"], V @ W + X[0], atol=1e-5)
        x, a, b = reals(1, 3), reals(3, 2), reals(2)
        np.testing.assert_allclose(
            server.infer("without", {"INPUT_0": x, "INPUT_1": a, "INPUT_2": b})["OUTPUT_0"], x @ a + b, atol=1e-6
        )


@needs_samples
@pytest.mark.parametrize(
    "file", ["affine-mlir/affine_with_parameter/model.mlir", "affine-job-pb/affine_with_parameter/model.pb"]
)
def test_a_damaged_file_is_refused_or_served_but_never_crashes(file, tmp_path):
    shutil.copytree((SAMPLES / file).parent, tmp_path / "m", copy_function=shutil.copyfile)
    content, random = (SAMPLES / file).read_bytes(), np.random.default_rng(0)
    for at in random.integers(len(content), size=12):
        for damaged in content[:at], content[:at] + random.bytes(1) + content[at + 1 :]:
            (tmp_path / "m" / Path(file).name).write_bytes(damaged)
            assert run_hearth("inspect", tmp_path / "m", "--device", "cpu").returncode in (0, 1)


def dense(job, x, name, weight, **conf):
    return job.op("matmul", {"a": x, "b": job.variable(f"{name}-weight", weight, **conf)}, name=name, transpose_b=True)


def two_layers():
    """As a training job, with an optimizer, its state, and a reader in place of an input."""
    job = Job()
    batch = job.op("ofrecord_raw_decoder", {"in": job.op("OFRecordReader", {})}, name="decoder")
    hidden = dense(job, batch, "first", W)
    scores = dense(job, hidden, "second", V)
    state = job.variable("first-weight-m", W, stored=False)
    job.op(
        "adam_update", {"model": "first-weight/out", "m": state, "model_diff": job.op("relu_grad", {"y": scores})}, ""
    )
    job.sign("classify", {"x": (batch, X)}, {"scores": scores})
    job.sign("embed", {"x": (batch, X)}, {"hidden": hidden})
    job.sign("head", {"h": (hidden, X @ W.T)}, {"scores": scores})
    return job


def assigning():
    job = Job()
    x = job.input("x", W)
    job.op("assign", {"ref": job.variable("first-weight", W), "value": x}, "", "overwrite")
    job.returns(x)
    return job


def test_graphs_and_signatures_are_jobs_on_one_stash(tmp_path):
    other = Job()
    other.returns(dense(other, other.input("x", X), "first", W), "y")
    folder = save_jobs(tmp_path / "m", train=two_layers(), other=other, update=assigning())
    write_variables(folder / "snapshots/doubled", {"first-weight": 2 * W, "second-weight": V, "first-weight-m": W})
    (folder / "model.yaml").write_text("jobs:\n  cut: {inputs: [first], outputs: [second/out_0]}\n")
    x = reals(7, 4)
    with Server(folder) as server:
        jobs = server.get("/v2/models/m/jobs").json()["jobs"]
        assert [job["name"] for job in jobs] == ["train", "classify", "embed", "head", "other", "update", "cut"]
        assert [v["name"] for v in server.admin("GET", "m/variables").json()["variables"]] == [
            "first-weight",
            "second-weight",
        ]
        for factor in 1, 2:
            hidden = factor * x @ W.T
            np.testing.assert_allclose(server.infer("m", {"x": x})["scores"], hidden @ V.T, atol=1e-4)
            np.testing.assert_allclose(server.infer("m", {"x": x}, job="embed")["hidden"], hidden, atol=1e-4)
            np.testing.assert_allclose(server.infer("m", {"x": x}, job="other")["y"], hidden, atol=1e-4)
            np.testing.assert_allclose(server.infer("m", {"h": hidden}, job="head")["scores"], hidden @ V.T, atol=1e-4)
            np.testing.assert_allclose(
                server.infer("m", {"first": hidden}, job="cut")["second/out_0"], hidden @ V.T, atol=1e-4
            )
            server.load("m", "doubled").ok()
        reply = server.try_infer("m", {"x": W}, job="update")
        assert reply.status == 400 and "op 'overwrite' assigns to 'first-weight'" in reply.error
        assert "assigns" in jobs[5]["error"]


def test_what_cannot_be_served_is_refused_with_its_cause(tmp_path):
    assert "op 'overwrite' assigns to 'first-weight'" in refusal(save_jobs(tmp_path / "assigns", job=assigning()))
    job = Job()
    job.returns(job.op("fft", {"in": job.op("nms", {"in": job.input("x", X)})}))
    assert "unsupported ops: nms fft" in refusal(save_jobs(tmp_path / "strange", job=job))
    job = Job()
    job.returns(job.op("relu", {"in": "loop/out_0"}, name="loop"))
    assert "cycle" in refusal(save_jobs(tmp_path / "cycle", job=job))
    job = Job()
    job.returns(job.variable("../../outside", W, stored=False))
    assert "outside the model's folder" in refusal(save_jobs(tmp_path / "escapes", job=job))

    folder = save_jobs(tmp_path / "m", job=two_layers())
    write_variables(folder / "variables", {"first-weight": W.astype(np.int32)})
    assert "says INT32 [3, 4], but the graph has FP32 [3, 4]" in refusal(folder)
    (folder / "variables/first-weight/meta").unlink()
    (folder / "variables/first-weight/out").write_bytes(bytes(47))
    assert "has 47 bytes, but FP32 [3, 4] takes 48" in refusal(folder)
    (folder / "variables/first-weight/out").unlink()
    assert "node 'first-weight': the variable's file is missing" in refusal(folder)


def test_text_as_windows_saves_it_reads_the_same(tmp_path):
    file = save_jobs(tmp_path / "m", job=two_layers()) / "saved_model.prototxt"
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    with Server(file.parent) as server:
        np.testing.assert_allclose(server.infer("m", {"x": X})["scores"], X @ W.T @ V.T, atol=1e-4)


def test_config_pbtxt_may_name_ports_by_position(tmp_path):
    job = Job()
    job.returns(dense(job, job.input("x", X), "first", W))
    job.input("label", np.int32([0, 0]))
    (save_jobs(tmp_path / "m/1", job=job).parent / "config.pbtxt").write_text("""
        input [{name: "INPUT_0" data_type: TYPE_FP32 dims: [-1, 4]}, {name: "INPUT_1" data_type: TYPE_INT32 dims: [-1]}]
        output [{name: "OUTPUT_0" data_type: TYPE_FP32 dims: [-1, 3]}]""")
    with Server(tmp_path / "m") as server:
        for name in "INPUT_0", "x":
            np.testing.assert_allclose(server.infer("m", {name: X})["OUTPUT_0"], X @ W.T, atol=1e-5)


@pytest.mark.parametrize("mode", ["--eager=false", "--eager"])
def test_batches_of_any_size_and_dynamic_shapes(mode, tmp_path):
    def total(job, x):
        return job.op("reduce_sum", {"input_tensor": x}, "output_tensor", axis=[0], keepdims=True)

    coupled, single, dynamic = Job(), Job(), Job()
    coupled.returns(total(coupled, coupled.input("x", X)), "y")
    single.returns(total(single, single.input("x", X[:1])), "y")
    rows = dense(dynamic, dynamic.input("x", reals(8, 6, 4), dynamic=True), "first", W)
    dynamic.returns(rows, "rows")
    dynamic.returns(total(dynamic, rows), "total")
    folder = save_jobs(tmp_path / "m", coupled=coupled, single=single, dynamic=dynamic)
    (folder / "model.yaml").write_text("batching: {max_rows: 4}")
    with Server(folder, mode) as server:
        reply = server.try_infer("m", {"x": W})
        assert reply.status == 400 and "expected [2, 4]" in reply.error
        np.testing.assert_array_equal(server.infer("m", {"x": W}, job="single")["y"], W)
        for x in reals(1, 9, 4), reals(19, 2, 4):
            result = server.infer("m", {"x": x}, job="dynamic")
            np.testing.assert_allclose(result["rows"], x @ W.T, atol=1e-4)
            np.testing.assert_allclose(result["total"], (x @ W.T).sum(0, keepdims=True), atol=1e-4)
        assert server.try_infer("m", {"x": reals(2, 2, 5)}, job="dynamic").status == 400


@pytest.mark.parametrize(("sbp", "share"), [("S(1)", 16), ("B", 32)])
def test_a_sharded_job_obeys_parallel_cast(sbp, share, tmp_path):
    job, wide, narrow = Job(), reals(32, 4), reals(3, 32)
    hidden = job.op("parallel_cast", {"in": dense(job, job.input("x", X), "first", wide)}, sbp_parallel=sbp)
    job.returns(dense(job, job.op("relu", {"in": hidden}), "second", narrow), "y")
    folder = save_jobs(tmp_path / "m", job=job)
    (folder / "model.yaml").write_text(
        'placement: {devices: ["cpu:0", "cpu:1"], view: consistent, sbp: {first-weight: S(0)}}'
    )
    steps = json.loads(run_hearth("inspect", folder, "--json").stdout)["steps"]
    assert any(step["detail"].startswith(f"linear of [{share}, 3]") for step in steps), steps
    with Server(folder) as server:
        np.testing.assert_allclose(server.infer("m", {"x": W})["y"], np.maximum(W @ wide.T, 0) @ narrow.T, atol=1e-4)


def test_a_negative_index_is_refused(tmp_path):
    job = Job()
    job.returns(
        job.op("gather", {"in": job.variable("table", V), "indices": job.input("i", np.int32([[0]]))}, axis=0), "y"
    )
    with Server(save_jobs(tmp_path / "m", job=job)) as server:
        np.testing.assert_array_equal(server.infer("m", {"i": np.int32([[4]])})["y"], [[V[4]]])
        assert [server.try_infer("m", {"i": np.int32([[index]])}).status for index in (-1, 5)] == [400, 400]


def test_initializers_run_only_where_asked_and_follow_the_seed(tmp_path):
    blank, first = np.zeros((40, 10, 5, 5), np.float32), "channels_first"
    scaling = {
        "scale": 3,
        "variance_norm": Word("kFanOut"),
        "distribution": Word("kTruncatedNormal"),
        "data_format": first,
    }
    laws = {  # with the mean, the deviation and the largest distance between the two ends
        "constant": ({"value": 2.5}, 2.5, 0, 0),
        "random_uniform": ({"min": -1, "max": 3}, 1, 4 / 12**0.5, 4),
        "random_normal": ({"mean": 1, "std": 2}, 1, 2, 24),
        "truncated_normal": ({}, 0, 0.05 * 0.8796, 0.2),
        "xavier": ({"variance_norm": Word("kAverage"), "data_format": first}, 0, 0.04, 0.08 * 3**0.5),
        "msra": ({"variance_norm": Word("kFanIn"), "data_format": first}, 0, (2 / 250) ** 0.5, 2),
        "variance_scaling": (scaling, 0, 0.003**0.5, 0.25),
        "range": ({"start": 1, "stride": 2, "axis": 1}, 10, 33**0.5, 18),
    }
    job = Job()
    for name, (conf, *_) in laws.items():
        job.returns(job.variable(f"new-{name}", blank, stored=False, initializer={f"{name}_conf": conf}), name)
    job.returns(job.variable("new-kept", W, initializer={"constant_conf": {}}), "kept")
    job.returns(
        job.variable("new-copied", V, stored=False, initialize_with_snapshot={"path": "old", "key": "v/out"}), "copied"
    )
    job.returns(job.input("x", X))
    folder = save_jobs(tmp_path / "m", job=job)
    write_variables(folder / "old", {"v": V})
    assert "file is missing" in refusal(folder)
    (folder / "model.yaml").write_text("initialize: {variables: [new-c*]}")
    assert "node 'new-random_uniform': the variable's file is missing" in refusal(folder)

    results = []
    for seed in 1, 1, 2:
        (folder / "model.yaml").write_text(f"initialize: {{variables: [new-*], seed: {seed}}}")
        with Server(folder) as server:
            results.append(server.infer("m", {"x": X}, binary=True))
    for name, (_, mean, deviation, span) in laws.items():
        values = results[0][name]
        assert abs(values.mean() - mean) <= 0.05 * deviation and abs(values.std() - deviation) <= 0.03 * deviation, name
        assert np.ptp(values) <= span, name
        np.testing.assert_array_equal(values, results[1][name])
        assert np.array_equal(values, results[2][name]) == (name in ("constant", "range"))
    np.testing.assert_array_equal(results[0]["kept"], W)
    np.testing.assert_array_equal(results[0]["copied"], V)
