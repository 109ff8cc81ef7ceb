"""The module that users see, and the choice of a part for each kind of space."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from typing_extensions import Self

from containers import Path, describe
from tensordist._kernels.clamping import clamp
from tensordist._modules.policy_head.box import BoxOptions, BoxPart
from tensordist._modules.policy_head.discrete import DiscretePart, MultiBinaryPart, MultiDiscretePart
from tensordist._modules.policy_head.layout import Layout, follow_layout, record_layout
from tensordist._modules.policy_head.nested import DictPart, TuplePart
from tensordist._modules.policy_head.one_of import OneOfPart
from tensordist._modules.policy_head.part import Part

# No useful policy has outputs this large, and below it every log-probability and gradient is finite in float32.
_LARGEST_OUTPUT = 1e9


class PolicyHead(nn.Module):
    """A linear layer from features to the distribution that suits a Gymnasium action space.

    It takes Box, Discrete, MultiDiscrete and MultiBinary, and Dict, Tuple and OneOf of these, nested. Evaluate
    and store the distribution's own actions, and step the environment with `to_space(action)`.

    Args:
        box_family: "tanh", "normal", "truncated" or "beta" for every Box. "auto" chooses by its bounds.
        mixture_components: above 1, a Box gets a mixture of so many distributions of that family.
        state_dependent_scale: if False, the scales are the parameter `spread`, and ignore the features.
        initial_scale: the scale of a new head, in half-widths of a bounded element. It is about 1 unless given.

    >>> from gymnasium import spaces
    >>> space = spaces.Dict(gear=spaces.Discrete(3, start=-1), steer=spaces.Box(-0.5, 0.5, (2,)))
    >>> head = tensordist.PolicyHead(16, space)
    >>> policy = head(torch.randn(16), mask={"gear": [True, False, False]})
    >>> value = head.to_space(policy.sample())
    >>> space.contains(value), int(value["gear"])
    (True, -1)
    """

    _has_spread = False  # Pickles of the first release do not say.

    def __init__(
        self,
        in_features: int,
        action_space: Any,
        *,
        box_family: str = "auto",
        mixture_components: int = 1,
        state_dependent_scale: bool = True,
        initial_scale: float | None = None,
    ) -> None:
        super().__init__()
        if in_features < 1:
            raise ValueError(f"PolicyHead: in_features must be at least 1, got {in_features}")
        self.in_features, self.action_space = in_features, action_space
        self._root = _part_for(action_space, (), BoxOptions(box_family, mixture_components, initial_scale))
        spreads = 0 if state_dependent_scale else sum(x.spread_width for x in self._root.leaves().values())
        self.linear = nn.Linear(in_features, self._root.width - spreads)
        if spreads:
            self._has_spread, self.spread = True, nn.Parameter(torch.empty(spreads))
        self.reset_parameters()
        self._place_constants()
        # With `assign=True`, loading may give the weights another dtype or device.
        self.register_load_state_dict_post_hook(PolicyHead._place_constants)  # type: ignore[no-untyped-call]

    def reset_parameters(self) -> None:
        """Start with small weights, so that the first policy explores alike in every state."""
        nn.init.normal_(self.linear.weight, std=0.01 / math.sqrt(self.in_features))
        biases: list[float] = []
        spreads: list[float] = []
        for part, (rows, _) in zip(self._root.leaves().values(), self._layout().values(), strict=True):
            outputs = part.initial_outputs()
            biases += outputs[:rows]
            spreads += outputs[rows:]
        _fill(self.linear.bias, biases)
        if self._has_spread:
            _fill(self.spread, spreads)

    def forward(self, features: Tensor, mask: Any = None) -> Any:
        """A distribution of batch shape `features.shape[:-1]`, in at least float32.

        A mask nests as the space does, and leaves out, or has None for, what is not masked. Bools say what
        is allowed, and numbers mean what they do in Gymnasium's `space.sample(mask)`.
        """
        if features.shape[-1:] != (self.in_features,):
            raise ValueError(
                f"PolicyHead: expected {self.in_features} features in the last dimension, "
                f"got shape {tuple(features.shape)}"
            )
        outputs = self.linear(features).to(self._working_dtype())
        if self._has_spread:
            outputs = self._with_spread(outputs)
        return self._root(clamp(outputs, -_LARGEST_OUTPUT, _LARGEST_OUTPUT), mask)

    def to_space(self, action: Any) -> Any:
        """An action as a NumPy value that the space contains. A batch is laid out for a vector environment."""
        return self._root.to_space(action)

    def from_space(self, value: Any) -> Any:
        """A value of the space, or a batch of them, as an action that the distributions can evaluate."""
        return self._root.from_space(value, self._working_dtype(), self.linear.weight.device)[0]

    def extra_repr(self) -> str:
        return f"action_space={self.action_space}"

    def _layout(self) -> Layout:
        layout = {}
        for path, part in self._root.leaves().items():
            entries = part.spread_width if self._has_spread else 0
            layout[path] = part.width - entries, entries
        return layout

    def _with_spread(self, outputs: Tensor) -> Tensor:
        """Each part's outputs of the layer, followed by its entries of `spread`."""
        rows, entries = zip(*self._layout().values())
        spread = self.spread.to(outputs.dtype).expand(*outputs.shape[:-1], -1)
        pairs = zip(outputs.split(rows, -1), spread.split(entries, -1))
        return torch.cat([piece for pair in pairs for piece in pair], -1)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        record_layout(self._layout(), destination, prefix)

    def _load_from_state_dict(self, state: Any, prefix: str, metadata: Any, *rest: Any) -> None:
        follow_layout(self._layout(), state, prefix, metadata)
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def _working_dtype(self) -> torch.dtype:
        return torch.float64 if self.linear.weight.dtype is torch.float64 else torch.float32

    def _place_constants(self, *_: Any) -> None:
        for part in self.modules():
            if isinstance(part, BoxPart):
                part.place(self._working_dtype(), self.linear.weight.device)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Casting the bounds along with the weights would round them, and `to_empty` would lose them.
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        self._place_constants()
        return self


