// The loops of search, evaluation and re-ranking that NumPy has no fast form for.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

namespace vreid {

constexpr int kBins = 4096;  // over scores from -1 to 1

inline int score_bin(float score) { return int(std::min(std::max(0.0f, (score + 1) * (kBins / 2)), kBins - 1.0f)); }

// The same sum for the same two vectors, wherever they are stored, so that equal items tie.
inline float dot(const float* a, const float* b, int64_t length) {
  float sum[16] = {};
  int64_t i = 0;
  for (; i + 16 <= length; i += 16)
    for (int j = 0; j < 16; ++j) sum[j] += a[i + j] * b[i + j];
  for (; i < length; ++i) sum[0] += a[i] * b[i];
  return std::accumulate(sum, sum + 16, 0.0f);
}

// Candidates of a search: each is a query's number, an item's id and their cosine.
struct Pairs {
  const int64_t *queries, *ids;
  const float* cosines;
  int64_t size;
};

// Writes each query's k best pairs, best first, with ties going to the lower id. False if one has fewer.
inline bool choose_best(const Pairs& pairs, int64_t queries, int64_t k, int64_t* ids, float* cosines) {
  std::vector<int64_t> ends(queries + 1);
  for (int64_t n = 0; n < pairs.size; ++n) ++ends[pairs.queries[n] + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());

  // By query, which moves each one's mark from its start to its end. NaN would break the order, so it is last.
  std::vector<std::pair<float, int64_t>> negated(pairs.size);
  for (int64_t n = 0; n < pairs.size; ++n)
    negated[ends[pairs.queries[n]]++] = {-std::max(-2.0f, pairs.cosines[n]), pairs.ids[n]};

  for (int64_t q = 0, start = 0; q < queries; start = ends[q++]) {
    if (ends[q] - start < k) return false;
    const auto first = negated.begin() + start;
    std::partial_sort(first, first + k, negated.begin() + ends[q]);
    for (int64_t rank = 0; rank < k; ++rank) {
      ids[q * k + rank] = first[rank].second;
      cosines[q * k + rank] = std::clamp(-first[rank].first, -1.0f, 1.0f);
    }
  }
  return true;
}

// Ranks one query's true matches without sorting the gallery: a histogram counts the items in
// better bins, and only those that share a bin with a match are compared with it.
class RankCounter {
 public:
  std::vector<int64_t> right = std::vector<int64_t>(kBins), wrong = right;  // over all queries so far

  // `own` lists the items of the query's vehicle, ascending. Each gets its place from 0, or -1 if it is junk.
  void count(const float* scores, const float* scales, int64_t items, const int64_t* own, const bool* junk,
             int64_t owned, int64_t* places) {
    std::vector<Match> matches;
    for (int64_t n = 0; n < owned; ++n) {
      places[n] = -1;
      if (!junk[n]) matches.push_back({scores[own[n]] * scales[own[n]], own[n], n});
    }
    std::sort(matches.begin(), matches.end());
    uint32_t counts[kBins] = {};
    bool shared[kBins] = {};
    for (const Match& match : matches) shared[score_bin(match.score)] = true;
    std::vector<Match> rivals;
    for (int64_t n = 0, start = 0; n <= owned; start = n < owned ? own[n] + 1 : items, ++n)
      for (int64_t end = n < owned ? own[n] : items; start < end; start += kRun) {
        const int run = int(std::min<int64_t>(kRun, end - start));
        int bins[kRun];
        for (int i = 0; i < run; ++i) bins[i] = score_bin(scores[start + i] * scales[start + i]);
        for (int i = 0; i < run; ++i) {
          ++counts[bins[i]];
          if (shared[bins[i]]) rivals.push_back({scores[start + i] * scales[start + i], start + i, 0});
        }
      }
    std::sort(rivals.begin(), rivals.end());
    int64_t in_better_bins = 0;
    int bin = kBins - 1;
    for (size_t m = 0; m < matches.size(); ++m) {
      const int home = score_bin(matches[m].score);
      for (; bin > home; --bin) in_better_bins += shared[bin] ? 0 : counts[bin];
      const int64_t rivals_ahead = std::lower_bound(rivals.begin(), rivals.end(), matches[m]) - rivals.begin();
      places[matches[m].slot] = in_better_bins + rivals_ahead + m;
      ++right[home];
    }
    for (int b = 0; b < kBins; ++b) wrong[b] += counts[b];
  }

 private:
  static constexpr int kRun = 256;

  struct Match {
    float score;
    int64_t item, slot;
    bool operator<(const Match& other) const { return score != other.score ? score > other.score : item < other.item; }
  };
};

// A sparse matrix in compressed rows.
struct Sparse {
  const int64_t *starts, *columns;
  const float* values;
};

// Turns query q's cosines into re-ranked scores, 1 - 2 x distance. `items` is transposed.
inline void blend_jaccard(float* scores, int64_t count, int64_t q, const Sparse& queries, const Sparse& items,
                          float farthest, float weight, std::vector<float>& overlap) {
  overlap.assign(count, 0);
  for (int64_t n = queries.starts[q]; n < queries.starts[q + 1]; ++n)
    for (int64_t m = items.starts[queries.columns[n]]; m < items.starts[queries.columns[n] + 1]; ++m)
      overlap[items.columns[m]] += std::min(queries.values[n], items.values[m]);
  for (int64_t g = 0; g < count; ++g) {
    const float jaccard = 1 - overlap[g] / (2 - overlap[g]), plain = (1 - scores[g]) * (1 - scores[g]) / farthest;
    scores[g] = 1 - 2 * ((1 - weight) * jaccard + weight * plain);
  }
}

}  // namespace vreid
