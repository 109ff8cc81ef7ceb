import collections
import os
import stat
import threading

import numpy as np
import pytest
import safetensors.torch
import torch

import tensordist as td
from tests.storage.samples import Buffer, Phase, Shifted, Step, assert_same, rollout

DTYPES = sorted(
    {
        x
        for x in vars(torch).values()
        if isinstance(x, torch.dtype) and "qint" not in str(x) and "quint" not in str(x)
    },
    key=str,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.safetensors"


def reloaded(container, path, **options):
    td.save(container, path)
    return td.load(path, **options)


def nested(depth):
    container = td.TensorDict(x=torch.zeros(()))
    for _ in range(depth - 1):
        container = td.TensorDict(inner=container)
    return container


grid = torch.arange(24.0).view(4, 6)
CONTAINERS = {
    "everything": rollout,
    "one row": lambda: rollout()[1],
    "no rows": lambda: rollout()[:0],
    "no columns": lambda: rollout().view(2, 2)[:, :0],
    "strided rows": lambda: rollout(6).view(2, 3).t()[::2],
    "expanded": lambda: rollout().expand(3, 4),
    "no leaves": lambda: td.TensorDict({"empty": {}}, shape=(2, 3)),
    "a device": lambda: td.TensorDict(shape=(2,), device="cpu"),
    "overlapping views": lambda: td.TensorDict(
        a=grid[:-1], b=grid[1:], c=grid.t(), d=grid, e=grid.view(torch.int32)
    ),
    "lazy views": lambda: td.TensorDict(
        z=(z := torch.randn(3, dtype=torch.cfloat)), c=z.conj(), n=z.conj().imag
    ),
    "odd keys": lambda: td.TensorDict(
        {
            key: [i]
            for i, key in enumerate(["", "a.b", ("a", "b"), "__metadata__", "tensor", "é\ud800", "é?", "#0"])
        }
    ),
    "objects alone": lambda: td.NonTensorData.from_list([["a", 1], [None, (2.5,)]]),
    "a subclass": lambda: Buffer({"x": grid}, shape=(4,)),
    "a subclass of a family": lambda: Shifted(grid, 2.0),
    "a dataclass": lambda: Step(grid, grid + 1, task="x" * 5000, shape=(4,)),
    "the deepest": lambda: nested(100),
}


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("name", CONTAINERS)
def test_round_trip(name, mmap, path):
    container = CONTAINERS[name]()
    assert_same(reloaded(container, path, mmap=mmap), container)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_keeps_its_bits(dtype, path):
    raw = torch.randint(2 if dtype is torch.bool else 256, (3, 2 * dtype.itemsize), dtype=torch.uint8)
    full = raw.view(dtype)
    loaded = reloaded(
        td.TensorDict(odd=torch.ones(1, dtype=torch.uint8), x=full, one=full[1, 1], none=full[:0]), path
    )
    assert [(x.dtype, x.shape) for x in loaded.values()[1:]] == [
        (dtype, (3, 2)),
        (dtype, ()),
        (dtype, (0, 2)),
    ]
    assert torch.equal(loaded["x"].view(torch.uint8), raw)
    assert torch.equal(loaded["one"][None].view(torch.uint8), raw[1, dtype.itemsize :])


def test_a_mapped_complex_tensor_is_aligned(path):
    for length in range(1, 16):  # The key moves the start of the data.
        container = td.TensorDict({"k" * length: torch.randn(64, dtype=torch.cdouble)})
        assert reloaded(container, path, mmap=True)["k" * length].data_ptr() % 16 == 0


OBJECTS = [
    *(None, True, 1, 1.0, -0.0, float("nan"), -float("inf"), -(2**63), 2**63, -(7**99), complex("nan-0j")),
    *(
        "",
        "é\0\ud800😀",
        b"",
        b"\xff",
        bytearray(b"a"),
        (),
        [],
        {},
        set(),
        (1, [2, (3,)]),
        frozenset({(1, "a")}),
    ),
    *({1: "a", "1": None, (1, 2): {b"k"}}, {"tensor": {"name": "x"}}, {"json": "x"}),
    *(torch.Size([2, 3]), torch.bfloat16, torch.device("cuda:1"), Phase.TEST, [torch.ones(2), rollout(2)]),
    *(
        np.float32(0.1),
        np.float64(2),
        np.bool_(True),
        np.int8(-3),
        np.str_("a"),
        np.str_(""),
        np.datetime64("2020-01-02"),
    ),
    *(np.arange(6).reshape(2, 3).T, np.array(["a", "bc"]), np.zeros((0, 2)), np.array(1.5)),
]


def test_objects_keep_their_types(path):
    container = td.TensorDict(
        {str(i): td.NonTensorData(x, (len(OBJECTS),)) for i, x in enumerate(OBJECTS)}, len(OBJECTS)
    )
    container["rows"] = td.NonTensorData.from_list(OBJECTS, ndim=1)
    assert_same(reloaded(container, path), container)


def test_an_integer_too_long_for_json(path):
    assert reloaded(td.NonTensorData(10**5000), path).item() == 10**5000


def test_rows_that_were_one_object_still_are(path):
    shared, other = ["a"], ["a"]
    loaded = reloaded(td.NonTensorData.from_list([shared, other, shared], ndim=1), path)
    first, second, third = loaded.tolist()
    assert first is third and first is not second
    loaded[0] = "b"
    assert loaded.tolist() == ["b", ["a"], ["a"]]


def test_more_strings_than_a_header_can_hold(path):
    texts = [f"{i:0101d}" for i in range(1_000_000)]
    assert reloaded(td.TensorDict(text=texts, shape=(len(texts),)), path)["text"].tolist() == texts


def test_a_slice_stores_only_its_rows(path):
    td.save(rollout(20_000)[5:7], path)
    assert path.stat().st_size < 3000


def test_broadcast_leaves_stay_broadcast(path):
    loaded = reloaded(rollout().expand(10**9, 4), path)
    assert path.stat().st_size < 3000
    assert_same(loaded[-1], rollout())
    small = reloaded(rollout(1).expand(3), path)
    small[1] = rollout(2)[1]
    assert_same(small, rollout()[[0, 1, 0]])


def test_a_tensor_under_two_keys_is_stored_once(path):
    x = torch.zeros(10_000)
    loaded = reloaded(td.TensorDict(a=x, b=x.view(-1), shape=x.shape), path)
    assert path.stat().st_size < 1.1 * x.nbytes
    assert loaded["a"].data_ptr() == loaded["b"].data_ptr()


def test_values_are_stored_without_gradients(path):
    weight = torch.nn.Parameter(torch.ones(2))
    assert_same(
        loaded := reloaded(td.TensorDict(w=weight, y=2 * weight), path), td.TensorDict(w=[1.0, 1], y=[2.0, 2])
    )
    assert not any(leaf.requires_grad for leaf in loaded.values())


def test_attributes_of_a_subclass_are_kept(path):
    buffer = Buffer(x=grid)
    buffer.cursor = 3
    assert reloaded(buffer, path).cursor == 3


def test_safetensors_alone_finds_the_leaves_by_key(path):
    td.save(rollout(), path)
    assert torch.equal(safetensors.torch.load_file(path)["info.step"], torch.arange(4))
    assert b"containers" not in path.read_bytes() and b"_families" not in path.read_bytes()


def test_no_two_of_our_classes_have_one_name():
    def descendants(cls):
        return {cls}.union(*map(descendants, cls.__subclasses__()))

    ours = [
        c for c in descendants(td.TensorContainer) if c.__module__.startswith(("tensordist.", "containers."))
    ]
    assert [name for name, n in collections.Counter(c.__name__ for c in ours).items() if n > 1] == []


@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_load_onto_a_device(device, path):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    loaded = reloaded(rollout(), path, device=device)
    assert {tensor.device.type for _, tensor in loaded._tensors()} == {loaded.device.type} == {device}
    assert loaded[1:]["name"].tolist() == ["row 1", "row 2", "row 3"]


def test_the_default_device_plays_no_part(path):
    container = rollout().expand(2, 4)
    with torch.device("meta"):
        loaded = reloaded(container, path)
    assert_same(loaded, container)


@pytest.mark.parametrize("mmap", [False, True])
def test_loaded_tensors_and_their_file_are_independent(mmap, path):
    loaded = reloaded(rollout(), path, mmap=mmap)
    before = path.read_bytes()
    loaded[0] = loaded[3]
    assert path.read_bytes() == before
    td.save(loaded[2:], path)
    assert_same(loaded, rollout()[[3, 1, 2, 3]])
    assert_same(td.load(path), rollout()[2:])


def resident_bytes():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.mark.skipif(not os.path.exists("/proc/self/statm"), reason="needs Linux")
def test_mmap_reads_only_the_rows_that_are_used(path):
    td.save(td.Normal(torch.ones(16_000, 1000), torch.ones(16_000, 1000), event_dims=1), path)
    before = resident_bytes()
    loaded = td.load(path, mmap=True)
    assert loaded[[0, 8000, -1]].mean.sum() == 3000
    assert resident_bytes() - before < path.stat().st_size / 4


class Tag(str):
    pass


def holding_itself():
    loop = []
    loop += [loop, loop]
    return td.NonTensorData(loop)


def misfit():
    with td.TensorContainer.unsafe_construction():
        return td.TensorDict(x=grid, shape=(5,))


@pytest.mark.parametrize(
    ("leaf", "error", "message"),
    [
        (lambda: len, TypeError, r"\('a', 'b'\) holds an object of type builtin_function"),
        (
            lambda: td.NonTensorData.from_list(["x", {"k": object()}]),
            TypeError,
            r"\('a', 'b'\) .* type object",
        ),
        (lambda: Tag("x"), TypeError, r"\('a', 'b'\) .* type Tag"),
        (lambda: td.NonTensorData(np.array([None])), TypeError, r"\('a', 'b'\) .* type ndarray"),
        (lambda: Step(grid, task=range(3)), TypeError, r"\('a', 'b', 'task'\) .* type range"),
        (lambda: grid.to_sparse(), TypeError, r"\('a', 'b'\) .* to_dense"),
        (lambda: grid.to("meta"), TypeError, r"\('a', 'b'\) .* meta"),
        (
            lambda: torch.nested.nested_tensor([grid, grid[1:]], layout=torch.jagged),
            TypeError,
            r"'b'\) .* nested",
        ),
        (misfit, ValueError, r"\('a', 'b', 'x'\): expected a shape"),
        (holding_itself, ValueError, "'a' nests more than 100 deep"),
        (lambda: nested(99), ValueError, "'a' nests more than 100 deep"),
    ],
)
def test_a_refusal_names_the_key_and_writes_nothing(leaf, error, message, path):
    path.write_bytes(b"before")
    with pytest.raises(error, match=message):
        td.save(td.TensorDict({"first": grid, "a": {"b": leaf()}}), path)
    assert os.listdir(path.parent) == [path.name] and path.read_bytes() == b"before"


def test_a_header_past_the_limit_is_refused(path):
    with pytest.raises(ValueError, match="safetensors header"):
        td.save(td.TensorDict({"k" * 35_000_000: grid}), path)
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize("value", [grid, {"x": grid}, torch.distributions.Normal(0.0, 1.0)], ids=type)
def test_only_containers_are_saved(value, path):
    with pytest.raises(TypeError, match="expected a container"):
        td.save(value, path)


def test_a_bad_destination_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.x"):
        td.save(rollout(), tmp_path / "absent" / "x")
    with pytest.raises(OSError, match="not a regular file"):
        td.save(rollout(), tmp_path)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_links_and_permissions_are_kept(path):
    ordinary, link = path.with_name("ordinary"), path.with_name("link")
    ordinary.touch()
    td.save(rollout(), path)
    assert path.stat().st_mode == ordinary.stat().st_mode
    path.chmod(0o640)
    link.symlink_to(path)
    td.save(rollout(2), link)
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640 and len(td.load(path)) == 2


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot replace an open file")
def test_a_reader_beside_a_writer_sees_whole_files(path):
    versions, stop = {n: rollout(n, start=n) for n in (2, 50)}, threading.Event()

    def write():
        while not stop.is_set():
            for version in versions.values():
                td.save(version, path)

    td.save(versions[2], path)
    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(100):
            loaded = td.load(path)
            assert_same(loaded, versions[len(loaded)])
    finally:
        stop.set()
        writer.join()
