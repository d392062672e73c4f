"""Which arrays are taken in place, and which are refused."""

import array
import ctypes
import re

import numpy as np
import pytest

import tutti
from jobs import BUILD, as_threads


class OnlyDlpack:
    def __init__(self, source):
        self.__dlpack__ = source.__dlpack__
        self.__dlpack_device__ = source.__dlpack_device__


def read_only(values):
    values.flags.writeable = False
    return values


REFUSED = {
    "strided": [np.zeros(8)[::2], np.zeros(4)[::-1], np.zeros((2, 3)).T, OnlyDlpack(np.zeros(8)[::2])],
    "read-only": [read_only(np.zeros(4)), b"abcd", OnlyDlpack(read_only(np.zeros(4)))],
    "byte-swapped": [np.zeros(4, ">f4"), np.zeros(4, [("a", "<i4"), ("b", ">i4")]), np.zeros(4, ">M8[s]")],
    "object array": [np.zeros(4, object), np.zeros(4, [("a", object)]), np.zeros(4, np.dtypes.StringDType())],
    "neither the buffer protocol nor DLPack": [[1.0], None, 3],
    "does not take": [np.zeros(4, bool), np.zeros(4, "U3"), np.zeros(4, "M8[s]"), np.zeros(4, "f4,f4")],
}


@pytest.mark.parametrize("reason", REFUSED)
def test_an_array_that_could_be_misread_is_refused_by_name(reason):
    def body(world):
        for refused in REFUSED[reason]:
            with pytest.raises(
                tutti.ArgumentError, match=f'all_reduce on group "world", rank {world.rank}: .*{reason}'
            ):
                world.all_reduce(refused)
        assert world.all_gather_object(world.rank) == [0, 1]

    as_threads(2, body)


def test_arrays_that_do_not_fit_the_call_are_refused():
    def body(world):
        four = np.zeros(4)
        for call, reason in [
            (lambda: world.all_reduce(four, out=np.zeros(4, "f4")), "`out` holds float32"),
            (lambda: world.all_reduce(four, out=np.zeros(3)), "`out` has 3 elements, but needs 4"),
            (lambda: world.all_reduce(four[:3], out=four[1:]), "overlap"),
            (lambda: world.all_reduce(four, "mean"), "'mean' is not an operator"),
            (lambda: world.all_reduce(four, "wrapping_avg"), "is not an operator"),
            (lambda: world.all_reduce(four, "bxor"), "takes integers"),
            (lambda: world.all_reduce(four, tutti.PremulSum(np.float32(2))), "one element of their type, float64"),
            (lambda: world.all_reduce(four, stream="main"), "`stream` is a str"),
            (lambda: world.all_gather(four, out=np.zeros(7)), "needs 8"),
            (lambda: world.all_to_all(np.zeros(3, complex)), "3 elements, which do not make 2 equal blocks"),
            (lambda: world.all_gather_v(four, [1, 4]), "block of rank 1 ends after `array`"),
            (lambda: world.all_gather_v(four, [1, -1]), "not negative"),
            (lambda: world.all_gather_v(four, [1, 1], offsets=[0, 2**64 - 1]), "ends after"),
            (lambda: world.broadcast(four, 2), "root is 2"),
        ]:
            with pytest.raises(tutti.ArgumentError, match=re.escape(reason)):
                call()
        world.barrier()

    as_threads(2, body)


def test_any_contiguous_memory_is_used_without_a_copy():
    def body(world):
        own = world.rank + 1
        behind_dlpack, in_tutti = np.full((2, 1, 3), own, np.uint16), tutti.empty((300, 100), np.float32)
        in_tutti[...] = own
        plain, foreign, scalar = array.array("l", [own]), (ctypes.c_double * 1)(own), np.array(own)
        unaligned = np.frombuffer(bytearray(801), np.float64, offset=1)
        unaligned[:] = own
        with tutti.Registration(behind_dlpack):
            for each in (OnlyDlpack(behind_dlpack), in_tutti, plain, foreign, scalar, unaligned, np.zeros((0, 3))):
                world.all_reduce(each)
        assert {*behind_dlpack.flat, *np.unique(in_tutti), plain[0], foreign[0], int(scalar), *unaligned} == {3}

        for dtype in ("U3", "M8[s]", [("Oslo", "i1"), ("b", "f8")]):
            moved = np.array([own, own, own]).astype(dtype)
            world.all_gather_v(moved, [1, 2])
            assert moved.tolist() == np.array([1, 2, 2]).astype(dtype).tolist()
        return in_tutti[1:]

    # The memory outlives its context.
    assert as_threads(2, body)[0][-1, -1] == 3


