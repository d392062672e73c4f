#include <algorithm>
#include <stdexcept>
#include <unordered_map>

#include "plan/planner.h"

namespace tutti::plan {

Shape::Shape(std::span<const int> host_of_rank, std::span<const int> ring_place_of_rank) {
  if (host_of_rank.empty()) throw std::invalid_argument("A group's shape needs at least one rank.");
  std::unordered_map<int, int> host_of_label;
  for (const int label : host_of_rank) {
    const auto [entry, is_new] = host_of_label.try_emplace(label, host_count());
    const int host = entry->second;
    if (is_new) ranks_on_.emplace_back();
    if (!is_new && host != host_of_.back()) consecutive_ = false;
    ranks_on_[host].push_back(size());
    host_of_.push_back(host);
  }
  ring_on_ = ranks_on_;
  if (!ring_place_of_rank.empty()) {
    if (ring_place_of_rank.size() != host_of_rank.size())
      throw std::invalid_argument("A group's shape needs a ring place for every rank, or for none.");
    const auto earlier = [&](int a, int b) { return ring_place_of_rank[a] < ring_place_of_rank[b]; };
    for (std::vector<int>& ring : ring_on_) std::stable_sort(ring.begin(), ring.end(), earlier);
  }
  fewest_on_a_host_ = size();
  for (const std::vector<int>& ranks : ranks_on_) {
    fewest_on_a_host_ = std::min(fewest_on_a_host_, static_cast<int>(ranks.size()));
    most_on_a_host_ = std::max(most_on_a_host_, static_cast<int>(ranks.size()));
  }
}

}  // namespace tutti::plan
