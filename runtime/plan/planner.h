// Chooses an algorithm and builds its plan. Pure: the same arguments give the same answer on every rank.
//
// Large groups. With consecutive ranks on each host, the logarithmic and tree algorithms plan in O(log N) memory beside
// a pipeline's chunks. At 131,072 ranks a short call's plan takes under 16 KiB, and every default plan under 10 MiB
// with its shape. These limits remain at that size:
// - The ring all_reduce exceeds most_preferred_steps.
// - all_to_all has two steps for each peer. Its uneven form has three in place, and then exceeds 10 MiB.
// - Reproducible and uneven calls have only algorithms whose plans grow with the rank count.
// - Within scratch_limit_bytes, a logarithmic reduce_scatter, gather or scatter moves 64 bytes of each block in a pass.
//   So longer blocks take an algorithm with a step or two for each rank.
// - Where a host's ranks are not consecutive, two_level's all_gather and reduce_scatter send a message for each run.
// - A pipeline has at most 64 chunks. So from several hundred ranks on, a long scan takes recursive_doubling, in which
//   a rank receives the buffer up to ceil(log2(N)) + 1 times.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "plan/plan.h"
#include "plan/shape.h"

namespace tutti::plan {

enum class Algorithm : uint8_t {
  direct,              // One shot: every rank sends straight to each rank that needs its data.
  two_shot,            // A direct scatter or reduce-scatter, then a direct gather or all-gather.
  star,                // Everything goes through one rank: the fewest messages, for ranks that share cores.
  recursive_doubling,  // Dissemination, in a barrier.
  halving_doubling,
  ring,
  tree,
  double_tree,  // Two trees that each carry half.
  pairwise,
  bruck,
  two_level,        // Within hosts, then across by logarithmic steps between one leader for each host.
  two_level_ring,   // Within hosts, then across by rings.
  two_level_bruck,  // Within hosts, then across with the bytes of a ring in logarithmic rounds.
  in_network,       // Within hosts, then by the network itself.
  rails,            // Across hosts only between ranks of the same place. For GPUs: host calls take it only if forced.
  compressed,       // Within hosts, then across in a wire format. Only for a long call that has one.
};

std::span<const Algorithm> all_algorithms();
std::string_view name(Algorithm algorithm);
std::string_view name(Collective collective);
std::optional<Algorithm> parse_algorithm(std::string_view text);
// Whether the algorithm has a form for the collective.
bool serves(Algorithm algorithm, Collective collective);

struct LinkCost {
  double latency_ns;   // From the start of a send until its first byte can be used.
  double overhead_ns;  // The CPU time of one message, on each side.
  double ns_per_byte;
};

// Switches or servers that reduce.
struct InNetwork {
  int rails = 0;    // The adapters that each host has for it. 0: there is no such network.
  int servers = 0;  // Each has a link like a host's. 0 for switches, which keep up with any number of hosts.
};

// Nominal values, on which all ranks agreed at start-up.
struct Machine {
  LinkCost local{.latency_ns = 200, .overhead_ns = 40, .ns_per_byte = 0.12};
  LinkCost remote{.latency_ns = 15000, .overhead_ns = 5000, .ns_per_byte = 0.8};  // Shared by a host's ranks.
  double copy_ns_per_byte = 0.06;
  double reduce_ns_per_byte = 0.08;  // For each operand after the first.
  double ranks_per_core = 1;         // On the most crowded host. Above 1, ranks take turns.
  double switch_ns = 2500;           // From one rank to another on the same core.
  size_t cache_bytes = 1 << 20;      // A core's own.
  InNetwork in_network;
};

// A program's own operator takes whole items, so its plans reduce only in `reduce` steps, and never in the network.
enum class Operator : uint8_t {
  built_in,
  user_commutative,
  user_ordered,  // It does not commute: the operands of every step hold consecutive ranks, in rising order.
};

// What every rank knows about a call.
struct Query {
  Collective collective = Collective::all_reduce;
  size_t bytes = 0;  // Of the buffer where plans cut it (see plan.h), else of a block. Uneven: see below.
  // Blocks differ in length. In all_gather and reduce_scatter every rank knows them all, and `bytes` is the longest.
  // In all_to_all, gather and scatter only the two ends know a block's length, and `bytes` is 0. Steps have run 1.
  // In an uneven all_to_all `logical` is the peer, which gives the length of a receive into scratch (in place).
  bool uneven = false;
  bool reproducible = false;        // Each element must come from one `reduce` step over its inputs, in rank order.
  std::optional<Algorithm> forced;  // Taken wherever it can serve the call.
  bool network_reduces = false;     // The network has the call's type and operator.
  Operator op = Operator::built_in;
  double wire_share = 0;  // The length of the data in the wire format that the call allows, over its own. 0: none.
};

// The same on every rank, whatever the root and whichever ranks work in place.
struct Choice {
  Algorithm algorithm = Algorithm::direct;
  Operator op = Operator::built_in;
  uint32_t pipeline_depth = 1;  // The chunks of a pipelined tree or chain, or the peers in a round of pairwise.
  uint32_t scratch_chunks = 0;  // The most that any rank uses, with the room of its wire chunks.
  uint32_t rails = 0;           // Of in_network.
  double predicted_ns = 0;
  uint32_t steps = 0;  // In the longest plan of any rank, roughly.
};

// The most scratch memory that the engine gives one call. It sets the length of a pass.
inline constexpr size_t scratch_limit_bytes = size_t{4} << 20;

// A shorter input is never compressed.
inline constexpr size_t least_compressed_bytes = 64 << 10;
// A compressed call's chunks and windows are multiples of it. So its wire format's blocks lie where they would in one
// long chunk, and wire chunks are aligned.
inline constexpr size_t compressed_unit_bytes = 1 << 10;

// A longer plan, above about 7 MiB, is taken only if it is forced or no other is shorter.
inline constexpr uint32_t most_preferred_steps = 270'000;

// Every algorithm that can serve the call, best first: by time, and then those with too many steps. Never empty;
// `forced` is ignored.
std::vector<Choice> candidates(const Query& query, const Shape& shape, const Machine& machine);
// Nothing unless compression may serve the call, and would beat every other algorithm on hosts that keep up with their
// links and have a core for each rank. So only the network decides whether results are rounded. `forced` is ignored.
std::optional<Choice> choose_compression(const Query& query, const Shape& shape, const Machine& machine);
// Allocates nothing, and takes time in proportion to neither ranks nor hosts.
Choice choose(const Query& query, const Shape& shape, const Machine& machine);

// The rank through which a host's data enters one of the rails of in_network.
int rail_leader(const Shape& shape, int rails, int rail, int host);

struct Role {
  int rank = 0;
  int root = 0;
  // Input and output alias by the rules of tutti.h. Ranks may differ in this, so it never changes the messages.
  bool in_place = false;
};

// A plan never writes the input (unless through the output, in place), nor the output of a rank that has none.
// In a reducing collective the output always comes from a reduction, also in a group of one.
// Throws std::invalid_argument if the algorithm has no form for the collective and operator, or a rank is not in the
// group.
Plan build(Collective collective, const Choice& choice, const Shape& shape, const Role& role);

}  // namespace tutti::plan
