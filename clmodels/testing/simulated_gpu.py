"""PyTorch's meta device, made to stand in for a GPU."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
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


class CountingGpu(SimulatedGpu):
    """Also counts the bytes of its tensors, and runs out of memory beyond `room`."""

    def __init__(self, room: float) -> None:
        super().__init__()
        self._room, self._used = room, 0
        self._counted: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.peak = 0

    @contextmanager
    def counting(self) -> Iterator[None]:
        with self, _FusedAttention():
            yield

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = super().__torch_dispatch__(func, types, args, kwargs)
        for leaf in tree_leaves(result):
            if isinstance(leaf, Tensor) and leaf.is_meta:
                self._count(leaf.untyped_storage())
        return result

    def _count(self, storage: torch.UntypedStorage) -> None:
        if storage in self._counted:
            return
        self._counted.add(storage)
        weakref.finalize(storage, self._free, storage.nbytes())
        self._used += storage.nbytes()
        self.peak = max(self.peak, self._used)
        if self._used > self._room:
            raise torch.OutOfMemoryError(f"The tensors would take {self._used:,} bytes.")

    def _free(self, size: int) -> None:
        self._used -= size


class _FusedAttention(TorchFunctionMode):
    """The meta device would keep each attention matrix, which CUDA's kernels never make."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.nn.functional.scaled_dot_product_attention and args[0].is_meta:
            return _aten._scaled_dot_product_efficient_attention(*args[:3], None, True)[0]
        return func(*args, **kwargs or {})


def _ones(tensor: Tensor) -> Tensor:
    return torch.ones(tensor.shape, dtype=tensor.dtype) if tensor.is_meta else tensor
