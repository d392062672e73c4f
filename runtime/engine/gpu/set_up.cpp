#include "engine/gpu/set_up.h"

#include <algorithm>
#include <set>

#include "engine/host/network_entry.h"

namespace tutti {
namespace {

// What each member tells the others.
struct Card {
  std::array<uint8_t, 16> gpu_identity;
  uint32_t multiprocessors;
  uint32_t most_blocks;
  int32_t ring_place;
  int32_t link_bytes_per_ns;  // This and the next are 0 where unknown.
  uint32_t megabits_per_second;
  int32_t adapter;
  uint32_t maps_its_peers;
};

// Takes an executor of host buffers through all its steps, for the holder of the turn.
template <typename Executor>
class Steps final : public Operation {
 public:
  Steps(Executor& executor, Turn& turn) : Operation(turn.monitor()), executor_(executor), turn_(turn) {}

  Progress advance() noexcept override {
    std::vector<Transfer>& transfers = turn_.workspace.transfers;
    try {
      if (has_given_up_ || turn_.group().has_failed()) {
        if (monitor().awaits_verdict()) return Progress::none;
        abandon_all(transfers);
        return Progress::done;
      }
      if (const Progress progress = turn_.advance_round(); progress != Progress::done) return progress;
      return executor_.step() ? Progress::some : Progress::done;
    } catch (...) {
      has_given_up_ = true;
      monitor().give_up(turn_.signature);
      return Progress::some;
    }
  }
  void prepare_to_sleep(WakeSources& sources) override {
    if (!has_given_up_) prepare_all_to_sleep(turn_.workspace.transfers, sources);
  }

 private:
  void list(Needs& needs) override {
    needs.call = turn_.signature;
    if (!has_given_up_) needs.add(turn_.workspace.transfers);
  }

  Executor& executor_;
  Turn& turn_;
  bool has_given_up_ = false;
};

// Waits until the members of this host have mapped each other's GPUs, or know that they cannot.
class Settling final : public Operation {
 public:
  Settling(const PeerRoutes& routes, const Turn& turn) : Operation(turn.monitor()), routes_(routes), turn_(turn) {}

  Progress advance() noexcept override {
    return routes_.are_settled() || turn_.group().has_failed() ? Progress::done : Progress::none;
  }
  void prepare_to_sleep(WakeSources& sources) override { sources.polling = true; }

 private:
  void list(Needs& needs) override {
    needs.call = turn_.signature;
    for (const int peer : routes_.undecided_peers()) needs.peers.push_back({peer, false, 0, Needs::Fatal::any});
  }

  const PeerRoutes& routes_;
  const Turn& turn_;
};

class SetUp {
 public:
  SetUp(Communicator& communicator, const device::Device& device, PeerRoutes& routes, GroupProxy& proxy, Turn& turn)
      : communicator_(communicator),
        services_(communicator.services()),
        group_(communicator.group()),
        locals_(find_local_members(communicator)),
        device_(device),
        routes_(routes),
        proxy_(proxy),
        turn_(turn),
        cards_(group_.world_ranks.size()) {}

  GpuTerms run() {
    for (const int peer : locals_) {
      if (peer != group_.rank) routes_.route_to(peer, false);
    }
    // This one only finds a member that makes another call in its place, and would never answer an offer.
    swap_cards();
    Settling settling(routes_, turn_);
    await(settling);
    cards_[group_.rank] = own_card();
    swap_cards();
    GpuTerms terms{shape(), {}};
    terms.machine = machine(terms.shape);
    join_network(terms);
    return terms;
  }

 private:
  template <typename Kind>
  void await(Kind& operation) const {
    finish(operation, Runner::caller);
    group_.check();
  }
  template <typename Executor>
  void run_steps(Executor& executor) const {
    Steps steps(executor, turn_);
    await(steps);
  }

  void swap_cards() {
    const Call call{.kind = CallKind::gpu_set_up,
                    .in = reinterpret_cast<std::byte*>(&cards_[group_.rank]),
                    .out = reinterpret_cast<std::byte*>(cards_.data()),
                    .count = sizeof(Card),
                    .in_place = true};
    MessageCall swap(turn_, call, turn_.workspace.plans.find(call));
    run_steps(swap);
  }

  Card own_card() const {
    const topology::GpuSeat& seat = services_.gpu.seat();
    const bool maps_its_peers = std::all_of(locals_.begin(), locals_.end(), [&](int peer) {
      return peer == group_.rank || routes_.route_to(peer, false).inboxes != kernels::gpu::proxy_route;
    });
    if (!maps_its_peers) proxy_.make_room_for_local_peers();
    Card card{.gpu_identity = device_.gpu().identity,
              .multiprocessors = device_.gpu().multiprocessors,
              .most_blocks = services_.gpu.settings().most_blocks,
              .ring_place = seat.ring_place,
              .link_bytes_per_ns = seat.link_bytes_per_ns,
              .adapter = seat.devices.empty() ? 0 : seat.devices.front(),
              .maps_its_peers = maps_its_peers && services_.gpu.settings().uses_peers ? 1U : 0U};
    for (const int index : seat.devices)
      card.megabits_per_second += services_.mesh.routes().net_devices[index].megabits_per_second;
    if (services_.gpu.settings().has_net_speed) card.megabits_per_second = 0;
    return card;
  }

