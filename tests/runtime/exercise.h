// Makes one collective call on generated data and compares the result with the reference. Every member calls it.
#pragma once

#include <tutti/tutti.h>

#include <string>
#include <vector>

namespace tutti::test {

enum class Kind {
  all_reduce,
  reduce,
  broadcast,
  all_gather,
  reduce_scatter,
  all_to_all,
  gather,
  scatter,
  all_gather_v,
  reduce_scatter_v,
  all_to_all_v,
  gather_v,
  scatter_v,
};
std::vector<Kind> all_kinds();
bool reduces(Kind kind);

struct Exercise {
  Kind kind = Kind::all_reduce;
  size_t count = 1;  // The uneven kinds use blocks from 0 to about this, in reverse order and with gaps.
  tutti_type_t type = TUTTI_UINT64;
  tutti_op_t op = TUTTI_SUM;
  int root = 0;
  bool in_place = false;
  bool premultiplied = false;  // A PreMulSum, with a scalar that depends on the rank.
  bool any_values = false;     // Floats whose sum depends on the order. It must then follow the fixed tree.
  bool tutti_memory = false;
};

// Empty if all is right; otherwise what was called and what went wrong. It also checks that nothing else was written.
std::string exercise(const Exercise& call, tutti_group_t group, tutti_stream_t stream = nullptr);

// Every kind, at counts around the group's size and the transports' thresholds, with ranks in place and not.
std::string exercise_all(tutti_group_t group, const std::vector<size_t>& counts, tutti_stream_t stream = nullptr);

}  // namespace tutti::test
