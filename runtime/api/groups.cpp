// Making, finding and asking groups.
#include <cmath>

#include "api/admission.h"
#include "bootstrap/tracker_wire.h"
#include "support/text.h"

using namespace tutti;

namespace {

template <typename T, typename Question>
tutti_result_t ask(tutti_group_t group, T* out, const char* function, Question question) {
  return guarded([&] {
    const GroupPin pin = pin_group(group);
    required(out, function, "the result") = question(*pin);
  });
}

// A collective that makes a group.
template <typename Make>
tutti_result_t derive_group(tutti_group_t parent, CallKind kind, tutti_group_t* out, const char* out_name, Make make) {
  return guarded([&] {
    if (out != nullptr) *out = nullptr;
    const HeldGroup held(parent);
    Sequencer::Entry entry(held.communicator.sequencer());
    try {
      held.communicator.group().check();
      if (out == nullptr) fail(TUTTI_ERROR_ARGUMENT, "`{}` is NULL.", out_name);
      *out = to_opaque<tutti_group_t>(make(held.group, entry));
    } catch (...) {
      refuse_collective(held.communicator, entry, kind);
    }
  });
}

}  // namespace

tutti_group_t tutti_world(void) {
  tutti_group_t world = nullptr;
  guarded([&] { world = to_opaque<tutti_group_t>(current_context()->world()); });
  return world;
}

tutti_result_t tutti_group_create(const char* name, const int* world_ranks, int count, tutti_group_t* out) {
  return guarded([&] {
    if (out != nullptr) *out = nullptr;
    const auto context = current_context();
    required(out, "tutti_group_create", "out");
    required(name, "tutti_group_create", "name");
    if (count > 0) required(world_ranks, "tutti_group_create", "world_ranks");
    *out = to_opaque<tutti_group_t>(
        context->groups().create(name, {world_ranks, static_cast<size_t>(std::max(count, 0))}));
  });
}

tutti_result_t tutti_group_create_within(tutti_group_t parent, const char* name, const int* ranks, int count,
                                         tutti_group_t* out) {
  return guarded([&] {
    if (out != nullptr) *out = nullptr;
    const GroupPin pin = pin_group(parent);
    required(out, "tutti_group_create_within", "out");
    required(name, "tutti_group_create_within", "name");
    if (count > 0) required(ranks, "tutti_group_create_within", "ranks");
    std::vector<int> world_ranks(ranks, ranks + std::max(count, 0));
    for (int& rank : world_ranks) rank = pin->to_world_rank(rank);
    *out = to_opaque<tutti_group_t>(pin->owner().create(name, world_ranks));
  });
}

tutti_result_t tutti_group_find(const char* name, tutti_group_t* out) {
  return guarded([&] {
    if (out != nullptr) *out = nullptr;
    const auto context = current_context();
    required(name, "tutti_group_find", "name");
    required(out, "tutti_group_find", "out") = to_opaque<tutti_group_t>(context->find(name));
  });
}

tutti_result_t tutti_group_split(tutti_group_t parent, int color, int key, tutti_group_t* out) {
  return derive_group(parent, CallKind::split, out, "out", [&](const Group& old, Sequencer::Entry& entry) {
    return old.owner().split(old, entry, color, key);
  });
}

tutti_result_t tutti_group_destroy(tutti_group_t group) {
  return guarded([&] {
    GroupPin pin = pin_group(group);
    Context& context = pin->owner().context();
    if (!context.destroy(std::move(pin), to_handle(group))) fail_for_bad_group(group);
  });
}

tutti_result_t tutti_group_name(tutti_group_t group, const char** name) {
  return ask(group, name, "tutti_group_name", [](const Group& g) { return g.membership().name.c_str(); });
}

tutti_result_t tutti_group_rank(tutti_group_t group, int* rank) {
  return ask(group, rank, "tutti_group_rank", [](const Group& g) { return g.communicator().group().rank; });
}

tutti_result_t tutti_group_size(tutti_group_t group, int* size) {
  return ask(group, size, "tutti_group_size", [](const Group& g) { return g.membership().size(); });
}

tutti_result_t tutti_group_local_rank(tutti_group_t group, int* rank) {
  return ask(group, rank, "tutti_group_local_rank", [](const Group& g) { return g.local_rank(); });
}

tutti_result_t tutti_group_local_size(tutti_group_t group, int* size) {
  return ask(group, size, "tutti_group_local_size", [](const Group& g) { return g.local_size(); });
}

tutti_result_t tutti_group_to_world_rank(tutti_group_t group, int rank, int* world_rank) {
  return ask(group, world_rank, "tutti_group_to_world_rank", [&](const Group& g) { return g.to_world_rank(rank); });
}

