// The restoring and field terms U Z Vᵀ of the factored step. See model/collisions/factored.py.
//
// Each column of U and V is a profile in speed times one of five shapes in pitch. Profiles are
// [member][amplitude][speed], and the first kRestoring amplitudes are those of restoring terms.

#include "scope.cuh"

constexpr int kShapes = 5, kFieldShapes = 3, kSums = kShapes + kFieldShapes;

struct Pitch {
    double xi, weight;
};

struct Shapes {
    double of[kShapes];

    INLINE Shapes(const Real* __restrict__ rings, const Real* __restrict__ discs, int plane,
                  int slot, int mode, double xi) {
        const Index i = (Index(plane) * kPairs + slot / 2) * kModes + kFirstMode + mode;
        const double ring = rings[i], disc = discs[i];
        of[0] = ring;
        of[1] = xi * ring;
        of[2] = (1 - xi * xi) * disc;
        of[3] = 1;
        of[4] = xi;
    }
};

INLINE Index profile_offset(int amplitude, int speed) {
    return (Index(blockIdx.y) * kRank + amplitude) * kSpeeds + speed;
}

INLINE Index sum_offset(int which, int speed, int mode) {
    return ((Index(blockIdx.y) * kSums + which) * kSpeeds + speed) * kScopeModes + mode;
}

// Sums over pitch: of x + H with each shape for the restoring terms, and then of x alone for the
// fields. `big_h` may be null.
extern "C" __global__ void __launch_bounds__(kThreads)
    sum_over_pitch(Wide* __restrict__ sums, const Wide* __restrict__ x,
                   const Wide* __restrict__ big_h, const Real* __restrict__ ring,
                   const Real* __restrict__ disc, const Pitch* __restrict__ pitches,
                   const int* __restrict__ planes) {
    const Place at(kSpeeds);
    if (at.outside) return;
    Wide sum[kSums] = {};
#pragma unroll 4
    for (int i = 0; i < kPitches; ++i) {
        const Shapes shapes(ring, disc, planes[blockIdx.y], slot_of(at.row, i), at.mode,
                            pitches[i].xi);
        const Index offset = work_offset(at.row * kPitches + i, at.mode);
        const Wide alone = pitches[i].weight * x[offset];
        const Wide both = kRestoring && big_h ? alone + pitches[i].weight * big_h[offset] : alone;
#pragma unroll
        for (int k = 0; k < kShapes; ++k) sum[k] += shapes.of[k] * both;
#pragma unroll
        for (int k = 0; k < kFieldShapes; ++k) sum[kShapes + k] += shapes.of[k] * alone;
    }
#pragma unroll
    for (int k = 0; k < kSums; ++k) sums[sum_offset(k, at.row, at.mode)] = sum[k];
}

extern "C" __global__ void __launch_bounds__(kThreads)
    sum_over_speed(Wide* __restrict__ moments, const Wide* __restrict__ sums,
                   const double* __restrict__ rows, const int* __restrict__ shape,
                   const int* __restrict__ planes) {
    const Place at(kRank);
    if (at.outside) return;
    const int which = shape[at.row] + (at.row < kRestoring ? 0 : kShapes);
    Wide sum{};
    for (int speed = 0; speed < kSpeeds; ++speed) {
        const double profile = rows[profile_offset(at.row, speed)];
        if (profile != 0) sum += profile * sums[sum_offset(which, speed, at.mode)];
    }
    moments[amplitude_offset(at.row, planes[blockIdx.y], at.mode)] = sum;
}

// ζ = Zη, where `closure` is [row][column][plane][mode].
extern "C" __global__ void __launch_bounds__(kThreads)
    close_moments(Wide* __restrict__ amplitudes, const Wide* __restrict__ moments,
                  const double* __restrict__ closure, const int* __restrict__ planes) {
    const Place at(kRank);
    if (at.outside) return;
    const int plane = planes[blockIdx.y];
    Wide sum{};
#pragma unroll 4
    for (int column = 0; column < kRank; ++column) {
        sum += closure[amplitude_offset(at.row * kRank + column, plane, at.mode)] *
               moments[amplitude_offset(column, plane, at.mode)];
    }
    amplitudes[amplitude_offset(at.row, plane, at.mode)] = sum;
}

// Calls `visit(pitch, value)` with Uζ at one speed, from the amplitudes `first` and up.
template <class Visit>
INLINE void expand(const Wide* __restrict__ amplitudes, int first,
                   const double* __restrict__ columns, const int* __restrict__ shape,
                   const Real* __restrict__ ring, const Real* __restrict__ disc,
                   const Pitch* __restrict__ pitches, int plane, const Place& at,
                   const Visit& visit) {
    Wide by_shape[kShapes] = {};
    for (int amplitude = first; amplitude < kRank; ++amplitude) {
        const double profile = columns[profile_offset(amplitude, at.row)];
        if (profile == 0) continue;
        const Wide term = profile * amplitudes[amplitude_offset(amplitude, plane, at.mode)];
#pragma unroll
        for (int k = 0; k < kShapes; ++k) by_shape[k] += shape[amplitude] == k ? term : Wide{};
    }
#pragma unroll 4
    for (int i = 0; i < kPitches; ++i) {
        const Shapes shapes(ring, disc, plane, slot_of(at.row, i), at.mode, pitches[i].xi);
        Wide value{};
#pragma unroll
        for (int k = 0; k < kShapes; ++k) value += shapes.of[k] * by_shape[k];
        visit(i, value);
    }
}

