// Discrete Fourier transforms of up to a few dozen points, entirely in registers.

#include "numbers.cuh"

// Calls body(Constant<0>), ..., body(Constant<N − 1>), so that the index can be a template
// argument.
template <int Value>
struct Constant {
    static constexpr int value = Value;
};

template <int N, int I = 0, class Body>
INLINE void unrolled(const Body& body) {
    if constexpr (I < N) {
        body(Constant<I>{});
        unrolled<N, I + 1>(body);
    }
}

// Taylor's series of the cosine (first power 0) or the sine (1), for |x| ≤ π/4.
__device__ constexpr double taylor(double x, int first_power) {
    double sum = 1;
    for (int k = 20 + first_power; k > 1; k -= 2) sum = 1 - sum * x * x / (k * (k - 1));
    return first_power ? x * sum : sum;
}

// cos(2πk/n), at compile time.
__device__ constexpr double cosine(int k, int n) {
    constexpr double turn = 6.28318530717958647692;
    k = (k % n + n) % n;
    if (2 * k > n) k = n - k;
    if (4 * k > n) return -cosine(n - 2 * k, 2 * n);
    return 8 * k > n ? taylor(turn * (n - 4 * k) / (4 * n), 1) : taylor(turn * k / n, 0);
}

__device__ constexpr double sine(int k, int n) { return cosine(n - 4 * k, 4 * n); }

// a · exp(2πi K/N).
template <int K, int N>
INLINE Complex rotate(Complex a) {
    constexpr int k = (K % N + N) % N;
    if constexpr (k == 0) {
        return a;
    } else if constexpr (4 * k == N) {
        return times_i(a);
    } else if constexpr (2 * k == N) {
        return {-a.re, -a.im};
    } else if constexpr (4 * k == 3 * N) {
        return {a.im, -a.re};
    } else {
        constexpr Real c = Real(cosine(k, N)), s = Real(sine(k, N));
        return a * Complex{c, s};
    }
}

// v[k] ← Σ v[m] exp(Sign · 2πi km/N), for N made of 2, 3 and 5.
template <int Sign, int N>
INLINE void dft(Complex (&v)[N]) {
    if constexpr (N == 2) {
        const Complex first = v[0];
        v[0] = first + v[1];
        v[1] = first - v[1];
    } else if constexpr (N == 3) {
        constexpr Real s = Real(sine(Sign, 3));
        const Complex sum = v[1] + v[2], odd = times_i(v[1] - v[2]), even = v[0] - Real(0.5) * sum;
        v[0] += sum;
        v[1] = even + s * odd;
        v[2] = even - s * odd;
    } else if constexpr (N == 5) {
        constexpr Real c1 = Real(cosine(1, 5)), s1 = Real(sine(Sign, 5));
        constexpr Real c2 = Real(cosine(2, 5)), s2 = Real(sine(2 * Sign, 5));
        const Complex sum1 = v[1] + v[4], gap1 = times_i(v[1] - v[4]);
        const Complex sum2 = v[2] + v[3], gap2 = times_i(v[2] - v[3]);
        const Complex even1 = v[0] + c1 * sum1 + c2 * sum2, odd1 = s1 * gap1 + s2 * gap2;
        const Complex even2 = v[0] + c2 * sum1 + c1 * sum2, odd2 = s2 * gap1 - s1 * gap2;
        v[0] += sum1 + sum2;
        v[1] = even1 + odd1;
        v[2] = even2 + odd2;
        v[3] = even2 - odd2;
        v[4] = even1 - odd1;
    } else if constexpr (N > 1) {
        constexpr int P = N % 4 == 0 && N > 4 ? 4 : N % 2 == 0 ? 2 : N % 3 == 0 ? 3 : 5, Q = N / P;
        static_assert(P * Q == N, "lengths are made of 2, 3 and 5");
        Complex parts[P][Q];
#pragma unroll
        for (int r = 0; r < P; ++r) {
#pragma unroll
            for (int q = 0; q < Q; ++q) parts[r][q] = v[r + P * q];
            dft<Sign>(parts[r]);
        }
        unrolled<Q>([&](auto column_index) {
            constexpr int k = decltype(column_index)::value;
            Complex column[P];
            unrolled<P>([&](auto row_index) {
                constexpr int r = decltype(row_index)::value;
                column[r] = rotate<Sign * r * k, N>(parts[r][k]);
            });
            dft<Sign>(column);
#pragma unroll
            for (int r = 0; r < P; ++r) v[k + Q * r] = column[r];
        });
    }
}
