"""Convolution, batch norm and 2×2 max-pooling in training mode, with less memory traffic.

Batch norm with a positive scale keeps the order of values, so it can follow the pooling and
touch a quarter of them. Only its statistics, and their gradient, need the full-size maps.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable


def conv_norm_pool(maps: Tensor, conv: nn.Conv2d, norm: Any) -> Tensor:
    """Equals `max_pool2d(norm(conv(maps)), 2)`, and updates the running statistics likewise."""
    # A negative scale is a positive one on the negated filter. The bias cancels in the norm.
    sign = torch.ones_like(norm.weight).copysign_(norm.weight.detach())
    maps = F.conv2d(maps, conv.weight * sign.view(-1, 1, 1, 1), None, conv.stride, conv.padding)
    with torch.no_grad():
        mean, variance = torch.batch_norm_update_stats(maps, None, None, 0.0)
        count = maps.numel() / len(mean)
        norm.running_mean.lerp_(mean * sign + conv.bias, norm.momentum)
        norm.running_var.lerp_(variance * (count / (count - 1)), norm.momentum)
        norm.num_batches_tracked += 1
    arguments = maps, norm.weight * sign, norm.bias, mean, variance, norm.eps
    pooled: Tensor = _PoolThenNorm.apply(*arguments)  # type: ignore[no-untyped-call]
    return pooled


class _PoolThenNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, maps: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, var: Tensor, eps: float
    ) -> Tensor:
        pooled, places = F.max_pool2d_with_indices(maps, [2, 2])
        ctx.save_for_backward(maps, pooled, places, scale, mean, var)
        ctx.eps = eps
        return F.batch_norm(pooled, mean, var, scale, shift, eps=eps)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, pooled, places, scale, mean, var = ctx.saved_tensors
        count, channels, height, width = maps.shape
        of_pooled, of_scale, of_shift = torch.ops.aten.native_batch_norm_backward(
            gradient, pooled, scale, mean, var, None, None, False, ctx.eps, [True] * 3
        )
        # Through the batch's mean and variance, every value gets offset + slope × itself.
        inverse_deviation = (var + ctx.eps).rsqrt()
        share = scale * inverse_deviation / -(count * height * width)
        slope = share * of_scale * inverse_deviation
        offset = share * of_shift - slope * mean
        rows = maps.permute(0, 2, 3, 1).reshape(-1, width * channels)  # long rows vectorise
        of_maps = torch.addcmul(offset.repeat(width), rows, slope.repeat(width))
        of_maps = of_maps.view(count, height * width, channels)
        of_maps.scatter_add_(1, places.flatten(2).mT, of_pooled.flatten(2).mT)
        return of_maps.mT.unflatten(2, (height, width)), of_scale, of_shift, None, None, None
