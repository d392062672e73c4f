// What a connection to a rank is for. The dialer says so by its name in the handshake, which both proofs cover.
#pragma once

namespace tutti {

enum class Caller {
  rank,
  lifeline,
  spare_lifeline,
  count,
};

constexpr int name_in_handshake(Caller caller, int world_rank, int world_size) {
  return static_cast<int>(caller) * world_size + world_rank;
}

}  // namespace tutti
