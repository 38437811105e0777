#include "collisions.hpp"

#include <algorithm>
#include <array>

namespace gyroweave::inline GYROWEAVE_ISA {

namespace {

constexpr Index kTilesPerTask = 16;

// A nonzero entry of U or V, for one species and speed.
struct Entry {
    Index amplitude, shape;
    Real value;
};

using ByShape = std::array<Complex, kShapes>;

}  // namespace

struct Collisions::Plane {
    std::vector<Resolvent> resolvents;
    Index rank, n_restoring;
    std::vector<std::vector<Entry>> columns, rows;  // [species, energy]
    std::vector<Vec> s, twice_if_active;            // [tile]
    std::vector<Vec> closure;                       // [tile][amplitude][amplitude]
};

class Collisions::Tile {
  public:
    explicit Tile(const Collisions& owner)
        : owner_(owner),
          block_(owner.block_),
          size_(owner.n_energy_ * owner.n_xi_),
          half_(owner.n_xi_ / 2),
          groups_(block_.groups / block_.n_species),
          big_h_(size_ + 1),
          solution_(size_ + 1),
          sources_(block_.n_species * size_),
          scratch_(Resolvent::kScratchVectors * size_),
          ring_(block_.groups * kLanes),
          disc_(ring_.size()),
          moments_(max_rank(block_)),
          amplitudes_(moments_.size()) {}

    template <int NField>
    void advance(Cell* state, const Scalar* fields, Index plane, Index tile) {
        const Plane& data = *owner_.planes_[plane];
        const Vec s = data.s[tile];
        const auto store = [&](Index species) {
            add_solution(state, plane, species, tile * kLanes, data.twice_if_active[tile]);
        };
        std::fill_n(moments_.begin(), data.rank, Complex{});
        for (Index a = 0; a < block_.n_species; ++a) {
            const Resolvent& resolvent = data.resolvents[a];
            load_big_h<NField>(state, fields, plane, a, tile * kLanes);
            if (data.rank == 0 && !resolvent.depends_on_s()) {  // δ = (R⁰ − 1) H
                resolvent.resolve(solution_.data(), big_h_.data(), s, scratch_.data());
                for (Index i = 0; i < size_; ++i) solution_[i] -= big_h_[i];
            } else {
                resolvent.scatter(source(a), big_h_.data(), s);
                resolvent.resolve(solution_.data(), source(a), s, scratch_.data());
            }
            if (data.rank == 0) {
                store(a);
                continue;
            }
            load_bessel(plane, a, tile * kLanes);
            add_moments(data, a);
        }
        if (data.rank == 0) return;

        const Vec* closure = data.closure.data() + tile * data.rank * data.rank;
        for (Index i = 0; i < data.rank; ++i) {
            Complex sum{};
            for (Index j = 0; j < data.rank; ++j) sum += *closure++ * moments_[j];
            amplitudes_[i] = sum;
        }
        for (Index a = 0; a < block_.n_species; ++a) {
            add_columns(source(a), data, a, 0, +1);
            data.resolvents[a].resolve(solution_.data(), source(a), s, scratch_.data());
            add_columns(solution_.data(), data, a, data.n_restoring, -1);
            store(a);
        }
    }

  private:
    Complex* source(Index species) { return sources_.data() + species * size_; }

    // Lanes beyond a species' last pair use the spare last row, which stays zero.
    const Index* rows_of(Index group, int sign) const {
        return owner_.row_of_lane_.data() + (2 * group + sign) * kLanes;
    }

    template <int NField>
    [[gnu::flatten]] void load_big_h(const Cell* state, const Scalar* fields, Index plane,
                                     Index species, Index first) {
        const Index last = block_.modes() - 1;
        const bool more = first + 2 * kLanes <= block_.group_stride;
        for (Index g = 0; g < groups_; ++g) {
            const Index group = species * groups_ + g;
            const Potential<NField> potential(block_, fields, plane, group);
            const Cell* const h = state + block_.offset(plane, group);
            if (more) {
                prefetch(h + first + kLanes, kLanes);
                potential.prefetch_modes(first + kLanes, kLanes);
            }
            unrolled<2>([&](int sign) {
                Vec re[kLanes], im[kLanes];
                unrolled<kLanes>([&](int lane) {
                    // Modes beyond the last repeat it, and are dropped as inactive.
                    const Index mode = std::min(first + lane, last);
                    const Complex value = potential.non_adiabatic(h[mode], mode).sign[sign];
                    re[lane] = value.re, im[lane] = value.im;
                });
                transpose(re);
                transpose(im);
                const Index* const rows = rows_of(g, sign);
                unrolled<kLanes>([&](int lane) { big_h_[rows[lane]] = {re[lane], im[lane]}; });
            });
        }
    }

