"""Stand-ins for the CUDA driver and TensorRT, so that our side of both runs without a GPU.

Device memory is host memory, kernels are their host build, and an engine is its ONNX graph.
Streams do their work only when synchronised, so a missing wait gives wrong vectors. Every
call first goes to the real binding, which checks its argument types before it misses the driver.
"""

import ctypes
import functools
import itertools
import threading
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
from cuda.bindings import driver as real

from vreid_infer.backends.cuda import kernels


def at(address, shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_byte * size).from_address(address), dtype).reshape(shape)


class Driver:
    def __init__(self, host_kernels):
        self.host_kernels, self.live, self.captures = host_kernels, {}, {}
        self.handles, self.thread = itertools.count(100), threading.local()
        self.gpu_name, self.graph_launches = b"Fake GPU", 0

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(real, name)

        def call(*arguments):
            try:
                getattr(real, name)(*arguments)
            except RuntimeError as error:
                assert "driver" in str(error) or "libcuda" in str(error)
            if not name.startswith(("cuInit", "cuDevice", "cuCtx", "cuPointer")):
                assert getattr(self.thread, "depth", 0), f"{name} needs a current context"
            result = getattr(type(self), name[2:])(self, *arguments)
            results = () if result is None else result if isinstance(result, tuple) else (result,)
            return real.CUresult.CUDA_SUCCESS, *results

        return call

    def new(self, value):
        self.live[handle := next(self.handles)] = value
        return handle

    def free(self, handle):
        del self.live[int(handle)]

    def allocate(self, size, flags=0):
        memory = np.full(size, 0xFF, np.uint8)
        self.live[memory.ctypes.data] = memory
        return memory.ctypes.data

    def enqueue(self, stream, work):
        self.captures.get(stream, self.live[stream]).append(work)

    def copy_later(self, to, source, size, stream):
        assert any(
            isinstance(m, np.ndarray) and a <= to <= a + m.size - size for a, m in self.live.copy().items()
        )
        self.enqueue(stream, functools.partial(ctypes.memmove, to, source, size))

    MemAlloc = MemHostAlloc = allocate
    MemFree = MemFreeHost = StreamDestroy = GraphDestroy = GraphExecDestroy = free
    MemcpyHtoDAsync = MemcpyDtoHAsync = copy_later

    def Init(self, flags):
        pass

    def zero(self, *arguments):
        return 0

    DeviceGet = DevicePrimaryCtxRetain = ModuleLoadData = PointerGetAttribute = zero

    def DeviceGetName(self, length, device):
        return self.gpu_name.ljust(length, b"\0")

    def DeviceGetAttribute(self, attribute, device):
        return 8 if attribute.name.endswith("MAJOR") else 7

    def CtxPushCurrent(self, context):
        self.thread.depth = getattr(self.thread, "depth", 0) + 1

    def CtxPopCurrent(self):
        self.thread.depth -= 1

    def StreamCreate(self, flags):
        return self.new([])

    def StreamSynchronize(self, stream):
        while self.live.get(stream):
            self.live[stream].pop(0)()

    def StreamBeginCapture(self, stream, mode):
        self.captures[stream] = []

    def StreamEndCapture(self, stream):
        return self.new(self.captures.pop(stream))

    def GraphGetNodes(self, graph, count):
        """A node's handle is its type."""
        kinds = real.CUgraphNodeType
        copies = [getattr(work, "func", None) is ctypes.memmove for work in self.live[graph]]
        nodes = [
            kinds.CU_GRAPH_NODE_TYPE_MEMCPY if copy else kinds.CU_GRAPH_NODE_TYPE_KERNEL for copy in copies
        ]
        return list(map(int, nodes[:count])), len(nodes)

    def GraphNodeGetType(self, node):
        return real.CUgraphNodeType(node)

    def GraphMemcpyNodeGetParams(self, node):
        kinds = real.CUmemorytype
        return SimpleNamespace(
            srcMemoryType=kinds.CU_MEMORYTYPE_HOST, dstMemoryType=kinds.CU_MEMORYTYPE_DEVICE
        )

    def GraphInstantiate(self, graph, flags):
        return self.new(self.live[graph])

    def GraphLaunch(self, graph, stream):
        self.graph_launches += 1
        self.live[stream] += self.live[graph]

    def MemsetD8Async(self, to, value, size, stream):
        self.enqueue(stream, lambda: ctypes.memset(to, value, size))

    def MemcpyDtoH(self, to, source, size):
        ctypes.memmove(to, source, size)

    def ModuleGetFunction(self, module, name):
        return [b"vreid_warp", b"vreid_crop"].index(name)

    def LaunchKernel(
        self, function, blocks, images, _z, threads, _y, _depth, _shared, stream, arguments, extra
    ):
        name, job = [("vreid_warp", kernels._WarpJob), ("vreid_crop", kernels._CropJob)][function]
        copied = ctypes.string_at(ctypes.c_void_p.from_address(arguments).value, ctypes.sizeof(job))
        self.enqueue(stream, lambda: self.host_kernels[name](copied, blocks * threads, images))


class TensorRT:
    __version__ = "10.3.0"
    ExecutionContextAllocationStrategy = SimpleNamespace(USER_MANAGED=2)

    class Logger:
        ERROR = 1

        def __init__(self, level):
            pass

    def __init__(self, driver):
        self.driver, self.batches, self.capturable = driver, [], True

    def Runtime(self, logger):
        def deserialize(plan):
            session = ort.InferenceSession(plan, providers=["CPUExecutionProvider"])
            return SimpleNamespace(
                device_memory_size_v2=64, create_execution_context=lambda how: Context(self, session)
            )

        return SimpleNamespace(deserialize_cuda_engine=deserialize)


class Context:
    def __init__(self, trt, session):
        self.trt, self.session, self.addresses = trt, session, {}

    def set_input_shape(self, name, shape):
        self.shape = shape
        self.trt.batches.append(shape[0])
        return True

    def set_device_memory(self, address, size):
        assert self.trt.driver.live[address].size >= size

    def set_tensor_address(self, name, address):
        self.addresses[name] = address

    def execute_async_v3(self, stream):
        def work():
            (vectors,) = self.session.run(
                None, {"images": at(self.addresses["images"], self.shape, np.uint8)}
            )
            at(self.addresses["vectors"], vectors.shape, np.float32)[:] = vectors

        if stream in self.trt.driver.captures and not self.trt.capturable:
            return False
        self.trt.driver.enqueue(stream, work)
        return True


class CudaSession:
    """ONNX Runtime's CUDA provider, given a session of its CPU provider."""

    def __init__(self, session, driver):
        self.session, self.driver = session, driver
        self.runs = 0

    def open(self, model, name, threads, provider):
        self.stream = int(provider[1]["user_compute_stream"])
        return self

    def __getattr__(self, name):
        return getattr(self.session, name)

    def get_providers(self):
        return ["CUDAExecutionProvider"]

    def io_binding(self):
        arrays = {}

        def bind(name, kind, gpu, dtype, shape, address):
            arrays[name] = at(address, shape, dtype)

        return SimpleNamespace(bind_input=bind, bind_output=bind, arrays=arrays)

    def run_with_iobinding(self, binding, options):
        def work():
            binding.arrays["vectors"][:] = self.session.run(None, {"images": binding.arrays["images"]})[0]

        self.runs += 1
        self.driver.enqueue(self.stream, work)


class CudaArray:
    """A NumPy array that claims to be on a GPU, through __cuda_array_interface__."""

    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__array_interface__


class DLPackArray:
    """The same through DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        return self.array.__dlpack__()
