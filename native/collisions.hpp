// The factored collision step: model/collisions/factored.py in SIMD.
//
// It couples all velocities of one mode, so a tile of kLanes modes is transposed: its vectors run
// over (species, energy, pitch), and each lane is a mode.
#pragma once

#include <memory>
#include <vector>

#include "block.hpp"
#include "resolvent.hpp"
#include "thread_pool.hpp"

namespace gyroweave::inline GYROWEAVE_ISA {

// The pitch dependence of a low-rank term, as `Shape` in model/collisions/operator.py.
enum Shape { kRing, kParallelRing, kPerpendicularDisc, kIsotropic, kParallel, kShapes };

// Row-major arrays, with the names and shapes that they have in Python.
struct LowRankData {
    Index rank, n_restoring;
    const Index* shape;
    const Real *column, *row, *closure, *s;
    const bool* active;
};

class Collisions {
  public:
    // The block must hold all velocities.
    Collisions(const Block& block, ThreadPool& pool, Index n_energy, std::span<const Real> pitch,
               std::span<const Real> pitch_weight);
    ~Collisions();

    // Three amplitudes for each ordered pair of species, and one for each field.
    static Index max_rank(const Block& block) {
        return 3 * block.n_species * block.n_species + block.n_field;
    }

    // Different planes may be set from different threads at once.
    void set_plane(Index plane, std::vector<Resolvent> resolvents, const LowRankData& data);

    // Advances the planes that have been set.
    void step(Cell* state, const Scalar* fields);

  private:
    struct Plane;
    class Tile;

    const Block& block_;
    ThreadPool& pool_;
    Index n_energy_, n_xi_;
    std::vector<Real> pitch_, pitch_weight_;  // for ξ > 0, rising
    std::vector<Index> row_of_lane_;          // [group in a species][sign][lane]
    std::vector<std::unique_ptr<Plane>> planes_;
    std::vector<std::unique_ptr<Tile>> tiles_;  // one for each thread
};

}  // namespace gyroweave::inline GYROWEAVE_ISA
