// The ranking loops of vreid_infer._native. Their callers in the package build the index arrays.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cmath>

#include "parallel.h"
#include "ranks.h"
#include "scan.h"

namespace py = pybind11;
using namespace vreid;

namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
using SparseArrays = std::tuple<Array<int64_t>, Array<int64_t>, Array<float>>;

void require(bool holds, const char* expected) {
  if (!holds) throw py::value_error(std::string("expected ") + expected);
}

void require_below(const Array<int64_t>& indices, int64_t limit) {
  const int64_t* first = indices.data();
  require(std::all_of(first, first + indices.size(), [=](int64_t i) { return 0 <= i && i < limit; }), "indices in range");
}

Array<int64_t> to_array(const std::vector<int64_t>& values) { return Array<int64_t>(values.size(), values.data()); }

py::object scan_blocks(const std::vector<std::pair<py::array, py::array>>& arrays, const Array<float>& queries,
                       int64_t k, std::optional<std::vector<int64_t>> cameras,
                       std::optional<std::pair<double, double>> window, int64_t after_id, int64_t budget, int threads,
                       const std::string& variant) {
  require(queries.ndim() == 2 && queries.shape(1) % kCodeAlignment == 0 && k > 0 && threads > 0, "padded queries");
  std::vector<CodedBlock> blocks;
  for (const auto& [rows, codes] : arrays) {
    require(rows.itemsize() == sizeof(CodedRow) && codes.nbytes() == rows.size() * queries.shape(1) &&
                (rows.flags() & codes.flags() & py::array::c_style),
            "packed blocks as wide as the queries");
    blocks.push_back({static_cast<const CodedRow*>(rows.data()), static_cast<const uint8_t*>(codes.data()), rows.size()});
  }
  if (cameras) std::sort(cameras->begin(), cameras->end());
  const Scan job{blocks, queries.data(), queries.shape(0), int(queries.shape(1)), k, {cameras, window, after_id}, budget};
  Candidates found;
  {
    py::gil_scoped_release release;
    found = scan(job, threads, variant);
  }
  if (!found.complete) return py::none();
  return py::make_tuple(to_array(found.queries), to_array(found.ids), found.considered);
}

Array<float> pair_dots(const Array<float>& a, const Array<int64_t>& i, const Array<float>& b, const Array<int64_t>& j,
                       int threads) {
  require(a.ndim() == 2 && b.ndim() == 2 && a.shape(1) == b.shape(1) && i.size() == j.size(), "matching shapes");
  require_below(i, a.shape(0));
  require_below(j, b.shape(0));
  Array<float> result(i.size());
  float* out = result.mutable_data();
  const int64_t pairs = i.size(), dim = a.shape(1), chunk = 4096;
  {
    py::gil_scoped_release release;
    parallel_for((pairs + chunk - 1) / chunk, threads, [&](int64_t job, int) {
      for (int64_t n = job * chunk; n < std::min(pairs, (job + 1) * chunk); ++n) {
        const float* next = b.data() + j.data()[std::min(n + 1, pairs - 1)] * dim;  // rows lie anywhere in memory
        for (int64_t at = 0; at < dim; at += 16) __builtin_prefetch(next + at);
        out[n] = dot(a.data() + i.data()[n] * dim, b.data() + j.data()[n] * dim, dim);
      }
    });
  }
  return result;
}

py::tuple measure_rows(const Array<float>& rows, float least_square, bool scaled) {
  require(rows.ndim() == 2, "rows");
  const int64_t count = rows.shape(0), dim = rows.shape(1);
  Array<float> result = scaled ? Array<float>({count, dim}) : Array<float>(count);
  float* out = result.mutable_data();
  int64_t usable = 0;
  {
    py::gil_scoped_release release;
    for (; usable < count; ++usable) {
      const float* row = rows.data() + usable * dim;
      const float square = dot(row, row, dim), length = std::sqrt(square);
      if (!(square > least_square && std::isfinite(square))) break;
      if (scaled) std::transform(row, row + dim, out + usable * dim, [=](float value) { return value / length; });
      else out[usable] = length;
    }
  }
  return py::make_tuple(result, usable);
}

