// Tutti's side of the benchmark: calls of the C API on the world.
#include <tutti/tutti.hpp>

#include <optional>

#include "contender.h"

namespace tutti::bench {
namespace {

class TuttiContender final : public Contender {
 public:
  std::string description() const override { return std::string("Tutti ") + tutti_version(); }
  void begin_round(const Call& call) override {
    if (call.on_stream && !host_stream_) host_stream_.emplace();
    stream_ = nullptr;
    if (call.on_stream) stream_ = *host_stream_;
    compressed_.reset();
    if (call.wire != 0) compressed_.emplace(call.op, call.wire);
    open_receives_.resize(call.open_receives);
    int tag = 0;
    for (OpenReceive& open : open_receives_)
      check(tutti_irecv(&open.byte, 1, TUTTI_UINT8, call.previous_rank(), ++tag, world_, &open.request));
  }
  void end_round() override {
    for (const OpenReceive& open : open_receives_) check(tutti_request_cancel(open.request));
  }
  void run(const Call& call, int root) override {
    check(call.collective.uneven ? uneven(call, root) : even(call, root));
    if (stream_) check(tutti_stream_wait(stream_));
  }
  void barrier() override { check(tutti_barrier(world_, nullptr)); }

 private:
  struct OpenReceive {
    tutti_request_t request;
    uint8_t byte;
  };

  tutti_op_t op_of(const Call& call) const { return compressed_ ? *compressed_ : call.op; }

  tutti_result_t exchange(const Call& call) const {
    tutti_request_t receive{}, send{};
    check(tutti_irecv(call.out, call.count, call.type, call.previous_rank(), 0, world_, &receive));
    check(tutti_isend(call.in, call.count, call.type, call.next_rank(), 0, world_, &send));
    check(tutti_request_wait(receive, nullptr));
    return tutti_request_wait(send, nullptr);
  }

  tutti_result_t even(const Call& call, int root) const {
    switch (call.collective.pattern) {
      case Pattern::all_reduce:
        return tutti_all_reduce(call.in, call.out, call.count, call.type, op_of(call), world_, stream_);
      case Pattern::reduce:
        return tutti_reduce(call.in, call.out, call.count, call.type, call.op, root, world_, stream_);
      case Pattern::broadcast:
        return tutti_broadcast(call.in, call.out, call.count, call.type, root, world_, stream_);
      case Pattern::all_gather:
        return tutti_all_gather(call.in, call.out, call.count, call.type, world_, stream_);
      case Pattern::reduce_scatter:
        return tutti_reduce_scatter(call.in, call.out, call.count, call.type, op_of(call), world_, stream_);
      case Pattern::all_to_all:
        return tutti_all_to_all(call.in, call.out, call.count, call.type, world_, stream_);
      case Pattern::gather:
        return tutti_gather(call.in, call.out, call.count, call.type, root, world_, stream_);
      case Pattern::scatter:
        return tutti_scatter(call.in, call.out, call.count, call.type, root, world_, stream_);
      case Pattern::send_recv: {
        const tutti_transfer_t transfers[] = {{TUTTI_SEND, call.in, call.count, call.type, call.next_rank()},
                                              {TUTTI_RECV, call.out, call.count, call.type, call.previous_rank()}};
        return tutti_batch(transfers, 2, world_, stream_);
      }
      case Pattern::scan:
        return tutti_scan(call.in, call.out, call.count, call.type, call.op, world_, stream_);
      case Pattern::exclusive_scan:
        return tutti_exclusive_scan(call.in, call.out, call.count, call.type, call.op, world_, stream_);
      case Pattern::exchange:
        return exchange(call);
      case Pattern::barrier:
        break;
    }
    return tutti_barrier(world_, stream_);
  }

  tutti_result_t uneven(const Call& call, int root) const {
    const size_t* counts = call.counts.data();
    const size_t* offsets = call.offsets.data();
    switch (call.collective.pattern) {
      case Pattern::all_gather:
        return tutti_all_gather_v(call.in, call.out, counts, offsets, call.type, world_, stream_);
      case Pattern::reduce_scatter:
        return tutti_reduce_scatter_v(call.in, call.out, counts, offsets, call.type, op_of(call), world_, stream_);
      case Pattern::gather:
        return tutti_gather_v(call.in, call.in_count, call.out, counts, offsets, call.type, root, world_, stream_);
      case Pattern::scatter:
        return tutti_scatter_v(call.in, counts, offsets, call.out, call.out_count, call.type, root, world_, stream_);
      default:
        return tutti_all_to_all_v(call.in, counts, offsets, call.out, counts, offsets, call.type, world_, stream_);
    }
  }

  tutti_group_t world_ = world().handle();
  std::optional<Stream> host_stream_;
  tutti_stream_t stream_ = nullptr;  // That of this round's calls.
  std::optional<Compressed> compressed_;
  std::vector<OpenReceive> open_receives_;
};

}  // namespace

std::unique_ptr<Contender> make_tutti_contender() { return std::make_unique<TuttiContender>(); }

}  // namespace tutti::bench
