"""Stand-ins for TensorRT, ONNX Runtime's CUDA provider and nvImageCodec, on the stand-in driver."""

from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import simplejpeg

from tests.stand_ins.cuda import CudaArray, Failure, at
from vreid_infer.backends.onnx_file import open_session
from vreid_infer.export.engine import batch_profiles


def network_work(session, images, vectors):
    return lambda: np.copyto(vectors, session.run(None, {"images": images})[0])


class TensorRT:
    __version__ = "10.3.0"
    __spec__ = ModuleSpec("tensorrt", None)  # PyTorch looks it up
    ExecutionContextAllocationStrategy = SimpleNamespace(USER_MANAGED=2)

    class Logger:
        ERROR = 1

        def __init__(self, level):
            pass

    def __init__(self, driver):
        self.driver, self.capturable = driver, True
        self.batches = []  # each context's batch size, and the one that its profile is tuned for
        self.profiles = batch_profiles(64)

    def build_plan(self, trt, model, max_batch, timing_cache):
        self.profiles = batch_profiles(max_batch)
        return model.SerializeToString()

    def Builder(self, logger):
        assert self.driver.current is not None

    def Runtime(self, logger):
        def deserialize(plan):
            session = ort.InferenceSession(plan, providers=["CPUExecutionProvider"])
            return SimpleNamespace(
                device_memory_size_v2=64,
                num_optimization_profiles=len(self.profiles),
                get_tensor_profile_shape=lambda name, profile: [(size,) for size in self.profiles[profile]],
                create_execution_context=lambda how: Context(self, session),
            )

        return SimpleNamespace(deserialize_cuda_engine=deserialize)


class Context:
    def __init__(self, trt, session):
        self.trt, self.session, self.addresses = trt, session, {}
        self.profile = trt.profiles[0]

    def set_optimization_profile_async(self, profile, stream):
        self.profile = self.trt.profiles[profile]
        return True

    def set_input_shape(self, name, shape):
        least, tuned, most = self.profile
        self.shape = shape
        self.trt.batches.append((shape[0], tuned))
        return least <= shape[0] <= most

    def set_device_memory(self, address, size):
        self.trt.driver.require_on_device(address, size)

    def set_tensor_address(self, name, address):
        self.addresses[name] = address

    def execute_async_v3(self, stream):
        if self.trt.driver.StreamIsCapturing(stream) and not self.trt.capturable:
            return False
        images = at(self.addresses["images"], self.shape, np.uint8)
        vectors = at(
            self.addresses["vectors"], (len(images), self.session.get_outputs()[0].shape[1]), np.float32
        )
        try:
            self.trt.driver.enqueue(stream, network_work(self.session, images, vectors))
        except Failure:
            return False
        return True


class CudaProvider:
    def __init__(self, driver):
        self.driver, self.starts = driver, True
        self.sessions = []

    def open(self, model, name, threads, provider=None):
        session = open_session(model, name, threads)
        if not (provider and self.starts):  # the real one falls back to the CPU in silence
            return session
        self.sessions.append(CudaSession(session, self.driver, provider[1], model))
        return self.sessions[-1]


class CudaSession:
    """Like the real one, it uploads a table in each run, from pinned memory that the next run overwrites."""

    def __init__(self, session, driver, options, model):
        self.session, self.driver, self.model = session, driver, model
        self.stream = options.get("user_compute_stream")
        self.runs = 0
        self.pinned, self.table = (driver.allocate(8, gpu) for gpu in (None, options["device_id"]))
        for address in self.pinned, self.table:
            driver.foreign[address] = driver.live.pop(address)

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
            count = at(self.table, (1,), np.int64)[0]
            network_work(self.session, binding.arrays["images"][:count], binding.arrays["vectors"][:count])()

        self.runs += 1
        at(self.pinned, (1,), np.int64)[0] = len(binding.arrays["images"])
        self.driver.MemcpyHtoDAsync(self.table, self.pinned, 8, self.stream)
        self.driver.enqueue(self.stream, work)
        if options is None:
            self.driver.StreamSynchronize(self.stream)


class ImageCodec:
    BackendKind = SimpleNamespace(HYBRID_CPU_GPU=3)

    def __init__(self, driver):
        self.driver, self.order = driver, "RGB"

    def Backend(self, kind):
        return kind

    def Decoder(self, device_id, backends, options):
        def decode_one(file, stream):
            try:
                image = CudaArray(
                    self.driver, simplejpeg.decode_jpeg(file, self.order, strict=True), device_id
                )
            except ValueError:
                return None
            self.driver.enqueue(stream, lambda: image.producer.finish(1))
            return image

        return SimpleNamespace(
            decode=lambda files, cuda_stream: [decode_one(file, cuda_stream) for file in files]
        )