py::tuple best_pairs(const Array<int64_t>& queries, const Array<int64_t>& ids, const Array<float>& cosines, int64_t count,
                     int64_t k) {
  require(queries.size() == ids.size() && cosines.size() == ids.size() && k >= 0, "matching shapes");
  require_below(queries, count);
  Array<int64_t> best_ids({count, k});
  Array<float> best_cosines({count, k});
  const Pairs pairs{queries.data(), ids.data(), cosines.data(), ids.size()};
  int64_t* ids_out = best_ids.mutable_data();
  float* cosines_out = best_cosines.mutable_data();
  bool has_enough;
  {
    py::gil_scoped_release release;
    has_enough = choose_best(pairs, count, k, ids_out, cosines_out);
  }
  require(has_enough, "k pairs for each query");
  return py::make_tuple(best_ids, best_cosines);
}

py::object slots_of(const Array<int64_t>& ids, const Array<int64_t>& kept) {
  if (!kept.size()) return py::none();
  Array<int64_t> slots(std::vector<py::ssize_t>(ids.shape(), ids.shape() + ids.ndim()));
  int64_t* out = slots.mutable_data();
  for (int64_t n = 0, count = ids.size(), size = kept.size(); n < count; ++n) {
    out[n] = uint64_t(ids.data()[n]) % size;
    if (kept.data()[out[n]] != ids.data()[n]) return py::none();
  }
  return slots;
}

py::tuple count_ranks(const Array<float>& scores, const Array<float>& scales, const Array<int64_t>& starts,
                      const Array<int64_t>& own, const Array<bool>& junk, int threads) {
  require(scores.ndim() == 2 && scales.size() == scores.shape(1) && starts.size() == scores.shape(0) + 1 &&
              junk.size() == own.size() && threads > 0,
          "matching shapes");
  require_below(starts, own.size() + 1);
  require_below(own, scales.size());
  Array<int64_t> places(own.size());
  int64_t* out = places.mutable_data();
  const int64_t queries = scores.shape(0), items = scales.size();
  std::vector<RankCounter> counters(threads);
  {
    py::gil_scoped_release release;
    parallel_for(queries, threads, [&](int64_t q, int thread) {
      const int64_t first = starts.data()[q];
      counters[thread].count(scores.data() + q * items, scales.data(), items, own.data() + first, junk.data() + first,
                             starts.data()[q + 1] - first, out + first);
    });
    for (int thread = 1; thread < threads; ++thread)
      for (int b = 0; b < kBins; ++b)
        counters[0].right[b] += counters[thread].right[b], counters[0].wrong[b] += counters[thread].wrong[b];
  }
  return py::make_tuple(places, to_array(counters[0].right), to_array(counters[0].wrong));
}

Sparse sparse(const SparseArrays& arrays) {
  return {std::get<0>(arrays).data(), std::get<1>(arrays).data(), std::get<2>(arrays).data()};
}

void blend(py::array_t<float, py::array::c_style>& scores, int64_t first, const SparseArrays& queries,
           const SparseArrays& items, const Array<float>& farthest, float weight, int threads) {
  require(scores.ndim() == 2 && first >= 0 && first + scores.shape(0) < std::get<0>(queries).size() &&
              first + scores.shape(0) <= farthest.size() && threads > 0,
          "matching shapes");
  float* out = scores.mutable_data();
  const int64_t rows = scores.shape(0), count = scores.shape(1);
  std::vector<std::vector<float>> scratch(threads);
  py::gil_scoped_release release;
  parallel_for(rows, threads, [&](int64_t n, int thread) {
    blend_jaccard(out + n * count, count, first + n, sparse(queries), sparse(items), farthest.data()[first + n], weight,
                  scratch[thread]);
  });
}

}  // namespace

void bind_ranking(py::module_& m) {
  m.attr("CODE_ALIGNMENT") = kCodeAlignment;
  m.attr("SCORE_BINS") = kBins;
  m.def("scan_variants", &scan_variants);
  m.def("scan", &scan_blocks);
  m.def("pair_dots", &pair_dots);
  m.def("measure_rows", &measure_rows);
  m.def("best_pairs", &best_pairs);
  m.def("slots_of", &slots_of);
  m.def("count_ranks", &count_ranks);
  m.def("blend_jaccard", &blend, py::arg().noconvert(), py::arg(), py::arg(), py::arg(), py::arg(), py::arg(), py::arg());
}
