// What the streams of one process share on one emulated GPU: its hardware queues, and the order among its streams.
//
// Work in a hardware queue starts in order, so an item that waits holds up all behind it, of whichever stream. There
// are CUDA_DEVICE_MAX_CONNECTIONS queues, or 8. A stream takes the least used one with its first work. Any thread may
// call.
#pragma once

#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <vector>

#include "device/module_table.h"

namespace tutti::emulated {

// One that is not valid() has happened.
using Event = std::shared_future<void>;

inline void await(const Event& event) {
  if (event.valid()) event.wait();
}

// Launches that a hardware queue holds before they start.
inline constexpr size_t launch_queue_depth = 1000;

// The default stream and the blocking ones wait for each other's earlier work.
enum class StreamKind { non_blocking, blocking, default_stream };

// An item's place among the others. It starts after all in `before`, and its stream's earlier items.
struct Turn {
  std::vector<Event> before;
  std::promise<void> start;
  std::promise<void> end;
};

class GpuQueues {
 public:
  static GpuQueues& of(int gpu);

  // `stream` is only a name.
  void add_stream(const void* stream, StreamKind kind);
  void remove_stream(const void* stream);

  // Before each launch, of a kernel or a graph.
  void await_room(const void* stream);
  // Orders may be null.
  Turn take_turn(const void* stream, std::initializer_list<device::Order*> orders, bool begins_launch);
  // Waits as a copy on a stream of its own would.
  void pass_a_queue();
  // Waits for the work that all streams have by now.
  void await_all_work();

 private:
  struct Queue {
    int streams = 0;
    Event last_start;
    std::deque<Event> launch_starts;  // The latest.
  };
  struct Member {
    StreamKind kind;
    Queue* queue = nullptr;
    Event last_end;
  };

  GpuQueues();
  Queue& least_used_queue();
  Queue& queue_of(Member& member);

  std::mutex mutex_;
  std::vector<Queue> queues_;
  std::map<const void*, Member> members_;
};

}  // namespace tutti::emulated

struct tutti::device::Order {
  emulated::Event last_end;
};
