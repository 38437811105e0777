// One Runge–Kutta stage: the bracket, then one sweep along θ with all the linear terms.
#pragma once

#include <vector>

#include "bracket.hpp"
#include "thread_pool.hpp"

namespace gyroweave::inline GYROWEAVE_ISA {

struct Stencil {
    Index half_width;
    const Real *derivative, *filter;  // [distance]
    const Neighbour* neighbours;      // from half_width before the block to half_width after it
    const Index* link_mode;           // [turns + 1][mode], like the phase
    const Scalar* link_phase;
};

// The bracket needs no halo, so it can run alone while that is on its way.
enum class Pass { kBoth, kBracket, kSweep };

class Stage {
  public:
    Stage(const Block& block, ThreadPool& pool, const Stencil& stencil,
          const ModeCoefficients* mode_table, bool nonlinear);

    // Returns the share of the time that went into the bracket.
    double run(const StageArguments& stage, Pass pass);

  private:
    struct alignas(128) Seconds {
        double bracket = 0, sweep = 0;
    };

    const Block& block_;
    ThreadPool& pool_;
    Stencil stencil_;
    const ModeCoefficients* mode_table_;
    std::vector<Bracket> brackets_;  // for each thread; empty in a linear run
    std::vector<Seconds> seconds_;
};

}  // namespace gyroweave::inline GYROWEAVE_ISA