def _fill(parameter: Tensor, values: list[float]) -> None:
    whole: Any = torch.tensor(values, dtype=parameter.dtype, device=parameter.device)
    if hasattr(parameter, "device_mesh"):  # Sharded, as by FSDP.
        from torch.distributed.tensor import distribute_tensor

        whole = distribute_tensor(whole, parameter.device_mesh, parameter.placements)  # type: ignore[attr-defined]
    with torch.no_grad():
        parameter.copy_(whole)


def _part_for(space: Any, path: Path, options: BoxOptions) -> Part:
    from gymnasium import spaces

    part: Part
    if isinstance(space, spaces.Box):
        part = BoxPart(space, path, options)
    elif isinstance(space, spaces.Discrete):
        part = DiscretePart(space, path)
    elif isinstance(space, spaces.MultiDiscrete):
        part = MultiDiscretePart(space, path)
    elif isinstance(space, spaces.MultiBinary):
        part = MultiBinaryPart(space, path)
    elif isinstance(space, (spaces.Dict, spaces.Tuple)):
        is_dict = isinstance(space, spaces.Dict)
        inner: Any = space.spaces
        table = inner if is_dict else dict(enumerate(inner))
        parts = {key: _part_for(member, (*path, str(key)), options) for key, member in table.items()}
        part = DictPart(parts, path) if is_dict else TuplePart(parts, path)
    elif isinstance(space, spaces.OneOf):
        part = OneOfPart([_part_for(x, (*path, str(k)), options) for k, x in enumerate(space.spaces)], path)
    else:
        raise TypeError(
            "PolicyHead takes Gymnasium's Box, Discrete, MultiDiscrete, MultiBinary, Dict, Tuple and OneOf, "
            f"got a {type(space).__name__}" + (f" at {describe(path)}" if path else "")
        )
    if not part.width:
        raise ValueError(f"{part.name} has no elements to choose")
    return part
