// Who is where in the job. All ranks hold the same roster, and it does not change after init.
#pragma once

#include <fmt/core.h>

#include <bit>
#include <string>
#include <vector>

#include "support/secret.h"
#include "topology/interfaces.h"

namespace tutti {

struct RankAddress {
  int host = 0;        // Index into Roster::host_names. Ranks of one host have proved that they can share memory.
  Nonce local_name{};  // Of the rank's abstract Unix socket.
  std::vector<IpAddress> addresses;  // Of its TCP listeners; none in a job on one host.
};

struct Roster {
  int own_rank = 0;
  Secret secret{};
  std::vector<RankAddress> ranks;
  std::vector<std::string> host_names;

  int size() const { return static_cast<int>(ranks.size()); }
  const RankAddress& of(int world_rank) const { return ranks[static_cast<size_t>(world_rank)]; }
  // Tells the job from others, and reveals nothing of its secret.
  uint64_t job_id() const { return std::bit_cast<std::array<uint64_t, 4>>(prove(secret, "job id"))[0]; }
  bool is_local(int world_rank) const { return of(world_rank).host == of(own_rank).host; }
  const std::string& host_name_of(int world_rank) const { return host_names[static_cast<size_t>(of(world_rank).host)]; }
  std::string describe(int world_rank) const {
    return fmt::format("rank {} ({})", world_rank, host_name_of(world_rank));
  }
};

}  // namespace tutti
