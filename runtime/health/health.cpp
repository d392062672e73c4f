#include "health/health.h"

#include <set>

namespace tutti {
namespace {

constexpr size_t most_early_notices = 64;

// The members at a distance of a power of two. Each passes a notice on, so it reaches everyone in log2(size) hops, by
// so many paths that dead members do not stop it.
std::set<int> neighbours_in(const Membership& group) {
  std::set<int> neighbours;
  for (int distance = 1; distance < group.size(); distance *= 2) {
    neighbours.insert(group.world_rank_of((group.rank + distance) % group.size()));
    neighbours.insert(group.world_rank_of((group.rank + group.size() - distance) % group.size()));
  }
  return neighbours;
}

}  // namespace

Health::Health(Control& control, Mesh& mesh, const Log& log) : control_(control), mesh_(mesh), log_(log) {
  control.subscribe(Topic::group_failed, [this](int /*from*/, Reader& body, Descriptor) { on_notice(body); });
}

void Health::add(GroupState& group) {
  const std::lock_guard lock(mutex_);
  for (const auto& [id, cause] : early_notices_) {
    if (id == group.id) record(group, cause, Level::info);
  }
  groups_.emplace(group.id, &group);
}

void Health::remove(const GroupState& group) {
  const std::lock_guard lock(mutex_);
  groups_.erase(group.id);
}

void Health::fail(GroupState& group, const Error& cause) {
  const std::lock_guard lock(mutex_);
  record(group, cause, Level::error);
}

void Health::record(GroupState& group, const Error& cause, Level level) {
  if (group.has_failed()) return;
  group.cause_ = cause;
  // Release: publishes the cause to the acquire in has_failed().
  group.failed_.store(true, std::memory_order_release);
  has_seen_failure_ = true;
  log_.write(level, Subsystem::health, "{}", cause.what());
  mesh_.discard(group.id);
  Writer notice;
  put_error(notice.put(group.id), cause);
  for (const int world_rank : neighbours_in(group)) control_.post(world_rank, Topic::group_failed, notice);
}

void Health::on_notice(Reader& body) {
  const auto id = body.get<uint64_t>();
  const Error cause = get_error(body);
  const std::lock_guard lock(mutex_);
  if (const auto found = groups_.find(id); found != groups_.end()) return record(*found->second, cause, Level::info);
  // A group that was destroyed here may still have a peer's sends stuck on the connection.
  mesh_.discard(id);
  if (early_notices_.size() == most_early_notices) early_notices_.pop_front();
  early_notices_.emplace_back(id, cause);
}

}  // namespace tutti
