// Weighted sums of H over the velocities of each species, from which fluxes and moments are made.

#include "block.cuh"

// `out` is [projection][species][plane][mode], and `weights` is [slot][projection]. Bit i of
// kDiscProjections says that projection i takes the disc average and not the ring's.
extern "C" __global__ void __launch_bounds__(kThreads)
    project(Wide* __restrict__ out, const Complex* __restrict__ state,
            const Wide* __restrict__ fields, const Real* __restrict__ ring,
            const Real* __restrict__ disc, const CouplingOf<double>* __restrict__ couplings,
            const double* __restrict__ weights, const double* __restrict__ taps, Index tap_count,
            Index first_plane, Index points) {
    const Index point = thread_in_grid();
    if (point >= points) return;
    const int plane = int(first_plane + point / kModes), mode = int(point % kModes);
    const int species = blockIdx.y, p = mode % kRadial, centre = int(tap_count / 2);

    Wide sums[kProjections] = {};
    const int end = 2 * first_pair_of_species(species + 1);
    for (int slot = 2 * first_pair_of_species(species); slot < end; ++slot) {
        const Potential<double> psi(fields, ring, disc, couplings, plane, slot);
        const Complex* const h = state + (Index(plane) * kSlots + slot) * kModes;
        Wide big_h{};
        for (int shift = -centre; shift < tap_count - centre; ++shift) {
            const double tap = taps[shift + centre];
            if (tap == 0 || p + shift < 0 || p + shift >= kRadial) continue;
            big_h += tap * (widen(h[mode + shift]) + psi.coupling.response * psi(mode + shift));
        }
        const double averages[2] = {psi.ring[mode], psi.disc[mode]};
#pragma unroll
        for (int i = 0; i < kProjections; ++i) {
            const double average = kDiscProjections >> i & 1 ? averages[1] : averages[0];
            sums[i] += (weights[slot * kProjections + i] * average) * big_h;
        }
    }
#pragma unroll
    for (int i = 0; i < kProjections; ++i) out[(i * kSpecies + species) * points + point] = sums[i];
}
