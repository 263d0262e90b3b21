"""Writes OneFlow SavedModels, as text, from the field tables: no release that writes them is on PyPI."""

from pathlib import Path

import numpy as np

TYPES = {"float32": "kFloat", "float16": "kFloat16", "int32": "kInt32", "int64": "kInt64"}


class Word(str):
    """Text that goes without quotes, such as an enum's name."""


def dump(message):
    """A dict as protobuf text. A list repeats its field."""

    def value(item):
        if isinstance(item, dict):
            return f"{{\n{dump(item)}}}"
        return f'"{item}"' if type(item) is str else str(item).lower() if isinstance(item, bool) else str(item)

    fields = ((name, each) for name, given in message.items() for each in (given if type(given) is list else [given]))
    return "".join(f"{name}: {value(each)}\n" for name, each in fields)


def entries(mapping):
    return [{"key": key, "value": value} for key, value in mapping.items()]


def attribute(value):
    if isinstance(value, tuple):
        return {"at_shape": {"dim": list(value)}}
    if isinstance(value, list):
        return {"at_list_string" if isinstance(value[0], str) else "at_list_int64": {"val": value}}
    kinds = {bool: "at_bool", int: "at_int32", float: "at_double", str: "at_string", Word: "at_data_type"}
    return {kinds[type(value)]: value}


def type_of(array):
    return {"shape": {"dim": list(array.shape)}, "data_type": Word(TYPES[array.dtype.name])}


def blob_id(lbn):
    return dict(zip(("op_name", "blob_name"), lbn.split("/"), strict=True))


class Job:
    """Each method adds an op and gives the name of its first output."""

    def __init__(self):
        self.ops, self.variables, self.signatures = [], {}, {}

    def system(self, kind, name=None, /, **conf):
        name = name or f"{kind}_{len(self.ops)}"
        self.ops.append({"name": name, "device_tag": "gpu", "scope_symbol_id": 2**62, f"{kind}_conf": conf})
        return f"{name}/out"

    def input(self, name, like, dynamic=False):
        sbp = {"sbp_parallel": {"split_parallel": {"axis": 0}}}
        return self.system("input", name, out="out", blob_conf={**type_of(like), "is_dynamic": dynamic, "nd_sbp": sbp})

    def variable(self, name, value, stored=True, **conf):
        if stored:
            self.variables[name] = value
        return self.system("variable", name, out="out", **type_of(value), regularizer={"l1_l2_conf": {"l2": 1}}, **conf)

    def op(self, kind, inputs, outputs="out", name=None, **attributes):
        name = name or f"{kind}_{len(self.ops)}"
        conf = {
            "op_type_name": kind,
            "input": entries({slot: {"s": blobs} for slot, blobs in inputs.items()}),
            "output": entries({slot: {"s": f"{name}/{slot}_0"} for slot in outputs.split()}),
            "attr": entries({key: attribute(value) for key, value in attributes.items()}),
        }
        self.system("user", name, **conf)
        return f"{name}/{outputs.split()[0]}_0" if outputs else None

    def returns(self, lbn, name=None):
        return self.system("return", name, **{"in": lbn, "out": "out"})

    def sign(self, name, inputs, outputs):
        self.signatures[name] = {
            "inputs": entries(
                {key: {"lbi": blob_id(lbn), "blob_conf": type_of(x)} for key, (lbn, x) in inputs.items()}
            ),
            "outputs": entries({key: {"lbi": blob_id(lbn)} for key, lbn in outputs.items()}),
        }


def write_variables(folder, variables):
    for name, value in variables.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        value.tofile(folder / name / "out")
        (folder / name / "meta").write_text(dump(type_of(value)))


def save_jobs(folder: Path, **jobs):
    """The first is the default."""
    graphs = {name: {"op_list": job.ops, "signatures": entries(job.signatures)} for name, job in jobs.items()}
    model = {"name": "m", "version": 1, "checkpoint_dir": "variables", "graphs": entries(graphs)}
    folder.mkdir(parents=True)
    (folder / "saved_model.prototxt").write_text(dump({**model, "default_graph_name": next(iter(jobs))}))
    for job in jobs.values():
        write_variables(folder / "variables", job.variables)
    return folder


def reals(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)
