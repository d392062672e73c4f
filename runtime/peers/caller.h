// What a connection to a rank is for. The dialer says so by its name in the handshake, which both proofs cover.
#pragma once

namespace tutti {

enum class Caller {
  rank,
  lifeline,
  spare_lifeline,
  // For a rank that has died. The name is all that these say.
  launcher,
  launcher_of_one_that_left_it_out,  // Of a shrink.
  count,
};

constexpr int name_in_handshake(Caller caller, int world_rank, int world_size) {
  return static_cast<int>(caller) * world_size + world_rank;
}

}  // namespace tutti
