// The collectives. Each says what its arguments mean; `submit` does the rest.
#include "api/admission.h"
#include "api/arguments.h"
#include "engine/host/collective.h"

using namespace tutti;

namespace {

template <typename Describe>
tutti_result_t submit(CallKind kind, tutti_group_t group, tutti_stream_t stream, Describe describe) {
  return guarded([&] {
    const HeldGroup held(group);
    Communicator& communicator = held.communicator;
    Sequencer::Entry entry(communicator.sequencer());
    HandleTable<Stream>::Pin queue;
    Call call;
    call.kind = kind;
    try {
      communicator.group().check();
      if (stream != nullptr) queue = pin_stream(stream);
      Arguments arguments(call, communicator.group(), communicator.workspace().plans.planning);
      describe(arguments);
      arguments.finish();
      if (!queue || queue->is_for_host()) arguments.check_on_host();
      if (queue) return queue->enqueue(communicator, held.share(), std::move(call), entry);
    } catch (...) {
      refuse_collective(communicator, entry, kind);
    }
    run_collective(communicator.workspace(), call, entry.take_ticket());
  });
}

// The root's own block goes from one of its buffers to the other.
void check_own_count(const Arguments& a, size_t count, const size_t* counts) {
  if (counts[a.rank()] != count) {
    fail(TUTTI_ERROR_ARGUMENT, "the root's own count is {}, but its entry in `counts` is {}. They must be equal.",
         count, counts[a.rank()]);
  }
}

}  // namespace

tutti_result_t tutti_all_reduce(const void* in, void* out, size_t count, tutti_type_t type, tutti_op_t op,
                                tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::all_reduce, group, stream,
                [&](Arguments& a) { a.type(type).op(op).input(in, count).output(out, count); });
}

tutti_result_t tutti_reduce(const void* in, void* out, size_t count, tutti_type_t type, tutti_op_t op, int root,
                            tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::reduce, group, stream, [&](Arguments& a) {
    a.type(type).op(op).root(root).input(in, count);
    if (a.is_root()) a.output(out, count);
  });
}

tutti_result_t tutti_broadcast(const void* in, void* out, size_t count, tutti_type_t type, int root,
                               tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::broadcast, group, stream, [&](Arguments& a) {
    a.type(type).root(root).output(out, count);
    if (a.is_root()) a.input(in, count);
  });
}

tutti_result_t tutti_all_gather(const void* in, void* out, size_t count_per_rank, tutti_type_t type,
                                tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::all_gather, group, stream,
                [&](Arguments& a) { a.type(type).input(in, count_per_rank).output(out, count_per_rank, a.size()); });
}

tutti_result_t tutti_reduce_scatter(const void* in, void* out, size_t count_per_rank, tutti_type_t type, tutti_op_t op,
                                    tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::reduce_scatter, group, stream, [&](Arguments& a) {
    a.type(type).op(op).input(in, count_per_rank, a.size()).output(out, count_per_rank);
  });
}

tutti_result_t tutti_all_to_all(const void* in, void* out, size_t count_per_rank, tutti_type_t type,
                                tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::all_to_all, group, stream, [&](Arguments& a) {
    a.type(type).input(in, count_per_rank, a.size()).output(out, count_per_rank, a.size());
  });
}

tutti_result_t tutti_gather(const void* in, void* out, size_t count_per_rank, tutti_type_t type, int root,
                            tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::gather, group, stream, [&](Arguments& a) {
    a.type(type).root(root).input(in, count_per_rank);
    if (a.is_root()) a.output(out, count_per_rank, a.size());
  });
}

tutti_result_t tutti_scatter(const void* in, void* out, size_t count_per_rank, tutti_type_t type, int root,
                             tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::scatter, group, stream, [&](Arguments& a) {
    a.type(type).root(root).output(out, count_per_rank);
    if (a.is_root()) a.input(in, count_per_rank, a.size());
  });
}

tutti_result_t tutti_barrier(tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::barrier, group, stream, [](Arguments&) {});
}

tutti_result_t tutti_scan(const void* in, void* out, size_t count, tutti_type_t type, tutti_op_t op,
                          tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::scan, group, stream,
                [&](Arguments& a) { a.type(type).op(op).input(in, count).output(out, count); });
}

tutti_result_t tutti_exclusive_scan(const void* in, void* out, size_t count, tutti_type_t type, tutti_op_t op,
                                    tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::exclusive_scan, group, stream, [&](Arguments& a) {
    a.type(type).op(op).input(in, count);
    if (a.rank() != 0) a.output(out, count);
  });
}

tutti_result_t tutti_all_gather_v(const void* in, void* out, const size_t* counts, const size_t* offsets,
                                  tutti_type_t type, tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::all_gather_v, group, stream, [&](Arguments& a) {
    a.type(type).output_blocks(out, counts, offsets);
    a.input(in, counts[a.rank()]);
  });
}

tutti_result_t tutti_reduce_scatter_v(const void* in, void* out, const size_t* counts, const size_t* offsets,
                                      tutti_type_t type, tutti_op_t op, tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::reduce_scatter_v, group, stream, [&](Arguments& a) {
    a.type(type).op(op).input_blocks(in, counts, offsets);
    a.output(out, counts[a.rank()]);
  });
}

tutti_result_t tutti_all_to_all_v(const void* in, const size_t* in_counts, const size_t* in_offsets, void* out,
                                  const size_t* out_counts, const size_t* out_offsets, tutti_type_t type,
                                  tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::all_to_all_v, group, stream, [&](Arguments& a) {
    a.type(type).input_blocks(in, in_counts, in_offsets).output_blocks(out, out_counts, out_offsets);
    if (in_counts[a.rank()] != out_counts[a.rank()]) {
      fail(TUTTI_ERROR_ARGUMENT, "it sends itself {} elements, but expects {} from itself. They must be equal.",
           in_counts[a.rank()], out_counts[a.rank()]);
    }
  });
}

tutti_result_t tutti_gather_v(const void* in, size_t in_count, void* out, const size_t* counts, const size_t* offsets,
                              tutti_type_t type, int root, tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::gather_v, group, stream, [&](Arguments& a) {
    a.type(type).root(root).input(in, in_count);
    if (a.is_root()) check_own_count(a.output_blocks(out, counts, offsets), in_count, counts);
  });
}

tutti_result_t tutti_scatter_v(const void* in, const size_t* counts, const size_t* offsets, void* out, size_t out_count,
                               tutti_type_t type, int root, tutti_group_t group, tutti_stream_t stream) {
  return submit(CallKind::scatter_v, group, stream, [&](Arguments& a) {
    a.type(type).root(root).output(out, out_count);
    if (a.is_root()) check_own_count(a.input_blocks(in, counts, offsets), out_count, counts);
  });
}
