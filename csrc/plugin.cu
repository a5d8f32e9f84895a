// The TensorRT plugin VreidPerspective: (N, C, H, W) maps and (N, 3, 3) homographies in, warped maps out.
// It uses the API of TensorRT 10.3. It is found through getCreators; or, with VREID_REGISTERS_ITSELF, it
// registers as it is loaded, which Triton needs. A library that does both crashes TensorRT's loader.
#include <NvInferRuntime.h>
#include <cuda_runtime.h>

#include <dlfcn.h>

#include <new>
#include <string>

#include "gpu_kernels.cu"

namespace {

using namespace nvinfer1;

constexpr char kName[] = "VreidPerspective", kVersion[] = "1", kNamespace[] = "";
const PluginFieldCollection kNoFields{};  // the plugin has no state, so this is all that it serialises

class Perspective final : public IPluginV3, public IPluginV3OneCore, public IPluginV3OneBuild, public IPluginV3OneRuntime {
 public:
  IPluginCapability* getCapabilityInterface(PluginCapabilityType type) noexcept override {
    if (type == PluginCapabilityType::kBUILD) return static_cast<IPluginV3OneBuild*>(this);
    if (type == PluginCapabilityType::kRUNTIME) return static_cast<IPluginV3OneRuntime*>(this);
    return static_cast<IPluginV3OneCore*>(this);
  }
  IPluginV3* clone() noexcept override { return new (std::nothrow) Perspective; }
  IPluginV3* attachToContext(IPluginResourceContext*) noexcept override { return clone(); }
  const PluginFieldCollection* getFieldsToSerialize() noexcept override { return &kNoFields; }

  const char* getPluginName() const noexcept override { return kName; }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return kNamespace; }

  int32_t getNbOutputs() const noexcept override { return 1; }

  int32_t getOutputDataTypes(DataType* outputs, int32_t, const DataType* inputs, int32_t) const noexcept override {
    outputs[0] = inputs[0];
    return 0;
  }

  int32_t getOutputShapes(const DimsExprs* inputs, int32_t count, const DimsExprs*, int32_t, DimsExprs* outputs,
                          int32_t, IExprBuilder&) noexcept override {
    if (count != 2 || inputs[0].nbDims != 4 || inputs[1].nbDims != 3) return -1;
    outputs[0] = inputs[0];
    return 0;
  }

  bool supportsFormatCombination(int32_t at, const DynamicPluginTensorDesc* all, int32_t, int32_t) noexcept override {
    const PluginTensorDesc &maps = all[0].desc, &tensor = all[at].desc;
    if (at == 1) return tensor.type == DataType::kFLOAT && tensor.format == TensorFormat::kLINEAR;
    if (at == 2) return tensor.type == maps.type && tensor.format == maps.format;
    const bool half = maps.type == DataType::kHALF;
    if (!half && maps.type != DataType::kFLOAT) return false;
    const bool whole_vectors = maps.dims.d[1] > 0 && maps.dims.d[1] % 8 == 0;
    return maps.format == TensorFormat::kLINEAR ||
           (whole_vectors && maps.format == (half ? TensorFormat::kHWC8 : TensorFormat::kHWC));
  }

  int32_t configurePlugin(const DynamicPluginTensorDesc*, int32_t, const DynamicPluginTensorDesc*, int32_t) noexcept override {
    return 0;
  }

  int32_t onShapeChange(const PluginTensorDesc* inputs, int32_t, const PluginTensorDesc*, int32_t) noexcept override {
    const Dims& h = inputs[1].dims;
    return h.d[0] == inputs[0].dims.d[0] && h.d[1] == 3 && h.d[2] == 3 ? 0 : -1;
  }

  int32_t enqueue(const PluginTensorDesc* described, const PluginTensorDesc*, const void* const* inputs,
                  void* const* outputs, void*, cudaStream_t stream) noexcept override {
    const PluginTensorDesc& maps = described[0];
    const int images = int(maps.dims.d[0]);
    const vreid::WarpJob job{inputs[0], static_cast<const float*>(inputs[1]), outputs[0],
                             int(maps.dims.d[1]), int(maps.dims.d[2]), int(maps.dims.d[3]),
                             maps.type == DataType::kHALF, maps.format != TensorFormat::kLINEAR};
    const int items = vreid::warp_items(job.channels, job.height, job.width, job.half, job.channels_last);
    const int blocks = (items + vreid::kThreadsPerBlock - 1) / vreid::kThreadsPerBlock;
    if (images && items) vreid_warp<<<dim3(blocks, images), vreid::kThreadsPerBlock, 0, stream>>>(job);
    return cudaGetLastError() == cudaSuccess ? 0 : -1;
  }
};

class Creator final : public IPluginCreatorV3One {
 public:
  IPluginV3* createPlugin(const char*, const PluginFieldCollection*, TensorRTPhase) noexcept override {
    return new (std::nothrow) Perspective;
  }
  const PluginFieldCollection* getFieldNames() noexcept override { return &kNoFields; }
  const char* getPluginName() const noexcept override { return kName; }
  const char* getPluginVersion() const noexcept override { return kVersion; }
  const char* getPluginNamespace() const noexcept override { return kNamespace; }
};

Creator creator;

#ifdef VREID_REGISTERS_ITSELF
// Only with the major version that it was compiled for, because the registry's methods differ between them.
// The host has loaded TensorRT already, though perhaps without making its symbols global.
const bool registered = [] {
  for (const std::string name : {"libnvinfer.so.", "libnvinfer_lean.so."}) {
    void* library = dlopen((name + std::to_string(NV_TENSORRT_MAJOR)).c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (const auto registry = reinterpret_cast<IPluginRegistry* (*)()>(library ? dlsym(library, "getPluginRegistry") : nullptr))
      return registry()->registerCreator(creator, kNamespace);
  }
  return false;
}();
#endif

}  // namespace

#ifndef VREID_REGISTERS_ITSELF
extern "C" void setLoggerFinder(nvinfer1::ILoggerFinder*) {}

extern "C" nvinfer1::IPluginCreatorInterface* const* getCreators(int32_t& count) {
  static nvinfer1::IPluginCreatorInterface* const creators[] = {&creator};
  count = 1;
  return creators;
}
#endif
