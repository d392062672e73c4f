// What RCCL exports beyond NCCL.
#include "group_call.h"
#include "refusal.h"

namespace tutti::nccl {

NCCL_FUNCTION(Result, ncclAllToAll, const void* in, void* out, size_t count, DataType type, Handle comm,
              NativeStream stream) {
  return submit(__func__, {Kind::all_to_all, in, out, count, type, 0, 0, comm, stream});
}

// Sends and receives rather than tutti_all_to_all_v: a rank whose counts are all 0 could not tell whether the others
// make that call on the GPU or on the host.
NCCL_FUNCTION(Result, ncclAllToAllv, const char* in, const size_t* in_counts, const size_t* in_offsets, char* out,
              const size_t* out_counts, const size_t* out_offsets, DataType type, Handle comm, NativeStream stream) {
  return groupable(__func__, [&] {
    const int size = find_communicator(comm)->place().size;
    const size_t element_bytes = tutti_type_size(translate_type(type));
    required(in_counts, "sendcounts");
    required(in_offsets, "sdispls");
    required(out_counts, "recvcounts");
    required(out_offsets, "rdispls");
    std::vector<Call> calls;
    for (int peer = 0; peer < size; ++peer) {
      const char* from = in == nullptr ? nullptr : in + in_offsets[peer] * element_bytes;
      char* to = out == nullptr ? nullptr : out + out_offsets[peer] * element_bytes;
      calls.emplace_back(Arguments{Kind::send, from, nullptr, in_counts[peer], type, 0, peer, comm, stream});
      calls.emplace_back(Arguments{Kind::recv, nullptr, to, out_counts[peer], type, 0, peer, comm, stream});
    }
    submit(calls);
  });
}

NCCL_REFUSAL(ncclAllReduceWithBias, "Add the bias after ncclAllReduce.")
NCCL_REFUSAL(ncclCommInitRankMulti, "Use ncclCommInitRank, which lets ranks share a GPU.")
NCCL_REFUSAL(mscclLoadAlgo, "TUTTI_ALGO chooses among its own algorithms.")
NCCL_REFUSAL(mscclRunAlgo, "TUTTI_ALGO chooses among its own algorithms.")
NCCL_REFUSAL(mscclUnloadAlgo, "TUTTI_ALGO chooses among its own algorithms.")

}  // namespace tutti::nccl
