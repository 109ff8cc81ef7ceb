import json
import re
import sys

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import tensordist as td
from tests.storage.samples import rollout


@pytest.fixture
def path(tmp_path):
    td.save(rollout(), tmp_path / "data.safetensors")
    return tmp_path / "data.safetensors"


def assert_refused(path, cause):
    with pytest.raises(ValueError, match=f"^cannot load {re.escape(str(path))}: .*{cause}"):
        td.load(path)


def read(path):
    with safe_open(path, framework="pt") as file:
        structure = file.metadata()["tensordist.structure"]
    return structure, {name: tensor.clone() for name, tensor in load_file(path).items()}


def write(path, structure, tensors, version="1"):
    save_file(tensors, path, {"tensordist.format": version, "tensordist.structure": structure})


def test_a_file_cut_anywhere(path):
    whole = path.read_bytes()
    for length in [*range(12), *range(12, len(whole), 37), len(whole) - 1]:
        path.write_bytes(whole[:length])
        assert_refused(path, "truncated")


def test_foreign_files(path):
    path.write_text("step,reward\n1,0.5\n")
    assert_refused(path, "not a safetensors file")
    torch.save(rollout(), path)
    assert_refused(path, "use torch.load")
    save_file({"weight": torch.ones(2)}, path)
    assert_refused(path, "tensordist.save did not write")


def test_no_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        td.load(tmp_path / "absent")
    with pytest.raises(OSError, match=tmp_path.name):
        td.load(tmp_path)


@pytest.mark.parametrize(
    ("version", "cause"), [("2", "newer format 2.*upgrade"), ("one", "'one' is unknown")]
)
def test_another_version(version, cause, path):
    write(path, *read(path), version)
    assert_refused(path, cause)


@pytest.mark.parametrize("depth", [101, 400, 100_000])
def test_nesting_past_the_limit(depth, path):
    opening = '{"container":{"type":"tensordist.TensorDict","shape":[],"entries":{"x":'
    write(path, opening * depth + '{"tensor":{"name":"x"}}' + "}}}" * depth, {"x": torch.ones(1)})
    assert_refused(path, "more than 100 deep")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{", "", "not JSON"),
        ('"shape":[4]', '"shape":[5]', "key 'obs': expected a shape"),
        ('"shape":[4]', '"shape":[-4]', "negative"),
        ('"shape":[4]', '"shape":"four"', "inconsistent"),
        ('"name":"obs"', '"name":"gone"', "key 'obs': the tensor 'gone' is missing"),
        ('{"tensor":{"name":"obs"}}', "7", "key 'obs': expected a tensor or a container"),
        ('"name":"obs"', '"name":"obs","dtype":"onnx"', "no dtype 'onnx'"),
        ('"row 3"', '"row 3","row 4"', "one object for each element"),
        ('"set"', '"pickle"', "no value tagged 'pickle'"),
        (
            '{"set":[1,2]}',
            '{"numpy_array":{"dtype":"O","shape":[1],"bytes":"AAAAAAAAAAA="}}',
            "not plain data",
        ),
        ("tensordist.Normal", "tensordist.Abnormal", "no tensordist.Abnormal"),
        ('"scale":', '"width":', "key 'policy': the class Normal has no 'width' and needs 'scale'"),
        ('"expand":[4,3]', '"expand":[4,2]', "does not fit the other parameters"),
        ('"event_dims":1', '"event_dims":2', "event_dims=2"),
        ('"event_dims":1', '"event_dims":-1', "event_dims=-1"),
        ('"task":', '"job":', "key 'step': the class Step has no 'job'"),
        ("tests.storage.samples.Step", "this.Step", "this.Step is not defined"),
        ("tests.storage.samples.Step", "collections.OrderedDict", "OrderedDict is not defined"),
        ('{"set":[1,2]}', '{"enum":["this.Zen","A"]}', "this.Zen is not defined"),
    ],
)
def test_a_structure_that_does_not_add_up(old, new, cause, path):
    structure, tensors = read(path)
    assert old in structure
    write(path, structure.replace(old, new, 1), tensors)
    assert_refused(path, cause)
    assert "this" not in sys.modules


def mutations(value):
    """Copies of JSON data with one part dropped or replaced."""
    yield from (None, -1, "x", [], {}, [[]])
    if isinstance(value, dict):
        for key in value:
            yield {name: part for name, part in value.items() if name != key}
            yield from ({**value, key: changed} for changed in mutations(value[key]))
    elif isinstance(value, list):
        for i, part in enumerate(value):
            yield from ([*value[:i], changed, *value[i + 1 :]] for changed in mutations(part))


def test_any_damage_to_the_structure_loads_or_names_the_file(path):
    structure, tensors = read(path)
    for changed in mutations(json.loads(structure)):
        write(path, json.dumps(changed), tensors)
        try:
            loaded = td.load(path)
        except ValueError as error:
            assert str(path) in str(error)
        else:
            assert loaded[None].shape == (1, *loaded.shape)


def define(module, name, **defaults):
    annotations = {"obs": torch.Tensor} | dict.fromkeys(defaults, int)
    return type(
        name, (td.TensorDataClass,), {"__module__": module, "__annotations__": annotations, **defaults}
    )


def test_a_class_resolves_once_it_is_defined(path):
    td.save(define("project", "Early")(torch.ones(2)), path)
    structure, tensors = read(path)
    write(path, structure.replace("Early", "Late"), tensors)
    assert_refused(path, "project.Late is not defined; import or define it first")
    late = define("project", "Late")
    assert type(td.load(path)) is late


def test_the_latest_definition_wins_and_new_fields_get_their_defaults(path):
    td.save(define("project", "Edited")(torch.ones(2)), path)
    edited = define("project", "Edited", horizon=5)
    loaded = td.load(path)
    assert type(loaded) is edited and loaded.horizon == 5


def test_a_class_of_a_script_resolves_when_the_script_is_imported(path):
    td.save(define("train", "Scripted")(torch.ones(2)), path)
    structure, tensors = read(path)
    write(path, structure.replace("train.", "__main__."), tensors)
    assert type(td.load(path)).__module__ == "train"
    define("evaluate", "Scripted")
    assert_refused(path, "__main__.Scripted is not defined")
