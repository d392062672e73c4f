// The c10d::Backend of one process group. It borrows its Tutti group until `shutdown`, which must come before its end.
// The names of the methods are PyTorch's.
#pragma once

#include <atomic>
#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "launcher.h"
#include "sparse.h"
#include "transfers.h"

namespace tutti::pytorch {

class Backend final : public c10d::Backend {
  using Op = c10d::OpType;
  using Lists = std::vector<Tensors>;

 public:
  // `on_shutdown` gives the group back.
  Backend(const Peers& peers, Milliseconds timeout, std::string gpu_module, std::function<void()> on_shutdown)
      : c10d::Backend(peers.rank, peers.size),
        peers_(peers),
        on_shutdown_(std::move(on_shutdown)),
        launcher_(peers_, callbacks_, std::move(gpu_module)),
        transfers_(peers_, timeout) {
    init();
  }

  const std::string getBackendName() const override { return "tutti"; }
  // Tutti compares the ranks' numbers in every call, so there is nothing to agree on.
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return call_count_; }

  c10d::ErrorType getError() override {
    const tutti_result_t status = tutti_group_status(peers_.group);
    if (status == TUTTI_SUCCESS) return c10d::ErrorType::SUCCESS;
    return status == TUTTI_ERROR_TIMEOUT ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
  }

  void abort() override {
    tutti_group_abort(peers_.group, "Its process group was aborted.");
    shutdown();
  }

  void shutdown() override {
    if (is_in_callback) C10_THROW_ERROR(ValueError, "A future's callback cannot destroy a process group of Tutti.");
    if (is_in_request_wait) {
      // It would wait for the transfer that it has interrupted. The interpreter's exit does the rest.
      tutti_group_abort(peers_.group, "Its process group was destroyed by a signal handler.");
      return;
    }
    if (is_shut_down_.exchange(true)) return;
    // Such as a daemon thread at the interpreter's exit, which would hold everything up until the timeout.
    if (launcher_.has_blocked_callers())
      tutti_group_abort(peers_.group, "Its process group was destroyed while another thread was in a call.");
    const WithoutGil waiting;
    transfers_.close();
    launcher_.close();
    callbacks_.close();
    on_shutdown_();
  }

  tutti_group_t group() const { return peers_.group; }

