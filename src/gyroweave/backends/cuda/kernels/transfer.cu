// Copies between a piece of a state and a buffer.

#include "numbers.cuh"

// Passed by value. The axes are (plane, slot, n, p), and all distances count elements.
struct Piece {
    Index harmonics, radial;  // the extents that the grid does not give
    Index start;              // within a slab
    Index state_step[4];
    Index buffer_step[4];  // 0 along an axis that is broadcast
};

// The grid is (mode, slot, plane), and `indices` lists the planes and then the slots.
template <class Copy>
INLINE void for_element(const Piece& piece, const int* __restrict__ indices, const Copy& copy) {
    if (thread_in_grid() >= piece.harmonics * piece.radial) return;
    const int mode = int(thread_in_grid()), radial = int(piece.radial);
    const Index n = mode / radial, p = mode % radial, plane = blockIdx.z, slot = blockIdx.y;
    const Index *from = piece.state_step, *to = piece.buffer_step;
    const Index slab = indices[plane] * from[0] + indices[gridDim.z + slot] * from[1];
    copy(slab + piece.start + n * from[2] + p * from[3],
         plane * to[0] + slot * to[1] + n * to[2] + p * to[3]);
}

extern "C" __global__ void __launch_bounds__(kThreads)
    gather(Wide* __restrict__ buffer, const Complex* __restrict__ state, Piece piece,
           const int* __restrict__ indices) {
    for_element(piece, indices,
                [&](Index there, Index here) { buffer[here] = widen(state[there]); });
}

// These two keep the precision of the state.
extern "C" __global__ void __launch_bounds__(kThreads)
    pack(Complex* __restrict__ buffer, const Complex* __restrict__ state, Piece piece,
         const int* __restrict__ indices) {
    for_element(piece, indices, [&](Index there, Index here) { buffer[here] = state[there]; });
}

extern "C" __global__ void __launch_bounds__(kThreads)
    unpack(const Complex* __restrict__ buffer, Complex* __restrict__ state, Piece piece,
           const int* __restrict__ indices) {
    for_element(piece, indices, [&](Index there, Index here) { state[there] = buffer[here]; });
}
