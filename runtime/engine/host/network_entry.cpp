#include "engine/host/network_entry.h"

#include <algorithm>

namespace tutti {
namespace {

// A leader that cannot join may leave the others waiting, and then all go on without the network.
constexpr Duration longest_join = 30s;

}  // namespace

// To the engine a leader's joining is a receive from the next leader, so it is waited for like any other.
class NetworkEntry::Joining final : Link {
 public:
  Joining(NetworkEntry& entry, const plan::Shape& shape, int rails)
      : entry_(entry),
        workspace_(entry.turn_.workspace),
        group_(entry.turn_.group()),
        shape_(shape),
        host_(shape_.host_of(group_.rank)),
        rails_(rails) {
    for (int rail = 0; rail < rails; ++rail) {
      if (plan::rail_leader(shape_, rails, rail, host_) == group_.rank) rail_ = rail;
    }
    // The exchanges must not themselves be left to the network.
    workspace_.plans.set_network_operators({});
  }

  // Begins an exchange or the joining; false once there is none left.
  bool begin_next_stage() {
    switch (stage_++) {
      case 0:
        return agree_on_longest_handle();
      case 1:
        return longest_ != UINT32_MAX && gather_handles();
      case 2:
        return begin_to_join();
      case 3:
        entry_.exchange(CallKind::all_reduce, operators_.data(), operators_.data(), operators_.size(), TUTTI_UINT8,
                        TUTTI_BAND);
        return true;
      default:
        if (operators_ != OperatorSets{}) workspace_.network = std::move(link_);
        workspace_.plans.set_network_operators(operators_);
        return false;
    }
  }

 private:
  // Runs a leader's work. Reducers were asked for by name, so their failure is the call's; a plugin's is not.
  template <typename Work>
  bool attempt(Level level, Work work) {
    const Planning& planning = workspace_.plans.planning;
    try {
      if (rail_ >= 0) work();
      return true;
    } catch (const Error& error) {
      if (planning.machine.in_network.servers > 0) throw;
      workspace_.log.write(planning.forced_algorithm == plan::Algorithm::in_network ? Level::warn : level,
                           Subsystem::net, "Group \"{}\" does not reduce in the network: {}", group_.name,
                           error.what());
      return false;
    }
  }

  // It is UINT32_MAX where any leader has none.
  bool agree_on_longest_handle() {
    const bool is_prepared = attempt(Level::info, [&] {
      link_ = workspace_.links.mesh.open_reduction(group_.id, workspace_.network_lane, rail_);
      own_handle_ = Writer().put_text(link_->handle()).bytes();
    });
    longest_ = is_prepared ? static_cast<uint32_t>(own_handle_.size()) : UINT32_MAX;
    entry_.exchange(CallKind::all_reduce, &longest_, &longest_, 1, TUTTI_UINT32, TUTTI_MAX);
    return true;
  }

  bool gather_handles() {
    own_handle_.resize(longest_);
    all_handles_.resize(own_handle_.size() * group_.world_ranks.size());
    entry_.exchange(CallKind::all_gather, own_handle_.data(), all_handles_.data(), longest_, TUTTI_UINT8);
    return true;
  }

  bool begin_to_join() {
    if (rail_ < 0) {
      operators_.fill(UINT8_MAX);
      return true;
    }
    for (int host = 0; host < shape_.host_count(); ++host) {
      const auto leader = static_cast<size_t>(plan::rail_leader(shape_, rails_, rail_, host));
      handles_.push_back(Reader(std::string_view(all_handles_).substr(leader * longest_)).get_text());
    }
    entry_.turn_.post({.link = this,
                       .signature = entry_.turn_.signature,
                       .peer = plan::rail_leader(shape_, rails_, rail_, (host_ + 1) % shape_.host_count())});
    return true;
  }

  Progress receive(Transfer& /*transfer*/) override {
    bool has_joined = false;
    const bool is_sound = attempt(Level::warn, [&] {
      has_joined = link_->join({handles_, host_, static_cast<uint32_t>(shape_.ranks_on(host_).size()),
                                static_cast<uint32_t>(group_.size())});
      if (has_joined) return note_operators();
      const Duration patience = std::min(longest_join, workspace_.monitor.timeout() / 2);
      if (stopwatch_.lap() > patience)
        fail(TUTTI_ERROR_TIMEOUT, "rank {} could not join the network's reduction in {} s.", group_.rank,
             to_seconds(patience));
    });
    return has_joined || !is_sound ? Progress::done : Progress::none;
  }
  Progress send(Transfer& /*transfer*/) override { return Progress::done; }
  void abandon(Transfer& /*transfer*/) noexcept override {}
  void prepare_to_sleep(WakeSources& sources) override { sources.polling = true; }

  void note_operators() {
    for (tutti_type_t type = 0; type < TUTTI_TYPE_COUNT; ++type) {
      for (tutti_op_t op = 0; op < TUTTI_OP_COUNT; ++op) {
        if (link_->supports(type, op)) operators_[static_cast<size_t>(type)] |= static_cast<uint8_t>(1U << op);
      }
    }
  }

  NetworkEntry& entry_;
  Workspace& workspace_;
  const GroupState& group_;
  const plan::Shape& shape_;
  int host_;
  int rails_;
  int rail_ = -1;  // That this rank leads.
  int stage_ = 0;

  std::unique_ptr<ReductionLink> link_;
  uint32_t longest_ = 0;
  std::string own_handle_;
  std::string all_handles_;
  std::vector<std::string> handles_;  // Of this rank's rail.
  Stopwatch stopwatch_;
  OperatorSets operators_{};  // In the end, what the network reduces on every rail.
};

NetworkEntry::NetworkEntry(Turn& turn, const plan::Shape& shape, int rails) : turn_(turn) {
  if (turn.workspace.plans.has_asked_network()) {
    exchange(CallKind::barrier, nullptr, nullptr, 0, TUTTI_UINT8);
  } else {
    // Its exchanges are a barrier too.
    joining_ = std::make_unique<Joining>(*this, shape, rails);
  }
}

NetworkEntry::~NetworkEntry() = default;

bool NetworkEntry::step() {
  if (exchange_ && exchange_->step()) return true;
  exchange_.reset();
  return joining_ && joining_->begin_next_stage();
}

void NetworkEntry::exchange(CallKind kind, const void* in, void* out, size_t count, tutti_type_t type, tutti_op_t op) {
  call_ = {.kind = kind,
           .in = static_cast<const std::byte*>(in),
           .out = static_cast<std::byte*>(out),
           .count = count,
           .type = type,
           .reduction = {.op = op},
           .in_place = in == out && in != nullptr};
  exchange_.emplace(turn_, call_, turn_.workspace.plans.find(call_));
}

}  // namespace tutti