    [[gnu::flatten]] void add_solution(Cell* state, Index plane, Index species, Index first,
                                       Vec factor) {
        for (Index g = 0; g < groups_; ++g) {
            Cell* const h = state + block_.offset(plane, species * groups_ + g) + first;
            unrolled<2>([&](int sign) {
                Vec re[kLanes], im[kLanes];
                const Index* const rows = rows_of(g, sign);
                unrolled<kLanes>([&](int lane) {
                    const Complex value = factor * solution_[rows[lane]];
                    re[lane] = value.re, im[lane] = value.im;
                });
                transpose(re);
                transpose(im);
                unrolled<kLanes>(
                    [&](int lane) { h[lane].sign[sign] += Complex{re[lane], im[lane]}; });
            });
        }
    }

    [[gnu::flatten]] void load_bessel(Index plane, Index species, Index first) {
        const auto load = [](Vec* out, const Vec* table) {
            Vec square[kLanes];
            std::copy_n(table, kLanes, square);
            transpose(square);
            std::copy_n(square, kLanes, out);
        };
        for (Index group = species * groups_; group < (species + 1) * groups_; ++group) {
            load(&ring_[group * kLanes], block_.ring + block_.offset(plane, group) + first);
            load(&disc_[group * kLanes], block_.disc + block_.offset(plane, group) + first);
        }
    }

    ByShape sum_over_pitch(const Complex* vector, Index species, Index energy) const {
        const Complex* const positive = vector + (2 * energy + 1) * half_;
        const Index pair = species * groups_ * kLanes + energy * half_;
        ByShape sums{};
        for (Index l = 0; l < half_; ++l) {
            const Real xi = owner_.pitch_[l], weight = owner_.pitch_weight_[l];
            const Complex even = weight * (positive[l] + positive[-1 - l]);
            const Complex odd = weight * xi * (positive[l] - positive[-1 - l]);
            sums[kRing] += ring_[pair + l] * even;
            sums[kParallelRing] += ring_[pair + l] * odd;
            sums[kPerpendicularDisc] += ((1 - xi * xi) * disc_[pair + l]) * even;
            sums[kIsotropic] += even;
            sums[kParallel] += odd;
        }
        return sums;
    }

    // η += Vᵀ R b, and for the restoring terms also Vᵀ H.
    void add_moments(const Plane& data, Index species) {
        for (Index k = 0; k < owner_.n_energy_; ++k) {
            const ByShape of_solution = sum_over_pitch(solution_.data(), species, k);
            const ByShape of_big_h =
                data.n_restoring > 0 ? sum_over_pitch(big_h_.data(), species, k) : ByShape{};
            for (const auto& [amplitude, shape, value] :
                 data.rows[species * owner_.n_energy_ + k]) {
                Complex sum = of_solution[shape];
                if (amplitude < data.n_restoring) sum += of_big_h[shape];
                moments_[amplitude] += value * sum;
            }
        }
    }

    // vector += factor · U ζ, over the amplitudes from `first_amplitude` on.
    void add_columns(Complex* vector, const Plane& data, Index species, Index first_amplitude,
                     Real factor) const {
        for (Index k = 0; first_amplitude < data.rank && k < owner_.n_energy_; ++k) {
            ByShape c{};
            for (const auto& [amplitude, shape, value] :
                 data.columns[species * owner_.n_energy_ + k]) {
                if (amplitude >= first_amplitude)
                    c[shape] += (factor * value) * amplitudes_[amplitude];
            }
            Complex* const positive = vector + (2 * k + 1) * half_;
            const Index pair = species * groups_ * kLanes + k * half_;
            for (Index l = 0; l < half_; ++l) {
                const Real xi = owner_.pitch_[l];
                const Complex even = c[kIsotropic] + ring_[pair + l] * c[kRing] +
                                     ((1 - xi * xi) * disc_[pair + l]) * c[kPerpendicularDisc];
                const Complex odd = xi * (c[kParallel] + ring_[pair + l] * c[kParallelRing]);
                positive[l] += even + odd;
                positive[-1 - l] += even - odd;
            }
        }
    }

