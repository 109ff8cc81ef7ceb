from kl_registry import register_kl
from tensordist._families.categorical.class_index import ClassIndex
from tensordist._families.categorical.classes import WeightedChoice, classes_kl


class Categorical(WeightedChoice, ClassIndex):
    """The index k with probability `(1 - unimix) * p[k] + unimix / n` if `mask[k]`, and otherwise 0.

    p is `probs`, or `softmax(logits)`, normalised over the n allowed classes. The attributes `probs` and
    `logits` give these final probabilities and their logs. Only `mask` keeps a class from its share of
    `unimix`: a logit of -inf does not.

    >>> d = tensordist.Categorical(logits=torch.zeros(3), mask=torch.tensor([True, False, True]))
    >>> d.log_prob(torch.arange(3))
    tensor([-0.6931,    -inf, -0.6931])
    """


register_kl(Categorical, Categorical)(classes_kl)
