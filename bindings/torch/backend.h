// The c10d::Backend of one process group. It borrows its Tutti group until `shutdown`, which must come before its end.
// The names of the methods are PyTorch's.
#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "calls.h"
#include "owner.h"
#include "shared_memory.h"

namespace tutti::pytorch {

class Backend final : public c10d::Backend {
  using Op = c10d::OpType;
  using Lists = std::vector<Tensors>;

 public:
  Backend(Peers peers, Milliseconds timeout, Owner owner)
      : c10d::Backend(peers.rank, peers.size), peers_(std::move(peers)), owner_(std::move(owner)) {
    calls_.set_timeout(timeout);
    init();
  }

  tutti_group_t group() const { return peers_.group; }

  const std::string getBackendName() const override { return "tutti"; }
  // Tutti compares the ranks' numbers in every call, so there is nothing to agree on.
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return calls_.collective_count(); }
  void setTimeout(Milliseconds timeout) override { calls_.set_timeout(timeout); }

  c10::intrusive_ptr<Options> getBackendOptions() override {
    auto options = c10::make_intrusive<Options>("tutti", calls_.timeout());
    options->group_name = getGroupUid();
    return options;
  }

  c10d::ErrorType getError() override {
    const tutti_result_t status = tutti_group_status(peers_.group);
    if (status == TUTTI_SUCCESS) return c10d::ErrorType::SUCCESS;
    return status == TUTTI_ERROR_TIMEOUT ? c10d::ErrorType::TIMEOUT : c10d::ErrorType::COMM_ERROR;
  }

  // ---- Groups ----

  bool supportsSplitting() const override { return true; }

  BackendPointer split(const c10::intrusive_ptr<c10d::Store>& store, const std::vector<int>& ranks,
                       const c10::intrusive_ptr<Options>& options) override {
    if (std::ranges::find(ranks, peers_.rank) == ranks.end()) return {};
    // Some versions ask once for each kind of device, with the same store.
    if (BackendPointer made = last_split_.lock(); made && last_split_store_.lock() == store) return made;
    BackendPointer made = owner_.split(ranks, options->group_name, description_in(*options), options->timeout);
    last_split_ = c10::weak_intrusive_ptr<c10d::Backend>(made);
    last_split_store_ = c10::weak_intrusive_ptr<c10d::Store>(store);
    return made;
  }

#if TUTTI_TORCH_IS_AT_LEAST(10)
  bool supportsShrinking() const override { return true; }

  BackendPointer shrink(const std::vector<int64_t>& excluded, int flags,
                        const c10::intrusive_ptr<Options>& options) override {
    // PyTorch's SHRINK_ABORT. Otherwise the old group completes its queued calls when it is destroyed.
    if (flags != 0) tutti_group_abort(peers_.group, "Its process group was shrunk.");
    return owner_.shrink({excluded.begin(), excluded.end()}, options ? options->timeout : calls_.timeout());
  }
#endif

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
    if (!calls_.close()) return;
    shared_memory_->trim();
    owner_.leave();
  }

  // ---- Memory ----

  bool supportsTensorAlloc(c10::DeviceIndex gpu) override { return gpu < 0; }
  at::Tensor allocateTensor(long elements, at::TensorOptions options) override {
    return shared_memory_->allocate(elements, options);
  }

  // ---- Collectives ----

  WorkPointer barrier(const c10d::BarrierOptions& options) override {
    return calls_.barrier({{"barrier", Op::BARRIER}, options, {}, {}});
  }

  void monitoredBarrier(const c10d::BarrierOptions& options, bool names_all) override {
    calls_.monitored_barrier({{"monitored_barrier", Op::BARRIER}, options, {}, {}}, names_all);
  }

  WorkPointer broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return calls_.run({{"broadcast", Op::BROADCAST}, options, tensors, tensors},
                      [&](Collectives call) { call.broadcast(only(tensors), options.rootRank); });
  }

  WorkPointer allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    if (!tensors.empty() && tensors[0].is_sparse()) [[unlikely]]
      return allreduce_sparse(tensors, options);
    return calls_.run({{"all_reduce", Op::ALLREDUCE}, options, tensors, tensors},
                      [&](Collectives call) { call.all_reduce(only(tensors), options.reduceOp); });
  }

  WorkPointer allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return calls_.sum_sparse({{"all_reduce", Op::_ALLREDUCE_SPARSE}, options, tensors, tensors}, options.reduceOp);
  }

  WorkPointer allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    return calls_.run({{"all_reduce_coalesced", Op::ALLREDUCE_COALESCED}, options, tensors, tensors},
                      [&](Collectives call) {
                        for (const at::Tensor& tensor : tensors) call.all_reduce(tensor, options.reduceOp);
                      });
  }

  WorkPointer reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    return calls_.run({{"reduce", Op::REDUCE}, options, tensors, tensors},
                      [&](Collectives call) { call.reduce(only(tensors), options.reduceOp, options.rootRank); });
  }

  WorkPointer allgather(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    return calls_.run({{"all_gather", Op::ALLGATHER}, options, inputs, first_or_none(outputs)},
                      [&](Collectives call) { call.all_gather(only(outputs), only(inputs)); });
  }

  WorkPointer _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
    return calls_.run({{"all_gather_single", Op::_ALLGATHER_BASE}, options, input, output},
                      [&](Collectives call) { call.all_gather(output, input); });
  }

  // outputs[rank][i] gets that rank's inputs[i].
  WorkPointer allgather_coalesced(Lists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    Tensors results;
    for (const Tensors& list : outputs) results.insert(results.end(), list.begin(), list.end());
    return calls_.run({{"all_gather_coalesced", Op::ALLGATHER_COALESCED}, options, inputs, results},
                      [&](Collectives call) {
                        for (const Tensors& list : outputs) require_pairs(list, inputs);
                        for (size_t i = 0; i < inputs.size(); ++i) {
                          Tensors blocks;
                          for (const Tensors& list : outputs) blocks.push_back(list[i]);
                          call.all_gather(blocks, inputs[i]);
                        }
                      });
  }

  WorkPointer allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::AllgatherOptions& options) override {
    return calls_.run({{"all_gather_single_coalesced", Op::COALESCED}, options, inputs, outputs},
                      [&](Collectives call) {
                        require_pairs(outputs, inputs);
                        for (size_t i = 0; i < inputs.size(); ++i) call.all_gather(outputs[i], inputs[i]);
                      });
  }

  WorkPointer reduce_scatter(Tensors& outputs, Lists& inputs, const c10d::ReduceScatterOptions& options) override {
    return calls_.run({{"reduce_scatter", Op::REDUCE_SCATTER}, options, first_or_none(inputs), outputs},
                      [&](Collectives call) { call.reduce_scatter(only(outputs), only(inputs), options.reduceOp); });
  }

  WorkPointer _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                   const c10d::ReduceScatterOptions& options) override {
    return calls_.run({{"reduce_scatter_single", Op::_REDUCE_SCATTER_BASE}, options, input, output},
                      [&](Collectives call) { call.reduce_scatter(output, input, options.reduceOp); });
  }

  WorkPointer reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                              const c10d::ReduceScatterOptions& options) override {
    return calls_.run({{"reduce_scatter_single_coalesced", Op::COALESCED}, options, inputs, outputs},
                      [&](Collectives call) {
                        require_pairs(outputs, inputs);
                        for (size_t i = 0; i < inputs.size(); ++i)
                          call.reduce_scatter(outputs[i], inputs[i], options.reduceOp);
                      });
  }

  WorkPointer gather(Lists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    return calls_.run({{"gather", Op::GATHER}, options, inputs, first_or_none(outputs)},
                      [&](Collectives call) { call.gather(first_or_none(outputs), only(inputs), options.rootRank); });
  }

