import dataclasses

import numpy as np
import pytest
import torch
from torch import Tensor

import tensordist as td
from tests.containers.kinds import Step


class Scored(Step):
    score: Tensor | None = None
    info: td.TensorDict = dataclasses.field(default_factory=dict)


def step(**fields):
    return Scored(**{"obs": torch.zeros(4, 2), "done": torch.zeros(4), "shape": (4,), **fields})


def test_inheritance_defaults_and_none_fields():
    stacked = torch.stack([step(), step()])
    assert type(stacked) is Scored
    assert (stacked.obs.shape, stacked.score, stacked.task, stacked.info.shape) == (
        (2, 4, 2),
        None,
        "walk",
        (2, 4),
    )


def test_it_has_slots():
    with pytest.raises(AttributeError):
        step().typo = 1


def test_assignment_is_checked():
    c = step()
    c.score = torch.ones(4)
    with pytest.raises(ValueError, match=r"'score'.*\(4,\).*\(3,\)"):
        c.score = torch.ones(3)
    assert c[0].score == 1


def test_replace_keeps_the_shape():
    assert dataclasses.replace(step(), task="run").shape == (4,)


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda: torch.stack([step(), step(task="run")]), ValueError, "'task'.*'walk'.*'run'"),
        (lambda: torch.stack([step(), step(score=torch.ones(4))]), ValueError, "'score'"),
        (lambda: Step(obs=torch.zeros(1)), TypeError, "done"),
        (lambda: step(reward=1), TypeError, "reward"),
        (lambda: step(obs="text"), TypeError, "obs"),
        (lambda: step(device="meta"), ValueError, "'obs'.*meta"),
        (
            lambda: type("Bad", (td.TensorDataClass,), {"__annotations__": {"view": Tensor}}),
            TypeError,
            "view",
        ),
    ],
)
def test_errors_name_the_field(action, error, message):
    with pytest.raises(error, match=message):
        action()


def test_arithmetic():
    assert ((step() + 3) * step(obs=torch.full((4, 2), 2.0))).obs.unique().tolist() == [6]


@pytest.mark.parametrize("value", [{"steps": torch.arange(3)}, np.arange(3), [torch.zeros(3)]])
def test_a_static_field_holds_no_rows(value):
    class Loose(td.TensorDataClass):
        info: object

    with pytest.raises(TypeError, match="'info' would be static"):
        Loose(value, shape=(3,))


def test_a_field_that_is_computed():
    class Scored(td.TensorDataClass):
        doubled: torch.Tensor = dataclasses.field(init=False)
        x: torch.Tensor

        def __post_init__(self):
            self.doubled = 2 * self.x

    assert Scored(torch.arange(3), shape=(3,))[2].doubled == 4


def test_none_is_an_object_like_any_other():
    class Outcome(td.TensorDataClass):
        error: td.NonTensorData

    assert torch.stack([Outcome(None), Outcome("fell")]).error.tolist() == [None, "fell"]


def test_the_dataclass_decorator_is_refused():
    with pytest.raises(TypeError, match="remove the @dataclass"):

        @dataclasses.dataclass
        class Twice(td.TensorDataClass):
            x: torch.Tensor
