// Finds every item that may be among a query's k best, from 8-bit codes with known errors.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace vreid {

constexpr int kCodeAlignment = 64;  // a row of codes is padded to a multiple of this

// The unit vector is (codes - 128) * scale, to within a distance of `error`.
struct CodedRow {
  int64_t id;
  double time;
  int64_t camera;
  float scale, error;
};

struct CodedBlock {
  const CodedRow* rows;
  const uint8_t* codes;
  int64_t count;
};

struct RowFilter {
  std::optional<std::vector<int64_t>> cameras;  // sorted
  std::optional<std::pair<double, double>> window;
  int64_t after_id;
};

struct Candidates {
  std::vector<int64_t> queries, ids;
  int64_t considered = 0;  // rows that pass the filter
  bool complete = true;    // false if the candidates would outgrow the budget
};

struct Scan {
  const std::vector<CodedBlock>& blocks;
  const float* queries;  // unit vectors, padded with zeros to `width`
  int64_t count;
  int width;
  int64_t k;
  RowFilter filter;
  int64_t budget;  // candidates that one job may hold
};

// The variants that this processor runs, fastest first.
std::vector<std::string> scan_variants();
Candidates scan(const Scan& job, int threads, const std::string& variant);

}  // namespace vreid
