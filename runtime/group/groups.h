// A rank's groups, by name, and the rules for making and destroying them. Any thread may call.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <span>

#include "group/agreement.h"
#include "group/group.h"
#include "group/shrink.h"

namespace tutti {

class Context;

class Groups {
 public:
  Groups(Context& context, Services& services);
  ~Groups() { destroy_all(); }
  Groups(const Groups&) = delete;
  Groups& operator=(const Groups&) = delete;

  // The rank to which this world belongs. Nothing here looks into it.
  Context& context() const { return context_; }
  GroupHandle world() const { return world_; }
  GroupHandle create(const std::string& name, std::span<const int> world_ranks);
  // 0 for TUTTI_NO_COLOR.
  GroupHandle split(const Group& parent, Sequencer::Entry& entry, int color, int key);
  GroupHandle shrink(const Group& group);
  GroupHandle find(const std::string& name);
  // 0 where there is none.
  GroupHandle look_up(const std::string& name);
  bool has_only_the_world();

  struct Growth {
    GroupHandle copy;  // Of the parent, for the members' messages.
    int leader;        // The first member that has a lobby.
  };
  // A collective of the parent.
  Growth begin_growth(const Group& parent, Sequencer::Entry& entry, int count, bool has_lobby);
  // Whether the growth stands, which all members agree on. Where this throws, they may have gone on without this rank.
  bool settle_growth(const Group& parent, const Group& copy, int leader, bool is_complete);
  // In its place, where this rank knows that it is complete on no member.
  void call_off_growth(const Group& copy) { shrinker_.call_off(copy.membership().id); }
  // For the copy, whose failure is no news.
  void discard(GroupHandle handle) noexcept;
  // A copy of the world, which every rank adds by itself.
  GroupHandle add_grown();

  // These wait for the calls that are running or queued. False where the handle is stale.
  bool destroy(GroupHandle handle);
  void destroy_all();
  // The same, after giving peers a moment to object to calls in which this rank only sent. Returns a mismatch that
  // no call has reported, or the failure of a request that was left open.
  std::optional<Error> leave();
  // After leave(): why a member aborted the world, unless it was shrunk.
  const std::optional<Error>& abort_of_world() const { return abort_of_world_; }

 private:
  struct Entry {
    GroupHandle handle;
    const Membership* members;  // The group outlives its entry.
  };

  struct Wish;

  template <typename Make>
  auto derive(const Group& parent, Sequencer::Entry& entry, CallKind kind, const Wish& own, Make make);
  bool note_losses(const Membership& group, const Survivors& survivors);
  void check_ranks(const std::string& name, std::span<const int> world_ranks) const;
  GroupHandle add(uint64_t id, const std::string& name, std::vector<int> world_ranks,
                  std::optional<uint64_t> shrink_point = {});
  std::string unused_name(std::string name);
  static std::unique_ptr<Group> remove(GroupHandle handle);
  std::unique_ptr<Group> remove_any();

  Context& context_;
  Services& services_;
  Agreement agreement_;
  Shrinker shrinker_;
  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
  std::set<std::string> being_created_;
  std::set<uint64_t> shrunk_;
  GroupHandle world_ = 0;
  const GroupState* world_state_ = nullptr;
  std::optional<Error> abort_of_world_;
};

}  // namespace tutti