#if TUTTI_TORCH_IS_AT_LEAST(14)
  WorkPointer gather_single(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options) override {
    return calls_.run({{"gather_single", Op::GATHER}, options, input, output},
                      [&](Collectives call) { call.gather(output, input, options.rootRank); });
  }
#endif

  WorkPointer scatter(Tensors& outputs, Lists& inputs, const c10d::ScatterOptions& options) override {
    return calls_.run({{"scatter", Op::SCATTER}, options, first_or_none(inputs), outputs},
                      [&](Collectives call) { call.scatter(only(outputs), first_or_none(inputs), options.rootRank); });
  }

  WorkPointer alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<int64_t>& output_rows,
                            std::vector<int64_t>& input_rows, const c10d::AllToAllOptions& options) override {
    return calls_.run({{"all_to_all_single", Op::ALLTOALL_BASE}, options, input, output},
                      [&](Collectives call) { call.all_to_all(output, input, output_rows, input_rows); });
  }

  WorkPointer alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override {
    return calls_.run({{"all_to_all", Op::ALLTOALL}, options, inputs, outputs},
                      [&](Collectives call) { call.all_to_all(outputs, inputs); });
  }

  // ---- Sends and receives ----

  WorkPointer send(Tensors& tensors, int peer, int tag) override {
    return calls_.transfer({"send", Op::SEND}, tensors, peer, tag);
  }

  WorkPointer recv(Tensors& tensors, int peer, int tag) override {
    return calls_.transfer({"recv", Op::RECV}, tensors, peer, tag);
  }

  WorkPointer recvAnysource(Tensors& tensors, int tag) override {
    return calls_.transfer({"recvAnySource", Op::RECVANYSOURCE}, tensors, std::nullopt, tag);
  }

  void startCoalescing() override { calls_.begin_coalescing(); }
  WorkPointer endCoalescing() override { return calls_.end_coalescing(); }

 private:
  static const Tensors& first_or_none(const Lists& lists) {
    static const Tensors none;
    return lists.empty() ? none : lists[0];
  }

  static void require_pairs(const Tensors& outputs, const Tensors& inputs) {
    if (outputs.size() != inputs.size()) refuse("it has ", outputs.size(), " outputs for ", inputs.size(), " inputs.");
  }

  const Peers peers_;
  Owner owner_;
  Calls calls_{peers_};
  std::shared_ptr<SharedMemory> shared_memory_ = std::make_shared<SharedMemory>();
  c10::weak_intrusive_ptr<c10d::Backend> last_split_{BackendPointer()};
  c10::weak_intrusive_ptr<c10d::Store> last_split_store_{c10::intrusive_ptr<c10d::Store>()};
};

}  // namespace tutti::pytorch
