// A short text for each rank, as a gather gives them. Equal texts are kept once, and neighbours with the same text
// share an entry, so what all ranks say costs nothing for each, and what a host says costs once for each host.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "support/wire.h"

namespace tutti {

class RankTable {
 public:
  using TextOf = std::function<std::string_view(int rank)>;

  // For each rank, the lowest one with the same text.
  static std::vector<int> find_first_alike(int size, const TextOf& text_of);

  // `text_of` is asked once about each rank that is the first with its text, in rising order.
  RankTable(std::vector<int> first_alike, const TextOf& text_of);
  RankTable(int size, const TextOf& text_of) : RankTable(find_first_alike(size, text_of), text_of) {}
  // Reads what `put` wrote, and throws where it is garbled.
  RankTable(int size, Reader& reader);
  void put(Writer& writer) const;

  int size() const { return size_; }
  std::string_view operator[](int rank) const { return variant(variant_of(rank)); }

  // The different texts, in the order of their lowest ranks.
  uint32_t variant_count() const { return static_cast<uint32_t>(ends_.size()); }
  std::string_view variant(uint32_t index) const;
  uint32_t variant_of(int rank) const;
  std::vector<int> ranks_where(const std::function<bool(std::string_view text)>& holds) const;

 private:
  struct Run {
    int32_t first_rank;
    uint32_t variant;
  };

  int size_;
  std::string texts_;
  std::vector<uint32_t> ends_;  // Of each variant in texts_.
  std::vector<Run> runs_;
};

}  // namespace tutti
