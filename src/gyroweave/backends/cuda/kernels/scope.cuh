// The part of a block that a collider advances: kSpeeds speeds and kScopeModes modes.
//
//   work arrays  [member][speed][pitch][mode]     in double precision, with ξ rising
//   amplitudes   [amplitude][plane][mode]
//
// Members are the planes of one batch, and `planes` gives their places in the block. The grid's
// second axis is the member. The operators are real, so real and imaginary parts are just two
// columns.

#include "block.cuh"

constexpr int kVelocities = kSpeeds * kPitches;
constexpr Index kPoints = Index(kPlanes) * kScopeModes;

INLINE int slot_of(int speed, int pitch) {
    constexpr int half = kPitches / 2;
    const int within = pitch >= half ? 2 * (pitch - half) : 2 * (half - 1 - pitch) + 1;
    return kFirstSlot + speed * kPitches + within;
}

INLINE Index state_offset(int plane, int slot, int mode) {
    return (Index(plane) * kSlots + slot) * kModes + kFirstMode + mode;
}

INLINE Index work_offset(int velocity, int mode) {
    return (Index(blockIdx.y) * kVelocities + velocity) * kScopeModes + mode;
}

INLINE Index amplitude_offset(int amplitude, int plane, int mode) {
    return amplitude * kPoints + Index(plane) * kScopeModes + mode;
}

// A thread's place in a grid whose first axis covers `rows` times the modes.
struct Place {
    int row, mode;
    bool outside;

    INLINE explicit Place(int rows)
        : row(int(thread_in_grid() / kScopeModes)),
          mode(int(thread_in_grid() % kScopeModes)),
          outside(row >= rows) {}
};
