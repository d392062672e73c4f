#include "engine/device_collective.h"

#include <limits>

#include "engine/device_exchange.h"
#include "engine/layout.h"

namespace tutti {
namespace {

using plan::Action;
using plan::Step;

class DeviceInterpreter {
 public:
  DeviceInterpreter(Communicator& communicator, const Call& call, const Signature& signature,
                    device::StageQueue& stages)
      : communicator_(communicator),
        call_(call),
        signature_(signature),
        stages_(stages),
        arithmetic_{call.type, call.op == premul_sum ? TUTTI_SUM : call.op,
                    static_cast<uint32_t>(communicator.group().size())},
        exchange_(communicator, stages, arithmetic_) {}

  void run(PlanCache& plans) {
    try {
      run_passes(plans.find(call_));
    } catch (...) {
      exchange_.give_up(signature_);
    }
  }

 private:
  void run_passes(const PreparedPlan& prepared) {
    const plan::Plan& plan = prepared.plan;
    const size_t scaled_chunks = call_.op != premul_sum   ? 0
                                 : call_.is_elementwise() ? plan.chunk_count
                                                          : arithmetic_.total_terms;
    const size_t shared_chunks = prepared.choice.scratch_chunks + scaled_chunks;
    Layout layout(call_, plan.chunk_count,
                  shared_chunks == 0 ? std::numeric_limits<size_t>::max() : plan::scratch_limit_bytes / shared_chunks);
    if (const size_t bytes = (plan.scratch_chunks + scaled_chunks) * layout.chunk_bytes();
        bytes > plan::scratch_limit_bytes) {
      fail(TUTTI_ERROR_INTERNAL, "the plan needs {} bytes of scratch memory.", bytes);
    }
    layout.set_scratch(stages_.scratch());
    do {
      if (scaled_chunks != 0) {
        scale_input(layout, scaled_chunks, stages_.scratch() + plan.scratch_chunks * layout.chunk_bytes());
      }
      const Step* first = plan.steps.data();
      for (const uint32_t end : plan.round_ends) {
        run_round(plan, {first, plan.steps.data() + end}, layout);
        first = plan.steps.data() + end;
      }
    } while (layout.next_pass());
  }

  void scale_input(Layout& layout, size_t chunks, std::byte* scaled) {
    layout.set_staged_input(nullptr);
    for (uint32_t index = 0; index < chunks; ++index) {
      const size_t count = layout.length(index, 1) >> layout.element_shift();
      if (count == 0) continue;
      stages_.scale(call_.type, scaled + index * layout.chunk_bytes(), layout.address({plan::Buffer::input, index}),
                    call_.scalar.data(), count);
    }
    layout.set_staged_input(scaled);
    stages_.drain();
  }

  // A round's steps are independent of each other, so their stages may overlap.
  void run_round(const plan::Plan& plan, std::span<const Step> steps, const Layout& layout) {
    messages_.clear();
    for (const Step& step : steps) {
      const bool is_local = step.action == Action::copy || step.action == Action::reduce;
      if (layout.skips(step)) continue;
      for (uint32_t piece = 0; piece < (layout.runs_are_contiguous() ? 1 : step.run); ++piece) {
        if (is_local) {
          post_local(plan, step, piece, layout);
        } else {
          add_message(step, piece, layout);
        }
      }
    }
    exchange_.run(messages_);
    stages_.drain();
  }

  void add_message(const Step& step, uint32_t piece, const Layout& layout) {
    const bool is_send = step.action == Action::send;
    DeviceMessage& message = messages_.emplace_back(DeviceMessage{
        .link = &communicator_.link(Lane::collective, step.peer),
        .peer = step.peer,
        .is_send = is_send,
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
    operands_.clear();
    for (const plan::Operand& operand : std::span(plan.operands).subspan(step.first_operand, step.operand_count)) {
      operands_.push_back({layout.address(operand.chunk, piece), operand.terms});
    }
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
};

}  // namespace

void run_device_collective(Communicator& communicator, const Call& call, const Ticket& ticket,
                           device::StageQueue& stages) {
  Communicator::Turn turn(communicator, ticket);
  communicator.group().check();
  Signature signature = signature_of(call, ticket.sequence);
  signature.on_device = 1;
  turn.begin(signature);
  DeviceInterpreter(communicator, call, signature, stages).run(turn.plans());
  turn.complete(signature);
}

}  // namespace tutti
