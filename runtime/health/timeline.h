// Describes this rank's calls as events in Chrome's trace format, which Perfetto opens. Ranks may share one file. No
// call waits for another rank's write. Any thread may call; without memory an event is lost, and the call goes on.
//
// A call that completes is one "X" event on its thread's row. One that has been open for 250 ms, or is open when its
// group fails or the process exits, is also an asynchronous slice named like "in all_reduce". That begins with a "b"
// event at once, and gets its "e", with the outcome, only if the call ends.
#pragma once

#include <map>
#include <mutex>
#include <string>

#include "call/signature.h"
#include "health/group_state.h"
#include "health/trace_writer.h"

namespace tutti {

class Timeline {
 public:
  // Empties the file, unless the job has grown. Ranks do that without a lock, so regular writes begin only with the
  // first call, by which init has ended on every rank.
  Timeline(const std::string& pattern, int world_rank, Duration timeout, const Log& log, int generation = 0);

  // Gives the call's start on the wall clock, which hosts share as well as they can. No other open call has the same.
  int64_t begin_call(const Signature& call, const GroupState& group, Duration ago = {}) noexcept;
  // It has completed.
  void add_call(const Signature& call, const std::string& group, int64_t began_ns) noexcept;
  // It has ended in another way.
  void drop_call(int64_t began_ns, const char* outcome) noexcept;
  // For a group that is destroyed.
  void drop_calls_of(uint64_t group_id) noexcept;
  // Ends the group's open calls, and writes what is pending.
  void add_failure(uint64_t group_id, const char* sentence) noexcept;

  // An open call for as long as it lives. The host sees no times of GPU calls, but it does see a kernel wait for long.
  class KernelWait {
   public:
    KernelWait(Timeline& timeline, const Signature& call, const GroupState& lane, Duration waited)
        : timeline_(timeline), began_ns_(timeline.begin_call(call, lane, waited)) {}
    ~KernelWait() { timeline_.drop_call(began_ns_, "went on"); }
    KernelWait(const KernelWait&) = delete;
    KernelWait& operator=(const KernelWait&) = delete;

   private:
    Timeline& timeline_;
    int64_t began_ns_;
  };

 private:
  struct OpenCall {
    Signature call;
    uint64_t group_id;
    std::string group;
    Instant began;
    Instant next_mark;
    bool is_shown = false;
  };
  using OpenCalls = std::map<int64_t, OpenCall>;  // By their start.

  bool show_long_calls(bool is_last) noexcept;
  // These two are for the holder of the mutex.
  void show(OpenCalls::value_type& entry) noexcept;
  OpenCalls::iterator end(OpenCalls::iterator entry, const char* outcome) noexcept;

  int row_;
  std::mutex mutex_;
  OpenCalls open_calls_;
  bool has_been_used_ = false;
  TraceWriter writer_;  // Last, since its thread uses the others.
};

}  // namespace tutti