tutti_result_t tutti_group_from_world_rank(tutti_group_t group, int world_rank, int* rank) {
  return guarded([&] {
    const GroupPin pin = pin_group(group);
    required(rank, "tutti_group_from_world_rank", "rank") = TUTTI_NO_RANK;
    *rank = pin->from_world_rank(world_rank);
    if (*rank == TUTTI_NO_RANK) {
      fail(TUTTI_ERROR_NOT_FOUND, "World rank {} is not a member of group \"{}\".", world_rank, pin->membership().name);
    }
  });
}

tutti_result_t tutti_group_status(tutti_group_t group) {
  return guarded([&] { pin_group(group)->communicator().group().check(); });
}

tutti_result_t tutti_group_set_timeout(tutti_group_t group, double seconds) {
  return guarded([&] {
    const HeldGroup held(group);
    if (std::isnan(seconds) || seconds < 0.001 || seconds > 1e9)
      fail(TUTTI_ERROR_ARGUMENT, "tutti_group_set_timeout: {} seconds are not from 0.001 to 1e9.", seconds);
    held.communicator.monitor().set_timeout(std::chrono::round<Duration>(std::chrono::duration<double>(seconds)));
  });
}

tutti_result_t tutti_group_shrink(tutti_group_t group, tutti_group_t* survivors) {
  return guarded([&] {
    if (survivors != nullptr) *survivors = nullptr;
    const GroupPin pin = pin_group(group);
    required(survivors, "tutti_group_shrink", "survivors");
    *survivors = to_opaque<tutti_group_t>(pin->owner().shrink(*pin));
  });
}

tutti_result_t tutti_group_grow(tutti_group_t group, int count, tutti_group_t* grown) {
  return derive_group(group, CallKind::grow, grown, "grown", [&](const Group& old, Sequencer::Entry& entry) {
    if (const int most = tracker::most_workers - old.membership().size(); count < 0 || count > most)
      fail(TUTTI_ERROR_ARGUMENT, "`count` is {}, but must be from 0 to {}.", count, most);
    reserve_standard_descriptors();
    return old.owner().context().grow(old, entry, count);
  });
}

tutti_result_t tutti_job_address(tutti_group_t group, const char** address) {
  return ask(group, address, "tutti_job_address",
             [](const Group& g) { return g.owner().context().job_address().c_str(); });
}

tutti_result_t tutti_group_completed(tutti_group_t group, uint64_t* call) {
  return ask(group, call, "tutti_group_completed",
             [](const Group& g) { return g.communicator().sequencer().completed(); });
}

tutti_result_t tutti_group_shrink_point(tutti_group_t survivors, uint64_t* call) {
  return ask(survivors, call, "tutti_group_shrink_point", [](const Group& g) {
    if (!g.shrink_point)
      fail(TUTTI_ERROR_ARGUMENT, "Group \"{}\" did not come from tutti_group_shrink.", g.membership().name);
    return *g.shrink_point;
  });
}

tutti_result_t tutti_group_refuse(tutti_group_t group, const char* reason) {
  return guarded([&] {
    const HeldGroup held(group);
    held.communicator.await_replays();
    held.communicator.sequencer().refuse(reason == nullptr ? "" : reason);
  });
}

tutti_result_t tutti_group_abort(tutti_group_t group, const char* reason) {
  return guarded([&] {
    const GroupPin pin = pin_group(group);
    Communicator& communicator = pin->communicator();
    const Roster& roster = communicator.services().roster;
    // The group fails even where there is no memory for the sentence.
    const Sequencer::Pledge never_kept(communicator.sequencer());
    communicator.abort(
        {TUTTI_ERROR_ABORTED, fmt::format("Group \"{}\" was aborted by rank {} ({}): {}", communicator.group().name,
                                          communicator.group().rank, roster.host_name_of(roster.own_rank),
                                          reason == nullptr ? "no reason was given." : printable(reason))});
  });
}

tutti_result_t tutti_group_leave(tutti_group_t group, const char* reason) {
  return guarded([&] {
    const GroupPin pin = pin_group(group);
    Communicator& communicator = pin->communicator();
    // Without memory it fails on every member.
    Sequencer::Pledge pledge(communicator.sequencer());
    std::string why = reason == nullptr ? "no reason was given" : printable(reason);
    if (why.ends_with('.')) why.pop_back();
    communicator.leave({TUTTI_ERROR_ABORTED, fmt::format("Rank {} has left group \"{}\": {}.",
                                                         communicator.group().rank, communicator.group().name, why)},
                       "has left the group: " + why);
    pledge.keep();
  });
}
