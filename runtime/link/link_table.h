// A group's links by peer and lane. A rank talks to few of a large group's members, so the table is made of pages, and
// all that hold no link are one empty page. A lookup is two loads with no branch. Any thread may read.
#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <vector>

#include "link/link.h"

namespace tutti {

class LinkTable {
 public:
  explicit LinkTable(size_t peers) : pages_((peers + page_peers - 1) / page_peers) {
    // Relaxed: no other thread has the table yet.
    for (std::atomic<Page*>& page : pages_) page.store(&empty_page_, std::memory_order_relaxed);
  }

  const std::atomic<Link*>& at(Lane lane, int peer) const { return entry(lane, static_cast<size_t>(peer)); }

  // One thread at a time.
  std::atomic<Link*>& for_writing(Lane lane, int peer) {
    std::atomic<Page*>& page = pages_[static_cast<size_t>(peer) / page_peers];
    // Relaxed: writers take turns. Release: pairs with the acquire in entry().
    if (page.load(std::memory_order_relaxed) == &empty_page_)
      page.store(owned_.emplace_back(std::make_unique<Page>()).get(), std::memory_order_release);
    return entry(lane, static_cast<size_t>(peer));
  }

  // Calls visit(peer, link) for the lane's open links, by rising peer.
  template <typename Visit>
  void for_each(Lane lane, Visit visit) const {
    for (size_t page = 0; page < pages_.size(); ++page) {
      // Relaxed: entry() looks again. Acquire: pairs with the release in Links::open().
      if (pages_[page].load(std::memory_order_relaxed) == &empty_page_) continue;
      for (size_t peer = page * page_peers; peer < (page + 1) * page_peers; ++peer) {
        if (const Link* link = entry(lane, peer).load(std::memory_order_acquire)) visit(static_cast<int>(peer), *link);
      }
    }
  }

 private:
  static constexpr size_t page_peers = 32;
  using Page = std::array<std::atomic<Link*>, page_peers * all_lanes.size()>;

  std::atomic<Link*>& entry(Lane lane, size_t peer) const {
    // Acquire: pairs with the release in for_writing().
    Page& page = *pages_[peer / page_peers].load(std::memory_order_acquire);
    return page[peer % page_peers * all_lanes.size() + static_cast<size_t>(lane)];
  }

  static inline Page empty_page_{};
  std::vector<std::atomic<Page*>> pages_;
  std::vector<std::unique_ptr<Page>> owned_;
};

}  // namespace tutti
