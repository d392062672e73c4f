// The one thread of a rank that advances its queued calls and open requests, of all groups and peers, while the program
// is elsewhere. It starts with the first of them. Any thread may call.
//
// A program's thread that waits for such work advances it itself. So work that the program is likely to come back to is
// only looked at between naps, which spares short calls the cost of waking a thread.
//
// Waking it costs about ten times a short call. So it leaves alone what the program has touched within the last nap,
// unless that is a long call, has a callback behind it, or the program waits for something else. It naps longer where
// requests have long been idle, or where the program waits for them without computing in between.
#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "engine/pace.h"
#include "link/link.h"
#include "support/doorbell.h"
#include "support/event.h"
#include "topology/home.h"

namespace tutti {

class ProgressThread {
 public:
  // A stream's queue, or a group's mailbox.
  class Task {
   public:
    // In rising order of urgency.
    enum class State : uint8_t {
      empty,      // It leaves the list, and must be added again.
      listening,  // It has long had nothing to do.
      attended,   // Another thread sees to it.
      waiting,
      moved,
    };
    virtual ~Task() = default;
    virtual State serve(ProgressThread& thread) noexcept = 0;
    // After `waiting`.
    virtual void prepare_to_sleep(ProgressThread& thread, WakeSources& sources) = 0;
  };

  // Says, while it lives, that a thread of the program waits, so that no queued call is put off.
  class Hurry {
   public:
    explicit Hurry(ProgressThread& thread) : thread_(thread) {
      if (thread.hurries_++ == 0 && thread.busy_streams_ > 0) thread.wake();
    }
    ~Hurry() { --thread_.hurries_; }
    Hurry(const Hurry&) = delete;
    Hurry& operator=(const Hurry&) = delete;

   private:
    ProgressThread& thread_;
  };

  ProgressThread(const Pace& rank_pace, Doorbell& rank_doorbell, const std::atomic<int>& busy_streams)
      : pace(rank_pace), doorbell(rank_doorbell), busy_streams_(busy_streams) {}
  // Its tasks must be empty.
  ~ProgressThread();

  const Pace pace;
  Doorbell& doorbell;

  // Starts the thread, so that a call can be refused where that fails.
  void start() {
    if (!has_started_) [[unlikely]]
      start_once();
  }
  void add(std::shared_ptr<Task> task);
  // Ends a nap or sleep.
  void wake() noexcept;
  bool is_hurried() const { return hurries_ > 0; }

 private:
  void start_once();
  void run();
  bool take_added();
  Task::State serve_all();
  void nap(Duration time);

  const std::atomic<int>& busy_streams_;
  const topology::Home home_ = topology::home_of_this_thread();
  std::atomic<int> hurries_{0};
  std::atomic<bool> has_started_{false};
  std::atomic<bool> has_news_{false};
  std::atomic<bool> is_signalled_{false};
  enum class Rest : uint8_t { none, nap, on_doorbell, on_descriptors };
  std::atomic<Rest> rest_{Rest::none};

  // The thread's own, each with its last state.
  std::vector<std::pair<std::shared_ptr<Task>, Task::State>> tasks_;

  std::mutex mutex_;
  std::condition_variable news_;
  std::vector<std::shared_ptr<Task>> added_;
  bool is_closing_ = false;
  std::optional<Event> event_;
  std::jthread thread_;
};

}  // namespace tutti
