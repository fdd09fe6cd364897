"""PyTorch's meta device, made to stand in for a GPU."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

_aten = torch.ops.aten
_TRANSFERS = (_aten._to_copy, _aten.copy_)
_INDEXING = (_aten.index, _aten.index_put, _aten.index_put_, _aten._index_put_impl_)
_NEED_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class SimulatedGpu(TorchDispatchMode):
    """Refuses to mix meta tensors with the CPU's, as a GPU would. Their values read as ones."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        #: How often a GPU would have been waited for.
        self.reads = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, operator = kwargs or {}, func.overloadpacket
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if not any(tensor.is_meta for tensor in tensors):
            return func(*args, **kwargs)

        if operator is _aten._to_copy and kwargs.get("device") == torch.device("cpu"):
            self.reads += 1
            return func(_ones(args[0]), **kwargs)
        if operator is _aten.copy_ and args[0].is_cpu:
            self.reads += 1
            return args[0].fill_(1)

        indices = tree_leaves(args[1]) if operator in _INDEXING else []
        if operator not in _TRANSFERS:
            for tensor in tensors:
                as_index = args[0].is_meta if any(tensor is at for at in indices) else False
                if tensor.is_cpu and tensor.ndim and not as_index:
                    raise RuntimeError(
                        f"{operator.__name__} got a CPU tensor of shape {tuple(tensor.shape)} "
                        "beside one on the device"
                    )

        masked = any(index is not None and index.dtype == torch.bool for index in indices)
        if _NEED_VALUES & set(func.tags) and (masked or not indices):
            self.reads += 1
            args, kwargs = tree_map_only(Tensor, _ones, (args, kwargs))
            return tree_map_only(Tensor, lambda found: found.to("meta"), func(*args, **kwargs))
        return func(*args, **kwargs)


def _ones(tensor: Tensor) -> Tensor:
    return torch.ones(tensor.shape, dtype=tensor.dtype) if tensor.is_meta else tensor