  plan::Shape shape() const {
    std::vector<int> domains, ring_places;
    for (int rank = 0; rank < group_.size(); ++rank) {
      domains.push_back(gpu_domain_of(communicator_, rank));
      ring_places.push_back(cards_[rank].ring_place);
    }
    return plan::Shape(domains, ring_places);
  }

  // The slowest member sets the pace.
  plan::GpuMachine machine(const plan::Shape& shape) const {
    plan::GpuMachine machine{.adapters = shape.most_on_a_host()};
    for (int host = 0; host < shape.host_count(); ++host) {
      std::set<int> adapters;
      for (const int rank : shape.ranks_on(host)) adapters.insert(cards_[rank].adapter);
      machine.adapters = std::min(machine.adapters, static_cast<int>(adapters.size()));
    }
    std::map<std::array<uint8_t, 16>, uint32_t> sharers;
    for (const Card& card : cards_) ++sharers[card.gpu_identity];
    uint32_t megabits = UINT32_MAX;
    int link = INT_MAX;
    for (const Card& card : cards_) {
      machine.most_blocks = std::min(
          {machine.most_blocks, card.most_blocks, share_of_blocks(card.multiprocessors, sharers[card.gpu_identity])});
      machine.maps_peers &= card.maps_its_peers != 0;
      megabits = std::min(megabits, card.megabits_per_second);
      link = std::min(link, card.link_bytes_per_ns);
    }
    if (link > 0) machine.link_bytes_per_ns = link;
    machine.adapter_bytes_per_ns =
        megabits > 0 ? megabits / 8e3 : 1 / services_.planning.machine.remote.ns_per_byte / machine.adapters;
    return machine;
  }

  // The calls on the host join on their own, since the two kinds run beside each other.
  void join_network(GpuTerms& terms) const {
    const Planning& planning = services_.planning;
    const plan::InNetwork& network = planning.machine.in_network;
    const bool could_be_chosen = network.rails > 0 && terms.shape.host_count() > 1 && !planning.reproducible;
    if (!could_be_chosen) return;
    const int rails = std::min(network.rails, terms.shape.fewest_on_a_host());
    NetworkEntry entry(turn_, terms.shape, rails);
    run_steps(entry);
    terms.machine.in_network = network;
    terms.network_operators = turn_.workspace.plans.network_operators();
    std::unique_ptr<ReductionLink>& link = turn_.workspace.network;
    if (!link) return;
    const int host = terms.shape.host_of(group_.rank);
    for (int rail = 0; rail < rails; ++rail) {
      if (plan::rail_leader(terms.shape, rails, rail, host) == group_.rank)
        terms.next_leader = plan::rail_leader(terms.shape, rails, rail, (host + 1) % terms.shape.host_count());
    }
    terms.network_takes_device_memory = link->takes_device_memory();
    proxy_.add_network(std::move(link));
  }

  const Communicator& communicator_;
  Services& services_;
  const GroupState& group_;
  std::vector<int> locals_;
  const device::Device& device_;
  PeerRoutes& routes_;
  GroupProxy& proxy_;
  Turn& turn_;
  std::vector<Card> cards_;
};

}  // namespace

GpuTerms set_up_gpus(Communicator& communicator, const device::Device& device, PeerRoutes& routes, GroupProxy& proxy) {
  Services& services = communicator.services();
  Workspace workspace{
      communicator.monitor(), communicator.sequencer(),
      communicator.links(),   services.log,
      services.scratch,       PlanCache(services.planning, services.log, communicator.group(), services.mesh)};
  workspace.network_lane = Lane::gpu;
  const Ticket ticket = Sequencer::Entry(communicator.sequencer()).take_ticket();
  communicator.sequencer().note_set_up(ticket);
  Signature signature = signature_of({.kind = CallKind::gpu_set_up}, ticket);
  signature.on_device = 1;
  Turn turn(workspace, ticket, signature);
  finish(turn, Runner::caller);
  communicator.group().check();
  turn.begin();
  try {
    GpuTerms terms = SetUp(communicator, device, routes, proxy, turn).run();
    turn.complete();
    return terms;
  } catch (...) {
    turn.monitor().give_up(signature);
    communicator.group().throw_cause();
  }
}

}  // namespace tutti
