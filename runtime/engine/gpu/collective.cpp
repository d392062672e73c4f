#include "engine/gpu/collective.h"

#include "engine/gpu/blocking.h"
#include "engine/gpu/fused_call.h"
#include "engine/host/network_entry.h"
#include "engine/integer_average.h"

namespace tutti {
namespace {

// The walker's sink. A round's steps are independent of each other, so their stages may overlap.
class StagedCall {
 public:
  StagedCall(Communicator& communicator, const Call& call, const Workplace& workplace)
      : call_(call),
        stages_(workplace.stages),
        arithmetic_{call.type, call.reduction.combining_op(), static_cast<uint32_t>(communicator.group().size())},
        exchange_(communicator, workplace, arithmetic_) {}

  void run(Turn& turn) {
    PlanCache& plans = turn.workspace.plans;
    try {
      if (plans.find(call_).prepared->choice.algorithm == plan::Algorithm::in_network) {
        NetworkEntry entry(turn, plans.find(call_));
        run_steps(entry, turn, Runner::helper);
      }
      Walk walk(turn, call_, plans.find(call_));
      walk.set_scratch(stages_.scratch());
      for (; walk.next_round(*this); messages_.clear()) {
        exchange_.run(messages_);
        stages_.drain();
      }
    } catch (...) {
      exchange_.give_up(turn.signature);
    }
  }

  void scale(std::byte* to, const std::byte* from, size_t count) {
    if (count != 0) stages_.scale(call_.type, to, from, scalar_of(call_), count);
    is_scaling_ = true;
  }
  std::vector<DeviceMessage>& messages() { return messages_; }
  void place(DeviceMessage& message) const { take_positions(message, static_cast<int>(arithmetic_.total_terms)); }
  void start_messages() {
    if (std::exchange(is_scaling_, false)) stages_.drain();
  }
  void copy(std::byte* to, const std::byte* from, size_t bytes) { stages_.copy(to, from, bytes); }
  std::vector<device::Operand>& operands() { return operands_; }
  void reduce(std::byte* to, size_t bytes) {
    stages_.reduce(arithmetic_, to, operands_, bytes / type_bytes(call_.type));
  }

 private:
  const Call& call_;
  device::StageQueue& stages_;
  device::Arithmetic arithmetic_;
  DeviceExchange exchange_;
  std::vector<DeviceMessage> messages_;
  std::vector<device::Operand> operands_;
  bool is_scaling_ = false;  // Those stages are the only ones that can be left when a round begins.
};

void average_on_device(Communicator& communicator, Turn& turn, const Call& call, const Workplace& place) {
  using kernels::gpu::StageKind;
  const Membership& group = communicator.group();
  device::StageQueue& stages = place.stages;
  const device::Arithmetic arithmetic{call.type, call.reduction.op, static_cast<uint32_t>(group.size())};
  const auto converter = [&](StageKind kind) {
    return [&, kind](std::byte* to, const std::byte* from, size_t count) {
      stages.convert_limbs(kind, arithmetic, to, from, count);
    };
  };
  try {
    LimbWindow window(call, group.world_ranks.size(), static_cast<size_t>(group.rank),
                      stages.scratch() + plan::scratch_limit_bytes);
    for (bool has_more = true; has_more; stages.drain()) {
      const Call& sum = window.begin(converter(StageKind::split));
      stages.drain();
      StagedCall(communicator, sum, place).run(turn);
      has_more = window.end(converter(StageKind::divide));
    }
  } catch (...) {
    give_up_now(turn.monitor(), turn.signature, {});
  }
}

}  // namespace

void run_device_collective(Communicator& communicator, const Call& call, const Ticket& ticket, const Workplace& place) {
  Signature signature = signature_of(call, ticket);
  signature.on_device = 1;
  Turn turn(communicator.workspace(), ticket, signature);
  finish(turn, Runner::helper);
  communicator.group().check();
  turn.begin();
  if (call.averages_integers()) {
    average_on_device(communicator, turn, call, place);
  } else {
    StagedCall(communicator, call, place).run(turn);
  }
  turn.complete();
}

}  // namespace tutti
