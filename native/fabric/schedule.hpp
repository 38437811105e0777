// A list of MPI calls, and the loop that times it.
//
// MPI is reached through function pointers, and its handles are plain numbers, so one binary
// serves MPICH (4-byte handles) and Open MPI (pointers).
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace gyroweave::fabric {

enum class Kind {
    send,
    recv,
    isend,
    irecv,
    waitall,
    barrier,
    allreduce,
    alltoall,
    allgather,
    bcast,
    put,
    get,
    accumulate,
    fence,
    flush_all,
    transpose,
    callback,
};

// Each kind reads only the members that it needs.
struct Call {
    Kind kind;
    std::uintptr_t function = 0;  // for a callback, its index
    std::uintptr_t scope = 0;     // the communicator or window
    std::uintptr_t datatype = 0;
    std::uintptr_t operation = 0;
    std::uintptr_t source = 0;
    std::uintptr_t target = 0;
    int count = 0;
    int peer = 0;
    int tag = 0;
    int repeat = 1;
    std::intptr_t displacement = 0;
    std::intptr_t stride = 0;  // bytes by which a repeated put or get moves on
    int rows = 0;              // a transpose has rows x columns blocks of `count` bytes
    int columns = 0;
};

// Its message is MPI's error code, which mpi4py turns into words.
struct MpiError : std::runtime_error {
    explicit MpiError(int code) : std::runtime_error(std::to_string(code)) {}
};

class Schedule {
  public:
    explicit Schedule(std::size_t handle_bytes);

    // Calls that are not timed come before each iteration.
    void add(const Call& call, bool timed);
    void add_callback(std::function<void()> callback);

    // Makes the `opening` call, `lead_in` iterations that are not kept, and one for each element.
    void run(const Call& opening, std::size_t lead_in, std::span<double> seconds) const;

  private:
    template <class Handle>
    void run_with(const Call& opening, std::size_t lead_in, std::span<double> seconds) const;

    std::size_t handle_bytes_;
    std::vector<Call> untimed_, timed_;
    std::vector<std::function<void()>> callbacks_;
    std::size_t open_requests_ = 0, most_requests_ = 1;
};

}  // namespace gyroweave::fabric
