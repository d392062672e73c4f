#include "replay.h"

#include <algorithm>
#include <cmath>
#include <simgrid/s4u.hpp>
#include <string>

#include "child.h"
#include "plan/layout.h"

namespace tutti::plan {
namespace {

namespace s4u = simgrid::s4u;

constexpr double seconds_per_ns = 1e-9;
// Up to here a message leaves without waiting for its receive.
constexpr double eager_bytes = 64 << 10;
constexpr unsigned hosts_per_switch = 16;

std::vector<s4u::Host*> build_fat_tree(unsigned host_count, const Machine& machine) {
  std::vector<s4u::Host*> hosts;
  const auto add_host = [&](s4u::NetZone* zone, const std::vector<unsigned long>& /*place*/, unsigned long id) {
    hosts.push_back(zone->create_host("host" + std::to_string(id), 1e9)->seal());
    return std::pair<simgrid::kernel::routing::NetPoint*, simgrid::kernel::routing::NetPoint*>(
        hosts.back()->get_netpoint(), nullptr);
  };
  // Messages within a host do not slow each other.
  const auto add_memory = [&](s4u::NetZone* zone, const std::vector<unsigned long>& /*place*/, unsigned long id) {
    return zone->create_link("memory" + std::to_string(id), 1 / (machine.local.ns_per_byte * seconds_per_ns))
        ->set_sharing_policy(s4u::Link::SharingPolicy::FATPIPE)
        ->set_latency(machine.local.latency_ns * seconds_per_ns)
        ->seal();
  };
  const unsigned switches = (host_count + hosts_per_switch - 1) / hosts_per_switch;
  const double longest_path_links = switches == 1 ? 2 : 4;
  s4u::create_fatTree_zone("cluster", nullptr, {2, {hosts_per_switch, switches}, {1, hosts_per_switch}, {1, 1}},
                           {add_host, add_memory, {}}, 1 / (machine.remote.ns_per_byte * seconds_per_ns),
                           machine.remote.latency_ns * seconds_per_ns / longest_path_links,
                           s4u::Link::SharingPolicy::SPLITDUPLEX)
      ->seal();
  return hosts;
}

struct Pass {
  const Shape& shape;
  const Machine& machine;
  double chunk_bytes;
  bool runs_are_split;  // Into a message for each block, as the engine does with a window of each.
  std::vector<s4u::ActorPtr> ranks;

  void work(double ns) const {
    if (ns > 0) s4u::this_actor::sleep_for(ns * seconds_per_ns);
  }

  double overhead_ns(int rank, const Step& step) const {
    const LinkCost& link = shape.host_of(rank) == shape.host_of(step.peer) ? machine.local : machine.remote;
    return (runs_are_split ? step.run : 1) * link.overhead_ns;
  }

  bool is_eager(const Step& step) const { return step.run * chunk_bytes <= eager_bytes; }

  s4u::Mailbox* link(int from, int to, const Step& step) const {
    s4u::Mailbox* mailbox =
        s4u::Mailbox::by_name(std::to_string(from) + (is_eager(step) ? ">" : ">>") + std::to_string(to));
    if (is_eager(step)) mailbox->set_receiver(ranks[to]);
    return mailbox;
  }

  // Posts the receives, sends, does the local steps, and takes the messages in step order.
  void run_round(int rank, std::span<const Step> steps) const {
    static char token;
    static void* landing;
    std::vector<std::pair<s4u::CommPtr, double>> messages;  // With the work that follows each.
    double local_ns = 0;
    for (const Step& step : steps) {
      const double bytes = step.run * chunk_bytes;
      if (step.action == Action::copy) local_ns += bytes * machine.copy_ns_per_byte;
      if (step.action == Action::reduce) local_ns += (step.operand_count - 1) * bytes * machine.reduce_ns_per_byte;
      if (step.action != Action::recv && step.action != Action::recv_reduce) continue;
      const double reducing_ns = step.action == Action::recv_reduce ? bytes * machine.reduce_ns_per_byte : 0;
      messages.emplace_back(link(step.peer, rank, step)->get_async(&landing), overhead_ns(rank, step) + reducing_ns);
    }
    for (const Step& step : steps) {
      if (step.action != Action::send) continue;
      work(overhead_ns(rank, step));
      const auto bytes = static_cast<uint64_t>(std::ceil(step.run * chunk_bytes));
      s4u::Mailbox* mailbox = link(rank, step.peer, step);
      if (is_eager(step)) {
        mailbox->put_init(&token, bytes)->detach();
      } else {
        messages.emplace_back(mailbox->put_async(&token, bytes), 0);
      }
    }
    work(local_ns);
    for (const auto& [message, following_ns] : messages) {
      message->wait();
      work(following_ns);
    }
  }
};

// A call with several passes counts as that many times one.
std::optional<double> replay(const Query& query, const Choice& choice, const Shape& shape, const Machine& machine) {
  const std::vector<s4u::Host*> hosts = build_fat_tree(shape.host_count(), machine);

  std::vector<Plan> plans;
  for (int rank = 0; rank < shape.size(); ++rank) plans.push_back(build(query.collective, choice, shape, {rank}));
  const double chunk_bytes = static_cast<double>(query.bytes) / plans[0].chunk_count;
  const double passes = std::max(1.0, std::ceil(chunk_bytes * choice.scratch_chunks / scratch_limit_bytes));
  Pass pass{shape, machine, chunk_bytes / passes, passes > 1 && !cuts_buffers(query.collective)};
  int finished = 0;
  double end_seconds = 0;
  for (int rank = 0; rank < shape.size(); ++rank) {
    pass.ranks.push_back(s4u::Actor::create("rank", hosts[shape.host_of(rank)], [&, rank] {
      uint32_t begin = 0;
      for (const uint32_t end : plans[rank].round_ends) {
        pass.run_round(rank, std::span(plans[rank].steps).subspan(begin, end - begin));
        begin = end;
      }
      if (++finished == shape.size()) end_seconds = s4u::Engine::get_clock();
    }));
  }
  s4u::Engine::get_instance()->run();
  if (finished < shape.size()) return std::nullopt;
  return passes * end_seconds / seconds_per_ns;
}

}  // namespace

double simulate(const Query& query, const Choice& choice, const Shape& shape, const Machine& machine) {
  return simulate_in_child(name(choice.algorithm), [&] { return replay(query, choice, shape, machine); });
}

}  // namespace tutti::plan
