// Collision steps that are one product with H: by speed, or with a stored matrix for each point.

#include "scope.cuh"

// H of a batch, as a work array.
extern "C" __global__ void __launch_bounds__(kThreads)
    non_adiabatic(Wide* __restrict__ big_h, const Complex* __restrict__ state,
                  const Wide* __restrict__ fields, const Real* __restrict__ ring,
                  const Real* __restrict__ disc, const CouplingOf<double>* __restrict__ couplings,
                  const int* __restrict__ planes) {
    const Place at(kVelocities);
    if (at.outside) return;
    const int plane = planes[blockIdx.y], slot = slot_of(at.row / kPitches, at.row % kPitches);
    const Potential<double> psi(fields, ring, disc, couplings, plane, slot);
    big_h[work_offset(at.row, at.mode)] = widen(state[state_offset(plane, slot, at.mode)]) +
                                          psi.coupling.response * psi(kFirstMode + at.mode);
}

// out += weight · matrix · H, where `matrices` is [member][mode][column][row].
extern "C" __global__ void __launch_bounds__(kThreads)
    dense_step(Complex* __restrict__ out, double weight, const Wide* __restrict__ big_h,
               const double* __restrict__ matrices, const int* __restrict__ planes) {
    const int row = int(thread_in_grid() % kVelocities), mode = int(thread_in_grid() / kVelocities);
    if (mode >= kScopeModes) return;
    const double* const matrix =
        matrices + (Index(blockIdx.y) * kScopeModes + mode) * kVelocities * kVelocities + row;
    Wide sum{};
#pragma unroll 8
    for (int column = 0; column < kVelocities; ++column) {
        sum += matrix[Index(column) * kVelocities] * big_h[work_offset(column, mode)];
    }
    const Index offset =
        state_offset(planes[blockIdx.y], slot_of(row / kPitches, row % kPitches), mode);
    out[offset] = narrow(widen(out[offset]) + weight * sum);
}

// The whole step in one pass over the state, when speeds are uncoupled and there are no amplitudes.
// A thread takes the real or the imaginary parts of one speed. `matrices` is [member][speed][row]
// [column], and the grid's third axis is the speed. `out` may be `state`.
extern "C" __global__ void __launch_bounds__(kThreads)
    step_by_speed(Complex* out, double weight, const Complex* state,
                  const Wide* __restrict__ fields, const Real* __restrict__ ring,
                  const Real* __restrict__ disc, const CouplingOf<double>* __restrict__ couplings,
                  const double* __restrict__ matrices, const bool* __restrict__ active,
                  const int* __restrict__ planes) {
    constexpr int size = kPitches <= kMostPitchesInRegisters ? kPitches : 1;  // else it is not used
    __shared__ Wide matrix[size * size / 2 + 1];  // in twos, for wide loads
    const int plane = planes[blockIdx.y], speed = blockIdx.z;
    const double* const source = matrices + (Index(blockIdx.y) * kSpeeds + speed) * size * size;
    for (int i = threadIdx.x; i < size * size / 2; i += blockDim.x) {
        matrix[i] = {source[2 * i], source[2 * i + 1]};
    }
    __syncthreads();
    const int mode = int(thread_in_grid() / 2), part = threadIdx.x % 2;
    if (mode >= kScopeModes || !active[Index(blockIdx.y) * kScopeModes + mode]) return;

    double big_h[size];
#pragma unroll
    for (int pitch = 0; pitch < size; ++pitch) {
        const int slot = slot_of(speed, pitch);
        const Potential<double> psi(fields, ring, disc, couplings, plane, slot);
        const Wide potential = psi(kFirstMode + mode);
        const Real h = reinterpret_cast<const Real*>(state + state_offset(plane, slot, mode))[part];
        big_h[pitch] = h + psi.coupling.response * (part ? potential.im : potential.re);
    }
#pragma unroll 4
    for (int row = 0; row < size; ++row) {
        Real& target =
            reinterpret_cast<Real*>(out + state_offset(plane, slot_of(speed, row), mode))[part];
        const double before = target;
        double sum = 0;
#pragma unroll
        for (int i = 0; i < size / 2; ++i) {
            const Wide entries = matrix[row * (size / 2) + i];
            sum += entries.re * big_h[2 * i];
            sum += entries.im * big_h[2 * i + 1];
        }
        target = Real(before + weight * sum);
    }
}
