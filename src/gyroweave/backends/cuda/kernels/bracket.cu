// The Poisson bracket of a batch of slabs, as three kernels.
//
// The two derivatives of a real field f travel as one complex field, z = ∂x f + i ∂y f, whose
// spectrum is (ip − n) f. Its row −n, in x, is the conjugate of the transform of (ip + n) f(p, n).
//
//   gradients  [slab][h, Ψ][n][+, −][x]    z along x, for the harmonics ±n
//   products   [slab][n][x]                the bracket along x

#include "block.cuh"
#include "transform.cuh"

constexpr int kZero = kRadial / 2;  // the index of p = 0
using AlongX = Transform<kXFirst, kXSecond, kXLast, kZero, kRadial - kZero, 1>;
using AlongY = Transform<kYFirst, kYSecond, kYLast, kToroidal - 1, kToroidal, kColumns>;

constexpr int kTiles = (AlongX::kLength + kColumns - 1) / kColumns;
constexpr int kRowPitch = kTiles * kColumns;

// Blocks are (thread of a transform, row).
extern "C" __global__ void __launch_bounds__(kXThreads* kRows)
    x_inverse(Complex* __restrict__ gradients, const Complex* __restrict__ state,
              const Complex* __restrict__ fields, const Real* __restrict__ ring,
              const Real* __restrict__ disc, const Coupling* __restrict__ couplings,
              const Complex* __restrict__ twiddles, Index first_slab, Index rows) {
    __shared__ Complex shared[kRows][AlongX::kCells];
    const AlongX transform{shared[threadIdx.y], twiddles, int(threadIdx.x)};
    const Index wanted = Index(blockIdx.x) * kRows + threadIdx.y;
    const int row = int(wanted < rows ? wanted : rows - 1);  // all must reach the barriers
    const bool mirrored = row % 2, of_potential = row / (2 * kToroidal) % 2;
    const int n = row / 2 % kToroidal, slab = int(first_slab) + row / (4 * kToroidal);

    const Complex* const h = state + Index(slab) * kModes;
    const Potential<Real> psi(fields, ring, disc, couplings, slab / kSlots, slab % kSlots);
    const int centre = n * kRadial + kZero;
    const Real minus_n = Real(mirrored ? n : -n);

    // The branch on the field is outside the loop over p, so that all loads are in flight together.
    Complex spectrum[AlongX::kInputs] = {}, points[kXLast];
    if (of_potential) {
        transform.for_spectrum(
            [&](int m, int p) { spectrum[m] = Complex{minus_n, Real(p)} * psi(centre + p); });
    } else {
        transform.for_spectrum(
            [&](int m, int p) { spectrum[m] = Complex{minus_n, Real(p)} * h[centre + p]; });
    }
    transform.inverse(points, spectrum);

    if (wanted >= rows || transform.thread >= AlongX::kHolders || (mirrored && n == 0)) return;
    // Keeping the real part of n = 0 averages that row with its mirror image, as the model
    // requires.
    const Real sign = n == 0 ? 0 : mirrored ? -1 : 1;
    Complex* const out = gradients + Index(row) * kRowPitch + transform.thread;
#pragma unroll
    for (int m = 0; m < kXLast; ++m)
        out[m * AlongX::kHolders] = {points[m].re, sign * points[m].im};
}

// Blocks are (column, thread of a transform), and the grid is (tile of columns, slab).
extern "C" __global__ void __launch_bounds__(kColumns* kYThreads)
    y_product(Complex* __restrict__ products, const Complex* __restrict__ gradients,
              const Complex* __restrict__ twiddles) {
    __shared__ Complex shared[AlongY::kCells][kColumns];
    const AlongY transform{&shared[0][threadIdx.x], twiddles, int(threadIdx.y)};
    const int x = blockIdx.x * kColumns + threadIdx.x;  // columns past the end hold zeros
    const Index slab = blockIdx.y;
    const Complex* const of_h = gradients + slab * 4 * kToroidal * kRowPitch + x;
    const Complex* const of_psi = of_h + 2 * kToroidal * kRowPitch;
    const auto place = [](int n) { return (n < 0 ? 1 - 2 * n : 2 * n) * kRowPitch; };

    Complex h_spectrum[AlongY::kInputs] = {}, psi_spectrum[AlongY::kInputs] = {};
    Complex h[kYLast] = {}, psi[kYLast] = {};
    transform.for_spectrum([&](int m, int n) { h_spectrum[m] = of_h[place(n)]; });
    transform.for_spectrum([&](int, int n) { prefetch(of_psi + place(n)); });
    transform.inverse(h, h_spectrum);
    transform.for_spectrum([&](int m, int n) { psi_spectrum[m] = of_psi[place(n)]; });
    __syncthreads();
    transform.inverse(psi, psi_spectrum);
#pragma unroll
    for (int m = 0; m < kYLast; ++m) h[m] = {h[m].re * psi[m].im - h[m].im * psi[m].re, 0};

    Complex spectrum[AlongY::kInputs];
    transform.forward(spectrum, h);
    Complex* const out = products + slab * kToroidal * kRowPitch + x;
    transform.for_spectrum<0>([&](int m, int n) { out[n * kRowPitch] = spectrum[m]; });
}

// out += weight · coefficient · bracket. Blocks are (thread of a transform, row).
extern "C" __global__ void __launch_bounds__(kXThreads* kRows)
    x_forward(Complex* __restrict__ out, const Complex* __restrict__ products,
              const Real* __restrict__ coefficients, const Complex* __restrict__ twiddles,
              double weight, Index first_slab, Index rows) {
    __shared__ Complex shared[kRows][AlongX::kCells];
    const AlongX transform{shared[threadIdx.y], twiddles, int(threadIdx.x)};
    const Index wanted = Index(blockIdx.x) * kRows + threadIdx.y;
    const int row = int(wanted < rows ? wanted : rows - 1);
    Complex* const target = out + first_slab * kModes + Index(row) * kRadial + kZero;
    const Real* const coefficient = coefficients + row % kToroidal * kRadial + kZero;

    Complex points[kXLast], spectrum[AlongX::kInputs];
    if (transform.thread < AlongX::kHolders) {
        const Complex* const in = products + Index(row) * kRowPitch + transform.thread;
#pragma unroll
        for (int m = 0; m < kXLast; ++m) points[m] = in[m * AlongX::kHolders];
    }
    transform.for_spectrum([&](int, int p) { prefetch(target + p); });
    transform.forward(spectrum, points);

    if (wanted >= rows) return;
    const Real scale = Real(weight / (double(AlongX::kLength) * AlongY::kLength));
    transform.for_spectrum(
        [&](int m, int p) { spectrum[m] = target[p] + (scale * coefficient[p]) * spectrum[m]; });
    transform.for_spectrum([&](int m, int p) { target[p] = spectrum[m]; });
}
