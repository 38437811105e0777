// Small discrete Fourier transforms in registers: x[k] <- Σ_j x[j] exp(Sign · 2πi jk/N).
#pragma once

#include <numbers>

#include "simd.hpp"

namespace gyroweave::inline GYROWEAVE_ISA {

inline constexpr Real kSin60 = std::numbers::sqrt3_v<Real> / 2;

template <int Sign>
GYROWEAVE_INLINE Complex quarter_turn(Complex a) {
    return Sign > 0 ? Complex{-a.im, a.re} : Complex{a.im, -a.re};
}

template <int Sign>
GYROWEAVE_INLINE void butterfly(Complex (&x)[2]) {
    const Complex difference = x[0] - x[1];
    x[0] += x[1];
    x[1] = difference;
}

template <int Sign>
GYROWEAVE_INLINE void butterfly(Complex (&x)[3]) {
    const Complex sum = x[1] + x[2], turned = quarter_turn<Sign>(x[1] - x[2]);
    const Complex middle = x[0] - Real{0.5} * sum;
    x[0] += sum;
    x[1] = middle + kSin60 * turned;
    x[2] = middle - kSin60 * turned;
}

template <int Sign>
GYROWEAVE_INLINE void butterfly(Complex (&x)[4]) {
    const Complex even_sum = x[0] + x[2], even_difference = x[0] - x[2];
    const Complex odd_sum = x[1] + x[3], turned = quarter_turn<Sign>(x[1] - x[3]);
    x[0] = even_sum + odd_sum;
    x[1] = even_difference + turned;
    x[2] = even_sum - odd_sum;
    x[3] = even_difference - turned;
}

template <int Sign>
GYROWEAVE_INLINE void butterfly(Complex (&x)[5]) {
    constexpr Real kCos72 = Real(0.30901699437494742410), kCos144 = Real(-0.80901699437494742410);
    constexpr Real kSin72 = Real(0.95105651629515357212), kSin144 = Real(0.58778525229247312917);
    const Complex near_sum = x[1] + x[4], near_turned = quarter_turn<Sign>(x[1] - x[4]);
    const Complex far_sum = x[2] + x[3], far_turned = quarter_turn<Sign>(x[2] - x[3]);
    const Complex even1 = x[0] + kCos72 * near_sum + kCos144 * far_sum;
    const Complex even2 = x[0] + kCos144 * near_sum + kCos72 * far_sum;
    const Complex odd1 = kSin72 * near_turned + kSin144 * far_turned;
    const Complex odd2 = kSin144 * near_turned - kSin72 * far_turned;
    x[0] += near_sum + far_sum;
    x[1] = even1 + odd1;
    x[2] = even2 + odd2;
    x[3] = even2 - odd2;
    x[4] = even1 - odd1;
}

// 2 and 3 are coprime, so a permutation replaces the twiddle factors (Good and Thomas).
template <int Sign>
GYROWEAVE_INLINE void butterfly(Complex (&x)[6]) {
    Complex even[3] = {x[0] + x[3], x[2] + x[5], x[4] + x[1]};
    Complex odd[3] = {x[0] - x[3], x[2] - x[5], x[4] - x[1]};
    butterfly<Sign>(even);
    butterfly<Sign>(odd);
    x[0] = even[0], x[4] = even[1], x[2] = even[2];
    x[3] = odd[0], x[1] = odd[1], x[5] = odd[2];
}

template <int Sign>
GYROWEAVE_INLINE void butterfly(Complex (&x)[8]) {
    constexpr Real kCos45 = std::numbers::sqrt2_v<Real> / 2;
    Complex even[4] = {x[0], x[2], x[4], x[6]};
    Complex odd[4] = {x[1], x[3], x[5], x[7]};
    butterfly<Sign>(even);
    butterfly<Sign>(odd);
    const Complex eighth = quarter_turn<Sign>(odd[1]) + odd[1];
    const Complex quarter = quarter_turn<Sign>(odd[2]);
    const Complex three_eighths = quarter_turn<Sign>(odd[3]) - odd[3];
    x[0] = even[0] + odd[0], x[4] = even[0] - odd[0];
    x[1] = even[1] + kCos45 * eighth, x[5] = even[1] - kCos45 * eighth;
    x[2] = even[2] + quarter, x[6] = even[2] - quarter;
    x[3] = even[3] + kCos45 * three_eighths, x[7] = even[3] - kCos45 * three_eighths;
}

}  // namespace gyroweave::inline GYROWEAVE_ISA
