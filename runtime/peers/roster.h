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
  int host = 0;          // Index into Roster::host_names. Ranks of one host have proved that they can share memory.
  uint32_t ip_list = 0;  // Index into Roster::ip_lists.
};

struct Roster {
  int own_rank = 0;
  int generation = 0;  // How often the job had grown when this world was made.
  Secret secret{};
  bool encrypts = false;
  std::vector<RankAddress> ranks;
  std::vector<std::string> host_names;
  std::vector<std::vector<IpAddress>> ip_lists;  // Without ports, so that a host's ranks share one.
  std::vector<uint16_t> ports;                   // Rank after rank.
  size_t ports_per_rank = 0;

  int size() const { return static_cast<int>(ranks.size()); }
  const RankAddress& of(int world_rank) const { return ranks[static_cast<size_t>(world_rank)]; }
  // Tells the job from others, and reveals nothing of its secret.
  uint64_t job_id() const { return std::bit_cast<std::array<uint64_t, 4>>(prove(secret, "job id"))[0]; }
  // Of the rank's abstract Unix socket. Nobody can take it first without the secret.
  std::string local_name_of(int world_rank) const {
    return "tutti-" + to_hex(prove(secret, fmt::format("socket {}", world_rank))).substr(0, 32);
  }
  // Of its TCP listeners; none in a job on one host.
  std::vector<IpAddress> addresses_of(int world_rank) const {
    std::vector<IpAddress> addresses = ip_lists[of(world_rank).ip_list];
    for (size_t i = 0; i < addresses.size(); ++i)
      addresses[i].port = ports[static_cast<size_t>(world_rank) * ports_per_rank + i];
    return addresses;
  }
  bool is_local(int world_rank) const { return of(world_rank).host == of(own_rank).host; }
  const std::string& host_name_of(int world_rank) const { return host_names[static_cast<size_t>(of(world_rank).host)]; }
  std::string describe(int world_rank) const {
    return fmt::format("rank {} ({})", world_rank, host_name_of(world_rank));
  }
};

}  // namespace tutti
