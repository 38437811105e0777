// All the sums over velocity that a stage needs, in one pass over the state.

#include "block.cuh"

// Of one (plane, pair), at +ξ. Only the second is odd in ξ.
struct alignas(16) MomentWeights {
    double charge, current, pressure, upwind;
};

constexpr int kTile = kThreads / kSlices;

// A point is one (plane, mode). Small grids have too few to fill the card, so there the pairs are
// dealt out to kSlices threads, whose sums meet here.
INLINE void store_sum(Wide* row, Index points, Wide sum, Wide (*shares)[kTile]) {
    if constexpr (kSlices > 1) {
        __syncthreads();
        shares[threadIdx.y][threadIdx.x] = sum;
        __syncthreads();
        if (threadIdx.y > 0) return;
        for (int slice = 1; slice < kSlices; ++slice) sum += shares[slice][threadIdx.x];
    }
    if (thread_in_grid() < points) row[thread_in_grid()] = sum;
}

extern "C" __global__ void __launch_bounds__(kThreads)
    moments(Wide* __restrict__ out, const Complex* __restrict__ state,
            const Real* __restrict__ ring, const Real* __restrict__ disc,
            const MomentWeights* __restrict__ weights, Index first_plane, Index points) {
    __shared__ Wide shares[kSlices][kTile];
    // Threads past the end repeat the last point, since all must reach the barriers.
    const Index point = thread_in_grid() < points ? thread_in_grid() : points - 1;
    const Index first_slab = (first_plane + point / kModes) * kPairs, mode = point % kModes;

    Wide sources[3] = {};
    for (int species = 0; species < kSpecies; ++species) {
        const int end = first_pair_of_species(species + 1);
        Wide upwind{};
#pragma unroll 4
        for (int pair = first_pair_of_species(species) + threadIdx.y; pair < end; pair += kSlices) {
            const Index slab = first_slab + pair;
            const Wide plus = widen(state[2 * slab * kModes + mode]);
            const Wide minus = widen(state[(2 * slab + 1) * kModes + mode]);
            const double j0 = ring[slab * kModes + mode];
            const MomentWeights w = weights[slab];
            sources[0] += (w.charge * j0) * (plus + minus);
            upwind += (w.upwind * j0) * (plus + minus);
            if constexpr (kFields > 1) sources[1] += (w.current * j0) * (plus - minus);
            if constexpr (kFields > 2) {
                sources[2] += (w.pressure * disc[slab * kModes + mode]) * (plus + minus);
            }
        }
        store_sum(out + (kFields + species) * points, points, upwind, shares);
    }
#pragma unroll
    for (int f = 0; f < kFields; ++f) store_sum(out + f * points, points, sources[f], shares);
}
