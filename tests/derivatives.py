"""Derivatives of elementwise functions, in each of torch's ways."""

import torch
from torch import func


def backward(function):
    def slope(x):
        x = x if x.requires_grad else x.clone().requires_grad_()
        return torch.autograd.grad(function(x).sum(), x, create_graph=True)[0]

    return slope


def forward(function):
    return lambda x: func.jvp(function, (x,), (torch.ones_like(x),))[1]


def functional(function):
    return func.grad(lambda x: function(x).sum())


SECOND_ORDER = {
    "backward twice": lambda function: backward(backward(function)),
    "forward twice": lambda function: forward(forward(function)),
    "forward over backward": lambda function: forward(functional(function)),
    "backward over forward": lambda function: functional(forward(function)),
}
