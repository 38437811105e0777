// A real square matrix, packed for products with vectors whose lanes are different modes.
#pragma once

#include <algorithm>
#include <vector>

#include "simd.hpp"

namespace gyroweave::inline GYROWEAVE_ISA {

class Matrix {
  public:
    Matrix() = default;

    Matrix(const Real* row_major, Index size) : size_(size) {
        panels_.reserve(size * size);
        for (Index first = 0; first < size; first += kPanelRows) {
            for (Index column = 0; column < size; ++column) {
                for (Index row = first; row < std::min(first + kPanelRows, size); ++row) {
                    panels_.push_back(row_major[row * size + column]);
                }
            }
        }
    }

    Index size() const { return size_; }

    void multiply(Complex* out, const Complex* in) const { product<false>(out, in, 1); }

    // out += this · in, for vectors whose elements lie `stride` apart.
    void multiply_add(Complex* out, const Complex* in, Index stride) const {
        product<true>(out, in, stride);
    }

  private:
    // The sums of a panel fill three quarters of the registers.
    static constexpr int kPanelRows = 3 * kVectorRegisters / 8;
    static constexpr Index kPrefetchDistance = 256;  // with few modes, matrices stream from afar

    template <bool Add>
    void product(Complex* out, const Complex* in, Index stride) const {
        Index row = 0;
        for (; row + kPanelRows <= size_; row += kPanelRows) {
            panel<kPanelRows, Add>(out, in, stride, row);
        }
        unrolled<kPanelRows - 1>([&](auto less_one) {
            if (size_ - row == less_one + 1) panel<less_one + 1, Add>(out, in, stride, row);
        });
    }

    template <int Rows, bool Add>
    [[gnu::flatten, gnu::noinline]] void panel(Complex* out, const Complex* in, Index stride,
                                               Index first) const {
        const Real* entries = panels_.data() + first * size_;
        Complex sums[Rows];
        unrolled<Rows>([&](int row) { sums[row] = Add ? out[(first + row) * stride] : Complex{}; });
        for (Index column = 0; column < size_; ++column, entries += Rows, in += stride) {
            const Complex x = *in;
            __builtin_prefetch(entries + kPrefetchDistance);
            unrolled<Rows>([&](int row) { sums[row] += entries[row] * x; });
        }
        unrolled<Rows>([&](int row) { out[(first + row) * stride] = sums[row]; });
    }

    Index size_ = 0;
    std::vector<Real> panels_;
};

}  // namespace gyroweave::inline GYROWEAVE_ISA
