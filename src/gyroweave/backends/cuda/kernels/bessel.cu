// The tables of J₀(γ) and 2J₁(γ)/γ.
//
// CUDA's own j0 and j1 promise only 5·10⁻¹² beyond γ = 8, and Ampère's law needs them to cancel
// against the host's to rounding.

#include "numbers.cuh"

constexpr double kPi = 3.14159265358979323846;

struct Averages {
    double ring, disc;
};

// J₀ = ⟨cos(γ sin t)⟩ and 2J₁/γ = ⟨2cos²t cos(γ sin t)⟩ by the midpoint rule. With 16 points on a
// quarter turn its error is about J₆₂(γ), which is below 10⁻¹⁷ up to γ = 25.
INLINE Averages by_quadrature(double gamma) {
    constexpr int points = 16;
    double ring = 0, disc = 0;  // their distances from 1, which keep their accuracy at small γ
    for (int i = 0; i < points; ++i) {
        const double height = sin(kPi / 2 * (i + 0.5) / points);
        const double half = sin(gamma * height / 2);
        ring += 2 * half * half;
        disc += 4 * half * half * (1 - height * height);
    }
    return {1 - ring / points, 1 - disc / points};
}

// Hankel's expansion (DLMF 10.17.3): J is the real part of this sum times a plain wave.
INLINE Wide hankel_sum(int order, double gamma) {
    const double step = 1 / (8 * gamma);
    Wide sum{1, 0}, term{1, 0};
#pragma unroll
    for (int k = 1; k <= 20; ++k) {
        term = times_i((4.0 * order * order - (2 * k - 1) * (2 * k - 1)) / k * step * term);
        sum += term;
    }
    return sum;
}

INLINE Averages by_expansion(double gamma) {
    const double c = cos(gamma), s = sin(gamma);
    const Wide wave = 1 / sqrt(kPi * gamma) * Wide{c + s, s - c};  // √(2/πγ) exp(i(γ − π/4))
    return {(wave * hankel_sum(0, gamma)).re, 2 / gamma * (wave * hankel_sum(1, gamma)).im};
}

// γ = radius[pair] · wavenumber[plane][mode].
extern "C" __global__ void __launch_bounds__(kThreads)
    bessel(Real* __restrict__ ring, Real* __restrict__ disc, const double* __restrict__ radius,
           const double* __restrict__ wavenumber, Index pairs, Index modes, Index size) {
    const Index i = thread_in_grid();
    if (i >= size) return;
    const Index slab = i / modes;
    const double gamma = fabs(radius[slab % pairs] * wavenumber[slab / pairs * modes + i % modes]);
    const Averages averages = gamma <= 25 ? by_quadrature(gamma) : by_expansion(gamma);
    ring[i] = Real(averages.ring);
    disc[i] = Real(averages.disc);
}
