// A state in single precision, as the collision step in double precision sees it.
//
// A group of floats has twice our lanes, so it counts as two of our groups. The block has the
// strides of the floats, and no Bessel functions of its own.
#pragma once

#include "block.hpp"

namespace gyroweave::inline GYROWEAVE_ISA {

using HalfVec [[gnu::vector_size(kLanes * sizeof(float))]] = float;

struct NarrowVec {
    HalfVec half[2];

    GYROWEAVE_INLINE Vec widened(Index group) const { return convert<Vec>(half[group % 2], 0); }
    GYROWEAVE_INLINE void add(Index group, Vec change) {
        half[group % 2] = convert<HalfVec>(widened(group) + change, 0);
    }
};

struct NarrowCell {
    NarrowVec part[2][2];  // [sign][real, imaginary]

    GYROWEAVE_INLINE Cell widened(Index group) const {
        return {Complex{part[kPlus][0].widened(group), part[kPlus][1].widened(group)},
                Complex{part[kMinus][0].widened(group), part[kMinus][1].widened(group)}};
    }
    GYROWEAVE_INLINE void add(Index group, int sign, Complex change) {
        part[sign][0].add(group, change.re);
        part[sign][1].add(group, change.im);
    }
};

// Both are null if the state has our own precision.
struct NarrowBessel {
    const NarrowVec *ring = nullptr, *disc = nullptr;
};

}  // namespace gyroweave::inline GYROWEAVE_ISA
