// A rank's own counters. Part of <tutti/tutti.hpp>.
#ifndef TUTTI_CPP_COUNTERS_HPP
#define TUTTI_CPP_COUNTERS_HPP

#include <exception>
#include <optional>
#include <string>
#include <tutti/cpp/error.hpp>
#include <vector>

namespace tutti {
inline namespace v1 {

// As tutti_counter_t, which has the names. It has a call, a peer or an interface, and the other two are empty.
struct Counter {
  std::string name;
  double value = 0;
  std::string call;
  bool on_gpu = false;
  std::optional<int> peer;
  std::string interface;
};

namespace detail {

inline std::vector<Counter> read_counters(tutti_group_t group) {
  struct Reading {
    std::vector<Counter> counters;
    std::exception_ptr failure;
  } reading;
  const auto keep = [](const tutti_counter_t* counter, void* user) {
    Reading& own = *static_cast<Reading*>(user);
    try {
      own.counters.push_back({counter->name, counter->value, counter->call ? counter->call : "", counter->on_gpu != 0,
                              counter->peer == TUTTI_NO_RANK ? std::nullopt : std::optional(counter->peer),
                              counter->interface ? counter->interface : ""});
    } catch (...) {
      own.failure = std::current_exception();
    }
  };
  check(tutti_group_counters(group, keep, &reading));
  if (reading.failure) std::rethrow_exception(reading.failure);
  return std::move(reading.counters);
}

}  // namespace detail
}  // namespace v1
}  // namespace tutti

#endif
