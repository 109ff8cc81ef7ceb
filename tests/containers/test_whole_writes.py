"""A write reaches all leaves of its rows, in every view, thread and process, or raises and changes nothing."""

import copy
import gc
import multiprocessing
import pickle
import random
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.distributions import AffineTransform

import tensordist as td
from containers.strides import bytes_of, overlap
from tests.containers.test_views import contents


def test_an_older_view_reads_the_whole_row():
    p = td.Normal(torch.zeros(3), 1.0)
    view, expanded, params = p[:2], p.expand(2, 3), p.params[:2]
    p[0] = td.Normal(5.0, 9.0)
    for row in (view[0], expanded[1, 0]):
        assert (row.loc, row.scale) == (5, 9)
    assert params["scale"].tolist() == [9, 1]


def test_a_write_through_many_slices():
    view = p = td.Normal(torch.zeros(101), 1.0)
    for _ in range(100):
        view = view[1:]
    view[0] = td.Normal(5.0, 9.0)
    assert p.scale.tolist() == [1] * 100 + [9]


def test_a_view_keeps_the_bounds_that_it_was_taken_with():
    p, start = td.Normal(torch.zeros(2, 4), 1.0), torch.tensor(0)
    views = p[start : start + 1], p[start, 1:], p.narrow(0, start, 1)
    start += 1
    p[0] = td.Normal(5.0, 9.0)
    assert all((view.scale == 9).all() for view in views)


def test_the_numbers_of_a_transform_are_written_through_a_view():
    def shifted(loc, *numbers):
        return td.TransformedDistribution(td.Normal(loc, 1.0), AffineTransform(*numbers))

    a = shifted(torch.zeros(2, 2), 0.0, 1.0)
    older = a[0]
    a[0][1] = shifted(0.0, 3.0, 2.0)
    want = torch.distributions.Normal(torch.tensor([[0.0, 3], [0, 0]]), torch.tensor([[1.0, 2], [1, 1]]))
    torch.testing.assert_close(a.log_prob(torch.ones(())), want.log_prob(torch.ones(())))
    torch.testing.assert_close(older.log_prob(torch.ones(())), want.log_prob(torch.ones(()))[0])


def test_a_default_is_stored_in_its_declared_place():
    d = td.TanhNormal(torch.zeros(2), 1.0, high=2.0)
    params = d.params
    d[0] = td.TanhNormal(0.0, 1.0, low=-3.0)
    assert d.params is params
    assert type(params) is td.TensorDict
    assert list(params.keys()) == ["loc", "scale", "low", "high"]
    assert (d.low.tolist(), d.high.tolist()) == ([-3, -1], [1, 2])


def test_results_of_params_take_any_key():
    params = td.Normal(torch.zeros(2), 1.0).params
    for result in (params.copy(), params[:1], td.TensorDict(params), pickle.loads(pickle.dumps(params))):
        result["other"] = result["loc"]
        assert "other" in result
        assert "other" not in params


@pytest.mark.parametrize("assign", [setattr, lambda d, name, value: d.params.update({name: value})])
def test_a_parameter_that_was_replaced_leaves_older_views(assign):
    d = td.Normal(torch.zeros(2), 1.0)
    older, params = d[:], d.params
    assign(d, "scale", torch.tensor(3.0).expand(2))
    params[:][0] = td.Normal(5.0, 9.0).params
    assert (d.scale.tolist(), older.scale.tolist()) == ([9, 3], [1, 1])


def test_event_dimensions_come_and_go_in_a_view():
    d = td.Normal(torch.zeros(2, 2), 1.0, event_dims=1)
    d.to_event(-1)[:, 1][0] = td.Normal(5.0, 9.0)
    d.to_event(-1).to_event(2)[...] = d.to_event(-1).flip(0).to_event(2)
    assert d.scale.tolist() == [[1, 1], [1, 9]]


def test_views_of_a_freed_parent_still_share_their_rows():
    p = td.Normal(torch.zeros(3), 1.0)
    first, second = p[:2], p[1:]
    del p
    first[1] = td.Normal(5.0, 9.0)
    assert (first.scale.tolist(), second.scale.tolist()) == ([1, 9], [9, 1])

    table = torch.ones(50, 2)
    first, second = td.Normal(torch.zeros(2, 2), table[0]).unbind()
    first[0] = td.Normal(5.0, 9.0)
    assert (first.scale.tolist(), second.scale.tolist(), table.max()) == ([9, 1], [1, 1], 1)


