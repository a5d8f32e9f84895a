// The part of vreid_infer._native that turns boxes into crops, and stages them for a GPU.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cmath>
#include <vector>

#include "staging.h"

namespace py = pybind11;
using namespace vreid;

namespace {

using PackedBytes = py::array_t<uint8_t, py::array::c_style>;
using Corners = py::array_t<double, py::array::c_style | py::array::forcecast>;

enum Fault { kNone, kNotFinite, kReversed, kOutside };  // pixels/boxes.py words them in this order

bool misses(double low, double high, int length) { return low >= length || (low < 0 && high <= 0); }

Fault fault_of(const double* box, int height, int width, bool nearest) {
  if (!std::all_of(box, box + 4, [](double edge) { return std::isfinite(edge); })) return kNotFinite;
  if (nearest) return kNone;
  if (box[0] - box[2] >= 1 || box[1] - box[3] >= 1) return kReversed;
  return misses(box[0], box[2], width) || misses(box[1], box[3], height) ? kOutside : kNone;
}

int rounded(double edge, int lowest, int highest) { return int(std::clamp<double>(std::floor(edge + 0.5), lowest, highest)); }

py::tuple box_spans(const Corners& boxes, int height, int width, bool nearest) {
  if (boxes.ndim() != 2 || boxes.shape(1) != 4 || height < 1 || width < 1)
    throw py::value_error("expected (N, 4) corners, and a frame that has pixels");
  py::array_t<int32_t> spans({boxes.shape(0), py::ssize_t(4)});
  std::vector<std::pair<py::ssize_t, int>> faults;
  constexpr double kFirstPixel[4] = {0, 0, 1, 1};
  for (py::ssize_t row = 0; row < boxes.shape(0); ++row) {
    const double* box = boxes.data(row);
    if (const Fault fault = fault_of(box, height, width, nearest)) {
      faults.emplace_back(row, fault);
      box = kFirstPixel;
    }
    int32_t* span = spans.mutable_data(row);
    span[0] = rounded(box[1], 0, height - 1);
    span[1] = rounded(box[0], 0, width - 1);
    span[2] = rounded(box[3], span[0] + 1, height) - span[0];
    span[3] = rounded(box[2], span[1] + 1, width) - span[1];
  }
  return py::make_tuple(spans, faults);
}

Crop* crops_in(py::array& table) {
  if (table.ndim() != 1 || table.itemsize() != sizeof(Crop) || !(table.flags() & py::array::c_style))
    throw py::value_error("expected a packed table of crops");
  return static_cast<Crop*>(table.mutable_data());
}

std::vector<PackedBytes> read_crops(py::array table) {
  std::vector<PackedBytes> arrays;
  const Crop* crops = crops_in(table);
  for (const Crop* crop = crops; crop < crops + table.size(); ++crop) {
    if (!crop->on_host) throw py::value_error("expected crops on the host");
    uint8_t* out = arrays.emplace_back(std::vector<py::ssize_t>{crop->height, crop->width, 3}).mutable_data();
    py::gil_scoped_release release;
    read_crop(*crop, out);
  }
  return arrays;
}

std::pair<size_t, size_t> stage_crops(py::array table, PackedBytes& pinned, uintptr_t device) {
  Staging staging(pinned.mutable_data(), pinned.size(), device);
  Crop* crops = crops_in(table);
  const size_t count = table.size();
  py::gil_scoped_release release;
  const size_t ready = staging.add(crops, count);
  return {ready, staging.used()};
}

}  // namespace

void bind_crops(py::module_& m) {
  m.attr("CROPS_PER_LAUNCH") = kCropsPerLaunch;
  m.attr("CROP_JOB_BYTES") = sizeof(CropJob);
  m.def("box_spans", &box_spans);
  m.def("read_crops", &read_crops);
  m.def("stage_crops", &stage_crops, py::arg("table"), py::arg("pinned").noconvert(), py::arg("device"));
}
