// Searches for the ring over a host's GPUs whose slowest link is fastest, and among those for the fastest in sum.
#include <algorithm>
#include <climits>

#include "topology/placement.h"

namespace tutti::topology {
namespace {

// Enough for every ring of 8 GPUs, of which there are 5040 with 13700 beginnings. Beyond that the best so far stands.
constexpr int most_steps = 20'000;

class RingSearch {
 public:
  explicit RingSearch(std::vector<std::vector<int>> speeds) : speeds_(std::move(speeds)) {
    for (const std::vector<int>& row : speeds_)
      fastest_ = std::max(fastest_, *std::max_element(row.begin(), row.end()));
    extend({INT_MAX, 0});
  }

  const std::vector<int>& best_ring() const { return best_ring_; }

 private:
  using Merit = std::pair<int, int>;  // The slowest link, and the sum of all.

  static Merit with_link(Merit merit, int speed) { return {std::min(merit.first, speed), merit.second + speed}; }

  void extend(Merit so_far) {
    const std::vector<int>& speed_to = speeds_[path_.back()];
    const int links_left = static_cast<int>(speeds_.size() - path_.size()) + 1;
    if (Merit{std::min(so_far.first, fastest_), so_far.second + links_left * fastest_} <= best_) return;
    if (links_left == 1) {
      if (const Merit merit = with_link(so_far, speed_to[0]); merit > best_) {
        best_ = merit;
        best_ring_ = path_;
      }
      return;
    }
    if (++steps_ > most_steps && !best_ring_.empty()) return;
    std::vector<int> unvisited;
    for (int gpu = 0; gpu < std::ssize(speeds_); ++gpu) {
      if (std::find(path_.begin(), path_.end(), gpu) == path_.end()) unvisited.push_back(gpu);
    }
    std::stable_sort(unvisited.begin(), unvisited.end(), [&](int a, int b) { return speed_to[a] > speed_to[b]; });
    for (const int gpu : unvisited) {
      path_.push_back(gpu);
      extend(with_link(so_far, speed_to[gpu]));
      path_.pop_back();
    }
  }

  std::vector<std::vector<int>> speeds_;
  int fastest_ = 0;
  int steps_ = 0;
  std::vector<int> path_{0};
  Merit best_{-1, 0};
  std::vector<int> best_ring_;
};

int speed_between(const Position& from, const Position& to) {
  if (const auto known = to.gpu ? from.speed_to_gpu.find(*to.gpu) : from.speed_to_gpu.end();
      known != from.speed_to_gpu.end()) {
    return known->second;
  }
  // A control group hides the other's GPU.
  return from.numa_node == to.numa_node ? same_numa_node : same_host;
}

// For each rank, how far along the ring its GPU is.
std::vector<int> stops_of_gpus(std::span<const Position> host) {
  std::vector<const Position*> first_users;
  std::vector<int> stops;
  for (const Position& rank : host) {
    const auto has_its_gpu = [&](const Position* other) { return other->gpu == rank.gpu; };
    stops.push_back(
        static_cast<int>(std::find_if(first_users.begin(), first_users.end(), has_its_gpu) - first_users.begin()));
    if (stops.back() == std::ssize(first_users)) first_users.push_back(&rank);
  }
  std::vector<std::vector<int>> speeds;
  for (const Position* from : first_users) {
    speeds.emplace_back();
    for (const Position* to : first_users) speeds.back().push_back(from == to ? 0 : speed_between(*from, *to));
  }
  const std::vector<int> ring = RingSearch(std::move(speeds)).best_ring();
  for (int& stop : stops) stop = static_cast<int>(std::find(ring.begin(), ring.end(), stop) - ring.begin());
  return stops;
}

}  // namespace

std::vector<int> choose_ring_places(std::span<const Position> host) {
  const auto has_gpu = [](const Position& rank) { return rank.gpu.has_value(); };
  if (!host.empty() && std::all_of(host.begin(), host.end(), has_gpu)) return stops_of_gpus(host);
  std::vector<int> places;
  for (const Position& rank : host) places.push_back(rank.numa_node);
  return places;
}

}  // namespace tutti::topology