def test_pytorch_tensors():
    torch = pytest.importorskip("torch", reason="PyTorch is not installed")

    def body(world):
        for dtype in (torch.bfloat16, torch.float8_e4m3fn, torch.float16, torch.int64, torch.complex64):
            tensor = torch.tensor([1, 2 * world.rank]).to(dtype)
            world.all_reduce(tensor)
            assert tensor.to(torch.complex128).tolist() == [2, 2]
        for refused, reason in [
            (torch.ones(2, requires_grad=True), "detach"),
            (torch.ones(2, dtype=torch.complex64).conj(), "conjugate"),
            (torch.ones(1).expand(2), "strided"),
        ]:
            with pytest.raises(tutti.ArgumentError, match=reason):
                world.all_reduce(refused)

    as_threads(2, body)


@pytest.mark.parametrize("arguments", [(-1,), (2, object), ((2**40, 2**40),)])
def test_empty_refuses_what_it_cannot_make(arguments):
    with pytest.raises(tutti.ArgumentError):
        tutti.empty(*arguments)


class Driver(ctypes.Structure):
    """The start of TestDriver in tests/device/test_driver.h."""

    pointer, size = ctypes.c_void_p, ctypes.c_size_t
    _fields_ = (
        ("why_unusable", pointer),
        ("allocate", ctypes.CFUNCTYPE(pointer, size)),
        ("allocate_virtual", pointer),
        ("release", ctypes.CFUNCTYPE(None, pointer)),
        ("create_stream", ctypes.CFUNCTYPE(pointer)),
        ("create_blocking_stream", pointer),
        ("destroy_stream", ctypes.CFUNCTYPE(None, pointer)),
        ("upload", ctypes.CFUNCTYPE(None, pointer, pointer, pointer, size)),
        ("download", ctypes.CFUNCTYPE(None, pointer, pointer, pointer, size)),
    )


class GpuArray:
    """Memory of the emulated device, offered as CuPy offers its own: NumPy's capsule, with the device changed."""

    def __init__(self, address, count):
        self.view = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), (count,))

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        assert stream in (None, -1)
        capsule = self.view.__dlpack__()
        tensor_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        ctypes.c_int32.from_address(tensor_of(capsule, b"dltensor") + 8).value = 2
        return capsule


def test_gpu_arrays_take_a_stream():
    folder = BUILD / "lib/tutti-test"
    driver = Driver.in_dll(ctypes.CDLL(folder / "libtutti-device-emulated.so"), "tutti_test_driver")

    def body(world):
        values = np.array([1, 2, 3, 10 * (world.rank + 1)], np.float32)
        address, native = driver.allocate(values.nbytes), driver.create_stream()
        driver.upload(native, address, values.ctypes.data, values.nbytes)
        on_gpu, stream = GpuArray(address, 3), tutti.Stream(native, "emulated")
        with pytest.raises(tutti.ArgumentError, match="is on a GPU, so the call needs `stream`"):
            world.all_reduce(on_gpu)
        with pytest.raises(tutti.ArgumentError, match="cannot reach"):
            world.all_reduce(values, stream=stream)
        world.all_reduce(on_gpu, stream=stream)
        assert world.all_reduce(on_gpu, tutti.PremulSum(GpuArray(address + 12, 1)), stream=stream, async_op=True).wait()
        driver.download(native, values.ctypes.data, address, values.nbytes)
        assert values[:3].tolist() == [60, 120, 180]
        counted = world.counters().gpu_calls["all_reduce"]
        assert (counted.calls, counted.bytes) == (2, 24)
        return address, native

    for address, native in as_threads(2, body, TUTTI_PLUGIN_PATH=str(folder)):
        driver.destroy_stream(native)
        driver.release(address)


@pytest.mark.parametrize("is_destroyed_first", [False, True])
def test_every_handle_of_a_failed_gpu_stream_raises(is_destroyed_first):
    folder = BUILD / "lib/tutti-test"
    driver = Driver.in_dll(ctypes.CDLL(folder / "libtutti-device-emulated.so"), "tutti_test_driver")

    def body(world):
        group, address, native = world.split(0), driver.allocate(16), driver.create_stream()
        stream = tutti.Stream(native, "emulated")
        group.prepare(stream)
        world.barrier()
        if world.rank == 0:
            handles = [group.all_reduce(GpuArray(address, 4), stream=stream, async_op=True) for _ in range(3)]
            group.abort("enough")
            if is_destroyed_first:
                group.destroy()
            for handle in handles:
                with pytest.raises(tutti.AbortedError, match="enough"):
                    handle.wait()
        world.barrier()
        return address, native

    for address, native in as_threads(2, body, TUTTI_PLUGIN_PATH=str(folder)):
        driver.destroy_stream(native)
        driver.release(address)
