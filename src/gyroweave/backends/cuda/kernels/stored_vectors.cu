// Restoring terms whose columns of U and V are stored for each point, as the Galerkin model has
// them.
//
// Vectors are [member][amplitude][velocity of one species][mode]. `first` gives, for each
// amplitude, where that species starts among the scope's velocities. It may lie outside them.

#include "scope.cuh"

INLINE double entry(const double* __restrict__ vectors, int amplitude, int i, int mode) {
    return vectors[((Index(blockIdx.y) * kRestoring + amplitude) * kOrder + i) * kScopeModes +
                   mode];
}

// η += Vᵀ(x + H). `big_h` may be null.
extern "C" __global__ void __launch_bounds__(kThreads)
    add_stored_moments(Wide* __restrict__ moments, const Wide* __restrict__ x,
                       const Wide* __restrict__ big_h, const double* __restrict__ vectors,
                       const int* __restrict__ first, const int* __restrict__ planes) {
    const Place at(kRestoring);
    if (at.outside || first[at.row] < 0 || first[at.row] >= kVelocities) return;
    Wide sum{};
#pragma unroll 4
    for (int i = 0; i < kOrder; ++i) {
        const Index offset = work_offset(first[at.row] + i, at.mode);
        sum += entry(vectors, at.row, i, at.mode) * (big_h ? x[offset] + big_h[offset] : x[offset]);
    }
    moments[amplitude_offset(at.row, planes[blockIdx.y], at.mode)] += sum;
}

// x += Uζ.
extern "C" __global__ void __launch_bounds__(kThreads)
    add_stored_amplitudes(Wide* __restrict__ x, const Wide* __restrict__ amplitudes,
                          const double* __restrict__ vectors, const int* __restrict__ first,
                          const int* __restrict__ planes) {
    const Place at(kVelocities);
    if (at.outside) return;
    Wide sum = x[work_offset(at.row, at.mode)];
    for (int amplitude = 0; amplitude < kRestoring; ++amplitude) {
        const int i = at.row - first[amplitude];
        if (i < 0 || i >= kOrder) continue;
        sum += entry(vectors, amplitude, i, at.mode) *
               amplitudes[amplitude_offset(amplitude, planes[blockIdx.y], at.mode)];
    }
    x[work_offset(at.row, at.mode)] = sum;
}
