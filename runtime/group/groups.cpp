#include "group/groups.h"

#include <algorithm>
#include <numeric>

#include "engine/host/collective.h"
#include "health/watchdog.h"
#include "support/names.h"
#include "support/text.h"

namespace tutti {

// In a growth: the number of newcomers, and whether the member has a lobby.
struct Groups::Wish {
  int32_t color;
  int32_t key;
};

namespace {

// A peer that comes later than this finds a mismatch by itself.
constexpr Duration time_for_objections = 1500ms;
constexpr uint64_t id_of_grown_world = group_id_from(0);

// World ranks, by key and then by their rank in the parent.
std::vector<int> ranks_of_color(const Membership& parent, const auto& wishes, int color) {
  std::vector<std::pair<int, int>> order;
  for (int rank = 0; rank < parent.size(); ++rank) {
    const auto wish = wishes[static_cast<size_t>(rank)];
    if (wish.color < TUTTI_NO_COLOR) {
      fail(TUTTI_ERROR_ARGUMENT, "Splitting group \"{}\": rank {} passed color {}. Use 0 or more, or TUTTI_NO_COLOR.",
           parent.name, rank, wish.color);
    }
    if (wish.color == color) order.emplace_back(wish.key, rank);
  }
  std::sort(order.begin(), order.end());
  std::vector<int> world_ranks;
  world_ranks.reserve(order.size());
  for (const auto& [key, rank] : order) world_ranks.push_back(parent.world_rank_of(rank));
  return world_ranks;
}

// "a/shrunk", then "a/shrunk2": a name that grew with each shrink would crowd the cause out of every error.
std::string name_after_shrink(const std::string& name) {
  constexpr std::string_view suffix = "/shrunk";
  const size_t end = name.find_last_not_of("0123456789") + 1;
  if (!name.substr(0, end).ends_with(suffix)) return name + std::string(suffix);
  return name.substr(0, end) + std::to_string(parse_number<uint64_t>(name.substr(end)).value_or(1) + 1);
}

}  // namespace

Groups::Groups(Context& context, Services& services)
    : context_(context),
      services_(services),
      agreement_(services.roster, services.control, services.mesh, services.progress.pace),
      shrinker_(services.control, services.progress.pace.timeout) {
  std::vector<int> everyone(services.roster.ranks.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  world_ = add(0, "world", std::move(everyone));
  world_state_ = &group_table().pin(world_)->communicator().group();
}

void Groups::check_ranks(const std::string& name, std::span<const int> world_ranks) const {
  if (name.empty()) fail(TUTTI_ERROR_ARGUMENT, "A group's name cannot be empty.");
  check_group_name(name);
  if (world_ranks.empty()) fail(TUTTI_ERROR_ARGUMENT, "Group \"{}\" has no ranks. List at least one.", name);
  std::vector<int> sorted(world_ranks.begin(), world_ranks.end());
  std::sort(sorted.begin(), sorted.end());
  if (sorted.front() < 0 || sorted.back() >= services_.roster.size()) {
    fail(TUTTI_ERROR_ARGUMENT, "Group \"{}\" lists rank {}, but the world's ranks are 0 to {}.", name,
         sorted.front() < 0 ? sorted.front() : sorted.back(), services_.roster.size() - 1);
  }
  if (const auto twice = std::adjacent_find(sorted.begin(), sorted.end()); twice != sorted.end()) {
    fail(TUTTI_ERROR_ARGUMENT, "Group \"{}\" lists rank {} twice. List each rank once.", name, *twice);
  }
}

GroupHandle Groups::create(const std::string& name, std::span<const int> world_ranks) {
  check_ranks(name, world_ranks);
  std::vector<int> ranks(world_ranks.begin(), world_ranks.end());
  std::unique_lock lock(mutex_);
  if (const auto found = entries_.find(name); found != entries_.end()) {
    if (found->second.members->world_ranks != ranks) {
      fail(TUTTI_ERROR_ARGUMENT,
           "Group \"{}\" exists with the {}, so it cannot have the {}. Destroy it first, or choose another name.", name,
           format_ranks(found->second.members->world_ranks), format_ranks(ranks));
    }
    services_.log.write(Level::warn, Subsystem::group,
                        "Group \"{}\" exists with the same ranks, so that one is returned.", name);
    return found->second.handle;
  }
  const auto [reservation, is_first] = being_created_.insert(name);
  if (!is_first) fail(TUTTI_ERROR_ARGUMENT, "Another thread of this rank is creating group \"{}\".", name);
  lock.unlock();

  struct Reserved {
    Groups& groups;
    std::set<std::string>::iterator name;
    ~Reserved() {
      const std::lock_guard guard(groups.mutex_);
      groups.being_created_.erase(name);
    }
  } const reserved{*this, reservation};
  const bool is_member = std::find(ranks.begin(), ranks.end(), services_.roster.own_rank) != ranks.end();
  ControlWaiter waiter(services_.progress, *world_state_, *world_state_);
  const uint64_t id = is_member ? agreement_.agree(name, ranks, waiter) : 0;
  return add(id, name, std::move(ranks));
}

// The gather is the agreement: every member with that color derives the same id from it.
template <typename Make>
auto Groups::derive(const Group& parent, Sequencer::Entry& entry, CallKind kind, const Wish& own, Make make) {
  Communicator& communicator = parent.communicator();
  const Membership& members = parent.membership();
  std::vector<Wish> wishes(members.world_ranks.size());
  const Call call{.kind = kind,
                  .in = reinterpret_cast<const std::byte*>(&own),
                  .out = reinterpret_cast<std::byte*>(wishes.data()),
                  .count = 2,
                  .type = TUTTI_INT32};
  const Ticket ticket = entry.take_ticket();
  const std::array<uint64_t, 3> origin{members.id, ticket.sequence(), static_cast<uint64_t>(own.color)};
  const uint64_t id = group_id_from(digest({reinterpret_cast<const char*>(origin.data()), sizeof origin}));
  try {
    run_collective(communicator.workspace(), call, ticket);
    return make(id, fmt::format("{}/{}{}", members.name, name_of(kind), ticket.sequence()), wishes);
  } catch (...) {
    services_.health.give_up_group(id, current_error());
    throw;
  }
}

GroupHandle Groups::split(const Group& parent, Sequencer::Entry& entry, int color, int key) {
  const auto make = [&](uint64_t id, const std::string& name, const std::vector<Wish>& wishes) -> GroupHandle {
    std::vector<int> world_ranks = ranks_of_color(parent.membership(), wishes, color);
    if (color == TUTTI_NO_COLOR) return 0;
    return add(id, unused_name(fmt::format("{}.{}", name, color)), std::move(world_ranks));
  };
  return derive(parent, entry, CallKind::split, {color, key}, make);
}

Groups::Growth Groups::begin_growth(const Group& parent, Sequencer::Entry& entry, int count, bool has_lobby) {
  const Membership& members = parent.membership();
  const auto make = [&](uint64_t id, const std::string& name, const std::vector<Wish>& wishes) -> Growth {
    const auto odd = std::ranges::find_if(wishes, [&](const Wish& wish) { return wish.color != wishes[0].color; });
    if (odd != wishes.end()) {
      fail(TUTTI_ERROR_MISMATCH,
           "Growing group \"{}\": rank {} passed the count {}, but rank 0 passed {}. Every member must pass the same.",
           members.name, odd - wishes.begin(), odd->color, wishes[0].color);
    }
    const auto leader = std::ranges::find(wishes, 1, &Wish::key);
    if (count > 0 && leader == wishes.end()) {
      fail(TUTTI_ERROR_ARGUMENT,
           "Growing group \"{}\": no newcomer can find it, since the job has no tracker and no member has called "
           "tutti_job_address. Give the newcomers that address, or start the job with `tutti run --respawn`.",
           members.name);
    }
    return {add(id, unused_name(name), members.world_ranks), static_cast<int>(leader - wishes.begin())};
  };
  return derive(parent, entry, CallKind::grow, {count, has_lobby ? 1 : 0}, make);
}

bool Groups::settle_growth(const Group& parent, const Group& copy, int leader, bool is_complete) {
  const GroupState& old = parent.communicator().group();
  try {
    ControlWaiter waiter(services_.progress, *world_state_, old);
    const Survivors survivors = shrinker_.agree(copy.membership(), is_complete ? 1 : 0, waiter);
    // The newcomers' word comes from the leader, unless that is lost later still.
    if (survivors.last_completed == 0 || std::ranges::count(survivors.world_ranks, old.world_rank_of(leader)) == 0)
      return false;
    if (!note_losses(old, survivors)) fail(TUTTI_ERROR_PEER, "The others went on without it.");
    shrinker_.note_growth();
    return true;
  } catch (...) {
    parent.is_left_behind = true;
    shrinker_.note_growth();
    const Error cause = current_error();
    parent.communicator().fail(cause);
    fail(cause.code(), "Growing group \"{}\": world rank {} cannot go on. {}", old.name, services_.roster.own_rank,
         cause.code() == TUTTI_ERROR_TIMEOUT ? "It has found no majority of the members." : cause.what());
  }
}

void Groups::discard(GroupHandle handle) noexcept {
  try {
    destroy(handle);
  } catch (const std::exception&) {
    // It is gone all the same.
  }
}

GroupHandle Groups::add_grown() { return add(id_of_grown_world, "grown", world_state_->world_ranks); }

// Whether this rank is among the survivors.
bool Groups::note_losses(const Membership& group, const Survivors& survivors) {
  std::vector<int> sorted = survivors.world_ranks;
  std::sort(sorted.begin(), sorted.end());
  const auto survives = [&](int rank) { return std::binary_search(sorted.begin(), sorted.end(), rank); };
  for (const int rank : group.world_ranks) {
    const std::optional<Departure> departure = survives(rank) ? std::nullopt : services_.control.departure_of(rank);
    if (!survives(rank) && !(departure && departure->kind == Departure::Kind::finalized))
      services_.health.note_lost_rank();
  }
  return survives(services_.roster.own_rank);
}

GroupHandle Groups::shrink(const Group& group) {
  Communicator& communicator = group.communicator();
  const GroupState& old = communicator.group();
  std::unique_lock lock(mutex_);
  if (shrunk_.contains(old.id))
    fail(TUTTI_ERROR_ARGUMENT, "Group \"{}\" was already shrunk. Shrink the group that this gave.", old.name);
  if (group.is_left_behind) {
    fail(TUTTI_ERROR_PEER, "Shrinking group \"{}\": its other members may have grown it without world rank {}.",
         old.name, services_.roster.own_rank);
  }
  lock.unlock();
  // Members that are still in a call must come out of it, and so must this rank's streams.
  communicator.fail({TUTTI_ERROR_ABORTED, fmt::format("Group \"{}\" is being shrunk by rank {}.", old.name, old.rank)});
  ControlWaiter waiter(services_.progress, *world_state_, old);
  communicator.await_end_of_calls();

  Survivors survivors = shrinker_.agree(old, communicator.sequencer().completed(), waiter);
  if (!note_losses(old, survivors)) {
    fail(TUTTI_ERROR_PEER, "Shrinking group \"{}\": world {} went on without rank {}, which did not answer in time.",
         old.name, format_ranks(survivors.world_ranks), services_.roster.own_rank);
  }
  lock.lock();
  if (!shrunk_.insert(old.id).second)
    fail(TUTTI_ERROR_ARGUMENT, "Another thread of this rank has shrunk group \"{}\".", old.name);
  lock.unlock();
  return add(survivors.id, unused_name(name_after_shrink(old.name)), std::move(survivors.world_ranks),
             survivors.last_completed);
}

// An earlier parent of the same name may have left a child that still lives.
std::string Groups::unused_name(std::string name) {
  const std::lock_guard lock(mutex_);
  while (entries_.contains(name)) name += '\'';
  return name;
}

GroupHandle Groups::add(uint64_t id, const std::string& name, std::vector<int> world_ranks,
                        std::optional<uint64_t> shrink_point) {
  const auto own = std::find(world_ranks.begin(), world_ranks.end(), services_.roster.own_rank);
  const int rank = own == world_ranks.end() ? TUTTI_NO_RANK : static_cast<int>(own - world_ranks.begin());
  if (services_.log.shows(Level::info, Subsystem::group))
    services_.log.write(Level::info, Subsystem::group, "Group \"{}\" has the world {}.", name,
                        format_ranks(world_ranks));
  auto group = std::make_unique<Group>(*this, services_, Membership{id, name, std::move(world_ranks), rank});
  group->shrink_point = shrink_point;
  const std::lock_guard lock(mutex_);
  // The entry comes first, so that no handle is ever without one.
  const auto entry = entries_.emplace(name, Entry{0, &group->membership()}).first;
  try {
    return entry->second.handle = group_table().add(std::move(group));
  } catch (...) {
    entries_.erase(entry);
    throw;
  }
}

GroupHandle Groups::look_up(const std::string& name) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(name);
  return found == entries_.end() ? 0 : found->second.handle;
}

bool Groups::has_only_the_world() {
  const std::lock_guard lock(mutex_);
  return entries_.size() == 1;
}

GroupHandle Groups::find(const std::string& name) {
  const std::lock_guard lock(mutex_);
  if (const auto found = entries_.find(name); found != entries_.end()) return found->second.handle;
  std::vector<std::string> names;
  for (auto entry = entries_.begin(); entry != entries_.end() && names.size() < 16; ++entry)
    names.push_back('"' + entry->first + '"');
  fail(TUTTI_ERROR_NOT_FOUND, "World rank {} has no group \"{}\". It has {}{}.", services_.roster.own_rank,
       printable(name), join(names), names.size() < entries_.size() ? " and more" : "");
}

// A thread that waits for a receive holds the group until that is cancelled.
std::unique_ptr<Group> Groups::remove(GroupHandle handle) {
  if (const GroupPin pin = group_table().pin(handle); pin && pin->is_member()) {
    pin->communicator().mailbox().end_requests();
    // Kernels hold no pin, and while the handle is valid another thread can still abort them.
    pin->communicator().finish_gpu_calls();
  }
  return group_table().remove(handle, [](Group& busy) {
    if (busy.is_member()) busy.communicator().monitor().check_interrupt();
  });
}

bool Groups::destroy(GroupHandle handle) {
  if (handle == world_) fail(TUTTI_ERROR_ARGUMENT, "The world cannot be destroyed. It ends with tutti_finalize.");
  const std::unique_ptr<Group> group = remove(handle);
  if (!group) return false;
  const bool has_delivered = !group->is_member() || group->communicator().mailbox().close();
  if (group->is_member()) shrinker_.retire(group->membership().id);
  const std::lock_guard lock(mutex_);
  entries_.erase(group->membership().name);
  if (group->is_member()) shrunk_.erase(group->membership().id);
  if (!has_delivered) group->communicator().group().throw_cause();
  return true;
}

// Null once there is none left.
std::unique_ptr<Group> Groups::remove_any() {
  for (;;) {
    std::unique_lock lock(mutex_);
    if (entries_.empty()) return nullptr;
    const GroupHandle handle = entries_.extract(entries_.begin()).mapped().handle;
    lock.unlock();
    if (std::unique_ptr<Group> group = remove(handle)) return group;
  }
}

void Groups::destroy_all() {
  while (remove_any()) continue;
}

std::optional<Error> Groups::leave() {
  std::optional<Error> untold;
  services_.watchdog.prober().begin_leaving();
  Duration patience = time_for_objections;
  while (const std::unique_ptr<Group> group = remove_any()) {
    if (!group->is_member()) continue;
    const bool has_delivered = group->communicator().mailbox().close();
    const GroupState& state = group->communicator().group();
    if ((state.id == 0 || state.id == id_of_grown_world) && !shrunk_.contains(state.id) && state.has_failed() &&
        state.cause().code() == TUTTI_ERROR_ABORTED && services_.health.farewell_of(state.id).empty())
      abort_of_world_ = state.cause();
    const Instant start = Clock::now();
    group->communicator().confirm_last_calls(patience);
    patience -= Clock::now() - start;
    try {
      if (!untold && (!has_delivered || state.has_untold_mismatch())) state.throw_cause();
    } catch (const Error& error) {
      untold = error;
    }
  }
  return untold;
}

}  // namespace tutti
