"""Any batch operation moves a container's rows as it moves the elements of a tensor, and fails where that would."""

import pytest
import torch
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

import tensordist as td
from tests.containers.kinds import KINDS, assert_same, hollow
from tests.containers.operations import NAMES, SHAPES, indices, reads

REFUSALS = (IndexError, RuntimeError, TypeError, ValueError)
SEEDED = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def numbered(shape, start=0):
    return torch.arange(start, start + torch.Size(shape).numel()).view(shape)


def is_refusal(error, source):
    # An older torch has a class of its own for a second ellipsis.
    return isinstance(error, REFUSALS) or source.count("...") > 1


def read_both(source, rows, container, kind):
    """The results for the tensor and the container, or None if both refuse, with errors of one class."""
    note(f"{tuple(rows.shape)}: {source}")
    others = numbered(rows.shape, 1000)
    try:
        want = eval(source, {**NAMES, "x": rows, "y": others})
    except Exception as error:
        assert is_refusal(error, source)
        # Whether a view is possible depends on strides, and these two kinds have none.
        if "stride" in str(error) and not container._holds_tensors():
            return None
        with pytest.raises(type(error)):
            eval(source, {**NAMES, "x": container, "y": kind(others)})
        return None
    return want, eval(source, {**NAMES, "x": container, "y": kind(others)})


def write_both(data, rows, container, kind):
    index = eval(source := data.draw(indices(tuple(rows.shape))), NAMES)
    try:
        target = tuple(rows[index].shape)
    except Exception as error:
        assert is_refusal(error, source)
        target = ()
    shape = data.draw(st.sampled_from([target, target, target[1:], (), (1, *target), (2,), (*target, 1)]))
    note(f"{tuple(rows.shape)}: x[{source}] = rows of shape {shape}")
    values, before = numbered(shape, 2000), rows.clone()
    try:
        # A tensor takes anything for no rows, and rows that are written twice may keep either value.
        rows[index].copy_(
            values.view(shape[max(len(shape) - len(target), 0) :]) if values.numel() else values
        )
        rows.copy_(before)
        rows[index] = values
    except Exception as error:
        assert is_refusal(error, source)
        rows.copy_(before)
        if torch.Size(target).numel() and values.numel():
            with pytest.raises((*REFUSALS, type(error))):
                container[index] = kind(values)
    else:
        container[index] = kind(values)


@pytest.mark.parametrize("kind", KINDS)
@settings(SEEDED, max_examples=200)
@given(data=st.data())
def test_chains_of_reads_and_writes(kind, data):
    rows = numbered(data.draw(SHAPES))
    container = kind(rows)
    for _ in range(data.draw(st.integers(1, 5))):
        if data.draw(st.integers(0, 3)) == 3:
            rows, container = rows.contiguous().clone(), container.contiguous().clone()
            write_both(data, rows, container, kind)
        elif results := read_both(data.draw(reads(tuple(rows.shape))), rows, container, kind):
            want, got = results
            if isinstance(want, tuple):
                assert len(got) == len(want)
                for got_piece, piece in zip(got, want, strict=True):
                    assert_same(got_piece, kind(piece))
                want, got = (want[-1], got[-1]) if want else (rows, container)
            if want.numel() < 200 and want.ndim < 6:
                # Where torch copies, it picks strides by rank, so a leaf's may differ from those of the rows.
                shares = (
                    want.untyped_storage().data_ptr() == rows.untyped_storage().data_ptr() and want.numel()
                )
                rows, container = (want, got) if shares else (want.contiguous(), got.contiguous())
        assert_same(container, kind(rows))


def stored_once(rows):
    """A broadcast parameter, a default and a shared object."""
    d = td.TanhNormal(rows.float(), 1.0)
    return td.TensorDict({"d": d, "task": "walk"}, rows.shape)


@settings(SEEDED, max_examples=150)
@given(data=st.data())
def test_a_write_through_views_reaches_one_row_of_what_is_stored_once(data):
    rows = numbered(data.draw(st.sampled_from([(3,), (2, 3), (2, 1, 4)])))
    container = stored_once(rows)
    want, got = rows, container
    for _ in range(data.draw(st.integers(1, 2))):
        results = read_both(data.draw(reads(tuple(want.shape))), want, got, stored_once) or (want, got)
        if isinstance(results[0], tuple) and not results[0]:
            return
        want, got = (result[0] if isinstance(result, tuple) else result for result in results)
        if 0 in want.stride() or not want.numel():
            return
    want[...] = -1
    got[...] = td.TensorDict({"d": td.TanhNormal(-1.0, 2.0, high=3.0), "task": "run"})
    for moved, result in ((rows, container), (want, got)):
        written, d = moved == -1, result["d"]
        assert torch.equal(d.loc, moved.float())
        assert torch.equal(d.scale, 1.0 + written)
        assert torch.equal(d.high, 1.0 + 2 * written)
        assert [task == "run" for task in result.reshape(-1)["task"].tolist()] == written.flatten().tolist()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind is not hollow])
@settings(SEEDED, max_examples=60)
@given(data=st.data())
def test_a_write_through_a_view_reaches_the_parent_and_one_through_a_copy_does_not(kind, data):
    rows = numbered(data.draw(st.sampled_from([(3,), (2, 3), (2, 1, 4)])))
    container = kind(rows)
    results = read_both(data.draw(reads(tuple(rows.shape))), rows, container, kind)
    if results is not None:
        want, got = (result[0] if isinstance(result, tuple) else result for result in results)
        if 0 not in want.stride():
            values = numbered(want.shape, 3000)
            want[...], got[...] = values, kind(values)
    assert_same(container, kind(rows))
