"""The KL between two tanh normals on different intervals, by Gauss-Legendre quadrature.

The second distribution's normal variable is a function of the first's, with one bend for each margin between
the intervals. A rule in units of `scale` would step over those, so the range is cut at and around them.
"""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from tensordist._kernels.clamping import clamp
from tensordist._kernels.elementary import safe_log
from tensordist._kernels.quadrature import gauss_legendre
from tensordist._kernels.stirling import log_ratio

# Nodes in each piece, deviations followed on each side of loc, and the distance at which a bend has died out.
_RULE = {torch.float32: (24, 6.5, 8.0), torch.float64: (40, 8.5, 16.0)}


def nested_divergence(
    p_loc: Tensor, p_scale: Tensor, q_loc: Tensor, q_scale: Tensor, below: Tensor, above: Tensor
) -> Tensor:
    """Return KL(p ‖ q), where q's interval reaches `below` and `above` widths of p's beyond it."""
    low_bend, high_bend = 0.5 * (safe_log(below) - below.log1p()), 0.5 * (above.log1p() - safe_log(above))
    z, weights = _normal_rule(*(part.detach() for part in (p_loc, p_scale, low_bend, high_bend)))
    u = torch.addcmul(p_loc[..., None], p_scale[..., None], z)
    # The logs of how much farther the point is from each bound of q than from that of p.
    low_stretch = below.log1p()[..., None] + softplus(2 * (low_bend[..., None] - u), threshold=40)
    high_stretch = above.log1p()[..., None] + softplus(2 * (u - high_bend[..., None]), threshold=40)
    # How many more deviations out the point is for q, from differences that vanish as the distributions meet.
    narrowing = p_scale - q_scale
    offsets = (p_loc - q_loc)[..., None] + narrowing[..., None] * z + 0.5 * (low_stretch - high_stretch)
    excess = offsets / q_scale[..., None]
    log_ratios = excess * (z + 0.5 * excess) + low_stretch + high_stretch
    change = narrowing / q_scale
    log_scales = torch.where(change.abs() < 0.5, clamp(change, min=-0.5).log1p(), log_ratio(p_scale, q_scale))
    return (weights * log_ratios).sum(-1) - log_scales - (below + above).log1p()


def _normal_rule(loc: Tensor, scale: Tensor, low_bend: Tensor, high_bend: Tensor) -> tuple[Tensor, Tensor]:
    """Return nodes in deviations from `loc`, and their probabilities. The bends lie on each side of 0."""
    order, reach, fade = _RULE[loc.dtype]
    cuts = (
        low_bend - fade,
        low_bend,
        torch.minimum(low_bend + fade, high_bend),
        torch.maximum(high_bend - fade, torch.minimum(low_bend + fade, high_bend)),
        high_bend,
        high_bend + fade,
    )
    inner = torch.stack(torch.broadcast_tensors(*((cut - loc) / scale for cut in cuts)), -1)
    end = torch.full_like(inner[..., :1], reach)
    edges = torch.cat([-end, clamp(inner, -reach, reach), end], -1)[..., None]
    nodes, weights = gauss_legendre(order, loc)
    spans = edges.diff(dim=-2)
    z = torch.addcmul(edges[..., :-1, :], spans, nodes).flatten(-2)
    masses = (spans * weights).flatten(-2) * torch.exp(-0.5 * z * z)
    return z, masses / masses.sum(-1, keepdim=True)
