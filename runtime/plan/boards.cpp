#include "plan/boards.h"

#include "plan/layout.h"

namespace tutti::plan {
namespace {

// Such messages fit a link's cells, and cost less than a board's first exchange.
constexpr size_t short_message_bytes = 2 << 10;

// The longest buffer, or block, for which messages are no slower. The shares of the cache come from tutti bench.
size_t most_bytes_in_messages(Collective collective, int ranks, size_t cache_bytes) {
  const bool is_pair = ranks == 2;
  switch (collective) {
    case Collective::reduce_scatter:
      return is_pair ? cache_bytes / 64 : short_message_bytes;
    // While the buffers stay in cache, cross-memory attach serves a single reader in one copy.
    case Collective::all_gather:
    case Collective::all_to_all:
      return is_pair ? cache_bytes : short_message_bytes;
    // On boards the root waits for its readers, where short messages let it run ahead.
    case Collective::broadcast:
      return is_pair ? 2 * cache_bytes : cache_bytes / 32;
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
