// Where a group's ranks are. It keeps at most 16 bytes for each rank, and leaves out every table that the others
// imply: equal hosts with consecutive ranks need none.
#pragma once

#include <cstddef>
#include <iterator>
#include <span>
#include <vector>

namespace tutti::plan {

// Some of a Shape's ranks, which it must outlive.
class RankList {
 public:
  struct Iterator {
    using iterator_category = std::input_iterator_tag;
    using value_type = int;
    using difference_type = std::ptrdiff_t;
    using pointer = void;
    using reference = int;

    const int* table;  // Null where each rank is its own place.
    int place;

    int operator*() const { return table == nullptr ? place : table[place]; }
    Iterator& operator++() { return ++place, *this; }
    bool operator==(const Iterator&) const = default;
  };

  RankList(const std::vector<int>& table, int first, int end)
      : table_(table.empty() ? nullptr : table.data()), first_(first), end_(end) {}

  size_t size() const { return static_cast<size_t>(end_ - first_); }
  int operator[](size_t index) const { return *Iterator{table_, first_ + static_cast<int>(index)}; }
  int front() const { return *begin(); }
  Iterator begin() const { return {table_, first_}; }
  Iterator end() const { return {table_, end_}; }
  // Of a rank that is in the list.
  int index_of(int rank) const;

 private:
  const int* table_;
  int first_;
  int end_;
};

class Shape {
 public:
  // What the fields of a Step can hold.
  static constexpr int most_ranks = 1 << 23;

  // host_of_rank[r] is any number that ranks of one host share. Rings visit a host's ranks by rising
  // ring_place_of_rank[r], and in rank order where places are equal or none are given.
  explicit Shape(std::span<const int> host_of_rank, std::span<const int> ring_place_of_rank = {});

  int size() const { return size_; }
  int host_count() const { return host_count_; }
  // Hosts are numbered from 0, in the order of their first ranks.
  int host_of(int rank) const { return consecutive() ? host_at(rank) : host_of_[static_cast<size_t>(rank)]; }
  RankList ranks_on(int host) const { return {by_host_, ranks_before(host), ranks_before(host + 1)}; }
  // The same ranks, in the order of rings.
  RankList ring_on(int host) const {
    return {by_ring_.empty() ? by_host_ : by_ring_, ranks_before(host), ranks_before(host + 1)};
  }
  // The ranks on all earlier hosts. `host` may be host_count().
  int ranks_before(int host) const {
    return host_starts_.empty() ? host * most_on_a_host_ : host_starts_[static_cast<size_t>(host)];
  }
  // The host of the rank at `place`, with all ranks listed host after host.
  int host_at(int place) const;

  int fewest_on_a_host() const { return fewest_on_a_host_; }
  int most_on_a_host() const { return most_on_a_host_; }
  // Whether each host's ranks follow each other in the group.
  bool consecutive() const { return host_of_.empty(); }
  // The ranks that are neither on the host of the rank before them, nor on the next host.
  int jumps() const { return jumps_; }
  size_t table_bytes() const;

 private:
  void sort_by_host();
  void sort_rings(std::span<const int> ring_place_of_rank);

  int size_;
  int host_count_ = 0;
  int fewest_on_a_host_ = 0;
  int most_on_a_host_ = 0;
  int jumps_ = 0;
  std::vector<int> host_starts_;  // Empty where all hosts have as many ranks.
  std::vector<int> host_of_;      // This and the next are empty where ranks are consecutive.
  std::vector<int> by_host_;
  std::vector<int> by_ring_;  // Empty where rings are in rank order.
};

}  // namespace tutti::plan
