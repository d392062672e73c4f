// The calls of a group that take arrays. Without `out` each works in place, by the rules of tutti.h.
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "call.h"

namespace tutti::python {
namespace {

using namespace nb::literals;
using nb::handle;

struct Buffers {
  Buffer in;
  Buffer out;
};

// A block for each rank, in the units of the call's type.
struct Blocks {
  std::vector<size_t> counts;
  std::vector<size_t> offsets;

  Blocks() = default;
  Blocks(const Call& call, const Buffer& buffer, const char* role, handle count_list, handle offset_list)
      : counts(call.per_rank(count_list, "counts")),
        offsets(offset_list.is_none() ? std::vector<size_t>(counts.size()) : call.per_rank(offset_list, "offsets")) {
    for (size_t rank = 0; rank < counts.size(); ++rank) {
      if (offset_list.is_none() && rank != 0) offsets[rank] = offsets[rank - 1] + counts[rank - 1];
      if (counts[rank] > buffer.count || (counts[rank] != 0 && offsets[rank] > buffer.count - counts[rank])) {
        throw Refusal{"the block of rank " + std::to_string(rank) + " ends after `" + role +
                      "` does. Check the counts and offsets."};
      }
    }
  }

  Buffer own(const Call& call, const Buffer& buffer) const {
    const auto rank = static_cast<size_t>(call.group.rank);
    return {call.at(buffer, counts[rank] == 0 ? 0 : offsets[rank]), counts[rank]};
  }
};

// Both are `array` where the call is in place.
Buffers take(Call& call, handle array, handle out) {
  if (!out.is_none()) return {call.read(array, "array"), call.write(out, "out")};
  const Buffer both = call.write(array, "array");
  return {both, both};
}

Buffers take_alike(Call& call, handle array, handle out) {
  const Buffers buffers = take(call, array, out);
  call.expect_count(buffers.out, buffers.in.count, "out");
  return buffers;
}

Buffer own_block(const Call& call, const Buffer& whole) {
  const size_t count = call.block_count(whole, "array");
  return {call.at(whole, count * static_cast<size_t>(call.group.rank)), count};
}

// The output has a block for each rank.
Buffers take_gathering(Call& call, handle array, handle out) {
  const Buffers buffers = take(call, array, out);
  if (out.is_none()) return {own_block(call, buffers.out), buffers.out};
  call.expect_count(buffers.out, buffers.in.count * static_cast<size_t>(call.group.size), "out");
  return buffers;
}

// The input has.
Buffers take_scattering(Call& call, handle array, handle out) {
  const Buffers buffers = take(call, array, out);
  if (out.is_none()) return {buffers.in, own_block(call, buffers.in)};
  call.expect_count(buffers.out, call.block_count(buffers.in, "array"), "out");
  return buffers;
}

Buffers take_gathering(Call& call, handle array, handle out, handle counts, handle offsets, Blocks& blocks) {
  const Buffers buffers = take(call, array, out);
  blocks = Blocks(call, buffers.out, out.is_none() ? "array" : "out", counts, offsets);
  if (out.is_none()) return {blocks.own(call, buffers.out), buffers.out};
  call.expect_count(buffers.in, blocks.own(call, buffers.out).count, "array");
  return buffers;
}

Buffers take_scattering(Call& call, handle array, handle out, handle counts, handle offsets, Blocks& blocks) {
  const Buffers buffers = take(call, array, out);
  blocks = Blocks(call, buffers.in, "array", counts, offsets);
  if (out.is_none()) return {buffers.in, blocks.own(call, buffers.in)};
  call.expect_count(buffers.out, blocks.own(call, buffers.in).count, "out");
  return buffers;
}

// For a rank that only sends, or only receives.
Buffers take_input(Call& call, handle array) { return {call.read(array, "array"), {}}; }
Buffers take_output(Call& call, handle array, handle out) {
  return {{}, out.is_none() ? call.write(array, "array") : call.write(out, "out")};
}

bool is_root(const Call& call, int root) { return call.group.rank == root; }

nb::object all_reduce(Call& call, handle array, handle op, handle out) {
  const Buffers b = take_alike(call, array, out);
  return call.run([&, how = call.op(op)](tutti_stream_t stream) {
    return tutti_all_reduce(b.in.data, b.out.data, b.in.count, call.type(), how, call.group.handle, stream);
  });
}

nb::object reduce(Call& call, handle array, int root, handle op, handle out) {
  const Buffers b = is_root(call, root) ? take_alike(call, array, out) : take_input(call, array);
  return call.run([&, how = call.op(op)](tutti_stream_t stream) {
    return tutti_reduce(b.in.data, b.out.data, b.in.count, call.type(), how, root, call.group.handle, stream);
  });
}

nb::object broadcast(Call& call, handle array, int root, handle out) {
  Buffers b = !is_root(call, root) ? take_output(call, array, out)
              : out.is_none()      ? take_input(call, array)
                                   : take_alike(call, array, out);
  // In place, the root's array is only read.
  if (is_root(call, root) && out.is_none()) b.out = b.in;
  return call.run([&](tutti_stream_t stream) {
    return tutti_broadcast(b.in.data, b.out.data, b.out.count, call.type(), root, call.group.handle, stream);
  });
}

nb::object all_gather(Call& call, handle array, handle out) {
  const Buffers b = take_gathering(call, array, out);
  return call.run([&](tutti_stream_t stream) {
    return tutti_all_gather(b.in.data, b.out.data, b.in.count, call.type(), call.group.handle, stream);
  });
}

nb::object reduce_scatter(Call& call, handle array, handle op, handle out) {
  const Buffers b = take_scattering(call, array, out);
  return call.run([&, how = call.op(op)](tutti_stream_t stream) {
    return tutti_reduce_scatter(b.in.data, b.out.data, b.out.count, call.type(), how, call.group.handle, stream);
  });
}

nb::object all_to_all(Call& call, handle array, handle out) {
  const Buffers b = take_alike(call, array, out);
  return call.run([&, count = call.block_count(b.in, "array")](tutti_stream_t stream) {
    return tutti_all_to_all(b.in.data, b.out.data, count, call.type(), call.group.handle, stream);
  });
}

nb::object gather(Call& call, handle array, int root, handle out) {
  const Buffers b = is_root(call, root) ? take_gathering(call, array, out) : take_input(call, array);
  return call.run([&](tutti_stream_t stream) {
    return tutti_gather(b.in.data, b.out.data, b.in.count, call.type(), root, call.group.handle, stream);
  });
}

nb::object scatter(Call& call, handle array, int root, handle out) {
  const Buffers b = is_root(call, root) ? take_scattering(call, array, out) : take_output(call, array, out);
  return call.run([&](tutti_stream_t stream) {
    return tutti_scatter(b.in.data, b.out.data, b.out.count, call.type(), root, call.group.handle, stream);
  });
}

nb::object barrier(Call& call) {
  return call.run([&](tutti_stream_t stream) { return tutti_barrier(call.group.handle, stream); });
}

nb::object scan(Call& call, handle array, handle op, handle out) {
  const Buffers b = take_alike(call, array, out);
  return call.run([&, how = call.op(op)](tutti_stream_t stream) {
    return tutti_scan(b.in.data, b.out.data, b.in.count, call.type(), how, call.group.handle, stream);
  });
}

nb::object exclusive_scan(Call& call, handle array, handle op, handle out) {
  const Buffers b = call.group.rank == 0 ? take_input(call, array) : take_alike(call, array, out);
  return call.run([&, how = call.op(op)](tutti_stream_t stream) {
    return tutti_exclusive_scan(b.in.data, b.out.data, b.in.count, call.type(), how, call.group.handle, stream);
  });
}

nb::object all_gather_v(Call& call, handle array, handle counts, handle offsets, handle out) {
  Blocks blocks;
  const Buffers b = take_gathering(call, array, out, counts, offsets, blocks);
  return call.run([&](tutti_stream_t stream) {
    return tutti_all_gather_v(b.in.data, b.out.data, blocks.counts.data(), blocks.offsets.data(), call.type(),
                              call.group.handle, stream);
  });
}

nb::object reduce_scatter_v(Call& call, handle array, handle counts, handle op, handle offsets, handle out) {
  Blocks blocks;
  const Buffers b = take_scattering(call, array, out, counts, offsets, blocks);
  return call.run([&, how = call.op(op)](tutti_stream_t stream) {
    return tutti_reduce_scatter_v(b.in.data, b.out.data, blocks.counts.data(), blocks.offsets.data(), call.type(), how,
                                  call.group.handle, stream);
  });
}

nb::object all_to_all_v(Call& call, handle array, handle counts, handle offsets, handle out, handle out_counts,
                        handle out_offsets) {
  if (out.is_none() != out_counts.is_none())
    throw Refusal{"`out` and `out_counts` go together. Pass both, or neither."};
  const Buffers b = take(call, array, out);
  const Blocks sent(call, b.in, "array", counts, offsets);
  const Blocks received = out.is_none() ? sent : Blocks(call, b.out, "out", out_counts, out_offsets);
  return call.run([&](tutti_stream_t stream) {
    return tutti_all_to_all_v(b.in.data, sent.counts.data(), sent.offsets.data(), b.out.data, received.counts.data(),
                              received.offsets.data(), call.type(), call.group.handle, stream);
  });
}

nb::object gather_v(Call& call, handle array, handle counts, int root, handle offsets, handle out) {
  Blocks blocks;
  const Buffers b =
      is_root(call, root) ? take_gathering(call, array, out, counts, offsets, blocks) : take_input(call, array);
  return call.run([&](tutti_stream_t stream) {
    return tutti_gather_v(b.in.data, b.in.count, b.out.data, blocks.counts.data(), blocks.offsets.data(), call.type(),
                          root, call.group.handle, stream);
  });
}

nb::object scatter_v(Call& call, handle array, handle counts, int root, handle offsets, handle out) {
  Blocks blocks;
  const Buffers b =
      is_root(call, root) ? take_scattering(call, array, out, counts, offsets, blocks) : take_output(call, array, out);
  return call.run([&](tutti_stream_t stream) {
    return tutti_scatter_v(b.in.data, blocks.counts.data(), blocks.offsets.data(), b.out.data, b.out.count, call.type(),
                           root, call.group.handle, stream);
  });
}

nb::object send(Call& call, handle array, int peer) {
  const Buffer in = call.read(array, "array");
  return call.run([&](tutti_stream_t stream) {
    return tutti_send(in.data, in.count, call.type(), peer, call.group.handle, stream);
  });
}

nb::object recv(Call& call, handle array, int peer) {
  const Buffer out = call.write(array, "array");
  return call.run([&](tutti_stream_t stream) {
    return tutti_recv(out.data, out.count, call.type(), peer, call.group.handle, stream);
  });
}

nb::object isend(Call& call, handle array, int peer, int tag) {
  const Buffer in = call.read(array, "array");
  return call.request([&](tutti_request_t* request) {
    return tutti_isend(in.data, in.count, call.type(), peer, tag, call.group.handle, request);
  });
}

nb::object irecv(Call& call, handle array, int peer, int tag) {
  const Buffer out = call.write(array, "array");
  return call.request([&](tutti_request_t* request) {
    return tutti_irecv(out.data, out.count, call.type(), peer, tag, call.group.handle, request);
  });
}

nb::object batch(Call& call, handle sends, handle receives) {
  std::vector<tutti_transfer_t> transfers;
  for (const tutti_direction_t direction : {TUTTI_SEND, TUTTI_RECV}) {
    std::vector<std::tuple<nb::object, int>> pairs;
    if (!nb::try_cast(direction == TUTTI_SEND ? sends : receives, pairs))
      throw Refusal{"`sends` and `receives` must be sequences of (array, peer)."};
    for (const auto& [object, peer] : pairs) {
      const Array& array =
          call.add_another(object, direction == TUTTI_SEND ? Array::Access::read : Array::Access::write);
      transfers.push_back({direction, array.data(), array.count(), array.element().type, peer});
    }
  }
  return call.run([&](tutti_stream_t stream) {
    return tutti_batch(transfers.data(), transfers.size(), call.group.handle, stream);
  });
}

// Adds `stream` and `async_op` to the function's own parameters.
template <int steps = 1, typename... Parameters, typename... Names>
void bind(nb::class_<Group>& type, const char* name, nb::object (*function)(Call&, Parameters...), Names... names) {
  const auto method = [name, function](Group& group, Parameters... arguments, handle stream, bool is_async) {
    // These fail for a rank that is no member, before its rank is used.
    if (int unused = 0; group.rank == TUTTI_NO_RANK) check(tutti_group_rank(group.handle, &unused));
    try {
      Call call(group, stream, is_async);
      return function(call, arguments...);
    } catch (const Refusal& refusal) {
      raise_refusal(group, name, refusal);
    }
  };
  type.def(name, method, names..., "stream"_a = nb::none(), "async_op"_a = false);
  type.attr(name) = guard(type.attr(name), steps);
}

void bind_request(nb::class_<Group>& type, const char* name, nb::object (*function)(Call&, handle, int, int)) {
  const auto method = [name, function](Group& group, handle array, int peer, int tag) {
    try {
      Call call(group);
      return function(call, array, peer, tag);
    } catch (const Refusal& refusal) {
      raise_refusal(group, name, refusal);
    }
  };
  type.def(name, method, "array"_a.none(), "peer"_a, "tag"_a = 0);
  type.attr(name) = guard(type.attr(name), transfer_steps);
}

}  // namespace

void bind_group(nb::module_& module) {
  nb::class_<PremulSum>(module, "PremulSum")
      .def(nb::init<nb::object>(), "scalar"_a)
      .def_ro("scalar", &PremulSum::scalar);
  nb::class_<Compressed>(module, "Compressed")
      .def(nb::init<std::string, std::string>(), "op"_a, "wire_format"_a)
      .def_ro("op", &Compressed::op)
      .def_ro("wire_format", &Compressed::wire_format);

  nb::class_<Group> type(module, "Group");
  type.def(nb::init<uintptr_t>(), "handle"_a)
      .def_prop_ro("_handle", [](const Group& group) { return to_number(group.handle); })
      .def_ro("name", &Group::name)
      .def_ro("size", &Group::size)
      .def_ro("_rank", &Group::rank)
      .def("_release_streams", &Group::release_streams)
      .def(
          "prepare",
          [](Group& group, handle stream) {
            try {
              call_blocking([&, wrapper = group.gpu_stream(stream, nullptr)] {
                return tutti_group_prepare(group.handle, wrapper->handle);
              });
            } catch (const Refusal& refusal) {
              raise_refusal(group, "prepare", refusal);
            }
          },
          "stream"_a);

  const auto array = "array"_a.none();
  const auto op = "op"_a = "sum";
  const auto root = "root"_a = 0;
  const auto out = "out"_a = nb::none();
  const auto counts = "counts"_a.none();
  const auto offsets = "offsets"_a = nb::none();
  const nb::kw_only named;
  bind(type, "all_reduce", all_reduce, array, op, named, out);
  bind(type, "reduce", reduce, array, root, op, named, out);
  bind(type, "broadcast", broadcast, array, root, named, out);
  bind(type, "all_gather", all_gather, array, named, out);
  bind(type, "reduce_scatter", reduce_scatter, array, op, named, out);
  bind(type, "all_to_all", all_to_all, array, named, out);
  bind(type, "gather", gather, array, root, named, out);
  bind(type, "scatter", scatter, array, root, named, out);
  bind(type, "barrier", barrier, named);
  bind(type, "scan", scan, array, op, named, out);
  bind(type, "exclusive_scan", exclusive_scan, array, op, named, out);
  bind(type, "all_gather_v", all_gather_v, array, counts, named, offsets, out);
  bind(type, "reduce_scatter_v", reduce_scatter_v, array, counts, op, named, offsets, out);
  bind(type, "all_to_all_v", all_to_all_v, array, counts, named, offsets, out, "out_counts"_a = nb::none(),
       "out_offsets"_a = nb::none());
  bind(type, "gather_v", gather_v, array, counts, root, named, offsets, out);
  bind(type, "scatter_v", scatter_v, array, counts, root, named, offsets, out);
  bind<transfer_steps>(type, "send", send, array, "peer"_a, named);
  bind<transfer_steps>(type, "recv", recv, array, "peer"_a, named);
  bind<transfer_steps>(type, "batch", batch, "sends"_a = nb::tuple(), "receives"_a = nb::tuple(), named);
  bind_request(type, "isend", isend);
  bind_request(type, "irecv", irecv);
}

}  // namespace tutti::python
