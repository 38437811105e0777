// Copies a box of the state to and from a plain array [plane][pair][sign][mode], for other ranks.
#pragma once

#include <algorithm>

#include "block.hpp"
#include "thread_pool.hpp"

namespace gyroweave::inline GYROWEAVE_ISA {

struct Box {
    std::span<const Index> slots;  // of stored planes
    std::span<const Index> lanes;  // of the pairs, counted through all groups
    Index first_mode, modes;

    Index size() const { return std::ssize(slots) * std::ssize(lanes) * 2 * modes; }
};

// Calls copy(offset in the state, sign, lane, offset in the array) for each value.
template <class Copy>
void for_each_in(const Box& box, const Block& block, ThreadPool& pool, Copy copy) {
    constexpr Index kChunk = 512 / kLanes;  // cells stay in cache while their lanes take turns
    const Index chunks = divide_up(box.modes, kChunk), pairs = std::ssize(box.lanes);
    pool.parallel_for(std::ssize(box.slots) * chunks, [&](Index task, int) {
        const Index plane = task / chunks, first = task % chunks * kChunk;
        const Index end = std::min(first + kChunk, box.modes);
        for (Index pair = 0; pair < pairs; ++pair) {
            const Index group = box.lanes[pair] / kLanes, lane = box.lanes[pair] % kLanes;
            const Index cell = block.offset(box.slots[plane], group) + box.first_mode;
            for (const int sign : {kPlus, kMinus}) {
                const Index row = ((plane * pairs + pair) * 2 + sign) * box.modes;
                for (Index i = first; i < end; ++i) copy(cell + i, sign, lane, row + i);
            }
        }
    });
}

inline void pack(Scalar* out, const Cell* state, const Box& box, const Block& block,
                 ThreadPool& pool) {
    for_each_in(box, block, pool, [=](Index cell, int sign, Index lane, Index at) {
        out[at] = {state[cell].sign[sign].re[lane], state[cell].sign[sign].im[lane]};
    });
}

inline void unpack(Cell* state, const Scalar* values, const Box& box, const Block& block,
                   ThreadPool& pool) {
    for_each_in(box, block, pool, [=](Index cell, int sign, Index lane, Index at) {
        state[cell].sign[sign].re[lane] = values[at].re;
        state[cell].sign[sign].im[lane] = values[at].im;
    });
}

}  // namespace gyroweave::inline GYROWEAVE_ISA
