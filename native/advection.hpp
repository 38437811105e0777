// Wavenumber advection, by which sheared flows and profiles couple the radial modes.
// model/shear.py has the formula.
#pragma once

#include <vector>

#include "block.hpp"

namespace gyroweave::inline GYROWEAVE_ISA {

struct ShearCoefficients {
    Vec on_h, on_potential;
};

struct Shear {
    std::span<const Real> taps;            // at the distances 1, 3, ...; none without advection
    const Real* harmonic_factor;           // [n]
    const ShearCoefficients* group_table;  // [plane][group]
};

// Holds its own workspace, so each thread needs one.
class Advection {
  public:
    Advection(const Block& block, const Shear& shear)
        : block_(block),
          shear_(shear),
          margin_(2 * std::ssize(shear.taps)),
          row_(block.n_radial + 2 * margin_) {}

    // out += weight · R_shear, on one plane and group.
    template <int NField>
    [[gnu::flatten]] void add(const StageArguments& stage, Index plane, Index group) {
        const ShearCoefficients& c = shear_.group_table[plane * block_.groups + group];
        const Potential<NField> potential(block_, stage.fields, plane, group);
        const Cell* const h = stage.state + block_.offset(plane, group);
        Cell* const out = stage.out + block_.offset(plane, group);
        Cell* const advected = row_.data() + margin_;  // with zeros beyond both ends

        for (Index n = 0; n < block_.n_toroidal; ++n) {
            const Real factor = stage.weight * shear_.harmonic_factor[n];
            if (factor == 0) continue;
            const Index first = n * block_.n_radial;
            for (Index p = 0; p < block_.n_radial; ++p) {
                const Cell psi = potential.at(first + p);
                for (const int sign : {kPlus, kMinus}) {
                    advected[p].sign[sign] =
                        c.on_h * h[first + p].sign[sign] + c.on_potential * psi.sign[sign];
                }
            }
            for (Index p = 0; p < block_.n_radial; ++p) {
                const Cell *above = advected + p - 1, *below = advected + p + 1;
                Complex sum[2];
                for (const Real tap : shear_.taps) {
                    above += 2, below -= 2;
                    unrolled<2>([&](int s) { sum[s] += tap * (above->sign[s] - below->sign[s]); });
                }
                unrolled<2>([&](int sign) { out[first + p].sign[sign] += factor * sum[sign]; });
            }
        }
    }

  private:
    const Block& block_;
    Shear shear_;
    Index margin_;
    std::vector<Cell> row_;
};

}  // namespace gyroweave::inline GYROWEAVE_ISA