def test_gradients_pass_through_a_write_to_a_broadcast_leaf():
    scale, written = torch.tensor(1.0, requires_grad=True), torch.tensor(2.0, requires_grad=True)
    d = td.Normal(torch.zeros(2, 2), scale)
    detached, row = d.detach(), d[0]
    d[0][1] = td.Normal(0.0, written)
    assert torch.autograd.grad(d.scale.sum() + 10 * row.scale.sum(), (scale, written)) == (13, 11)
    assert (detached.scale.requires_grad, detached.scale[0, 1]) == (False, 2)


@pytest.mark.parametrize("through_views", [False, True])
def test_threads_lose_no_write(through_views):
    def write(i):
        barrier.wait()
        (d[i : i + 1] if through_views else d)[0 if through_views else i] = td.TanhNormal(
            0.0, i + 2.0, high=i + 2.0
        )

    barrier = threading.Barrier(4)
    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            d = td.TanhNormal(torch.zeros(10**6), 1.0, validate_args=False)
            list(pool.map(write, range(4)))
            assert d.scale[:5].tolist() == d.high[:5].tolist() == [2, 3, 4, 5, 1]


def shared_cases():
    both, d = torch.ones(2), td.Normal(torch.zeros(2), 1.0)
    return {
        "broadcast": (td.Normal(torch.zeros(2), 1.0), td.Normal(5.0, 9.0), True),
        "twins": (td.Beta(both, both), td.Beta(2.0, 3.0), True),
        "nested twins": (
            td.TensorDict(p=d, q=d, shape=(2,)),
            {"p": d[0].clone(), "q": td.Normal(5.0, 9.0)},
            True,
        ),
        "same object": (td.TensorDict(x=torch.zeros(2), task=None, shape=(2,)), {"x": 1, "task": None}, True),
        "default": (td.TanhNormal(torch.zeros(2), 1.0), td.TanhNormal(5.0, 9.0, high=3.0), False),
        "object": (td.TensorDict(x=torch.zeros(2), task="walk", shape=(2,)), {"x": 1, "task": "run"}, False),
    }


def write_first_row(c, row):
    try:
        c[:][0] = row
    except td.MismatchError as error:
        raise SystemExit(3 if "not in shared memory" in str(error) else 1) from None


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.parametrize("name", shared_cases())
def test_a_write_from_another_process_is_whole_or_refused(name):
    c, row, is_whole = shared_cases()[name]
    want = c.clone()
    if is_whole:
        want[0] = row
    process = multiprocessing.get_context("fork").Process(
        target=write_first_row, args=(c.share_memory_(), row)
    )
    process.start()
    process.join(60)
    assert process.exitcode == (0 if is_whole else 3)
    assert contents(c) == contents(want)


def test_a_container_that_was_sent_refuses_too_and_a_copy_does_not():
    c, row, _ = shared_cases()["object"]
    sent = pickle.loads(multiprocessing.reduction.ForkingPickler.dumps(c.share_memory_()))
    with pytest.raises(td.MismatchError, match=r"'task' is not in shared memory"):
        sent[0] = row
    for own in (c.clone(), copy.deepcopy(c), pickle.loads(pickle.dumps(c))):
        own[0] = row
        assert own["task"].tolist() == ["run", "walk"]


@pytest.mark.parametrize(
    "copied",
    [
        lambda c: c.double(),
        lambda c: c.to(torch.float32),
        lambda c: c.reshape(-1),
        lambda c: c.contiguous(),
    ],
)
def test_what_copies_one_leaf_copies_all(copied):
    leaves = {"half": torch.zeros(2, 2, dtype=torch.float16).t(), "n": torch.zeros(2, 2, dtype=torch.int64)}
    c = td.TensorDict({**leaves, "name": [["a", "b"], ["c", "d"]], "task": "walk"}, (2, 2))
    before, result = contents(c), copied(c)
    result[1] = {"half": 1, "n": 1, "name": "z", "task": "run"}
    assert contents(c) == before
    before = contents(result)
    c[...] = {"half": 2, "n": 2, "name": "y", "task": "sit"}
    assert contents(result) == before


@pytest.mark.parametrize(
    "line",
    [
        lambda: torch.arange(6.0),
        lambda: np.arange(6.0),
        lambda: td.TensorDict(x=torch.arange(6.0), shape=(6,)),
    ],
    ids=["tensor", "array", "container"],
)
def test_overlapping_leaves(line):
    x = line()
    c = td.TensorDict(obs=x[:-1], next_obs=x[1:], shape=(5,))
    older = c[1:]
    c[:] = c.flip(0)
    assert list(contents(c).values()) == [[4, 3, 2, 1, 0], [5, 4, 3, 2, 1]]
    assert list(contents(older).values()) == [[3, 2, 1, 0], [4, 3, 2, 1]]


