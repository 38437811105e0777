#include "schedule.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace gyroweave::fabric {
namespace {

using Clock = std::chrono::steady_clock;

// Larger than the MPI_Status of any library. MPI_STATUS_IGNORE differs between them.
struct Status {
    std::uint64_t words[8];
};

void* pointer(std::uintptr_t address) { return reinterpret_cast<void*>(address); }

// The types of the arguments give the function's signature.
template <class... Arguments>
inline void invoke(const Call& call, Arguments... arguments) {
    if (const int code = reinterpret_cast<int (*)(Arguments...)>(call.function)(arguments...)) {
        throw MpiError(code);
    }
}

void transpose(const Call& call) {
    const auto rows = std::size_t(call.rows), columns = std::size_t(call.columns);
    const auto block = std::size_t(call.count);
    for (std::size_t column = 0; column < columns; ++column) {
        for (std::size_t row = 0; row < rows; ++row) {
            std::memcpy(pointer(call.target + (column * rows + row) * block),
                        pointer(call.source + (row * columns + column) * block), block);
        }
    }
}

template <class Handle>
class Caller {
  public:
    Caller(std::size_t requests, std::span<const std::function<void()>> callbacks)
        : requests_(requests), statuses_(requests), callbacks_(callbacks) {}

    void send(const Call& call) {
        invoke(call, pointer(call.source), call.count, Handle(call.datatype), call.peer, call.tag,
               Handle(call.scope));
    }

    void recv(const Call& call) {
        invoke(call, pointer(call.target), call.count, Handle(call.datatype), call.peer, call.tag,
               Handle(call.scope), statuses_.data());
    }

    void make(const Call& call) {
        const auto scope = Handle(call.scope), type = Handle(call.datatype);
        void* const source = pointer(call.source);
        void* const target = pointer(call.target);
        const int count = call.count, peer = call.peer;
        switch (call.kind) {
            case Kind::send:
                return send(call);
            case Kind::recv:
                return recv(call);
            case Kind::isend:
                return post(call, source);
            case Kind::irecv:
                return post(call, target);
            case Kind::waitall:
                return invoke(call, std::exchange(open_, 0), requests_.data(), statuses_.data());
            case Kind::barrier:
            case Kind::flush_all:
                return invoke(call, scope);
            case Kind::allreduce:
                return invoke(call, source, target, count, type, Handle(call.operation), scope);
            case Kind::alltoall:
            case Kind::allgather:
                return invoke(call, source, count, type, target, count, type, scope);
            case Kind::bcast:
                return invoke(call, target, count, type, peer, scope);
            case Kind::put:
                return access(call, call.source, scope);
            case Kind::get:
                return access(call, call.target, scope);
            case Kind::accumulate:
                return access(call, call.source, Handle(call.operation), scope);
            case Kind::fence:
                return invoke(call, 0, scope);
            case Kind::transpose:
                return transpose(call);
            case Kind::callback:
                return callbacks_[call.function]();
        }
    }

  private:
    // By value, so that the arguments need not be read again after each call.
    void post(const Call call, void* buffer) {
        Handle* const requests = requests_.data() + open_;
        for (int i = 0; i < call.repeat; ++i) {
            invoke(call, buffer, call.count, Handle(call.datatype), call.peer, call.tag,
                   Handle(call.scope), requests + i);
        }
        open_ += call.repeat;
    }

    template <class... Last>
    void access(const Call& call, std::uintptr_t local, Last... last) {
        const auto type = Handle(call.datatype);
        for (std::intptr_t i = 0; i < call.repeat; ++i) {
            invoke(call, pointer(local + i * call.stride), call.count, type, call.peer,
                   call.displacement + i * call.stride, call.count, type, last...);
        }
    }

    std::vector<Handle> requests_;
    std::vector<Status> statuses_;
    std::span<const std::function<void()>> callbacks_;
    int open_ = 0;
};

void iterate(std::size_t lead_in, std::span<double> seconds, auto untimed, auto timed) {
    for (std::size_t i = 0; i < lead_in + seconds.size(); ++i) {
        untimed();
        if (seconds.empty()) {  // even reading the clock would delay the answer to a peer
            timed();
            continue;
        }
        const auto start = Clock::now();
        timed();
        const std::chrono::duration<double> spent = Clock::now() - start;
        if (i >= lead_in) seconds[i - lead_in] = spent.count();
    }
}

}  // namespace

Schedule::Schedule(std::size_t handle_bytes) : handle_bytes_(handle_bytes) {
    if (handle_bytes != sizeof(int) && handle_bytes != sizeof(void*)) {
        throw std::invalid_argument("an MPI handle must be an int or a pointer");
    }
}

void Schedule::add(const Call& call, bool timed) {
    const bool posts = call.kind == Kind::isend || call.kind == Kind::irecv;
    if (call.count < 0 || call.repeat < 1 || (posts && !timed)) {
        throw std::invalid_argument("a call has a bad count, or is non-blocking and not timed");
    }
    if (posts) {
        open_requests_ += std::size_t(call.repeat);
        most_requests_ = std::max(most_requests_, open_requests_);
    } else if (call.kind == Kind::waitall && timed) {
        open_requests_ = 0;
    }
    (timed ? timed_ : untimed_).push_back(call);
}

void Schedule::add_callback(std::function<void()> callback) {
    timed_.push_back({.kind = Kind::callback, .function = callbacks_.size()});
    callbacks_.push_back(std::move(callback));
}

void Schedule::run(const Call& opening, std::size_t lead_in, std::span<double> seconds) const {
    if (open_requests_ != 0) {
        throw std::invalid_argument("an iteration must wait for all of its requests");
    }
    if (handle_bytes_ == sizeof(int)) {
        run_with<int>(opening, lead_in, seconds);
    } else {
        run_with<void*>(opening, lead_in, seconds);
    }
}

template <class Handle>
void Schedule::run_with(const Call& opening, std::size_t lead_in, std::span<double> seconds) const {
    Caller<Handle> caller(most_requests_, callbacks_);
    caller.make(opening);
    const auto is_only = [this](Kind first, Kind second) {
        return untimed_.empty() && timed_.size() == 2 && timed_[0].kind == first &&
               timed_[1].kind == second;
    };
    const auto nothing = [] {};
    // A ping-pong is short enough to show the cost of choosing each call, so it goes straight.
    if (is_only(Kind::send, Kind::recv)) {
        iterate(lead_in, seconds, nothing, [&caller, ping = timed_[0], pong = timed_[1]] {
            caller.send(ping);
            caller.recv(pong);
        });
    } else if (is_only(Kind::recv, Kind::send)) {
        iterate(lead_in, seconds, nothing, [&caller, ping = timed_[0], pong = timed_[1]] {
            caller.recv(ping);
            caller.send(pong);
        });
    } else {
        const auto all_of = [&caller](const std::vector<Call>& calls) {
            return [&caller, &calls] {
                for (const Call& call : calls) caller.make(call);
            };
        };
        iterate(lead_in, seconds, all_of(untimed_), all_of(timed_));
    }
}

}  // namespace gyroweave::fabric
