#include "engine/network_reduction.h"

#include <algorithm>
#include <thread>

#include "engine/interpreter.h"
#include "health/call_text.h"

namespace tutti {
namespace {

// A leader that cannot join may leave the others waiting, and then all go on without the network.
constexpr Duration longest_join = 30s;

class Joining {
 public:
  Joining(Communicator& communicator, Communicator::Turn& turn, const Signature& signature, Runner runner, int rails)
      : communicator_(communicator),
        services_(communicator.services()),
        group_(communicator.group()),
        turn_(turn),
        shape_(turn.plans().shape()),
        signature_(signature),
        runner_(runner),
        rails_(rails) {
    for (int rail = 0; rail < rails; ++rail) {
      if (plan::rail_leader(shape_, rails, rail, shape_.host_of(group_.rank)) == group_.rank) rail_ = rail;
    }
  }

  // What the network reduces on every rail.
  OperatorSets run() {
    OperatorSets operators{};
    std::string handle;
    const bool is_prepared = attempt(Level::info, [&] {
      link_ = services_.mesh.open_reduction(group_.id, rail_);
      handle = link_->handle();
    });
    const std::vector<std::string> handles = gather_handles(is_prepared ? &handle : nullptr);
    if (handles.empty()) return operators;
    if (rail_ < 0) operators.fill(UINT8_MAX);
    attempt(Level::warn, [&] {
      join(handles);
      operators = offered_operators();
    });
    exchange(CallKind::all_reduce, operators.data(), operators.data(), operators.size(), TUTTI_UINT8, TUTTI_BAND);
    if (operators != OperatorSets{}) communicator_.network_reduction().link = std::move(link_);
    return operators;
  }

 private:
  // Runs a leader's work. Reducers were asked for by name, so their failure is the call's; a plugin's is not.
  template <typename Work>
  bool attempt(Level level, Work work) {
    try {
      if (rail_ >= 0) work();
      return true;
    } catch (const Error& error) {
      if (services_.machine.in_network.servers > 0 || group_.has_failed()) throw;
      services_.log.write(services_.forced_algorithm == plan::Algorithm::in_network ? Level::warn : level,
                          Subsystem::net, "Group \"{}\" does not reduce in the network: {}", group_.name, error.what());
      return false;
    }
  }

  void exchange(CallKind kind, const void* in, void* out, size_t count, tutti_type_t type, tutti_op_t op = TUTTI_SUM) {
    const Call call{.kind = kind,
                    .in = static_cast<const std::byte*>(in),
                    .out = static_cast<std::byte*>(out),
                    .count = count,
                    .type = type,
                    .op = op,
                    .in_place = in == out};
    interpret(communicator_, turn_, signature_, call, turn_.plans().find(call), runner_);
  }

  // Those of this rank's rail, or of the first. None where any leader has none.
  std::vector<std::string> gather_handles(const std::string* own) {
    std::string padded = own == nullptr ? "" : Writer().put_text(*own).bytes();
    uint32_t longest = own == nullptr ? UINT32_MAX : static_cast<uint32_t>(padded.size());
    exchange(CallKind::all_reduce, &longest, &longest, 1, TUTTI_UINT32, TUTTI_MAX);
    if (longest == UINT32_MAX) return {};
    padded.resize(longest);
    std::string all(padded.size() * static_cast<size_t>(group_.size()), '\0');
    exchange(CallKind::all_gather, padded.data(), all.data(), padded.size(), TUTTI_UINT8);
    std::vector<std::string> handles;
    handles.reserve(static_cast<size_t>(shape_.host_count()));
    for (int host = 0; host < shape_.host_count(); ++host) {
      const auto leader = static_cast<size_t>(plan::rail_leader(shape_, rails_, std::max(rail_, 0), host));
      handles.push_back(Reader(std::string_view(all).substr(leader * longest)).get_text());
    }
    return handles;
  }

  void join(const std::vector<std::string>& handles) {
    const int host = shape_.host_of(group_.rank);
    const Rail rail{handles, host, static_cast<uint32_t>(shape_.ranks_on(host).size()),
                    static_cast<uint32_t>(group_.size())};
    const Duration patience = std::min(longest_join, services_.timeout / 2);
    for (Stopwatch stopwatch; !link_->join(rail);) {
      const Duration waited = stopwatch.lap();
      if (waited > patience)
        fail(TUTTI_ERROR_TIMEOUT, "rank {} could not join the network's reduction in {} s.", group_.rank,
             to_seconds(patience));
      if (waited > 20ms) check_on_peer();
      std::this_thread::sleep_for(std::clamp<Duration>(waited / 8, 50us, 5ms));
    }
  }

  void check_on_peer() {
    const int host = (shape_.host_of(group_.rank) + 1) % shape_.host_count();
    const int peer = plan::rail_leader(shape_, rails_, rail_, host);
    services_.control.watch(group_.world_rank_of(peer));
    if (const std::optional<Departure> departure = services_.control.departure_of(group_.world_rank_of(peer)))
      fail_for_departure(communicator_, describe_call(signature_, group_.name), peer, *departure);
    communicator_.check_interrupt();
    group_.check();
  }

  OperatorSets offered_operators() const {
    OperatorSets operators{};
    for (tutti_type_t type = 0; type < TUTTI_TYPE_COUNT; ++type) {
      for (tutti_op_t op = 0; op < TUTTI_OP_COUNT; ++op) {
        if (link_->supports(type, op)) operators[static_cast<size_t>(type)] |= static_cast<uint8_t>(1U << op);
      }
    }
    return operators;
  }

  Communicator& communicator_;
  const Services& services_;
  const GroupState& group_;
  Communicator::Turn& turn_;
  const plan::Shape& shape_;
  const Signature& signature_;
  Runner runner_;
  int rails_;
  int rail_ = -1;  // That this rank leads.
  std::unique_ptr<ReductionLink> link_;
};

}  // namespace

const Decision& enter_network(Communicator& communicator, Communicator::Turn& turn, const Call& call,
                              const Signature& signature, Runner runner) {
  PlanCache& plans = turn.plans();
  if (std::exchange(communicator.network_reduction().is_settled, true)) {
    const Call barrier{.kind = CallKind::barrier};
    interpret(communicator, turn, signature, barrier, plans.find(barrier), runner);
  } else {
    // Its exchanges are a barrier too, and must not themselves be left to the network.
    Joining joining(communicator, turn, signature, runner, static_cast<int>(plans.find(call).prepared->choice.rails));
    plans.set_network_operators({});
    plans.set_network_operators(joining.run());
  }
  return plans.find(call);
}

}  // namespace tutti
