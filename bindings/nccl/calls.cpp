#include "calls.h"

#include <algorithm>
#include <string_view>
#include <tuple>

#include "failure.h"
#include "transfers.h"

namespace tutti::nccl {
namespace {

// Both in the order of NCCL's numbers.
constexpr std::array<tutti_type_t, 12> types{TUTTI_INT8,    TUTTI_UINT8,    TUTTI_INT32,       TUTTI_UINT32,
                                             TUTTI_INT64,   TUTTI_UINT64,   TUTTI_FLOAT16,     TUTTI_FLOAT32,
                                             TUTTI_FLOAT64, TUTTI_BFLOAT16, TUTTI_FLOAT8_E4M3, TUTTI_FLOAT8_E5M2};
constexpr std::array<tutti_op_t, built_in_op_count> ops{TUTTI_SUM, TUTTI_PROD, TUTTI_MAX, TUTTI_MIN,
                                                        TUTTI_WRAPPING_AVG};

// RCCL has one number for AMD's FNUZ format and OCP's, whose exponents differ by one. Which it means depends on the GPU
// (FNUZ on gfx942, OCP's on gfx950) and on the version that the program was built for (FNUZ on every GPU up to 6.3).
bool has_unknown_format(tutti_type_t type) {
  return (type == TUTTI_FLOAT8_E4M3 || type == TUTTI_FLOAT8_E5M2) && std::string_view(backend) == "hip";
}

bool choose_gpu(const Call& call) {
  const Arguments& given = call.given;
  const Communicator::Place& place = *call.place;
  const bool all_have_gpus = place.rank_without_gpu == TUTTI_NO_RANK;
  // Its pointers mean nothing, and every rank must choose alike.
  if (given.count == 0) return all_have_gpus;

  const bool is_root = given.peer == place.rank;
  const bool reads =
      given.kind != Kind::recv && (is_root || (given.kind != Kind::broadcast && given.kind != Kind::scatter));
  const bool writes =
      given.kind != Kind::send && (is_root || (given.kind != Kind::reduce && given.kind != Kind::gather));
  if (reads) required(static_cast<const char*>(given.in), "sendbuff");
  if (writes) required(static_cast<char*>(given.out), "recvbuff");
  const void* scalar = call.premul_sum ? call.premul_sum->late_scalar : nullptr;
  // One is enough: on a GPU stream Tutti refuses the host buffers, where the host would crash on the others.
  for (const void* memory :
       {reads ? given.in : nullptr, writes ? static_cast<const void*>(given.out) : nullptr, scalar}) {
    if (memory == nullptr || !needs_gpu(memory, call.communicator->device != TUTTI_NO_DEVICE)) continue;
    if (all_have_gpus) return true;
    fail(Result::invalid_usage, "Rank {} passed GPU memory, but rank {} has no GPU. Give it one, or pass host memory.",
         place.rank, place.rank_without_gpu);
  }
  return false;
}

tutti_result_t issue_collective(const Call& call, tutti_stream_t stream) {
  const Arguments& a = call.given;
  tutti_group_t group = call.place->group;
  switch (a.kind) {
    case Kind::all_reduce:
      return tutti_all_reduce(a.in, a.out, a.count, call.type, call.op, group, stream);
    case Kind::reduce:
      return tutti_reduce(a.in, a.out, a.count, call.type, call.op, a.peer, group, stream);
    case Kind::broadcast:
      return tutti_broadcast(a.in, a.out, a.count, call.type, a.peer, group, stream);
    case Kind::all_gather:
      return tutti_all_gather(a.in, a.out, a.count, call.type, group, stream);
    case Kind::reduce_scatter:
      return tutti_reduce_scatter(a.in, a.out, a.count, call.type, call.op, group, stream);
    case Kind::all_to_all:
      return tutti_all_to_all(a.in, a.out, a.count, call.type, group, stream);
    case Kind::gather:
      return tutti_gather(a.in, a.out, a.count, call.type, a.peer, group, stream);
    default:
      return tutti_scatter(a.in, a.out, a.count, call.type, a.peer, group, stream);
  }
}

// A step is one call of Tutti: a collective, or all of a communicator's transfers on the GPU or on the host.
using Step = std::span<Call>;

Step first_step(std::span<Call> calls) {
  const Call& first = calls.front();
  const auto end = std::find_if(calls.begin() + 1, calls.end(), [&](const Call& call) {
    return !first.is_transfer() || !call.is_transfer() || call.communicator != first.communicator ||
           call.is_on_gpu != first.is_on_gpu;
  });
  return {calls.begin(), end};
}

void issue(Step step, tutti_stream_t stream) {
  if (step.front().is_transfer()) return issue_transfers(step, stream);
  step.front().claim.spend();
  check(issue_collective(step.front(), stream));
}

// Gives the host stream that it used, or null for a GPU's.
tutti_stream_t enqueue(Step step) {
  const Call& first = step.front();
  const auto lock = first.communicator->lock_streams();
  tutti_stream_t stream = first.is_on_gpu ? first.communicator->gpu_stream_on(first.given.stream)
                                          : first.communicator->host_stream(first.traffic());
  issue(step, stream);
  return first.is_on_gpu ? nullptr : stream;
}

// Ranks may list the same calls in different orders, and a stream runs one after the other. So all use one order:
// communicators by age, and in each the collectives, as they were made, before the transfers. Host calls come last,
// since the caller waits for them.
void sort_for_launch(std::span<Call> calls) {
  const auto position = [](const Call& call) {
    return std::tuple(!call.is_on_gpu, call.place->start_time_ns, call.place->rank, call.communicator,
                      call.is_transfer());
  };
  std::stable_sort(calls.begin(), calls.end(), [&](const Call& a, const Call& b) { return position(a) < position(b); });
}

void launch_together(std::span<Call> calls) {
  FirstFailure failure;
  std::vector<std::pair<const Call*, tutti_stream_t>> host_streams;
  host_streams.reserve(calls.size());
  // A step that fails does not hold back the rest, for which other ranks may be waiting.
  for (Step step; !calls.empty(); calls = calls.subspan(step.size())) {
    step = first_step(calls);
    failure.attempt([&] {
      try {
        if (tutti_stream_t stream = enqueue(step)) host_streams.emplace_back(&step.front(), stream);
      } catch (const std::exception& error) {
        // Its peers would wait until the timeout, and this thread with them where it drives them too.
        tutti_group_abort(step.front().place->group, error.what());
        throw;
      }
    });
  }
  for (const auto& used : host_streams)
    failure.attempt([&] { used.first->communicator->await(used.second, used.first->traffic()); });
  failure.throw_if_any();
}

}  // namespace

tutti_type_t translate_type(DataType type) {
  if (static_cast<size_t>(type) >= types.size()) fail(Result::invalid_argument, "{} is not a ncclDataType_t.", type);
  return types[static_cast<size_t>(type)];
}

tutti_type_t translate_number_type(DataType type) {
  const tutti_type_t translated = translate_type(type);
  if (has_unknown_format(translated)) {
    fail(Result::invalid_argument,
         "Tutti's RCCL library moves float8 but does not reduce it, since the type does not say whether the data is in "
         "AMD's FNUZ format or in OCP's. Reduce it as float16 or bfloat16.");
  }
  return translated;
}

void Call::prepare() {
  communicator = claim.communicator().get();
  if (communicator == nullptr) fail_for_communicator(given.communicator);
  place = &communicator->place();
  const bool reduces =
      given.kind == Kind::all_reduce || given.kind == Kind::reduce || given.kind == Kind::reduce_scatter;
  type = reduces ? translate_number_type(given.type) : translate_type(given.type);
  // A failed GPU call would fill it with OCP's NaN, which is a number in FNUZ. It stays undefined instead.
  if (has_unknown_format(type)) type = TUTTI_UINT8;
  communicator->check_open();
  if (communicator->is_suspended)
    fail(Result::invalid_usage, "Rank {} has suspended the communicator. Call ncclCommResume first.", place->rank);
  if (given.peer < 0 || given.peer >= place->size) {
    fail(Result::invalid_argument, "Rank {} passed the {} {}, but the communicator's ranks are 0 to {}.", place->rank,
         is_transfer() ? "peer" : "root", given.peer, place->size - 1);
  }
  if (static_cast<size_t>(given.op) >= ops.size()) premul_sum = communicator->find_operator(given.op);
  op = premul_sum ? premul_sum->op : ops[static_cast<size_t>(given.op)];
  is_on_gpu = choose_gpu(*this);
}

void launch(std::span<Call> calls) {
  if (calls.empty()) return;
  if (calls.size() > 1) sort_for_launch(calls);
  if (first_step(calls).size() < calls.size()) return launch_together(calls);
  if (!calls.front().is_on_gpu) return issue(calls, nullptr);
  enqueue(calls);
}

}  // namespace tutti::nccl
