"""A CUDA graph's behaviour on the CPU: the same kernels on the same memory, and no Python."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only


class Recording(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []
        self.replays = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        # Aliases keep each tensor's memory and shape as they are now, whatever becomes of it.
        given = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs or {}))
        result = func(*args, **kwargs or {})
        if not func.is_view and torch.Tag.inplace_view not in func.tags:
            made = tree_leaves(tree_map_only(torch.Tensor, torch.Tensor.detach, result))
            self.calls.append((func, *given, made))
        return result

    @torch.no_grad()
    def replay(self):
        self.replays += 1
        for func, args, kwargs, made in self.calls:
            for fixed, new in zip(made, tree_leaves(func(*args, **kwargs)), strict=True):
                if isinstance(fixed, torch.Tensor) and fixed.data_ptr() != new.data_ptr():
                    fixed.copy_(new)
