// The parts of R(s) and of τ(A − s𝒟) that lie between the matrix products. See resolvent.py.

#include "scope.cuh"

// For grids so small that a call of cuBLAS costs more than its work, and which CuPy could not put
// in a graph. `matrices` is [member][velocity][column], with blocks of kOrder on the diagonal.
extern "C" __global__ void __launch_bounds__(kThreads)
    multiply(Wide* __restrict__ out, const double* __restrict__ matrices,
             const Wide* __restrict__ x) {
    const Place at(kVelocities);
    if (at.outside) return;
    const double* const row = matrices + (Index(blockIdx.y) * kVelocities + at.row) * kOrder;
    const int first = at.row / kOrder * kOrder;
    Wide sum{};
#pragma unroll 8
    for (int i = 0; i < kOrder; ++i) sum += row[i] * x[work_offset(first + i, at.mode)];
    out[work_offset(at.row, at.mode)] = sum;
}

// out −= s τ𝒟 x.
extern "C" __global__ void __launch_bounds__(kThreads)
    diffuse(Wide* __restrict__ out, const Wide* __restrict__ x, const double* __restrict__ s,
            const double* __restrict__ diffusion) {
    const Place at(kVelocities);
    if (at.outside) return;
    const Index member = blockIdx.y, i = work_offset(at.row, at.mode);
    const double rate =
        s[member * kScopeModes + at.mode] * diffusion[member * kVelocities + at.row];
    out[i] = out[i] - rate * x[i];
}

struct Eigenvalue {
    double alpha, beta, complement;
};

// In place: (1 + sΓ)⁻¹, or with the complement −sΓ(1 + sΓ)⁻¹. The eigenvalue α + iβ with β > 0 is
// followed by its conjugate, and its thread takes both.
extern "C" __global__ void __launch_bounds__(kThreads)
    damp_eigenvectors(Wide* __restrict__ x, const double* __restrict__ s,
                      const Eigenvalue* __restrict__ eigenvalues) {
    const Place at(kVelocities);
    if (at.outside) return;
    const Eigenvalue value = eigenvalues[Index(blockIdx.y) * kVelocities + at.row];
    if (value.beta < 0) return;
    const double here = s[Index(blockIdx.y) * kScopeModes + at.mode];
    const double alpha = here * value.alpha, beta = here * value.beta;
    const double scale = 1 / ((1 + alpha) * (1 + alpha) + beta * beta);
    const double own =
        scale * (value.complement ? -(alpha * (1 + alpha) + beta * beta) : 1 + alpha);
    const Index i = work_offset(at.row, at.mode);
    const Wide first = x[i];
    if (value.beta == 0) {
        x[i] = own * first;
        return;
    }
    const Wide second = x[i + kScopeModes];
    x[i] = own * first - (scale * beta) * second;
    x[i + kScopeModes] = own * second + (scale * beta) * first;
}

extern "C" __global__ void __launch_bounds__(kThreads)
    accumulate(Wide* __restrict__ out, double factor, const Wide* __restrict__ x) {
    const Place at(kVelocities);
    if (!at.outside) out[work_offset(at.row, at.mode)] += factor * x[work_offset(at.row, at.mode)];
}
