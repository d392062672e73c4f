// The calls of tutti_tracker.h.
#include <tutti/tutti_tracker.h>

#include <cmath>
#include <cstring>

#include "api/boundary.h"
#include "bootstrap/tracker.h"
#include "bootstrap/tracker_worker.h"
#include "support/text.h"

namespace tutti {
namespace {

using tracker::Tracker;

// About 30 years, which a Duration still holds.
constexpr double most_seconds = 1e9;

HandleTable<Tracker>& tracker_table() { return HandleTable<Tracker>::instance(); }

[[noreturn]] void fail_for_stale_tracker() {
  fail(TUTTI_ERROR_STALE_HANDLE, "The tracker handle is stale: the tracker was destroyed or detached.");
}

HandleTable<Tracker>::Pin pin_tracker(tutti_tracker_t tracker) {
  HandleTable<Tracker>::Pin pin = tracker_table().pin(to_handle(tracker));
  if (!pin) fail_for_stale_tracker();
  return pin;
}

std::unique_ptr<Tracker> take_tracker(tutti_tracker_t tracker) {
  std::unique_ptr<Tracker> taken = tracker_table().remove(to_handle(tracker));
  if (!taken) fail_for_stale_tracker();
  return taken;
}

Duration to_duration(double seconds) {
  return std::chrono::ceil<Duration>(std::chrono::duration<double>(std::min(seconds, most_seconds)));
}

void check_field(const char* field, double value, double most) {
  if (value >= 0 && value <= most) return;
  fail(TUTTI_ERROR_ARGUMENT, "tutti_tracker_create: `{}` is {}, but must be from 0 to {}.", field, value, most);
}

// A C caller may store any number in an enum, which C++ must not load as one.
template <typename Enum>
int number_in(const Enum& field) {
  int number = 0;
  static_assert(sizeof number == sizeof field);
  std::memcpy(&number, &field, sizeof number);
  return number;
}

tutti_tracker_config_t read_config(const tutti_tracker_config_t* given) {
  tutti_tracker_config_t config = TUTTI_TRACKER_CONFIG_INIT;
  if (given == nullptr) return config;
  if (given->struct_size < sizeof config) {
    fail(TUTTI_ERROR_ARGUMENT, "The tracker configuration's struct_size is {}. Start from TUTTI_TRACKER_CONFIG_INIT.",
         given->struct_size);
  }
  std::memcpy(&config, given, sizeof config);
  check_field("port", config.port, UINT16_MAX);
  check_field("size", config.size, tracker::most_workers);
  check_field("order", number_in(config.order), TUTTI_TRACKER_BY_TASK);
  check_field("until", number_in(config.until), TUTTI_TRACKER_UNTIL_DESTROYED);
  check_field("timeout_seconds", config.timeout_seconds, HUGE_VAL);
  return config;
}

std::unique_ptr<Tracker> create_tracker(const tutti_tracker_config_t& config) {
  const Settings settings(environ, config.settings);
  tracker::Charter charter = tracker::charter_from(settings);
  charter.host = trim(config.host == nullptr ? "" : config.host);
  if (config.port != 0) charter.ports = {config.port, config.port};
  charter.rules = {config.size, config.order, config.until};
  // Trimmed, as the workers' setting is.
  if (config.secret != nullptr) charter.secret = trim(config.secret);
  charter.timeout = to_duration(config.timeout_seconds);
  return std::make_unique<Tracker>(charter, settings);
}

}  // namespace
}  // namespace tutti

using namespace tutti;

tutti_result_t tutti_tracker_create(const tutti_tracker_config_t* config, tutti_tracker_t* out) {
  return guarded([&] {
    required(out, "tutti_tracker_create", "out") = nullptr;
    *out = to_opaque<tutti_tracker_t>(tracker_table().add(create_tracker(read_config(config))));
  });
}

tutti_result_t tutti_tracker_address(tutti_tracker_t tracker, const char** address) {
  return guarded(
      [&] { required(address, "tutti_tracker_address", "address") = pin_tracker(tracker)->address().c_str(); });
}

tutti_result_t tutti_tracker_wait(tutti_tracker_t tracker, double seconds, int* done) {
  return guarded([&] {
    required(done, "tutti_tracker_wait", "done") = 0;
    if (std::isnan(seconds)) fail(TUTTI_ERROR_ARGUMENT, "tutti_tracker_wait: `seconds` is not a number.");
    const HandleTable<Tracker>::Pin pin = pin_tracker(tracker);
    *done = 1;  // A failure ends the wait too.
    *done = pin->wait(to_duration(seconds < 0 ? most_seconds : seconds)) ? 1 : 0;
  });
}

tutti_result_t tutti_tracker_destroy(tutti_tracker_t tracker) {
  return guarded([&] {
    // First, since a thread that waits holds the handle.
    pin_tracker(tracker)->stop();
    take_tracker(tracker);
  });
}

tutti_result_t tutti_tracker_detach(tutti_tracker_t tracker) {
  return guarded([&] { take_tracker(tracker)->detach(); });
}

tutti_result_t tutti_tracker_cancel_init(const char* address, int rank) {
  return guarded([&] {
    required(address, "tutti_tracker_cancel_init", "address");
    if (!tracker::cancel_init(address, rank)) {
      fail(TUTTI_ERROR_NOT_FOUND, "No such init of this process waits at the tracker at {}.", address);
    }
  });
}
