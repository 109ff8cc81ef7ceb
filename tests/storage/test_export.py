import io

import pytest
import torch
from torch.utils import _pytree

import tensordist as td
from tests.storage.samples import Squashed, Step, assert_same, rollout


class Policy(torch.nn.Module):
    def forward(self, batch):
        action = td.Normal(batch["step"].obs * 2, 1.0, event_dims=1, validate_args=False)
        return td.TensorDict(action=action, goal=batch["goal"], step=batch["step"], shape=batch.shape)


def inputs(rows, goal="north"):
    step = Step(torch.randn(rows, 3), task="run", shape=(rows,))
    return td.TensorDict(step=step, goal=goal, shape=(rows,))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_saved_program_takes_and_returns_containers(dynamic):
    example, shapes, file = inputs(4), torch.export.ShapesCollection(), io.BytesIO()
    if dynamic:
        shapes[example["step"].obs] = {0: torch.export.Dim("batch")}
    torch.export.save(torch.export.export(Policy(), (example,), dynamic_shapes=shapes), file)
    program = torch.export.load(io.BytesIO(file.getvalue())).module()
    batch = inputs(7 if dynamic else 4)
    assert_same(program(batch), Policy()(batch))
    with pytest.raises(ValueError, match="tree spec"):
        program(inputs(4, goal="south"))


@pytest.mark.parametrize("container", [rollout(), rollout().expand(2, 4), rollout()[0], rollout()["name"]])
def test_a_tree_spec_survives_as_text(container):
    leaves, spec = _pytree.tree_flatten(container)
    text = _pytree.treespec_dumps(spec)
    assert "containers" not in text and "_families" not in text
    assert _pytree.treespec_loads(text) == spec
    assert_same(_pytree.tree_unflatten(leaves, _pytree.treespec_loads(text)), container)


def test_attributes_that_follow_a_leaf_survive_as_text():
    leaves, spec = _pytree.tree_flatten(Squashed(torch.zeros(3), torch.tensor(2.0)))
    got = _pytree.tree_unflatten(leaves, _pytree.treespec_loads(_pytree.treespec_dumps(spec)))
    assert got[1:].scale.tolist() == [2, 2]
