#include "engine/gpu/collective.h"

#include "engine/driver.h"
#include "engine/gpu/exchange.h"
#include "engine/gpu/fused_call.h"
#include "engine/integer_average.h"
#include "engine/network_reduction.h"
#include "engine/passes.h"

namespace tutti {
namespace {

using plan::Action;
using plan::Step;

class DeviceInterpreter {
 public:
  DeviceInterpreter(Communicator& communicator, const Call& call, const Signature& signature, const Workplace& place)
      : communicator_(communicator),
        call_(call),
        signature_(signature),
        stages_(place.stages),
        arithmetic_{call.type, call.combining_op(), static_cast<uint32_t>(communicator.group().size())},
        exchange_(communicator, place, arithmetic_) {}

  void run(Communicator::Turn& turn) {
    try {
      run_passes(*this, call_, *plan_for(communicator_, turn, call_, signature_, Runner::helper).prepared,
                 arithmetic_.total_terms);
    } catch (...) {
      exchange_.give_up(signature_);
    }
  }

  std::byte* borrow_scratch(size_t /*bytes*/) const { return stages_.scratch(); }

  void scale(std::byte* to, const std::byte* from, size_t count) {
    if (count != 0) stages_.scale(call_.type, to, from, scalar_of(call_), count);
    is_scaling_ = true;
  }

  // A round's steps are independent of each other, so their stages may overlap.
  void run_round(const plan::Plan& plan, std::span<const Step> steps, const Layout& layout) {
    if (std::exchange(is_scaling_, false)) stages_.drain();
    messages_.clear();
    for (const Step& step : steps) {
      const bool is_local = step.action == Action::copy || step.action == Action::reduce;
      if (layout.skips(step)) continue;
      for (uint32_t piece = 0; piece < layout.pieces_of(step); ++piece) {
        if (is_local) {
          post_local(plan, step, piece, layout);
        } else if (step.action != Action::network_reduce) {
          add_message(communicator_.link(Lane::collective, step.peer), step.action == Action::send, step, piece,
                      layout);
        } else if (layout.length(step) != 0) {
          for (const bool is_send : {true, false})
            add_message(*communicator_.network_reduction().link, is_send, step, piece, layout);
        }
      }
    }
    exchange_.run(messages_);
    stages_.drain();
  }

 private:
  void add_message(Link& link, bool is_send, const Step& step, uint32_t piece, const Layout& layout) {
    DeviceMessage& message = messages_.emplace_back(DeviceMessage{
        .link = &link,
        .peer = step.peer,
        .is_send = is_send,
        .is_in_network = step.action == Action::network_reduce,
        .signature = signature_,
        .from = step.action == Action::recv ? nullptr : layout.address(step.from, piece),
        .to = is_send ? nullptr : layout.address(step.to, piece),
        .bytes = layout.length(step),
        .own_terms = step.action == Action::recv_reduce ? step.from_terms : 0,
        .peer_terms = step.peer_terms,
    });
    if (call_.has_private_counts()) message.signature.count = layout.private_count(step);
    take_turns(message, communicator_.group().size());
  }

  void post_local(const plan::Plan& plan, const Step& step, uint32_t piece, const Layout& layout) {
    const size_t bytes = layout.length(step);
    if (bytes == 0) return;
    std::byte* to = layout.address(step.to, piece);
    if (step.action == Action::copy) {
      if (const std::byte* from = layout.address(step.from, piece); from != to) stages_.copy(to, from, bytes);
      return;
    }
    gather_operands(plan, step, piece, layout, operands_);
    stages_.reduce(arithmetic_, to, operands_, bytes >> layout.element_shift());
  }

  Communicator& communicator_;
  const Call& call_;
  const Signature& signature_;
  device::StageQueue& stages_;
  device::Arithmetic arithmetic_;
  DeviceExchange exchange_;
  std::vector<DeviceMessage> messages_;
  std::vector<device::Operand> operands_;
  bool is_scaling_ = false;  // Those stages are the only ones that can be left when a round begins.
};

struct DeviceAverage {
  void split(std::byte* limbs, const std::byte* in, size_t count) const {
    place.stages.convert_limbs(kernels::gpu::StageKind::split, arithmetic, limbs, in, count);
  }
  void sum(const Call& call) const {
    place.stages.drain();
    DeviceInterpreter(communicator, call, signature, place).run(turn);
  }
  void divide(std::byte* out, const std::byte* sums, size_t count) const {
    place.stages.convert_limbs(kernels::gpu::StageKind::divide, arithmetic, out, sums, count);
    place.stages.drain();
  }

  Communicator& communicator;
  Communicator::Turn& turn;
  const Signature& signature;
  const Workplace& place;
  device::Arithmetic arithmetic;
};

void average_on_device(Communicator& communicator, Communicator::Turn& turn, const Call& call,
                       const Signature& signature, const Workplace& place) {
  const Membership& group = communicator.group();
  DeviceAverage executor{
      communicator, turn, signature, place, {call.type, call.op, static_cast<uint32_t>(group.size())}};
  try {
    std::byte* limbs = place.stages.scratch() + plan::scratch_limit_bytes;
    LimbWindow(call, group.world_ranks.size(), static_cast<size_t>(group.rank), limbs).run(executor);
  } catch (...) {
    Driver(communicator, Runner::helper).give_up(signature, {});
  }
}

}  // namespace

void run_device_collective(Communicator& communicator, const Call& call, const Ticket& ticket, const Workplace& place) {
  Communicator::Turn turn(communicator, ticket);
  communicator.group().check();
  Signature signature = signature_of(call, ticket);
  signature.on_device = 1;
  turn.begin(signature);
  if (call.averages_integers()) {
    average_on_device(communicator, turn, call, signature, place);
  } else {
    DeviceInterpreter(communicator, call, signature, place).run(turn);
  }
  turn.complete(signature);
}

}  // namespace tutti
