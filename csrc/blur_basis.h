// With mirrored borders a Gaussian blur is diagonal in the DCT-II basis, and a wide one
// keeps only the first few coefficients. This holds those basis vectors for one image axis.
#pragma once

#include <algorithm>
#include <cmath>

#include "rows.h"

namespace vreid {

constexpr int kTileRows = 4;      // matrix products work on tiles of this many rows,
constexpr int kTileColumns = 64;  // and of up to this many columns
constexpr double kPointsPerSigma = 3.75;  // cubic interpolation is then good to a tenth of a grey level

struct BlurBasis {
  int length = 0, step = 0;  // the basis is tabulated at every step-th pixel
  int points = 0, padded = 0;
  int terms = 0, padded_terms = 0;
  std::array<double, 3> sigmas{};
  std::array<std::vector<float>, 3> response;  // each blur's factor for the coefficients that it keeps
  Buffer by_term;                              // terms x padded, orthonormal rows
  Buffer by_position;                          // its transpose, padded x padded_terms

  // Keeps the tables when they fit already, as they do for a stream of equal crops.
  // A `coarse` table skips pixels, and has the margin that cubic interpolation needs: point i is pixel (i - 1) step.
  void prepare(int n, const std::array<double, 3>& sigmas_at_256, bool coarse = false) {
    if (n == length && sigmas_at_256 == sigmas) return;
    constexpr double pi = 3.14159265358979323846, negligible = 1e-4;
    length = terms = 0;
    for (int s = 0; s < 3; ++s) {
      const double sigma = sigmas_at_256[s] * n / 256;
      response[s].clear();
      for (int k = 0; k < n; ++k) {
        const double factor = spectrum(sigma, pi * k / n) / spectrum(sigma, 0);
        if (factor < negligible) break;
        response[s].push_back(float(factor));
      }
      terms = std::max(terms, round_up(int(response[s].size()), kTileRows));
    }
    const double narrowest = *std::min_element(sigmas_at_256.begin(), sigmas_at_256.end()) * n / 256;
    step = coarse ? std::clamp(int(narrowest / kPointsPerSigma), 1, n) : 1;
    points = coarse ? (n + step - 1) / step + 3 : n;
    padded = round_up(points, kTileColumns);
    padded_terms = round_up(terms, kTileColumns);
    by_term.assign(size_t(terms) * padded, 0);
    by_position.assign(size_t(padded) * padded_terms, 0);
    for (int i = 0; i < points; ++i) {
      const double turn = std::cos(pi * ((i - coarse) * step + 0.5) / n), norm = std::sqrt(2.0 / n);
      double cosine = 1, previous = turn;  // cos(k t), by the Chebyshev recurrence
      for (int k = 0; k < std::min(terms, n); ++k) {
        by_term[size_t(k) * padded + i] = by_position[size_t(i) * padded_terms + k] =
            float(cosine * (k ? norm : norm / std::sqrt(2.0)));
        const double next = 2 * turn * cosine - previous;
        previous = cosine;
        cosine = next;
      }
    }
    sigmas = sigmas_at_256;
    length = n;
  }

 private:
  // The spectrum of a sampled Gaussian: the continuous one plus its aliases.
  static double spectrum(double sigma, double frequency) {
    const int aliases = 1 + int(1 / sigma);
    double sum = 0;
    for (int m = -aliases; m <= aliases; ++m) {
      const double z = sigma * (frequency + 6.28318530717958647692 * m);
      sum += std::exp(-0.5 * z * z);
    }
    return sum;
  }
};

}  // namespace vreid
