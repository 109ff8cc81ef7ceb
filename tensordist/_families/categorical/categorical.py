from tensordist._core import Parameter, register_kl
from tensordist._families.categorical._base import (
    classes_kl,
    logits_parameter,
    mask_parameter,
    probs_parameter,
    unimix_parameter,
)
from tensordist._families.categorical._ordered import OrderedClasses


class Categorical(OrderedClasses):
    """The index k with probability `(1 - unimix) * p[k] + unimix / n` if `mask[k]`, and otherwise 0.

    p is `probs`, or `softmax(logits)`, normalised over the n allowed classes. The attributes `probs` and
    `logits` give these final probabilities and their logs. Only `mask` keeps a class from its share of `unimix`.

    >>> d = tensordist.Categorical(logits=torch.zeros(3), mask=torch.tensor([True, False, True]))
    >>> d.log_prob(torch.arange(3))
    tensor([-0.6931,    -inf, -0.6931])
    """

    probs: Parameter = probs_parameter()
    logits: Parameter = logits_parameter()
    mask: Parameter = mask_parameter(overridable=True)
    unimix: Parameter = unimix_parameter(overridable=True)


register_kl(Categorical, Categorical)(classes_kl)
