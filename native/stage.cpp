#include "stage.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace gyroweave::inline GYROWEAVE_ISA {

namespace {

// A window of planes moves along θ over a few modes at a time, and stays in the first-level cache.
constexpr Index kWindow = 8, kChunk = 32 / kWideLanes;

// The two quantities that the stencils act on.
struct Streamed {
    Cell big_h, upwinded;
};

template <int NField, int HalfWidth>
class Sweep {
  public:
    Sweep(const Block& block, const Stencil& stencil, const ModeCoefficients* mode_table,
          const StageArguments& stage, Index group)
        : block_(block), stencil_(stencil), mode_table_(mode_table), stage_(stage), group_(group) {}

    // Harmonics that share their factor on streaming, as all usually do, go together.
    void run(Index first_plane, Index end_plane) {
        const Index harmonics = block_.n_toroidal;
        const Real* factors = stencil_.stream_factor + block_.species_of_group[group_] * harmonics;
        for (Index n = 0, end = 0; n < harmonics; n = end) {
            while (++end < harmonics && factors[end] == factors[n]) continue;
            unrolled<HalfWidth + 1>([&](int distance) {
                derivative_[distance] = factors[n] * stencil_.derivative[distance];
                filter_[distance] = std::abs(factors[n]) * stencil_.filter[distance];
            });
            run_modes(first_plane, end_plane, n * block_.n_radial, end * block_.n_radial);
        }
    }

  private:
    void run_modes(Index first_plane, Index end_plane, Index first_mode, Index end_mode) {
        for (Index first = first_mode; first < end_mode; first += kChunk) {
            const Index count = std::min(kChunk, end_mode - first);
            for (Index j = first_plane - HalfWidth; j < end_plane + HalfWidth; ++j) {
                if (stencil_.neighbours[j + HalfWidth].turns == 0) {
                    enter_window<false>(j, first, count);
                } else {
                    enter_window<true>(j, first, count);
                }
                if (j >= first_plane + HalfWidth) update(j - HalfWidth, first, count);
            }
        }
    }

    Streamed* window(Index plane) { return window_[(plane + kWindow) % kWindow]; }

    template <bool Linked>
    [[gnu::flatten, gnu::noinline]] void enter_window(Index j, Index first, Index count) {
        const auto [plane, turns] = stencil_.neighbours[j + HalfWidth];
        const GroupCoefficients& c = block_.coefficients(plane, group_);
        const Potential<NField> potential(block_, stage_.fields, plane, group_);
        const Cell* const h = stage_.state + block_.offset(plane, group_);
        const Scalar* const correction =
            block_.field_row(stage_.fields, NField + block_.species_of_group[group_], plane);
        const Index link = (turns + 1) * block_.modes() + first;
        Streamed* const streamed = window(j);
        const bool more = first + 2 * kChunk <= block_.modes();

        if (!Linked && more) {
            potential.prefetch_fields(first + kChunk, kChunk);
            prefetch(correction + first + kChunk, kChunk);
        }

        for (Index i = 0; i < count; ++i) {
            const Index mode = Linked ? stencil_.link_mode[link + i] : first + i;
            if (!Linked && more) {
                prefetch(h + mode + kChunk, 1);
                potential.prefetch_modes(mode + kChunk, 1);
            }
            Cell g = h[mode];
            if constexpr (NField > 1) {
                const Complex odd = potential.odd(mode);
                g.sign[kPlus] += c.response * odd;
                g.sign[kMinus] -= c.response * odd;
            }
            const Complex even = c.response * potential.even(mode);
            const Complex removed = (c.correction_weight * potential.ring(mode)) * correction[mode];
            unrolled<2>([&](int sign) {
                Complex big_h = g.sign[sign] + even;
                Complex upwinded = c.upwind_speed * g.sign[sign] - removed;
                if constexpr (Linked) {
                    big_h = stencil_.link_phase[link + i] * big_h;
                    upwinded = stencil_.link_phase[link + i] * upwinded;
                }
                streamed[i].big_h.sign[sign] = big_h;
                streamed[i].upwinded.sign[sign] = upwinded;
            });
        }
    }

