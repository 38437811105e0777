// Σ cᵢ xᵢ over states.

#include "numbers.cuh"

// Passed by value. The last entry is spare, since an array cannot be empty.
struct Terms {
    double coefficient[kTerms + 1];
    const Complex* state[kTerms + 1];

    // In double precision, because coefficients rounded to single would not add up to 1.
    INLINE Wide at(Index offset) const {
        Wide sum{};
#pragma unroll
        for (int i = 0; i < kTerms; ++i) sum += coefficient[i] * widen(state[i][offset]);
        return sum;
    }

    INLINE void prefetch_at(Index offset) const {
#pragma unroll
        for (int i = 0; i < kTerms; ++i) prefetch(state[i] + offset);
    }
};
