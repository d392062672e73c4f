// Streams. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_STREAM_HPP
#define TUTTI_CPP_STREAM_HPP

#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <new>
#include <optional>
#include <tuple>
#include <tutti/cpp/owner.hpp>
#include <utility>

namespace tutti {
inline namespace v1 {

// Calls that are given a stream run in order and return at once. Their buffers must live until they have run.
class Stream {
 public:
  // For host buffers.
  Stream() {
    tutti_stream_t stream = nullptr;
    check(tutti_stream_create(&stream));
    state_->stream = decltype(state_->stream)(stream);
  }
  // For GPU buffers: "cuda" and a cudaStream_t, or "hip" and a hipStream_t.
  Stream(const char* backend, void* native) {
    tutti_stream_t stream = nullptr;
    check(tutti_stream_wrap(backend, native, &stream));
    state_->stream = decltype(state_->stream)(stream);
  }

  bool done() const {
    int finished = 0;
    Taken taken(*this);
    check(tutti_stream_test(*this, &finished));
    if (finished != 0) taken.functions.clear();
    return finished != 0;
  }
  void wait() const {
    Taken taken(*this);
    check(tutti_stream_wait(*this));
    taken.functions.clear();
  }

  // For a GPU stream: later calls go to another native stream of the same GPU, or nowhere with TUTTI_NO_NATIVE_STREAM.
  void set_native(void* native) const { check(tutti_stream_set_native(*this, native)); }

  // For a host stream: once the calls queued so far have ended, a thread of Tutti's calls `ended` with a
  // std::optional<Error>, the first of their failures that was not reported yet. `ended` must not throw, nor wait for
  // the stream or destroy it.
  template <class Callback>
  void notify(Callback ended) const {
    struct Held {
      Callback ended;
      Error stand_in;  // Made here, where a lack of memory can still be thrown.
      Functions functions;
    };
    const tutti_stream_callback_t call_once = [](void* user, tutti_result_t result) noexcept {
      const std::unique_ptr<Held> held(static_cast<Held*>(user));
      std::optional<Error> failure;
      try {
        if (result != TUTTI_SUCCESS) failure.emplace(result, tutti_last_error());
      } catch (const std::bad_alloc&) {
        failure = held->stand_in;
      }
      held->ended(std::move(failure));
    };
    static const Error no_memory(TUTTI_ERROR_SYSTEM, "A queued call failed, and there was no memory for its cause.");
    auto held = std::make_unique<Held>(Held{std::move(ended), no_memory, {}});
    Taken taken(*this);
    held->functions.swap(taken.functions);
    if (const tutti_result_t result = tutti_stream_notify(*this, call_once, held.get()); result != TUTTI_SUCCESS) {
      held->functions.swap(taken.functions);
      check(result);
    }
    std::ignore = held.release();
  }

  operator tutti_stream_t() const noexcept { return state_ ? state_->stream.get() : nullptr; }

 private:
  friend class Group;
  // The operators of queued calls. tutti_stream_notify could free them, but would take the failure that a wait owes.
  using Functions = std::list<std::shared_ptr<const void>>;

  struct State {
    std::mutex mutex;
    Functions functions;
    // Relaxed: it only spares the lock, and functions that are missed go at the next wait.
    std::atomic<bool> has_functions = false;
    // Last, so that the calls end before their functions do.
    detail::Owner<tutti_stream_t, tutti_stream_destroy> stream;
  };

  // The functions of the calls queued so far. They go back to the stream, unless they are cleared.
  struct Taken {
    explicit Taken(const Stream& from) : stream(from) {
      State* state = stream.state_.get();
      if (state == nullptr || !state->has_functions.load(std::memory_order_relaxed)) return;
      const std::lock_guard lock(state->mutex);
      functions.swap(state->functions);
      state->has_functions.store(false, std::memory_order_relaxed);
    }
    Taken(const Taken&) = delete;
    Taken& operator=(const Taken&) = delete;
    ~Taken() { stream.keep(functions); }

    const Stream& stream;
    Functions functions;
  };

  // Only once their calls are queued, or a wait on another thread could free them too early.
  void keep(Functions& functions) const noexcept {
    if (functions.empty() || !state_) return;
    const std::lock_guard lock(state_->mutex);
    state_->functions.splice(state_->functions.end(), functions);
    state_->has_functions.store(true, std::memory_order_relaxed);
  }

  std::unique_ptr<State> state_ = std::make_unique<State>();
};

}  // namespace v1
}  // namespace tutti

#endif