    const Collisions& owner_;
    const Block& block_;
    const Index size_, half_, groups_;  // of one species
    std::vector<Complex> big_h_, solution_, sources_, scratch_;
    std::vector<Vec> ring_, disc_;  // [species][pair]
    std::vector<Complex> moments_, amplitudes_;
};

Collisions::Collisions(const Block& block, ThreadPool& pool, Index n_energy,
                       std::span<const Real> pitch, std::span<const Real> pitch_weight)
    : block_(block),
      pool_(pool),
      n_energy_(n_energy),
      n_xi_(std::ssize(pitch)),
      pitch_(pitch.begin() + n_xi_ / 2, pitch.end()),
      pitch_weight_(pitch_weight.begin() + n_xi_ / 2, pitch_weight.end()),
      planes_(block.planes) {
    const Index half = n_xi_ / 2, pairs = n_energy * half;
    for (Index first = 0; first < pairs; first += kLanes) {
        for (const int sign : {kPlus, kMinus}) {
            for (Index pair = first; pair < first + kLanes; ++pair) {
                const Index positive = (2 * (pair / half) + 1) * half, l = pair % half;
                const Index row = sign == kPlus ? positive + l : positive - 1 - l;
                row_of_lane_.push_back(pair < pairs ? row : 2 * pairs);
            }
        }
    }
    for (int thread = 0; thread < pool.size(); ++thread)
        tiles_.push_back(std::make_unique<Tile>(*this));
}

Collisions::~Collisions() = default;

void Collisions::set_plane(Index plane, std::vector<Resolvent> resolvents,
                           const LowRankData& data) {
    auto made = std::make_unique<Plane>();
    made->resolvents = std::move(resolvents);
    made->rank = data.rank;
    made->n_restoring = data.n_restoring;

    const Index speeds = block_.n_species * n_energy_;
    const auto nonzero_entries = [&](const Real* profiles) {
        std::vector<std::vector<Entry>> entries(speeds);
        for (Index at = 0; at < data.rank * speeds; ++at) {
            if (profiles[at] == 0) continue;
            entries[at % speeds].push_back({at / speeds, data.shape[at / speeds], profiles[at]});
        }
        return entries;
    };
    made->columns = nonzero_entries(data.column);
    made->rows = nonzero_entries(data.row);

    const Index tiles = divide_up(block_.modes(), kLanes), square = data.rank * data.rank;
    made->s.resize(tiles);
    made->twice_if_active.resize(tiles);
    made->closure.resize(tiles * square);
    for (Index mode = 0; mode < block_.modes(); ++mode) {
        const Index tile = mode / kLanes, lane = mode % kLanes;
        made->s[tile][lane] = data.s[mode];
        made->twice_if_active[tile][lane] = data.active[mode] ? 2 : 0;
        for (Index at = 0; at < square; ++at) {
            made->closure[tile * square + at][lane] = data.closure[mode * square + at];
        }
    }
    planes_[plane] = std::move(made);
}

void Collisions::step(Cell* state, const Scalar* fields) {
    const Index tiles = divide_up(block_.modes(), kLanes), runs = divide_up(tiles, kTilesPerTask);
    pool_.parallel_for(block_.planes * runs, [&](Index task, int thread) {
        const Index plane = task / runs, first = task % runs * kTilesPerTask;
        if (!planes_[plane]) return;
        dispatch<1, 2, 3>(block_.n_field, [&](auto n_field) {
            for (Index tile = first; tile < std::min(first + kTilesPerTask, tiles); ++tile) {
                tiles_[thread]->advance<n_field()>(state, fields, plane, tile);
            }
        });
    });
}

}  // namespace gyroweave::inline GYROWEAVE_ISA
