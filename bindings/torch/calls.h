// Admits every call of one process group: numbers it, records it, and tells the group if it throws. Any thread may
// call.
#pragma once

#include <atomic>

#include "coalescing.h"
#include "launcher.h"
#include "roll_call.h"
#include "sparse.h"

namespace tutti::pytorch {

class Calls {
 public:
  explicit Calls(const Peers& peers) : peers_(peers) {}

  uint64_t collective_count() const { return collective_count_; }
  Milliseconds timeout() const { return timeout_; }

  void set_timeout(Milliseconds timeout) {
    // Zero is PyTorch's word for none.
    constexpr Milliseconds longest = std::chrono::seconds(1'000'000'000);
    timeout = timeout <= kNoTimeout ? longest : std::min(timeout, longest);
    check(tutti_group_set_timeout(peers_.group, std::chrono::duration<double>(timeout).count()));
    timeout_ = timeout;
    transfers_.set_timeout(timeout);
  }

  WorkPointer run(const Launch& launch, c10::function_ref<void(Collectives)> issue) {
    return collective(launch, [&](const Ticket& ticket, Steps& steps) { return run(launch, ticket, steps, issue); });
  }

  WorkPointer barrier(const Launch& launch) {
    return collective(launch, [&](const Ticket& ticket, Steps& steps) {
      launcher_.wait_for_gpu();
      return run(launch, ticket, steps, [](Collectives call) { call.barrier(); });
    });
  }

  void monitored_barrier(Launch launch, bool names_all) {
    const Milliseconds given = std::exchange(launch.timeout, kNoTimeout);
    const Milliseconds limit = given > kNoTimeout ? given : timeout();
    launch.is_async = false;
    collective(launch, [&](const Ticket& ticket, Steps& steps) {
      steps.check(tutti_group_status(peers_.group));
      RollCall roll_call(peers_, transfers_, ticket);
      peers_.rank == 0 ? roll_call.lead(limit, names_all) : roll_call.answer(limit + timeout());
      // It gives the call its place in the group's order.
      return run(launch, ticket, steps, [](Collectives call) { call.barrier(); });
    });
  }

  WorkPointer sum_sparse(const Launch& launch, const c10d::ReduceOp& op) {
    return collective(launch, [&](const Ticket& ticket, Steps& steps) {
      all_reduce_sparse(peers_, steps, only(launch.results), op);
      auto work = c10::make_intrusive<HostWork>(peers_, ticket, launch.results.vec());
      work->complete_now();
      return work;
    });
  }

  // No peer means any.
  WorkPointer transfer(CallName name, at::TensorList tensors, std::optional<int> given_peer, int tag) {
    const bool is_send = name.type == c10d::OpType::SEND;
    return transfers(name.text, [&]() -> WorkPointer {
      const at::Tensor& tensor = only(tensors);
      is_send ? require_dense(tensor) : require_writable(tensor);
      const int peer =
          given_peer ? peers_.checked_rank(is_send ? "destination" : "source", *given_peer) : TUTTI_ANY_RANK;
      const bool stays_on_gpu = !tensor.is_cpu() && tag == 0;
      if (stays_on_gpu && !given_peer)
        refuse(
            "on a GPU, a receive from any rank needs a tag other than 0. Give its sends that tag too, or name `src`.");
      const Ticket ticket = begin(name, collective_count_, ++transfer_count_, tensors, tensors, peer);
      if (!stays_on_gpu) return transfers_.start(ticket, tensor, peer, tag);
      const GpuTransfer one{ticket, tensor, peer};
      if (WorkPointer deferred = coalescing_.defer(one)) return deferred;
      return gpu_transfers_.start({&one, 1});
    });
  }

  void begin_coalescing() { coalescing_.begin(); }

  WorkPointer end_coalescing() {
    Coalescing::Block block = coalescing_.end();
    if (!block.deferred.empty())
      block.started.push_back(transfers("batch_isend_irecv", [&] { return gpu_transfers_.start(block.deferred); }));
    block.work->set_parts(std::move(block.started));
    return block.work;
  }

  // Completes the queued calls. False if that was done before.
  bool close() {
    if (is_closed_.exchange(true)) return false;
    // Such as a daemon thread at the interpreter's exit, which would hold everything up until the timeout.
    if (launcher_.has_blocked_callers())
      tutti_group_abort(peers_.group, "Its process group was destroyed while another thread was in a call.");
    const WithoutGil waiting;
    transfers_.close();
    gpu_transfers_.close();
    launcher_.close();
    callbacks_.close();
    return true;
  }

 private:
  Ticket begin(CallName name, uint64_t collectives, uint64_t transfers, at::TensorList inputs, at::TensorList outputs,
               int peer) const {
    const Recorder::Call call{peers_.number, name.text, collectives, transfers, timeout().count(), peer};
    return {name, collectives, Recorder::of_process().begin(call, inputs, outputs)};
  }

  WorkPointer start(c10::function_ref<WorkPointer()> body) {
    if (is_closed_) refuse("the process group was destroyed.");
    const at::AutoDispatchBelowADInplaceOrView without_autograd;
    WorkPointer work = body();
    coalescing_.add(work);
    return work;
  }

  // A transfer has no number that its peer could check, so one that throws fails the group.
  WorkPointer transfers(const char* call, c10::function_ref<WorkPointer()> body) {
    return guarded(
        peers_, call, [&] { return start(body); },
        [&](const char* reason, bool) { tutti_group_abort(peers_.group, reason); });
  }

  WorkPointer collective(const Launch& launch, c10::function_ref<WorkPointer(const Ticket&, Steps&)> body) {
    const uint64_t sequence = collective_count_.fetch_add(1, std::memory_order_relaxed) + 1;  // It orders nothing.
    Ticket ticket{launch.name, sequence, no_record};
    Steps steps;
    const auto recorded = [&] {
      ticket = begin(launch.name, sequence, transfer_count_, launch.inputs, launch.results, TUTTI_NO_RANK);
      return body(ticket, steps);
    };
    return guarded(
        peers_, launch.name.text, [&] { return start(recorded); },
        [&](const char* reason, bool is_refusal) {
          Recorder::of_process().end(ticket.record, false);
          steps.tell(peers_.group, reason, is_refusal);
        });
  }

  WorkPointer run(const Launch& launch, const Ticket& ticket, Steps& steps,
                  c10::function_ref<void(Collectives)> issue) {
    return launcher_.run(launch, ticket, [&](Buffers& buffers) {
      issue(Collectives(peers_, steps, buffers));
      steps.end();
    });
  }

  const Peers& peers_;
  std::atomic<bool> is_closed_{false};
  std::atomic<Milliseconds> timeout_;
  std::atomic<uint64_t> collective_count_{0};
  std::atomic<uint64_t> transfer_count_{0};
  HostStream callbacks_;
  Launcher launcher_{peers_, callbacks_};
  Transfers transfers_{peers_};
  GpuTransfers gpu_transfers_{peers_};
  Coalescing coalescing_{peers_.rank};
};

}  // namespace tutti::pytorch