// x += Uζ.
extern "C" __global__ void __launch_bounds__(kThreads)
    add_amplitudes(Wide* __restrict__ x, const Wide* __restrict__ amplitudes,
                   const double* __restrict__ columns, const int* __restrict__ shape,
                   const Real* __restrict__ ring, const Real* __restrict__ disc,
                   const Pitch* __restrict__ pitches, const int* __restrict__ planes) {
    const Place at(kSpeeds);
    if (at.outside) return;
    expand(amplitudes, 0, columns, shape, ring, disc, pitches, planes[blockIdx.y], at,
           [&](int i, Wide value) { x[work_offset(at.row * kPitches + i, at.mode)] += value; });
}

// out += weight · 2 (δ − U_F ζ_F).
extern "C" __global__ void __launch_bounds__(kThreads)
    add_increment(Complex* __restrict__ out, double weight, const Wide* __restrict__ half_step,
                  const bool* __restrict__ active, const Wide* __restrict__ amplitudes,
                  const double* __restrict__ columns, const int* __restrict__ shape,
                  const Real* __restrict__ ring, const Real* __restrict__ disc,
                  const Pitch* __restrict__ pitches, const int* __restrict__ planes) {
    const Place at(kSpeeds);
    if (at.outside || !active[Index(blockIdx.y) * kScopeModes + at.mode]) return;
    const int plane = planes[blockIdx.y];
    expand(amplitudes, kRestoring, columns, shape, ring, disc, pitches, plane, at,
           [&](int i, Wide value) {
               const Wide delta = half_step[work_offset(at.row * kPitches + i, at.mode)];
               const Index offset = state_offset(plane, slot_of(at.row, i), at.mode);
               out[offset] = narrow(widen(out[offset]) + 2 * weight * (delta - value));
           });
}

// Turns VᵀRU into Z = (d − e VᵀRU)⁻¹ e in place, by Gauss–Jordan elimination with row pivoting.
// `gain` is e and `stiffness` is d, both shaped like amplitudes. A thread takes one point.
extern "C" __global__ void __launch_bounds__(kThreads)
    invert_closure(double* closure, const double* __restrict__ gain,
                   const double* __restrict__ stiffness, const bool* __restrict__ active,
                   const int* __restrict__ planes) {
    const Place at(1);
    if (at.outside) return;
    const Index point = amplitude_offset(0, planes[blockIdx.y], at.mode);
    const auto z = [&](int row, int column) -> double& {
        return closure[(Index(row) * kRank + column) * kPoints + point];
    };
    const auto exchange = [](double& a, double& b) {
        const double old = a;
        a = b;
        b = old;
    };
    const bool used = active[Index(blockIdx.y) * kScopeModes + at.mode];
    double right_side[kRank + 1];
    int pivots[kRank + 1];

    // Ampère's row is tiny at small k⊥, so rows are scaled to unit size.
    for (int row = 0; row < kRank; ++row) {
        const double e = gain[row * kPoints + point], d = stiffness[row * kPoints + point];
        double largest = 0;
        for (int column = 0; column < kRank; ++column) {
            z(row, column) = used ? (row == column) * d - e * z(row, column) : row == column;
            largest = fmax(largest, fabs(z(row, column)));
        }
        for (int column = 0; column < kRank; ++column) z(row, column) /= largest;
        right_side[row] = e / largest;
    }
#pragma unroll 1
    for (int k = 0; k < kRank; ++k) {
        int pivot = k;
        for (int row = k + 1; row < kRank; ++row) {
            if (fabs(z(row, k)) > fabs(z(pivot, k))) pivot = row;
        }
        pivots[k] = pivot;
        for (int column = 0; column < kRank; ++column) exchange(z(k, column), z(pivot, column));
        const double diagonal = z(k, k);
        z(k, k) = 1;
        for (int column = 0; column < kRank; ++column) z(k, column) /= diagonal;
#pragma unroll 1
        for (int row = 0; row < kRank; ++row) {
            if (row == k) continue;
            const double factor = z(row, k);
            z(row, k) = 0;
            for (int column = 0; column < kRank; ++column) z(row, column) -= factor * z(k, column);
        }
    }
#pragma unroll 1
    for (int row = 0; row < kRank; ++row) {
        for (int k = kRank - 1; k >= 0; --k) exchange(z(row, k), z(row, pivots[k]));
        for (int column = 0; column < kRank; ++column) z(row, column) *= right_side[column];
    }
}
