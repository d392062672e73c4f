// A rank's own counters.
#include "api/boundary.h"
#include "engine/gpu/rank_gpu.h"
#include "health/meter.h"

using namespace tutti;

namespace {

// It borrows the texts.
std::optional<tutti_counter_t> as_seen_from(const Group& group, const Counter& counter) {
  const auto or_null = [](const std::string& text) { return text.empty() ? nullptr : text.c_str(); };
  const int peer = counter.peer < 0 ? TUTTI_NO_RANK : group.from_world_rank(counter.peer);
  if (counter.peer >= 0 && peer == TUTTI_NO_RANK) return std::nullopt;
  const bool is_on_gpu = !counter.call.empty() && counter.group != group.membership().name;
  return tutti_counter_t{counter.info().name,       counter.value(), or_null(counter.call), is_on_gpu ? 1 : 0, peer,
                         or_null(counter.interface)};
}

}  // namespace

tutti_result_t tutti_group_counters(tutti_group_t group, tutti_counter_visitor_t visit, void* user) {
  std::vector<Counter> counters;
  std::vector<tutti_counter_t> shown;
  const tutti_result_t result = guarded([&] {
    const GroupPin pin = pin_group(group);
    required(visit, "tutti_group_counters", "visit");
    const Services& services = pin->communicator().services();
    services.gpu.count_calls(pin->membership().id);
    counters = services.meter.counters(pin->membership().id);
    for (const Counter& counter : counters) {
      if (const auto seen = as_seen_from(*pin, counter)) shown.push_back(*seen);
    }
  });
  if (result != TUTTI_SUCCESS) return result;
  // Without the pin, so that the visitor may even destroy the group.
  return guarded_in_any_mode([&] {
    for (const tutti_counter_t& counter : shown) visit(&counter, user);
  });
}
