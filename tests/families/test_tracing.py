"""Every family under torch.compile and vmap, and with no value read on the host."""

import pytest
import torch
from torch.utils import _pytree

import tensordist as td
from tensordist.testing._subject import answer, unvalidated
from tests.cases import ORDINARY
from tests.families.crossing import each, tensors_of
from tests.modes.questions import ONE_EACH, rebuilt


@pytest.mark.thinned(8)
@each(ONE_EACH)
def test_compile(case):
    torch.compiler.reset()
    graphs = []
    row = case.build().float().reshape(-1)[-1]

    def counting(graph, _):
        graphs.append(graph)
        return graph.forward

    def work(d, value):
        made = rebuilt(d)
        return made[1:], made.log_prob(value), made.sample()

    compiled = torch.compile(work, backend=counting, fullgraph=True)
    for size in (11, 13, 17, 2000):
        d = row.expand(size).clone()
        value = d.sample()
        torch.manual_seed(size)
        rest, scores, draws = compiled(d, value)
        torch.manual_seed(size)
        torch.testing.assert_close(tensors_of(draws), tensors_of(d.sample()), rtol=1e-4, atol=1e-5)
        assert type(rest) is type(d)
        assert rest.shape == (size - 1,)
        torch.testing.assert_close(scores, d.log_prob(value), rtol=1e-4, atol=1e-5)
        assert d.log_prob(draws).isfinite().all()
    assert len(graphs) <= 2


@each(ORDINARY)
def test_vmap(case):
    d = case.build()
    d = d.expand(2, *d.shape).clone()
    value = d.sample()
    same, scores = torch.vmap(lambda d, value: (d, d.log_prob(value)))(d, value)
    assert same.shape == d.shape
    torch.testing.assert_close(scores, d.log_prob(value))
    assert d.log_prob(torch.vmap(lambda d: d.sample(), randomness="different")(d)).isfinite().all()


@each(ORDINARY)
def test_meta_device(case):
    d = unvalidated(case.build())
    value, ghost = _pytree.tree_map(lambda leaf: leaf.to("meta"), d.sample()), d.to("meta")
    results = [ghost.log_prob(value), ghost.sample(), answer(ghost, "rsample"), answer(ghost, "entropy")]
    if td.has_kl(d, d):
        results.append(td.kl_divergence(ghost, ghost))
    assert all(result.is_meta for result in tensors_of(results))
