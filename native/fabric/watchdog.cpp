#include "watchdog.hpp"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <utility>

namespace gyroweave::fabric {

Watchdog::Watchdog(double seconds, std::string message) {
    const std::chrono::duration<double> limit(std::min(seconds, 1e9));  // more would overflow
    thread_ = std::thread([this, limit, text = std::move(message)] {
        std::unique_lock lock(mutex_);
        if (!wake_.wait_for(lock, limit, [this] { return cancelled_; })) {
            std::fputs(text.c_str(), stderr);
            // A launcher may drop what it has not yet forwarded when a rank dies.
            std::this_thread::sleep_for(std::chrono::milliseconds(200));
            std::_Exit(1);
        }
    });
}

void Watchdog::cancel() {
    {
        const std::lock_guard lock(mutex_);
        cancelled_ = true;
    }
    wake_.notify_one();
    if (thread_.joinable()) thread_.join();
}

}  // namespace gyroweave::fabric
