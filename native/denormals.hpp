// Floats reach the denormal range in the tails of a spectrum, where many processors are slower by
// a factor of ten or more. Such values are far below the rounding error of the rest.
#pragma once

#if defined(__SSE__)
#include <xmmintrin.h>
#endif

#include "simd.hpp"

namespace gyroweave::inline GYROWEAVE_ISA {

// While this lives, its thread takes denormals as zero. It does nothing in double precision.
class FlushDenormals {
  public:
    FlushDenormals() {
        if constexpr (kSingle) set_mode((saved_ = mode()) | kFlush);
    }
    FlushDenormals(const FlushDenormals&) = delete;
    ~FlushDenormals() {
        if constexpr (kSingle) set_mode(saved_);
    }

  private:
#if defined(__SSE__)
    static constexpr std::uint64_t kFlush = 0x8040;  // FTZ and DAZ
    static std::uint64_t mode() { return _mm_getcsr(); }
    static void set_mode(std::uint64_t value) { _mm_setcsr(static_cast<unsigned>(value)); }
#elif defined(__aarch64__)
    static constexpr std::uint64_t kFlush = 1 << 24;  // FZ
    static std::uint64_t mode() {
        std::uint64_t value;
        asm volatile("mrs %0, fpcr" : "=r"(value));
        return value;
    }
    static void set_mode(std::uint64_t value) {
        asm volatile("msr fpcr, %0" ::"r"(value) : "memory");
    }
#else
    static constexpr std::uint64_t kFlush = 0;
    static std::uint64_t mode() { return 0; }
    static void set_mode(std::uint64_t) {}
#endif

    std::uint64_t saved_ = 0;
};

}  // namespace gyroweave::inline GYROWEAVE_ISA
