#include "engine/interpreter.h"

#include "engine/driver.h"
#include "engine/passes.h"

namespace tutti {
namespace {

using plan::Action;
using plan::Step;

class Interpreter {
 public:
  Interpreter(Communicator& communicator, Communicator::Turn& turn, const Call& call, const Signature& signature,
              Runner runner)
      : communicator_(communicator),
        turn_(turn),
        call_(call),
        signature_(signature),
        driver_(communicator, runner),
        transfers_(turn.transfers()),
        size_(static_cast<uint32_t>(communicator.group().size())) {}

  void run(const Decision& decision) {
    reduce_ = decision.reduce;
    try {
      run_passes(*this, call_, *decision.prepared, size_);
      turn_.begin(signature_);  // A rank alone has no round in a barrier.
    } catch (...) {
      // Here, since the scratch memory must outlive the transfers that are given up.
      turn_.begin(signature_);
      driver_.give_up(signature_, transfers_);
    }
  }

  std::byte* borrow_scratch(size_t bytes) {
    if (bytes <= small_scratch_.size()) return small_scratch_.data();
    large_scratch_ = communicator_.services().scratch.borrow();
    return large_scratch_.get();
  }

  void scale(std::byte* to, const std::byte* from, size_t count) const {
    kernels::scale(call_.type, to, from, call_.scalar_at != nullptr ? call_.scalar_at : call_.scalar.data(), count);
  }

  void run_round(const plan::Plan& plan, std::span<const Step> steps, const Layout& layout) {
    transfers_.clear();
    bool has_local_work = false;
    for (const Step& step : steps) {
      if (step.action == Action::copy || step.action == Action::reduce) {
        has_local_work = true;
      } else if (!layout.skips(step)) {
        for (uint32_t piece = 0; piece < layout.pieces_of(step); ++piece) add_step(step, piece, layout);
      }
    }
    // Local steps run while the peers work on what was sent.
    driver_.start(transfers_);
    // While the first message is on its way: before it, this took 6% of an 8-byte all-reduce.
    turn_.begin(signature_);
    if (has_local_work) {
      for (const Step& step : steps) run_local(plan, step, layout);
    }
    driver_.finish(transfers_);
  }

 private:
  void add_step(const Step& step, uint32_t piece, const Layout& layout) {
    if (step.action != Action::network_reduce) [[likely]] {
      add_transfer(communicator_.link(Lane::collective, step.peer), step.action == Action::send, step, piece, layout);
    } else if (layout.length(step) != 0) {
      for (const bool is_send : {true, false})
        add_transfer(*communicator_.network_reduction().link, is_send, step, piece, layout);
    }
  }

  void add_transfer(Link& link, bool is_send, const Step& step, uint32_t piece, const Layout& layout) {
    transfers_.push_back({
        .link = &link,
        .turn = take_turn(link, is_send),
        .signature = signature_,
        .from = step.action == Action::recv ? nullptr : layout.address(step.from, piece),
        .to = is_send ? nullptr : layout.address(step.to, piece),
        .bytes = layout.length(step),
        .fold = {step.action == Action::recv_reduce ? reduce_ : nullptr, step.from_terms, step.peer_terms, size_,
                 layout.element_shift()},
        .peer = step.peer,
        .is_send = is_send,
        .is_in_network = step.action == Action::network_reduce,
    });
    if (call_.has_private_counts()) transfers_.back().signature.count = layout.private_count(step);
  }

  void run_local(const plan::Plan& plan, const Step& step, const Layout& layout) const {
    if (step.action != Action::copy && step.action != Action::reduce) return;
    const size_t bytes = layout.length(step);
    if (bytes == 0) return;
    for (uint32_t piece = 0; piece < layout.pieces_of(step); ++piece) {
      std::byte* to = layout.address(step.to, piece);
      if (step.action == Action::copy) {
        if (const std::byte* from = layout.address(step.from, piece); from != to) std::memcpy(to, from, bytes);
        continue;
      }
      gather_operands(plan, step, piece, layout, turn_.operands());
      reduce_(to, turn_.operands(), bytes >> layout.element_shift(), size_);
    }
  }

  Communicator& communicator_;
  Communicator::Turn& turn_;
  const Call& call_;
  const Signature& signature_;
  Driver driver_;
  std::vector<Transfer>& transfers_;
  uint32_t size_;
  kernels::Reduce reduce_ = nullptr;
  BufferPool::Lease large_scratch_;
  alignas(cache_line_bytes) std::array<std::byte, 4096> small_scratch_;
};

}  // namespace

void interpret(Communicator& communicator, Communicator::Turn& turn, const Signature& signature, const Call& call,
               const Decision& decision, Runner runner) {
  Interpreter(communicator, turn, call, signature, runner).run(decision);
}

}  // namespace tutti
