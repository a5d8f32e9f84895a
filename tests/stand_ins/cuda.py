"""A strict stand-in for the CUDA driver, and for other libraries' arrays on a GPU.

- A stream does its work only when something waits for it, so a missing wait gives wrong numbers.
- Streams, events and memory belong to one GPU, and are refused while another is current.
- A wait during a capture fails and spoils the capture, as the real one does.
- Every call first goes to the real binding, which checks its argument types before it misses the driver.
"""

import ctypes
import itertools
import threading
from collections import deque
from dataclasses import dataclass, field

import numpy as np
from cuda.bindings import driver as real

from vreid_infer import _native
from vreid_infer.backends.cuda import kernels
from vreid_infer.backends.cuda.driver import LEGACY_STREAM
from vreid_infer.pixels.crops import CROP

KERNELS = b"vreid_warp", b"vreid_crop"
DEVICE, HOST = real.CUmemorytype.CU_MEMORYTYPE_DEVICE, real.CUmemorytype.CU_MEMORYTYPE_HOST


def at(address, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_byte * size).from_address(address), dtype).reshape(shape)


class Failure(Exception):
    """Its argument is the end of the name of the driver's error."""


@dataclass
class Stream:
    gpu: int
    work: deque = field(default_factory=deque)
    done: int = 0
    capture: list | None = None
    is_spoilt: bool = False

    @property
    def end(self):
        return self.done + len(self.work)

    def finish(self, end):
        while self.done < end:
            self.done += 1
            self.work.popleft()()


@dataclass
class Event:
    gpu: int
    stream: Stream | None = None
    end: int = 0


@dataclass
class Memory:
    gpu: int | None  # None if it is pinned
    array: np.ndarray


@dataclass
class Copy:
    to: int
    source: int
    size: int

    def __call__(self):
        ctypes.memmove(self.to, self.source, self.size)


