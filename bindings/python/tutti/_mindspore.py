"""Lends out the memory of MindSpore's tensors, which have neither the buffer protocol nor `__dlpack__`."""

import importlib
import sys
from typing import Any

_DLPACK_CPU = 1


class _Exporter:
    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CPU, 0

    def __dlpack__(self, **options: Any) -> Any:
        tensor, mindspore = self._tensor, sys.modules["mindspore"]
        if not tensor.device.startswith("CPU"):
            raise BufferError(f'it is a MindSpore tensor on {tensor.device}. Pass tensor.move_to("CPU").')
        if any(length < 0 for length in tensor.shape):
            raise BufferError(f"it is a MindSpore placeholder of shape {tensor.shape}. Pass a tensor that has data.")
        if tensor.dtype not in (mindspore.bool_, mindspore.complex64, mindspore.complex128):
            return importlib.import_module("mindspore.utils.dlpack").to_dlpack(tensor)
        # MindSpore's DLPack lacks these types. `asnumpy` copies a view, and a result in the copy would be lost.
        array = tensor.asnumpy()
        if array.size and array.ctypes.data != tensor.data_ptr():
            raise BufferError(f"MindSpore lends no view of a {tensor.dtype} tensor. Pass tensor.copy().")
        return array.__dlpack__(**options)


def with_dlpack(value: object) -> object:
    """An object with `__dlpack__` for a MindSpore tensor, and any other value as it is."""
    tensor_type = getattr(sys.modules.get("mindspore"), "Tensor", ())
    return _Exporter(value) if isinstance(value, tensor_type) else value
