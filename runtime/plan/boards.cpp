#include "plan/boards.h"

#include "plan/layout.h"

namespace tutti::plan {
namespace {

// Such messages fit a link's cells, and cost less than a board's first exchange.
constexpr size_t short_message_bytes = 2 << 10;

// The longest buffer, or block, for which messages are no slower. The share of the cache comes from tutti bench.
size_t most_bytes_in_messages(Collective collective, int ranks, size_t cache_bytes) {
  const bool is_pair = ranks == 2;
  switch (collective) {
    case Collective::reduce_scatter:
    case Collective::all_gather:
    case Collective::all_to_all:
      return is_pair ? cache_bytes / 64 : short_message_bytes;
    // For a single reader, slots take the same two copies and run further ahead.
    case Collective::broadcast:
      return is_pair ? SIZE_MAX : short_message_bytes;
    default:
      return SIZE_MAX;
  }
}

}  // namespace

bool runs_on_boards(const Query& query, Algorithm algorithm, const Shape& shape, const Machine& machine) {
  if (shape.host_count() > 1 || shape.size() < 2 || shape.size() > most_board_ranks || query.uneven) return false;
  if (query.op != Operator::built_in && reduces(query.collective)) return false;
  if (query.collective == Collective::all_reduce) return algorithm == Algorithm::two_shot && query.bytes > 0;
  return algorithm == Algorithm::direct &&
         query.bytes > most_bytes_in_messages(query.collective, shape.size(), machine.cache_bytes);
}

}  // namespace tutti::plan
