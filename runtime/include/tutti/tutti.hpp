// Tutti's C++20 API: owners for the handles of tutti.h, buffers that know their size and type, and exceptions.
//
// The rules for threads, call order and in-place calls are those of tutti.h. A failure throws tutti::Error.
// Destructors cannot report one, so wait for a stream before it goes. Declare a Session or Context before the groups,
// streams, requests and memory that belong to it, so that it outlives them.
#ifndef TUTTI_TUTTI_HPP
#define TUTTI_TUTTI_HPP

#include <tutti/tutti.h>

#include <exception>
#include <tutti/cpp/gpu.hpp>
#include <tutti/cpp/group.hpp>
#include <tutti/cpp/memory.hpp>
#include <utility>

namespace tutti {
inline namespace v1 {

// tutti_init and tutti_finalize. One that an exception destroys aborts the world first, so that no rank waits for it.
class Session {
 public:
  Session() : Session(nullptr) {}
  explicit Session(const tutti_config_t& config) : Session(&config) {}
  // For a newcomer, with tutti_join.
  static Session join(const tutti_config_t& config = TUTTI_CONFIG_INIT) { return {config, Joining()}; }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    if (std::uncaught_exceptions() > exceptions_) tutti_group_abort(group_, "an exception ended its session");
    if (!is_closed_) tutti_finalize();
  }

  // The world, or the group that was joined. It ends with the session.
  Group group() const { return Group(group_); }

  // Finalizes now, and throws a mismatch that no call has reported, which the destructor cannot.
  void close() {
    if (!std::exchange(is_closed_, true)) check(tutti_finalize());
  }

 private:
  struct Joining {};

  explicit Session(const tutti_config_t* config) {
    check(tutti_init(config));
    group_ = tutti_world();
  }
  Session(const tutti_config_t& config, Joining /*tag*/) { check(tutti_join(&config, &group_)); }

  int exceptions_ = std::uncaught_exceptions();
  tutti_group_t group_ = nullptr;
  bool is_closed_ = false;
};

// A further rank in this process. It is the current context of the thread that makes it, which must also destroy it.
class Context {
 public:
  explicit Context(const tutti_config_t& config) {
    tutti_context_t context = nullptr;
    check(tutti_context_create(&config, &context));
    context_ = decltype(context_)(context);
    make_current();
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { tutti_context_set_current(nullptr); }

  void make_current() const { check(tutti_context_set_current(handle())); }
  tutti_context_t handle() const noexcept { return context_.get(); }

 private:
  detail::Owner<tutti_context_t, tutti_context_destroy> context_;
};

// One of `size` ranks that are threads of this process. `job` is borrowed.
inline tutti_config_t thread_config(const char* job, int rank, int size) {
  tutti_config_t config = TUTTI_CONFIG_INIT;
  config.bootstrap = TUTTI_BOOTSTRAP_THREADS;
  config.job = job;
  config.rank = rank;
  config.size = size;
  return config;
}

// A waiting thread calls it now and then, and a result other than 0 ends the wait. See tutti_set_interrupt_check.
inline void set_interrupt_check(tutti_interrupt_check_t is_interrupted) { tutti_set_interrupt_check(is_interrupted); }

}  // namespace v1
}  // namespace tutti

#endif
