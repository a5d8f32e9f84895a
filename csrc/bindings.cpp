// vreid_infer._native: the image kernels for NumPy arrays. They all run without the GIL.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>
#include <string>
#include <tuple>

#include "blur_basis.h"
#include "kernels.h"
#include "launch.h"
#include "parallel.h"
#include "plain_resize.h"

namespace py = pybind11;
using namespace vreid;

namespace {

using AnyBytes = py::array_t<uint8_t, 0>;
using PackedBytes = py::array_t<uint8_t, py::array::c_style>;
using Settings = std::tuple<std::array<double, 3>, float, float, float>;

constexpr py::ssize_t kMaxSide = 65535;

const Kernels& kernels(const std::optional<std::string>& name) {
  for (const Kernels& variant : supported_kernels())
    if (!name || *name == variant.name) return variant;
  throw py::value_error("this processor does not run the instruction set '" + *name + "'");
}

// The picture in the last three of `dims` axes.
Image view(const py::array& array, int dims, bool bgr) {
  const int y = dims - 3, x = dims - 2, c = dims - 1;
  if (array.ndim() != dims || array.shape(c) != 3 || std::min(array.shape(y), array.shape(x)) < 1 ||
      std::max(array.shape(y), array.shape(x)) > kMaxSide)
    throw py::value_error("expected three channels and sides of 1 to 65535 pixels");
  return {static_cast<const uint8_t*>(array.data()), int(array.shape(y)), int(array.shape(x)),
          array.strides(y), array.strides(x), array.strides(c), bgr};
}

RetinexSettings unpack(const Settings& settings) {
  const auto& [sigmas, strength, target, offset] = settings;
  return {sigmas, strength, target, offset};
}

PackedBytes retinex(const AnyBytes& images, bool bgr, const Settings& settings, int threads,
                    const std::optional<std::string>& isa) {
  const Image first = view(images, 4, bgr);
  const Kernels& variant = kernels(isa);
  const py::ssize_t count = images.shape(0), step = images.strides(0);
  PackedBytes result({count, images.shape(1), images.shape(2), images.shape(3)});
  uint8_t* out = result.mutable_data();
  {
    py::gil_scoped_release release;
    parallel_for(count, threads, [&](int64_t i, int) {
      Image image = first;
      image.data += i * step;
      variant.retinex(image, unpack(settings), out + i * 3 * first.height * first.width);
    });
  }
  return result;
}

void prepare(const AnyBytes& image, bool bgr, const std::optional<Settings>& settings, PackedBytes& out,
             const std::optional<std::string>& isa) {
  const Image from = view(image, 3, bgr), to = view(out, 3, false);
  const Kernels& variant = kernels(isa);
  uint8_t* pixels = out.mutable_data();
  py::gil_scoped_release release;
  variant.resize(from, to.height, to.width, pixels);
  if (settings) variant.retinex(to, unpack(*settings), pixels);
}

void resize_plainly(const AnyBytes& image, PackedBytes& out) {
  const Image from = view(image, 3, false), to = view(out, 3, false);
  uint8_t* pixels = out.mutable_data();
  py::gil_scoped_release release;
  plain_resize(from, to.height, to.width, pixels);
}

py::tuple blur_basis(int length, const std::array<double, 3>& sigmas) {
  if (length < 1 || length > kMaxSide) throw py::value_error("expected a length of 1 to 65535");
  BlurBasis basis;
  basis.prepare(length, sigmas);
  const py::ssize_t row = basis.padded * sizeof(float), step = sizeof(float);
  return py::make_tuple(py::array_t<float>({basis.terms, length}, {row, step}, basis.by_term.data()), basis.response);
}

}  // namespace

void bind_crops(py::module_& m);
void bind_ranking(py::module_& m);

PYBIND11_MODULE(_native, m) {
  bind_crops(m);
  bind_ranking(m);
  m.attr("MAX_SIDE") = kMaxSide;
  m.attr("THREADS_PER_BLOCK") = kThreadsPerBlock;
  m.attr("VECTOR_BYTES") = kVectorBytes;
  m.def("warp_items", &warp_items);
  m.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Kernels& variant : supported_kernels()) names.push_back(variant.name);
    return names;
  });
  m.def("blur_basis", &blur_basis, py::arg("length"), py::arg("sigmas"));
  m.def("retinex", &retinex, py::arg("images").noconvert(), py::arg("bgr"), py::arg("settings"), py::arg("threads"),
        py::arg("isa") = py::none());
  m.def("resize_plainly", &resize_plainly, py::arg("image").noconvert(), py::arg("out").noconvert());
  m.def("prepare", &prepare, py::arg("image").noconvert(), py::arg("bgr"), py::arg("settings"),
        py::arg("out").noconvert(), py::arg("isa") = py::none());
}
