// The kernels' only use of threads.
#pragma once

#include <memory>

#include "denormals.hpp"

namespace gyroweave::inline GYROWEAVE_ISA {

// Unlike an OpenMP barrier, a loop here never waits for a thread that has not joined in. A run
// that shares its cores with other work therefore slows down only in proportion.
class ThreadPool {
  public:
    explicit ThreadPool(int threads);
    ~ThreadPool();

    int size() const { return size_; }

    // Calls body(task, thread) once for each task in [0, count). The body must not throw.
    template <class Body>
    void parallel_for(Index count, const Body& body) {
        run(count, &body, [](const void* context, Index task, int thread) {
            const FlushDenormals flushed;
            (*static_cast<const Body*>(context))(task, thread);
        });
    }

  private:
    using Function = void (*)(const void* context, Index task, int thread);
    struct Team;

    void run(Index count, const void* context, Function function);

    int size_;
    std::unique_ptr<Team> team_;
};

}  // namespace gyroweave::inline GYROWEAVE_ISA
