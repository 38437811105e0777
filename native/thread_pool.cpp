#include "thread_pool.hpp"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace gyroweave::inline GYROWEAVE_ISA {

namespace {

// Long enough to bridge the Python between two kernels, since waking a sleeper is slow.
constexpr std::chrono::microseconds kSpinTime{500};

// Each thread starts on a share of its own, which keeps its data in its cache from call to call.
struct alignas(128) Share {
    std::atomic<Index> next{0};
    Index end = 0;
};

}  // namespace

struct ThreadPool::Team {
    explicit Team(int size) : shares(size) {}

    ~Team() {
        stopping = true;
        announce();
        for (std::thread& worker : workers) worker.join();
    }

    void announce() {
        ++generation;
        if (sleepers > 0) {
            const std::lock_guard lock(mutex);
            wake_up.notify_all();
        }
    }

    void work(int thread) {
        for (std::size_t turn = 0; turn < shares.size(); ++turn) {
            Share& share = shares[(thread + turn) % shares.size()];
            while (share.next < share.end) {
                if (const Index task = share.next++; task < share.end) {
                    function(context, task, thread);
                }
            }
        }
    }

    void wait_for_news(std::uint64_t seen) {
        const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
        while (generation == seen && std::chrono::steady_clock::now() < deadline) {
            std::this_thread::yield();
        }
        if (generation != seen) return;
        std::unique_lock lock(mutex);
        ++sleepers;
        wake_up.wait(lock, [&] { return generation != seen; });
        --sleepers;
    }

    void serve(int thread) {
        for (std::uint64_t seen = 0;;) {
            wait_for_news(seen);
            seen = generation;
            if (stopping) return;
            // Entering before looking means that the caller either sees us or has closed the loop.
            ++working;
            if (open) work(thread);
            --working;
        }
    }

    std::vector<Share> shares;
    const void* context = nullptr;
    Function function = nullptr;
    std::atomic<std::uint64_t> generation{0};
    std::atomic<int> working{0}, sleepers{0};
    std::atomic<bool> open{false}, stopping{false};
    std::mutex mutex;
    std::condition_variable wake_up;
    std::vector<std::thread> workers;
    const pid_t owner = getpid();
};

ThreadPool::ThreadPool(int threads) : size_(threads), team_(std::make_unique<Team>(threads)) {
    for (int thread = 1; thread < threads; ++thread) {
        team_->workers.emplace_back(&Team::serve, team_.get(), thread);
    }
}

ThreadPool::~ThreadPool() {
    // A forked child has the team's memory but not its threads, so joining them would hang.
    if (team_->owner != getpid()) (void)team_.release();
}

void ThreadPool::run(Index count, const void* context, Function function) {
    Team& team = *team_;
    if (size_ == 1 || team.owner != getpid()) {
        for (Index task = 0; task < count; ++task) function(context, task, 0);
        return;
    }
    for (int thread = 0; thread < size_; ++thread) {
        team.shares[thread].next = count * thread / size_;
        team.shares[thread].end = count * (thread + 1) / size_;
    }
    team.context = context;
    team.function = function;
    team.open = true;
    team.announce();
    team.work(0);
    team.open = false;
    while (team.working > 0) std::this_thread::yield();
}

}  // namespace gyroweave::inline GYROWEAVE_ISA
