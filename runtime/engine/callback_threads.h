// Runs the program's own code for streams, away from the progress threads. One thread runs it all and one stands by,
// so the threads grow only with the callbacks that block at the same time. Any thread may call.
#pragma once

#include <boost/intrusive/list.hpp>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "support/clock.h"

namespace tutti {

class CallbackThreads {
 public:
  struct Callback : boost::intrusive::list_base_hook<> {
    virtual ~Callback() = default;
    virtual void call_back() noexcept = 0;
    Instant posted_at;
  };

  // The same for all streams of the process. Its threads end with its last owner, which must not be one of them.
  static std::shared_ptr<CallbackThreads> share();
  ~CallbackThreads();

  // Comes before post(), which then cannot fail.
  void start();
  // The callback must last until it is called.
  void post(Callback& callback) noexcept;

 private:
  void add_thread();
  void work();

  std::mutex mutex_;
  std::condition_variable news_;
  boost::intrusive::list<Callback> queue_;
  uint64_t begun_ = 0;
  size_t running_ = 0;
  Instant latest_began_at_{};  // While that one is running.
  bool is_closing_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace tutti