  WorkPointer barrier(const c10d::BarrierOptions& options) override {
    const Launch launch{{"barrier", Op::BARRIER}, options, at::kCPU, {}};
    return collective(launch.name.text, [&](Steps& steps) {
      launcher_.wait_for_gpu();
      return run(launch, steps, [&](Collectives call) { call.barrier(); });
    });
  }

  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return run({{"broadcast", Op::BROADCAST}, options, device_of(tensors), tensors},
               [&](Collectives call) { call.broadcast(only(tensors), options.rootRank); });
  }

  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    if (!tensors.empty() && tensors[0].is_sparse()) [[unlikely]]
      return allreduce_sparse(tensors, options);
    return run({{"all_reduce", Op::ALLREDUCE}, options, device_of(tensors), tensors},
               [&](Collectives call) { call.all_reduce(only(tensors), options.reduceOp); });
  }

  WorkPointer allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    const CallName name{"all_reduce", Op::_ALLREDUCE_SPARSE};
    return collective(name.text, [&](Steps& steps) {
      all_reduce_sparse(peers_, steps, only(tensors), options.reduceOp);
      auto work = c10::make_intrusive<HostWork>(peers_, name, tensors);
      work->complete_now();
      return work;
    });
  }

  WorkPointer allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    return run({{"all_reduce_coalesced", Op::ALLREDUCE_COALESCED}, options, device_of(tensors), tensors},
               [&](Collectives call) {
                 for (const at::Tensor& tensor : tensors) call.all_reduce(tensor, options.reduceOp);
               });
  }

  WorkPointer reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    return run({{"reduce", Op::REDUCE}, options, device_of(tensors), tensors},
               [&](Collectives call) { call.reduce(only(tensors), options.reduceOp, options.rootRank); });
  }

  WorkPointer allgather(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    return run({{"all_gather", Op::ALLGATHER}, options, device_of(inputs), first_or_none(outputs)},
               [&](Collectives call) { call.all_gather(only(outputs), only(inputs)); });
  }

  WorkPointer _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
    return run({{"all_gather_single", Op::_ALLGATHER_BASE}, options, device_of(input), output},
               [&](Collectives call) { call.all_gather(output, input); });
  }

  // outputs[rank][i] gets that rank's inputs[i].
  WorkPointer allgather_coalesced(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    const CallName name{"all_gather_coalesced", Op::ALLGATHER_COALESCED};
    return collective(name.text, [&](Steps& steps) {
      Tensors results;
      for (const Tensors& list : outputs) results.insert(results.end(), list.begin(), list.end());
      return run({name, options, device_of(inputs), results}, steps, [&](Collectives call) {
        for (const Tensors& list : outputs) require_pairs(list, inputs);
        for (size_t i = 0; i < inputs.size(); ++i) {
          Tensors blocks;
          for (const Tensors& list : outputs) blocks.push_back(list[i]);
          call.all_gather(blocks, inputs[i]);
        }
      });
    });
  }

  WorkPointer allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& options) override {
    return run({{"all_gather_single_coalesced", Op::COALESCED}, options, device_of(inputs), outputs},
               [&](Collectives call) {
                 require_pairs(outputs, inputs);
                 for (size_t i = 0; i < inputs.size(); ++i) call.all_gather(outputs[i], inputs[i]);
               });
  }

  WorkPointer reduce_scatter(Tensors& outputs, Lists& inputs, const c10d::ReduceScatterOptions& options) override {
    return run({{"reduce_scatter", Op::REDUCE_SCATTER}, options, device_of(outputs), outputs},
               [&](Collectives call) { call.reduce_scatter(only(outputs), only(inputs), options.reduceOp); });
  }

  WorkPointer _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                   const c10d::ReduceScatterOptions& options) override {
    return run({{"reduce_scatter_single", Op::_REDUCE_SCATTER_BASE}, options, device_of(input), output},
               [&](Collectives call) { call.reduce_scatter(output, input, options.reduceOp); });
  }

  WorkPointer reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::ReduceScatterOptions& options) override {
    return run({{"reduce_scatter_single_coalesced", Op::COALESCED}, options, device_of(inputs), outputs},
               [&](Collectives call) {
                 require_pairs(outputs, inputs);
                 for (size_t i = 0; i < inputs.size(); ++i)
                   call.reduce_scatter(outputs[i], inputs[i], options.reduceOp);
               });
  }

  WorkPointer gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    return run({{"gather", Op::GATHER}, options, device_of(inputs), first_or_none(outputs)},
               [&](Collectives call) { call.gather(first_or_none(outputs), only(inputs), options.rootRank); });
  }

  // Overrides a method that PyTorch 2.13 lacks.
  WorkPointer gather_single(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options) {
    return run({{"gather_single", Op::GATHER}, options, device_of(input), output},
               [&](Collectives call) { call.gather(output, input, options.rootRank); });
  }

  WorkPointer scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) override {
    return run({{"scatter", Op::SCATTER}, options, device_of(outputs), outputs},
               [&](Collectives call) { call.scatter(only(outputs), first_or_none(inputs), options.rootRank); });
  }

  WorkPointer alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_rows,
                            std::vector<int64_t>& input_rows, const c10d::AllToAllOptions& options) override {
    return run({{"all_to_all_single", Op::ALLTOALL_BASE}, options, device_of(input), output},
               [&](Collectives call) { call.all_to_all(output, input, output_rows, input_rows); });
  }

  WorkPointer alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override {
    return run({{"all_to_all", Op::ALLTOALL}, options, device_of(inputs), outputs},
               [&](Collectives call) { call.all_to_all(outputs, inputs); });
  }

  WorkPointer send(Tensors& tensors, int peer, int tag) override {
    return transfer("send",
                    [&] { return transfers_.send(only(tensors), peers_.checked_rank("destination", peer), tag); });
  }

  WorkPointer recv(Tensors& tensors, int peer, int tag) override {
    return transfer("recv",
                    [&] { return transfers_.receive(only(tensors), peers_.checked_rank("source", peer), tag); });
  }

  WorkPointer recvAnysource(Tensors& tensors, int tag) override {
    return transfer("recv", [&] { return transfers_.receive(only(tensors), TUTTI_ANY_RANK, tag); });
  }

  void startCoalescing() override {
    const std::lock_guard lock(coalescing_);
    is_coalescing_ = true;
  }

  WorkPointer endCoalescing() override {
    const std::lock_guard lock(coalescing_);
    is_coalescing_ = false;
    return c10::make_intrusive<JointWork>(peers_.rank, std::exchange(coalesced_, {}));
  }

 private:
  // They run before a call's guard, so they leave a bad tensor for it to find.
  static at::Device device_of(const at::Tensor& tensor) { return tensor.defined() ? tensor.device() : at::kCPU; }
  static at::Device device_of(const Tensors& tensors) { return tensors.empty() ? at::kCPU : device_of(tensors[0]); }

  static const Tensors& first_or_none(const Lists& lists) {
    static const Tensors none;
    return lists.empty() ? none : lists[0];
  }

  template <typename T>
  static const T& only(const std::vector<T>& list) {
    if (list.size() != 1) refuse("a rank passes one tensor, not ", list.size(), ". Use a coalesced call for several.");
    return list[0];
  }

  static void require_pairs(const Tensors& outputs, const Tensors& inputs) {
    if (outputs.size() != inputs.size()) refuse("it has ", outputs.size(), " outputs for ", inputs.size(), " inputs.");
  }

  WorkPointer start(c10::function_ref<WorkPointer()> body) {
    if (is_shut_down_) refuse("the process group was destroyed.");
    const at::AutoDispatchBelowADInplaceOrView without_autograd;
    WorkPointer work = body();
    if (is_coalescing_ && work) {
      const std::lock_guard lock(coalescing_);
      coalesced_.push_back(work);
    }
    return work;
  }

  // A transfer has no number that its peer could check, so one that throws fails the group.
  WorkPointer transfer(const char* call, c10::function_ref<WorkPointer()> body) {
    return guarded(
        peers_, call, [&] { return start(body); },
        [&](const char* reason, bool) { tutti_group_abort(peers_.group, reason); });
  }

  WorkPointer collective(const char* call, c10::function_ref<WorkPointer(Steps&)> body) {
    call_count_.fetch_add(1, std::memory_order_relaxed);  // Relaxed: it orders nothing.
    Steps steps;
    return guarded(
        peers_, call, [&] { return start([&] { return body(steps); }); },
        [&](const char* reason, bool is_refusal) { steps.tell(peers_.group, reason, is_refusal); });
  }

  WorkPointer run(const Launch& launch, c10::function_ref<void(Collectives)> issue) {
    return collective(launch.name.text, [&](Steps& steps) { return run(launch, steps, issue); });
  }

  WorkPointer run(const Launch& launch, Steps& steps, c10::function_ref<void(Collectives)> issue) {
    return launcher_.run(launch, [&](Buffers& buffers) {
      issue(Collectives(peers_, steps, buffers));
      steps.end();
    });
  }

  Peers peers_;
  std::function<void()> on_shutdown_;
  std::atomic<bool> is_shut_down_{false};
  std::atomic<uint64_t> call_count_{0};
  HostStream callbacks_;
  Launcher launcher_;
  Transfers transfers_;

  std::mutex coalescing_;
  std::atomic<bool> is_coalescing_{false};
  std::vector<WorkPointer> coalesced_;
};

}  // namespace tutti::pytorch
