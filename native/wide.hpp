// Sums in double precision, whatever the precision of their terms.
#pragma once

#include <cmath>

#include "simd.hpp"

namespace gyroweave::inline GYROWEAVE_ISA {

using WideVec [[gnu::vector_size(sizeof(Vec))]] = double;

// As NumPy's complex128.
struct WideScalar {
    double re, im;
};

// A vector of floats has the lanes of two vectors of doubles.
inline constexpr int kWideParts = kLanes / kWideLanes;

GYROWEAVE_INLINE WideVec widen(Vec v, int part) { return convert<WideVec>(v, part * kWideLanes); }

GYROWEAVE_INLINE double sum_lanes(WideVec v) {
    double sum = 0;
    unrolled<kWideLanes>([&](int lane) { sum += v[lane]; });
    return sum;
}

// Adds up all lanes of all its terms.
class WideSum {
  public:
    GYROWEAVE_INLINE void operator+=(Complex term) {
        unrolled<kWideParts>(
            [&](int part) { re_ += widen(term.re, part), im_ += widen(term.im, part); });
    }

    GYROWEAVE_INLINE WideScalar total() const { return {sum_lanes(re_), sum_lanes(im_)}; }

  private:
    WideVec re_{}, im_{};
};

// Lanes that add up to the moduli of those of z, whose squares may be beyond the range of a float.
GYROWEAVE_INLINE WideVec moduli(Complex z) {
    WideVec sum{};
    unrolled<kWideParts>([&](int part) {
        const WideVec re = widen(z.re, part), im = widen(z.im, part);
        WideVec value = re * re + im * im;
        for (int lane = 0; lane < kWideLanes; ++lane) value[lane] = std::sqrt(value[lane]);
        sum = part == 0 ? value : sum + value;
    });
    return sum;
}

}  // namespace gyroweave::inline GYROWEAVE_ISA
