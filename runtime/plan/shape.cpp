#include "plan/shape.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>
#include <stdexcept>
#include <string>
#include <utility>

namespace tutti::plan {
namespace {

// Numbers the labels in the order in which they first appear, by a flat hash table of each label's first rank.
std::vector<int> number_hosts(std::span<const int> labels) {
  const int bits = static_cast<int>(std::bit_width(2 * labels.size() - 1));
  std::vector<int> first_ranks(size_t{1} << bits, -1), hosts(labels.size());
  int host_count = 0;
  for (size_t rank = 0; rank < labels.size(); ++rank) {
    size_t slot = static_cast<uint64_t>(labels[rank]) * 0x9e3779b97f4a7c15 >> (64 - bits);
    while (first_ranks[slot] >= 0 && labels[first_ranks[slot]] != labels[rank]) slot = (slot + 1) % first_ranks.size();
    if (first_ranks[slot] >= 0) {
      hosts[rank] = hosts[first_ranks[slot]];
    } else {
      first_ranks[slot] = static_cast<int>(rank);
      hosts[rank] = host_count++;
    }
  }
  return hosts;
}

}  // namespace

int RankList::index_of(int rank) const {
  if (table_ == nullptr) return rank - first_;
  return static_cast<int>(std::find(table_ + first_, table_ + end_, rank) - table_) - first_;
}

Shape::Shape(std::span<const int> host_of_rank, std::span<const int> ring_place_of_rank)
    : size_(static_cast<int>(host_of_rank.size())) {
  if (host_of_rank.empty()) throw std::invalid_argument("A group's shape needs at least one rank.");
  if (host_of_rank.size() > most_ranks)
    throw std::invalid_argument("A group can have at most " + std::to_string(most_ranks) + " ranks.");
  if (!ring_place_of_rank.empty() && ring_place_of_rank.size() != host_of_rank.size())
    throw std::invalid_argument("A group's shape needs a ring place for every rank, or for none.");

  std::vector<int> hosts = number_hosts(host_of_rank);
  host_count_ = *std::max_element(hosts.begin(), hosts.end()) + 1;
  std::vector<int> starts(static_cast<size_t>(host_count_) + 1);
  for (const int host : hosts) ++starts[host + 1];
  fewest_on_a_host_ = *std::min_element(starts.begin() + 1, starts.end());
  most_on_a_host_ = *std::max_element(starts.begin() + 1, starts.end());
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  if (fewest_on_a_host_ != most_on_a_host_) host_starts_ = std::move(starts);

  for (int rank = 1; rank < size_; ++rank) {
    if (hosts[rank] != hosts[rank - 1] && hosts[rank] != hosts[rank - 1] + 1) ++jumps_;
  }
  if (jumps_ > 0) {
    host_of_ = std::move(hosts);
    sort_by_host();
  }
  if (!ring_place_of_rank.empty()) sort_rings(ring_place_of_rank);
}

void Shape::sort_by_host() {
  std::vector<int> placed(host_count_);
  by_host_.resize(size_);
  for (int rank = 0; rank < size_; ++rank) by_host_[ranks_before(host_of_[rank]) + placed[host_of_[rank]]++] = rank;
}

void Shape::sort_rings(std::span<const int> ring_place_of_rank) {
  const auto earlier = [&](int a, int b) {
    return std::pair(ring_place_of_rank[a], a) < std::pair(ring_place_of_rank[b], b);
  };
  const RankList everyone(by_host_, 0, size_);
  std::vector<int> rings(size_);
  std::copy(everyone.begin(), everyone.end(), rings.begin());
  for (int host = 0; host < host_count_; ++host)
    std::sort(rings.begin() + ranks_before(host), rings.begin() + ranks_before(host + 1), earlier);
  if (!std::equal(rings.begin(), rings.end(), everyone.begin())) by_ring_ = std::move(rings);
}

int Shape::host_at(int place) const {
  if (host_starts_.empty()) return place / most_on_a_host_;
  return static_cast<int>(std::upper_bound(host_starts_.begin(), host_starts_.end(), place) - host_starts_.begin()) - 1;
}

size_t Shape::table_bytes() const {
  return sizeof(int) * (host_starts_.capacity() + host_of_.capacity() + by_host_.capacity() + by_ring_.capacity());
}

}  // namespace tutti::plan
