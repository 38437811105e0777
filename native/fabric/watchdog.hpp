// Ends the process with a message when a time limit passes.
//
// It has a native thread because MPI_Init, and a hung driver, can block with Python's lock held.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace gyroweave::fabric {

class Watchdog {
  public:
    Watchdog(double seconds, std::string message);
    ~Watchdog() { cancel(); }
    void cancel();

  private:
    std::mutex mutex_;
    std::condition_variable wake_;
    bool cancelled_ = false;
    std::thread thread_;
};

}  // namespace gyroweave::fabric
