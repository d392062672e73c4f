#include "peers/rank_table.h"

#include <algorithm>

namespace tutti {

std::vector<int> RankTable::find_first_alike(int size, const TextOf& text_of) {
  constexpr int like_the_previous = -1;
  std::vector<int> first_alike(static_cast<size_t>(size), like_the_previous);
  std::vector<int> run_starts;
  for (int rank = 0; rank < size; ++rank) {
    if (rank == 0 || text_of(rank) != text_of(rank - 1)) run_starts.push_back(rank);
  }
  std::stable_sort(run_starts.begin(), run_starts.end(), [&](int a, int b) { return text_of(a) < text_of(b); });
  for (size_t i = 0; i < run_starts.size(); ++i) {
    const bool is_new = i == 0 || text_of(run_starts[i]) != text_of(run_starts[i - 1]);
    first_alike[run_starts[i]] = is_new ? run_starts[i] : first_alike[run_starts[i - 1]];
  }
  for (int rank = 1; rank < size; ++rank) {
    if (first_alike[rank] == like_the_previous) first_alike[rank] = first_alike[rank - 1];
  }
  return first_alike;
}

RankTable::RankTable(std::vector<int> first_alike, const TextOf& text_of)
    : size_(static_cast<int>(first_alike.size())) {
  // Each entry turns into its rank's variant, which later ranks look up.
  std::vector<int>& variants = first_alike;
  for (int rank = 0; rank < size_; ++rank) {
    if (first_alike[rank] == rank) {
      variants[rank] = static_cast<int>(ends_.size());
      texts_ += text_of(rank);
      ends_.push_back(static_cast<uint32_t>(texts_.size()));
    } else {
      variants[rank] = variants[first_alike[rank]];
    }
    if (rank == 0 || variants[rank] != variants[rank - 1])
      runs_.push_back({rank, static_cast<uint32_t>(variants[rank])});
  }
}

RankTable::RankTable(int size, Reader& reader)
    : size_(size), texts_(reader.get_text()), ends_(reader.get_list<uint32_t>()), runs_(reader.get_list<Run>()) {
  bool is_sound = !ends_.empty() && std::is_sorted(ends_.begin(), ends_.end()) && ends_.back() == texts_.size() &&
                  !runs_.empty() && runs_.front().first_rank == 0 && runs_.back().first_rank < size;
  uint32_t variants_seen = 0;
  for (size_t i = 0; is_sound && i < runs_.size(); ++i) {
    is_sound = runs_[i].variant <= variants_seen && (i == 0 || runs_[i].first_rank > runs_[i - 1].first_rank);
    if (runs_[i].variant == variants_seen) ++variants_seen;
  }
  if (!is_sound || variants_seen != ends_.size())
    fail(TUTTI_ERROR_NETWORK, "init: the table of ranks is garbled. Install the same Tutti on every host.");
}

void RankTable::put(Writer& writer) const { writer.put_text(texts_).put_list(ends_).put_list(runs_); }

std::string_view RankTable::variant(uint32_t index) const {
  const uint32_t begin = index == 0 ? 0 : ends_[index - 1];
  return std::string_view(texts_).substr(begin, ends_[index] - begin);
}

uint32_t RankTable::variant_of(int rank) const {
  const auto has_begun = [&](const Run& run) { return run.first_rank <= rank; };
  return std::prev(std::partition_point(runs_.begin(), runs_.end(), has_begun))->variant;
}

std::vector<int> RankTable::ranks_where(const std::function<bool(std::string_view text)>& holds) const {
  std::vector<int> ranks;
  for (size_t i = 0; i < runs_.size(); ++i) {
    if (!holds(variant(runs_[i].variant))) continue;
    const int end = i + 1 < runs_.size() ? runs_[i + 1].first_rank : size_;
    for (int rank = runs_[i].first_rank; rank < end; ++rank) ranks.push_back(rank);
  }
  return ranks;
}

}  // namespace tutti
