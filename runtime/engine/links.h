// A group's links, which open on first use. Any thread may call.
#pragma once

#include <mutex>

#include "health/group_state.h"
#include "link/mesh.h"

namespace tutti {

class Links {
 public:
  Links(Mesh& rank_mesh, GroupState& group) : mesh(rank_mesh), group_(group) {}
  ~Links() {
    open_.clear();
    mesh.retire(group_.id);
  }
  Links(const Links&) = delete;
  Links& operator=(const Links&) = delete;

  Mesh& mesh;

  Link& to(Lane lane, int peer) {
    // Acquire: pairs with the release in open().
    Link* found = group_.links().at(lane, peer).load(std::memory_order_acquire);
    return found != nullptr ? *found : open(lane, peer);
  }

 private:
  [[gnu::noinline]] Link& open(Lane lane, int peer) {
    const std::lock_guard lock(mutex_);
    std::atomic<Link*>& entry = group_.links().for_writing(lane, peer);
    if (Link* found = entry.load(std::memory_order_relaxed)) return *found;
    Link& link = *open_.emplace_back(mesh.open(group_.world_rank_of(peer), channel_of(group_.id, lane)));
    entry.store(&link, std::memory_order_release);
    return link;
  }

  GroupState& group_;
  std::mutex mutex_;
  std::vector<std::unique_ptr<Link>> open_;
};

}  // namespace tutti