class Driver:
    def __init__(self, host_kernels, gpus):
        self.host_kernels, self.gpus, self.gpu_name = host_kernels, gpus, b"Fake GPU"
        self.live, self.handles = {}, itertools.count(100)
        self.foreign = {}  # other libraries' memory
        self.legacy = [Stream(gpu) for gpu in range(2)]
        self.thread, self.lock = threading.local(), threading.RLock()
        self.calls = []

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(real, name)

        def call(*arguments):
            try:
                getattr(real, name)(*arguments)
            except RuntimeError as error:
                assert "driver" in str(error) or "libcuda" in str(error)
            if not name.startswith(("cuInit", "cuDevice", "cuCtxP", "cuPointer")):
                assert self.current is not None, f"{name} needs a current context"
            self.calls.append(name)
            try:
                with self.lock:
                    result = getattr(type(self), name[2:])(self, *arguments)
            except Failure as failure:
                return getattr(real.CUresult, f"CUDA_ERROR_{failure}"), None
            results = () if result is None else result if isinstance(result, tuple) else (result,)
            return real.CUresult.CUDA_SUCCESS, *results

        return call

    @property
    def current(self):
        return (vars(self.thread).get("contexts") or [None])[-1]

    def new(self, value):
        self.live[handle := next(self.handles)] = value
        return handle

    def free(self, handle):
        del self.live[int(handle)]

    def own(self, handle):
        """A stream or an event, which must be the current GPU's."""
        found = self.legacy[self.current] if handle == LEGACY_STREAM else self.live[handle]
        assert found.gpu == self.current, (
            f"it belongs to cuda:{found.gpu}, but cuda:{self.current} is current"
        )
        return found

    def memory_at(self, address, size=1):
        for start, memory in (self.live | self.foreign).items():
            if isinstance(memory, Memory) and start <= address <= start + memory.array.size - size:
                return memory
        return None

    def require_on_device(self, address, size=1):
        memory = self.memory_at(address, size)
        assert memory and memory.gpu == self.current, f"{address:#x} is not in the current GPU's memory"

    def enqueue(self, handle, work):
        with self.lock:
            stream = self.own(handle)
            if stream.is_spoilt:
                raise Failure("STREAM_CAPTURE_INVALIDATED")
            (stream.work if stream.capture is None else stream.capture).append(work)

    def wait_for(self, streams):
        for stream in streams:
            stream.is_spoilt = stream.capture is not None
        if any(stream.is_spoilt for stream in streams):
            raise Failure("STREAM_CAPTURE_UNSUPPORTED")
        for stream in streams:
            stream.finish(stream.end)

    def Init(self, flags):
        pass

    def same(self, number):
        return number

    DeviceGet = DevicePrimaryCtxRetain = same

    def DeviceGetName(self, length, device):
        return self.gpu_name.ljust(length, b"\0")

    def DeviceGetAttribute(self, attribute, device):
        return 8 if attribute.name.endswith("MAJOR") else 7

    def CtxPushCurrent(self, context):
        vars(self.thread).setdefault("contexts", []).append(context)

    def CtxPopCurrent(self):
        self.thread.contexts.pop()

    def CtxSynchronize(self):
        streams = [*self.legacy, *(value for value in self.live.values() if isinstance(value, Stream))]
        self.wait_for([stream for stream in streams if stream.gpu == self.current])

    def allocate(self, size, gpu):
        array = np.full(size, 0xFF, np.uint8)
        self.live[array.ctypes.data] = Memory(gpu, array)
        return array.ctypes.data

    def MemAlloc(self, size):
        return self.allocate(size, self.current)

    def MemHostAlloc(self, size, flags):
        return self.allocate(size, None)

    MemFree = MemFreeHost = StreamDestroy = EventDestroy = GraphDestroy = GraphExecDestroy = free

    def PointerGetAttribute(self, attribute, address):
        return self.memory_at(address).gpu

    def MemcpyAsync(self, to, source, size, stream):
        assert self.memory_at(to, size)
        self.require_on_device(source, size)
        self.enqueue(stream, Copy(to, source, size))

    MemcpyDtoHAsync = MemcpyAsync

    def MemcpyHtoDAsync(self, to, source, size, stream):
        self.require_on_device(to, size)
        self.enqueue(stream, Copy(to, source, size))

    def MemcpyDtoH(self, to, source, size):
        self.require_on_device(source, size)
        self.StreamSynchronize(LEGACY_STREAM)
        ctypes.memmove(to, source, size)

    def MemcpyHtoD(self, to, source, size):
        self.MemcpyHtoDAsync(to, source, size, LEGACY_STREAM)
        self.StreamSynchronize(LEGACY_STREAM)

    def MemsetD8Async(self, to, value, size, stream):
        self.require_on_device(to, size)
        self.enqueue(stream, lambda: ctypes.memset(to, value, size))

    def StreamCreate(self, flags):
        return self.new(Stream(self.current))

    def StreamSynchronize(self, stream):
        self.wait_for([self.own(stream)])

    def EventCreate(self, flags):
        return self.new(Event(self.current))

    def EventRecord(self, handle, stream):
        event = self.own(handle)
        event.stream = self.own(stream)
        event.end = event.stream.end

    def EventSynchronize(self, handle):
        if (event := self.own(handle)).stream:
            event.stream.finish(event.end)

    def StreamWaitEvent(self, stream, handle, flags):
        event = self.own(handle)
        leader, end = event.stream, event.end
        self.enqueue(stream, lambda: leader and leader.finish(end))

    def StreamBeginCapture(self, stream, mode):
        self.own(stream).capture = []

    def StreamIsCapturing(self, stream):
        return int(self.own(stream).capture is not None)

    def StreamEndCapture(self, handle):
        stream = self.own(handle)
        work, is_spoilt = stream.capture, stream.is_spoilt
        stream.capture, stream.is_spoilt = None, False
        if is_spoilt:
            raise Failure("STREAM_CAPTURE_INVALIDATED")
        return self.new(work)

    def GraphGetNodes(self, graph, count):
        """A node's handle is its place, from 1, in the graph that was last asked about."""
        self.nodes = dict(enumerate(self.live[graph], 1))
        return list(self.nodes)[:count], len(self.nodes)

    def GraphNodeGetType(self, node):
        kind = "MEMCPY" if isinstance(self.nodes[node], Copy) else "KERNEL"
        return getattr(real.CUgraphNodeType, f"CU_GRAPH_NODE_TYPE_{kind}")

    def GraphMemcpyNodeGetParams(self, node):
        def kind_of(address):
            memory = self.memory_at(address)
            return DEVICE if memory and memory.gpu is not None else HOST

        copy, described = self.nodes[node], real.CUDA_MEMCPY3D()
        described.srcMemoryType, described.dstMemoryType = kind_of(copy.source), kind_of(copy.to)
        described.srcHost, described.WidthInBytes = copy.source, copy.size
        return described

    def GraphMemcpyNodeSetParams(self, node, described):
        self.nodes[node].source = int(described.srcDevice)

    def GraphInstantiate(self, graph, flags):
        return self.new(self.live[graph])

    def GraphLaunch(self, graph, stream):
        for work in self.live[graph]:
            self.enqueue(stream, work)

    def ModuleLoadData(self, cubin):
        return self.current

    def ModuleGetFunction(self, module, name):
        return len(KERNELS) * module + KERNELS.index(name)

    def LaunchKernel(
        self, function, blocks, images, _z, threads, _y, _depth, _shared, stream, arguments, extra
    ):
        gpu, kernel = divmod(function, len(KERNELS))
        assert gpu == self.current, "the kernel was loaded on another GPU"
        is_crop = KERNELS[kernel] == b"vreid_crop"
        size = _native.CROP_JOB_BYTES if is_crop else ctypes.sizeof(kernels._WarpJob)
        job = ctypes.string_at(ctypes.c_void_p.from_address(arguments).value, size)
        if is_crop:
            for address in set(
                np.frombuffer(job, CROP, images, kernels._CROP_JOB_START.size)["address"].tolist()
            ):
                self.require_on_device(address)
        self.enqueue(
            stream, lambda: self.host_kernels[KERNELS[kernel].decode()](job, blocks * threads, images)
        )


class ForeignArray:
    """A copy of an array, with its strides, on a GPU. It holds zeros until its producer's stream has run."""

    def __init__(self, driver, array, gpu=0):
        reaches = (np.array(array.shape) - 1).clip(0) * array.strides
        memory = np.zeros(np.abs(reaches).sum() + array.itemsize, np.uint8)
        self.array = np.ndarray(array.shape, array.dtype, memory, -reaches.clip(max=0).sum(), array.strides)
        self.driver, self.gpu = driver, gpu
        driver.foreign[memory.ctypes.data] = Memory(gpu, memory)
        self.producer = Stream(gpu)
        self.stream = next(driver.handles)
        driver.live[self.stream] = self.producer
        self.overwrite(array)

    def overwrite(self, array):
        content = array.copy()
        self.producer.work.append(lambda: np.copyto(self.array, content))


class CudaArray(ForeignArray):
    @property
    def __cuda_array_interface__(self):
        return self.array.__array_interface__ | {"stream": self.stream}


class DLPackArray(ForeignArray):
    """As PyTorch shares a tensor."""

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, stream):
        if self.driver.current != self.gpu:
            raise BufferError("Can't export tensors on a different CUDA device index")
        end = self.producer.end
        self.driver.enqueue(stream, lambda: self.producer.finish(end))
        return self.array.__dlpack__()