    [[gnu::flatten, gnu::noinline]] void update(Index plane, Index first, Index count) {
        const GroupCoefficients& c = block_.coefficients(plane, group_);
        const Potential<NField> potential(block_, stage_.fields, plane, group_);
        const Index offset = block_.offset(plane, group_);
        const Cell* const h = stage_.state + offset;
        Cell* const out = stage_.out + offset;
        const std::span<const Term> terms = stage_.terms;
        const Real weight = stage_.weight;
        const bool more = first + 2 * kChunk <= block_.modes();

        const Streamed *ahead[HalfWidth + 1], *behind[HalfWidth + 1];
        Vec streaming[HalfWidth + 1], upwind[HalfWidth + 1];
        unrolled<HalfWidth + 1>([&](int distance) {
            ahead[distance] = window(plane + distance);
            behind[distance] = window(plane - distance);
            streaming[distance] = c.streaming * derivative_[distance];
            upwind[distance] = c.upwind * filter_[distance];
        });

        for (Index i = 0; i < count; ++i) {
            const Index mode = first + i;
            if (more) prefetch(out + mode + kChunk, 1);
            const ModeCoefficients& k = mode_table_[mode];
            const Cell psi = potential.at(mode);
            const Vec damping =
                k.filter_radial * c.damping_radial + k.filter_binormal * c.damping_binormal;
            unrolled<2>([&](int sign) {
                const Vec drift =
                    k.k_radial * c.drift_radial[sign] + k.k_theta * c.drift_binormal[sign];
                const Vec drive = k.k_theta * c.drive[sign];
                Complex loss =
                    damping * h[mode].sign[sign] +
                    times_i(drift * ahead[0][i].big_h.sign[sign] + drive * psi.sign[sign]);
                Complex filtered = upwind[0] * ahead[0][i].upwinded.sign[sign];
                unrolled<HalfWidth>([&](int step) {
                    const Streamed &a = ahead[step + 1][i], &b = behind[step + 1][i];
                    const Complex flow =
                        streaming[step + 1] * (a.big_h.sign[sign] - b.big_h.sign[sign]);
                    loss = sign == kPlus ? loss + flow : loss - flow;
                    filtered += upwind[step + 1] * (a.upwinded.sign[sign] + b.upwinded.sign[sign]);
                });
                out[mode].sign[sign] =
                    combine(terms, offset + mode, sign) - weight * (loss + filtered);
            });
        }
    }

    const Block& block_;
    const Stencil& stencil_;
    const ModeCoefficients* mode_table_;
    const StageArguments& stage_;
    const Index group_;
    Real derivative_[HalfWidth + 1], filter_[HalfWidth + 1];
    Streamed window_[kWindow][kChunk + 1];  // padded, so that planes fall into different sets
};

double now() {
    const std::chrono::duration<double> time = std::chrono::steady_clock::now().time_since_epoch();
    return time.count();
}

}  // namespace

Stage::Stage(const Block& block, ThreadPool& pool, const Stencil& stencil,
             const ModeCoefficients* mode_table, const Shear& shear, bool nonlinear)
    : block_(block),
      pool_(pool),
      stencil_(stencil),
      mode_table_(mode_table),
      seconds_(pool.size()) {
    for (int thread = 0; thread < pool.size(); ++thread) {
        if (nonlinear) brackets_.emplace_back(block, mode_table);
        if (!shear.taps.empty()) advections_.emplace_back(block, shear);
    }
}

void Stage::copy_terms(const StageArguments& stage, Index plane, Index group) const {
    const Index offset = block_.offset(plane, group);
    for (Index at = offset; at < offset + block_.modes(); ++at) {
        unrolled<2>([&](int sign) { stage.out[at].sign[sign] = combine(stage.terms, at, sign); });
    }
}

// out = Σ terms + weight · (bracket + advection), while the plane is in cache.
void Stage::couple_modes(const StageArguments& stage, Index plane, Index group, int thread) {
    if (brackets_.empty() || stage.weight == 0) {
        copy_terms(stage, plane, group);
    } else {
        brackets_[thread].apply(stage, plane, group);
    }
    if (advections_.empty()) return;
    dispatch<1, 2, 3>(block_.n_field, [&](auto n_field) {
        advections_[thread].add<n_field()>(stage, plane, group);
    });
}

double Stage::run(const StageArguments& stage, Pass pass) {
    // θ is cut only to give every thread several tasks, since each cut repeats a halo's work.
    const Index wanted = pool_.size() == 1 ? 1 : divide_up(4 * pool_.size(), block_.groups);
    const Index segments = std::min(wanted, block_.planes);
    const Term so_far[] = {{1, stage.out}};
    StageArguments linear = stage;
    const bool sweep_only = brackets_.empty() && advections_.empty() && stage.weight != 0;
    if (!sweep_only) linear.terms = so_far;
    std::ranges::fill(seconds_, Seconds{});

    pool_.parallel_for(block_.groups * segments, [&](Index task, int thread) {
        const Index segment = task / block_.groups, group = task % block_.groups;
        const Index first = block_.planes * segment / segments;
        const Index end = block_.planes * (segment + 1) / segments;
        const auto sweep = [&] {
            if (pass == Pass::kBracket || stage.weight == 0) return;
            dispatch<1, 2, 3>(block_.n_field, [&](auto n_field) {
                dispatch<3, 2, 1>(stencil_.half_width, [&](auto half_width) {
                    using Kernel = Sweep<decltype(n_field)::value, half_width()>;
                    Kernel(block_, stencil_, mode_table_, linear, group).run(first, end);
                });
            });
        };
        if (sweep_only) return sweep();
        const double start = now();
        for (Index plane = first; plane < end && pass != Pass::kSweep; ++plane)
            couple_modes(stage, plane, group, thread);
        const double middle = now();
        sweep();
        seconds_[thread].bracket += middle - start;
        seconds_[thread].sweep += now() - middle;
    });

    double bracket = 0, total = 0;
    for (const Seconds& seconds : seconds_) {
        bracket += seconds.bracket;
        total += seconds.bracket + seconds.sweep;
    }
    return total > 0 && !brackets_.empty() ? bracket / total : 0;
}

}  // namespace gyroweave::inline GYROWEAVE_ISA