def test_windows_that_overlap_each_other():
    c = td.TensorDict(window=torch.arange(4.0).unfold(0, 2, 1), shape=(3,))
    c[1][...] = 9
    assert c["window"].tolist() == [[0, 1], [9, 9], [2, 3]]


def test_interleaved_leaves_are_written_in_place():
    out = torch.ones(2, 4)
    d = td.Normal(*out.chunk(2, -1), event_dims=1)
    d[1][...] = td.Normal(torch.full((2,), 5.0), 9.0, event_dims=1)
    assert out.tolist() == [[1, 1, 1, 1], [5, 5, 9, 9]]


@pytest.mark.parametrize(
    "pick",
    [
        lambda c, i: c[i],
        lambda c, i: c[i, None][0],
        lambda c, i: c.index_select(0, i),
        lambda c, i: c.gather(0, i),
    ],
)
def test_a_copy_keeps_nothing_alive(pick):
    c, index = td.TensorDict(x=torch.zeros(9), task="walk", shape=(9,)), torch.randperm(9)
    picked, references = pick(c, index), [weakref.ref(x) for x in (index, c, c["x"])]
    del c, index
    gc.collect()
    assert picked.ndim == 1
    assert not any(reference() is not None for reference in references)


def test_freed_views_leave_no_record():
    c = td.TensorDict(x=torch.zeros(9), shape=(9,))
    for _ in range(100):
        c[1:][2].expand(3)
    group = c._links[0].group
    assert len(group.newcomers) < 50
    assert len(group.links()) == 1


@pytest.mark.parametrize("index", [1, slice(1, 3), torch.tensor([2, 0]), torch.tensor([-1, 0])], ids=str)
def test_a_write_after_many_like_it_is_still_checked(index):
    def rows(a, b):
        return td.TensorDict({"a": a[index], "n": {"b": b[index]}}, a[index].shape)

    a, b = torch.zeros(3), torch.zeros(3)
    c = td.TensorDict({"a": a, "n": {"b": b}}, (3,))
    for start in range(4):
        c[index] = written = rows(torch.arange(3.0) + start, torch.arange(3.0) - start)
        assert contents(c[index]) == contents(written)
    want = contents(rows(b, a))
    c[index] = rows(b, a)
    assert contents(c[index]) == want

    before = contents(c)
    for bad in (rows(a + 1, torch.ones(3, 2)), rows(a + 1, b.to("meta")), rows(a + 1, b + 1).exclude("n")):
        c[index] = c[index].clone()
        with pytest.raises(td.MismatchError):
            c[index] = bad
    c[index] = c[index].clone()
    b.requires_grad_()
    with pytest.raises(RuntimeError, match="requires grad"):
        c[index] = rows(a + 1, torch.ones(3))
    assert contents(c) == before

    c["n"]["b"] = torch.zeros(()).expand(3)
    c[index] = rows(a + 1, torch.ones(3))
    assert c["n", "b"].sum() == a[index].numel()


def test_the_error_prints_its_public_name_and_old_pickles_find_it():
    assert f"{td.MismatchError.__module__}.{td.MismatchError.__name__}" == "tensordist.MismatchError"
    assert pickle.loads(b"ccontainers.checks\nMismatchError\n.") is td.MismatchError


def test_a_small_distribution_shows_its_values():
    small = td.Normal(torch.tensor([0.0, 1.0]), 2.0)
    assert repr(small) == "Normal(loc: tensor([0., 1.]), scale: tensor([2., 2.]))"
    for other in (small.expand(100, 2), small.to("meta"), small.params):
        assert "loc: Tensor(shape=" in repr(other)


def test_overlap_agrees_with_the_addresses():
    rng, memory = random.Random(0), torch.arange(200)
    for _ in range(500):
        rows, step = rng.randint(0, 4), rng.randint(0, 9)
        first, second = (
            memory.as_strided((rows, rng.randint(1, 3)), (step, rng.randint(0, 3)), rng.randint(0, 9))
            for _ in range(2)
        )
        assert (
            overlap((bytes_of(first),), (bytes_of(second),))
            == torch.isin(first.flatten().clone(), second.flatten().clone()).any()
        )
