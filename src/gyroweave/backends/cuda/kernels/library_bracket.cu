// What surrounds cuFFT's five transforms in the plain form of the bracket.
//
//   spectra  [∂x h, ∂y h, ∂x Ψ, ∂y Ψ][slab][n, wrapped][p ≥ 0]
//   points   [∂x h, ∂y h, ∂x Ψ, ∂y Ψ][slab][y][x]

#include "block.cuh"

constexpr int kZero = kRadial / 2;  // the index of p = 0
constexpr int kHalfX = kLengthX / 2 + 1;
constexpr Index kSpectrum = Index(kLengthY) * kHalfX;

extern "C" __global__ void __launch_bounds__(kThreads)
    pad_gradients(Complex* __restrict__ spectra, const Complex* __restrict__ state,
                  const Complex* __restrict__ fields, const Real* __restrict__ ring,
                  const Real* __restrict__ disc, const Coupling* __restrict__ couplings,
                  Index first_slab, Index slabs, Index batch) {
    const Index i = thread_in_grid();
    if (i >= batch * kSpectrum) return;
    const int p = int(i % kHalfX), row = int(i / kHalfX % kLengthY);
    const int n = row < kToroidal ? row : row - kLengthY;

    Complex h{}, psi{};
    if (i < slabs * kSpectrum && n > -kToroidal) {
        const int slab = int(first_slab + i / kSpectrum);
        const Potential<Real> potential(fields, ring, disc, couplings, slab / kSlots,
                                        slab % kSlots);
        const Real share = n == 0 ? 0.5 : 1;  // n = 0 is averaged with its mirror image
        if (n >= 0 && kZero + p < kRadial) {
            const int mode = n * kRadial + kZero + p;
            h += share * state[Index(slab) * kModes + mode];
            psi += share * potential(mode);
        }
        if (n <= 0 && p <= kZero) {
            const int mode = -n * kRadial + kZero - p;
            h += share * conjugate(state[Index(slab) * kModes + mode]);
            psi += share * conjugate(potential(mode));
        }
    }
    spectra[i] = Real(p) * times_i(h);
    spectra[i + batch * kSpectrum] = Real(n) * times_i(h);
    spectra[i + 2 * batch * kSpectrum] = Real(p) * times_i(psi);
    spectra[i + 3 * batch * kSpectrum] = Real(n) * times_i(psi);
}

// The bracket replaces ∂x h.
extern "C" __global__ void __launch_bounds__(kThreads) cross_product(Real* points, Index size) {
    const Index i = thread_in_grid();
    if (i >= size) return;
    points[i] = points[i] * points[i + 3 * size] - points[i + size] * points[i + 2 * size];
}

extern "C" __global__ void __launch_bounds__(kThreads)
    add_bracket(Complex* __restrict__ out, const Complex* __restrict__ spectra,
                const Real* __restrict__ coefficients, double weight, Index first_slab,
                Index slabs) {
    const Index i = thread_in_grid();
    if (i >= slabs * kModes) return;
    const int mode = int(i % kModes), n = mode / kRadial, p = mode % kRadial - kZero;
    const Complex* const spectrum = spectra + i / kModes * kSpectrum;
    const Complex value = p >= 0 ? spectrum[n * kHalfX + p]
                                 : conjugate(spectrum[(kLengthY - n) % kLengthY * kHalfX - p]);
    const Real scale = Real(weight / (double(kLengthX) * kLengthY));
    out[first_slab * kModes + i] += (scale * coefficients[mode]) * value;
}
