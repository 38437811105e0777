// One Runge–Kutta stage: the terms that couple modes, then one sweep along θ with all others.
#pragma once

#include <vector>

#include "advection.hpp"
#include "bracket.hpp"
#include "thread_pool.hpp"

namespace gyroweave::inline GYROWEAVE_ISA {

struct Stencil {
    Index half_width;
    const Real *derivative, *filter;  // [distance]
    const Neighbour* neighbours;      // from half_width before the block to half_width after it
    const Index* link_mode;           // [turns + 1][mode], like the phase
    const Scalar* link_phase;
    const Real* stream_factor;  // [species][n]
};

// The bracket and the advection need no halo, so they can run while that is on its way.
enum class Pass { kBoth, kBracket, kSweep };

class Stage {
  public:
    Stage(const Block& block, ThreadPool& pool, const Stencil& stencil,
          const ModeCoefficients* mode_table, const Shear& shear, bool nonlinear);

    // Returns the share of the time that went into the bracket.
    double run(const StageArguments& stage, Pass pass);

  private:
    struct alignas(128) Seconds {
        double bracket = 0, sweep = 0;
    };

    void copy_terms(const StageArguments& stage, Index plane, Index group) const;
    void couple_modes(const StageArguments& stage, Index plane, Index group, int thread);

    const Block& block_;
    ThreadPool& pool_;
    Stencil stencil_;
    const ModeCoefficients* mode_table_;
    std::vector<Bracket> brackets_;      // for each thread; empty in a linear run
    std::vector<Advection> advections_;  // for each thread; empty without shear
    std::vector<Seconds> seconds_;
};

}  // namespace gyroweave::inline GYROWEAVE_ISA
