// Tutti's side of the benchmark: blocking calls of the C API on the world.
#include <tutti/tutti.hpp>

#include "contender.h"

namespace tutti::bench {
namespace {

class TuttiContender final : public Contender {
 public:
  std::string description() const override { return std::string("Tutti ") + tutti_version(); }
  bool prepare(const Call&) override { return true; }
  void run(const Call& call, int root) override {
    check(call.collective.uneven ? uneven(call, root) : even(call, root));
  }
  void barrier() override { check(tutti_barrier(world_, nullptr)); }

 private:
  tutti_result_t even(const Call& call, int root) const {
    switch (call.collective.pattern) {
      case Pattern::all_reduce:
        return tutti_all_reduce(call.in, call.out, call.count, call.type, call.op, world_, nullptr);
      case Pattern::reduce:
        return tutti_reduce(call.in, call.out, call.count, call.type, call.op, root, world_, nullptr);
      case Pattern::broadcast:
        return tutti_broadcast(call.in, call.out, call.count, call.type, root, world_, nullptr);
      case Pattern::all_gather:
        return tutti_all_gather(call.in, call.out, call.count, call.type, world_, nullptr);
      case Pattern::reduce_scatter:
        return tutti_reduce_scatter(call.in, call.out, call.count, call.type, call.op, world_, nullptr);
      case Pattern::all_to_all:
        return tutti_all_to_all(call.in, call.out, call.count, call.type, world_, nullptr);
      case Pattern::gather:
        return tutti_gather(call.in, call.out, call.count, call.type, root, world_, nullptr);
      case Pattern::scatter:
        return tutti_scatter(call.in, call.out, call.count, call.type, root, world_, nullptr);
      case Pattern::send_recv: {
        const tutti_transfer_t transfers[] = {{TUTTI_SEND, call.in, call.count, call.type, call.next_rank()},
                                              {TUTTI_RECV, call.out, call.count, call.type, call.previous_rank()}};
        return tutti_batch(transfers, 2, world_, nullptr);
      }
      case Pattern::barrier:
        break;
    }
    return tutti_barrier(world_, nullptr);
  }

  tutti_result_t uneven(const Call& call, int root) const {
    const size_t* counts = call.counts.data();
    const size_t* offsets = call.offsets.data();
    switch (call.collective.pattern) {
      case Pattern::all_gather:
        return tutti_all_gather_v(call.in, call.out, counts, offsets, call.type, world_, nullptr);
      case Pattern::reduce_scatter:
        return tutti_reduce_scatter_v(call.in, call.out, counts, offsets, call.type, call.op, world_, nullptr);
      case Pattern::gather:
        return tutti_gather_v(call.in, call.in_count, call.out, counts, offsets, call.type, root, world_, nullptr);
      case Pattern::scatter:
        return tutti_scatter_v(call.in, counts, offsets, call.out, call.out_count, call.type, root, world_, nullptr);
      default:
        return tutti_all_to_all_v(call.in, counts, offsets, call.out, counts, offsets, call.type, world_, nullptr);
    }
  }

  tutti_group_t world_ = world().handle();
};

}  // namespace

std::unique_ptr<Contender> make_tutti_contender() { return std::make_unique<TuttiContender>(); }

}  // namespace tutti::bench
