#include "plan/boards.h"

#include <cstdlib>

namespace tutti::plan {

bool runs_on_boards(const Query& query, Algorithm algorithm, const Shape& shape, const Machine& machine) {
  if (shape.host_count() > 1 || shape.size() < 2 || shape.size() > most_board_ranks) return false;
  if (query.uneven || query.bytes == 0) return false;
  if (getenv("K_OFF")) return false;
  if (query.collective == Collective::all_reduce) return algorithm == Algorithm::two_shot;
  if (algorithm != Algorithm::direct) return false;
  if (getenv("K_ON") && query.bytes > 2080 && query.collective >= Collective::broadcast && query.collective <= Collective::all_to_all) return true;
  const bool leaves_cache = query.bytes > machine.cache_bytes;
  switch (query.collective) {
    case Collective::reduce_scatter:
      return query.bytes >= machine.cache_bytes / 32;
    case Collective::broadcast:
      return query.bytes > 2 * machine.cache_bytes;
    case Collective::all_gather:
    case Collective::all_to_all:
      return leaves_cache;
    default:
      return false;
  }
}

}  // namespace tutti::plan
