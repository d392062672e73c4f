// The exported functions that make, ask and end communicators.
//
// Of a config only `blocking` counts. With 0, init, split, shrink, grow and finalize return ncclInProgress, and
// ncclCommGetAsyncError gives that until they end. All other functions behave as on a blocking communicator.
//
// Messages call a communicator group "nccl", and its children by names that begin so. In a long name a hash stands for
// the older ancestors. A communicator's collective #1 is part of its start.
#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "group_call.h"

namespace tutti::nccl {
namespace {

// After this an abort leaves the rest to a thread: a rank that creates a group cannot be called away.
constexpr std::chrono::milliseconds patience_of_abort{1000};

bool read_blocking(const Config* config, bool fallback) {
  if (config != nullptr && (config->size < sizeof(Config) || config->magic != Config::expected_magic))
    fail(Result::invalid_argument, "The config is not initialized. Start from NCCL_CONFIG_INITIALIZER.");
  const int wish = config == nullptr ? Config::unset : config->blocking;
  if (wish != Config::unset && wish != 0 && wish != 1)
    fail(Result::invalid_argument, "The config's `blocking` is {}. Use 0 or 1.", wish);
  const char* variable = std::getenv("NCCL_COMM_BLOCKING");
  const std::string_view forced = variable == nullptr ? "" : variable;
  if (forced == "0" || forced == "1") return forced == "1";
  return wish == Config::unset ? fallback : wish == 1;
}

Task make_init(const Venue& venue, int rank, int size, int device, bool is_blocking, Handle& variable) {
  const Newborn newborn(device, is_blocking, variable);
  return {
      .newborn = newborn, .is_awaited = is_blocking, .work = [=] { newborn.communicator->start(venue, rank, size); }};
}

Result init_rank(Handle* comm, int size, const UniqueId& id, int rank, const Config* config) {
  required(comm, "comm") = nullptr;
  if (size < 1 || rank < 0 || rank >= size)
    fail(Result::invalid_argument, "Rank {} of {} ranks does not exist. It must be from 0 to nranks - 1.", rank, size);
  const bool is_blocking = read_blocking(config, true);
  return submit({make_init(venue_of(id), rank, size, current_device(), is_blocking, *comm)});
}

// For a collective of the parent. `work` gets null where this rank is to have no child.
template <typename Work>
Result submit_birth(const std::shared_ptr<Communicator>& parent, const std::shared_ptr<Claim>& claim,
                    const Newborn& child, Work work) {
  try {
    return submit(
        {Task{.existing = parent, .newborn = child, .claim = claim, .is_awaited = parent->is_blocking, .work = [=] {
                work(child.communicator.get());
              }}});
  } catch (...) {
    child.withdraw();
    throw;
  }
}

std::vector<int> remaining_ranks(const Communicator::Place& place, const int* excluded, int excluded_count) {
  if (excluded_count < 1)
    fail(Result::invalid_argument, "{} ranks are excluded. Exclude at least one.", excluded_count);
  std::vector<int> ranks(static_cast<size_t>(place.size));
  std::iota(ranks.begin(), ranks.end(), 0);
  for (const int rank : std::span(&required(excluded, "excludeRanksList"), static_cast<size_t>(excluded_count))) {
    if (rank < 0 || rank >= place.size)
      fail(Result::invalid_argument, "Rank {} is excluded, but the ranks are 0 to {}.", rank, place.size - 1);
    if (rank == place.rank)
      fail(Result::invalid_argument, "Rank {} excludes itself. Only those that remain call.", rank);
    ranks[static_cast<size_t>(rank)] = TUTTI_NO_RANK;
  }
  std::erase(ranks, TUTTI_NO_RANK);
  return ranks;
}

std::shared_ptr<Communicator> take_communicator(Handle comm) {
  auto communicator = find_communicator(comm);
  if (!remove_communicator(comm)) fail(Result::invalid_argument, "Another thread is destroying the communicator.");
  return communicator;
}

Result register_buffer(const char* function, Handle comm, void* memory, size_t bytes, void** handle) {
  return guarded(function, [&] {
    required(handle, "the pointer to the handle") = nullptr;
    const auto communicator = find_communicator(comm);
    communicator->place();
    if (bytes != 0) *handle = communicator->add_buffer(memory, bytes);
  });
}

Result deregister_buffer(const char* function, Handle comm, void* handle) {
  return guarded(function, [&] {
    const auto communicator = find_communicator(comm);
    if (handle != nullptr) communicator->remove_buffer(handle);
  });
}

}  // namespace

// Starts a tracker with a random secret. The id serves one init, and this process must live until then.
NCCL_FUNCTION(Result, ncclGetUniqueId, UniqueId* id) {
  return guarded(__func__, [&] {
    required(id, "uniqueId");
    *id = make_unique_id();
  });
}

NCCL_FUNCTION(Result, ncclCommInitRank, Handle* comm, int size, UniqueId id, int rank) {
  return groupable(__func__, [&] { return init_rank(comm, size, id, rank, nullptr); });
}

NCCL_FUNCTION(Result, ncclCommInitRankConfig, Handle* comm, int size, UniqueId id, int rank, Config* config) {
  return groupable(__func__, [&] { return init_rank(comm, size, id, rank, config); });
}

// Only the first id is used.
NCCL_FUNCTION(Result, ncclCommInitRankScalable, Handle* comm, int size, int rank, int id_count, UniqueId* ids,
              Config* config) {
  return groupable(__func__, [&] {
    const UniqueId& first = required(ids, "commIds");
    if (id_count < 1) fail(Result::invalid_argument, "nId is {}. Pass at least one unique id.", id_count);
    for (const UniqueId& id : std::span(ids, static_cast<size_t>(id_count))) {
      if (id.bytes != first.bytes) discard_unique_id(id);
    }
    return init_rank(comm, size, first, rank, config);
  });
}

NCCL_FUNCTION(Result, ncclCommInitAll, Handle* comms, int size, const int* devices) {
  return groupable(__func__, [&] {
    required(comms, "comm");
    if (size < 1) fail(Result::invalid_argument, "ndev is {}. Pass at least 1.", size);
    if (devices != nullptr && *std::min_element(devices, devices + size) < 0)
      fail(Result::invalid_argument, "devlist holds a negative device.");
    const bool has_gpu = current_device() != TUTTI_NO_DEVICE;
    const Venue venue = make_venue_for_threads();
    std::vector<Task> tasks;
    for (int rank = 0; rank < size; ++rank) {
      const int device = devices == nullptr ? rank : devices[rank];
      tasks.push_back(make_init(venue, rank, size, has_gpu ? device : TUTTI_NO_DEVICE, true, comms[rank]));
    }
    return submit(tasks);
  });
}

// The child shares its parent's connections, and may outlive it.
NCCL_FUNCTION(Result, ncclCommSplit, Handle comm, int color, int key, Handle* new_comm, Config* config) {
  Claim claim(comm, Traffic::collective);
  std::shared_ptr<Claim> shared_claim;
  return groupable(__func__, [&] {
    const auto parent = find_communicator(comm);
    shared_claim = std::make_shared<Claim>(std::move(claim));
    required(new_comm, "newcomm") = nullptr;
    parent->check_open();
    const bool is_blocking = read_blocking(config, parent->is_blocking);
    const Newborn child = color == no_color ? Newborn() : Newborn(parent->device, is_blocking, *new_comm);
    return submit_birth(parent, shared_claim, child,
                        [=](Communicator* born) { parent->split(color, key, *shared_claim, born); });
  });
}

// As a split, for which only the remaining ranks are needed. After NCCL_SHRINK_ABORT the parent takes no more calls.
NCCL_FUNCTION(Result, ncclCommShrink, Handle comm, int* excluded, int excluded_count, Handle* new_comm, Config* config,
              int flags) {
  return groupable(__func__, [&] {
    const auto parent = find_communicator(comm);
    required(new_comm, "newcomm") = nullptr;
    if (flags != shrink_default && flags != shrink_abort)
      fail(Result::invalid_argument, "{} is neither NCCL_SHRINK_DEFAULT nor NCCL_SHRINK_ABORT.", flags);
    const std::vector<int> ranks = remaining_ranks(parent->place(), excluded, excluded_count);
    const Newborn child(parent->device, read_blocking(config, parent->is_blocking), *new_comm);
    // Before its turn comes, since an earlier task of the parent may be what hangs.
    if (flags == shrink_abort) parent->give_way();
    return submit({Task{.existing = parent, .newborn = child, .is_awaited = parent->is_blocking, .work = [=] {
                          parent->shrink(ranks, *child.communicator);
                        }}});
  });
}

NCCL_FUNCTION(Result, ncclCommGetUniqueId, Handle comm, UniqueId* id) {
  return guarded(__func__, [&] {
    find_communicator(comm)->check_open();
    required(id, "uniqueId");
    *id = make_unique_id();
  });
}

// At least one member passes the id. Members keep their ranks, and newcomers name theirs. All meet at the id as in an
// init, so the child has connections of its own.
NCCL_FUNCTION(Result, ncclCommGrow, Handle comm, int size, const UniqueId* id, int rank, Handle* new_comm,
              Config* config) {
  Claim claim(comm, Traffic::collective);
  std::shared_ptr<Claim> shared_claim;
  return groupable(__func__, [&] {
    required(new_comm, "newcomm") = nullptr;
    if (comm == nullptr) return init_rank(new_comm, size, required(id, "uniqueId"), rank, config);
    const auto parent = find_communicator(comm);
    shared_claim = std::make_shared<Claim>(std::move(claim));
    parent->check_open();
    if (rank != -1) fail(Result::invalid_argument, "A member keeps its rank, so it must pass -1, not {}.", rank);
    if (size <= parent->place().size)
      fail(Result::invalid_argument, "nRanks is {}, but must be more than the {} members.", size, parent->place().size);
    const UniqueId given = id == nullptr ? UniqueId{} : *id;
    return submit_birth(parent, shared_claim,
                        Newborn(parent->device, read_blocking(config, parent->is_blocking), *new_comm),
                        [=](Communicator* child) { parent->grow(given, size, *shared_claim, *child); });
  });
}

// This and ncclCommDestroy complete the rank's queued calls, but not graph replays. An abort meanwhile returns, but
// does not end those calls.
NCCL_FUNCTION(Result, ncclCommFinalize, Handle comm) {
  return groupable(__func__, [&] {
    if (comm == nullptr) return Result::success;
    const auto own = find_communicator(comm);
    own->check_open();
    return submit({Task{.existing = own, .is_awaited = own->is_blocking, .work = [=] { own->finalize(); }}});
  });
}

NCCL_FUNCTION(Result, ncclCommDestroy, Handle comm) {
  return groupable(__func__, [&] {
    if (comm == nullptr) return Result::success;
    const auto own = take_communicator(comm);
    return submit({Task{.existing = own, .is_closing = true, .work = [=] { own->close(); }}});
  });
}

// tutti_group_leave, and then a destroy. It ends this rank's calls, and an init that waits, which then fails on all
// ranks at once. Otherwise the others get what this rank's completed calls have sent, and stay healthy until a call
// waits for it. That call fails within 2 s, unless it first waits for another, late rank. Its error says that this rank
// has left, or has finalized where this was the last communicator of its init call.
//
// No group call holds it: it must work when nothing else does.
NCCL_FUNCTION(Result, ncclCommAbort, Handle comm) {
  return guarded(__func__, [&] {
    if (comm == nullptr) return;
    const auto own = take_communicator(comm);
    own->abort();
    run_tasks({Task{.existing = own, .is_awaited = own->await_idle(patience_of_abort), .work = [=] {
                      FirstFailure().attempt([&] { own->close(); });
                    }}});
  });
}

NCCL_FUNCTION(Result, ncclCommGetAsyncError, Handle comm, Result* status) {
  const char* function = __func__;
  return guarded(function, [&] {
    const auto communicator = find_communicator(comm);
    required(status, "asyncError") = guarded(function, [&] { return communicator->status(); });
  });
}

// Collectives, sends and receives are refused until ncclCommResume. Queued calls go on, and graphs stay valid. Unlike
// NCCL's, both functions wait for neither the GPU nor the other ranks, and may be repeated. It frees nothing, since
// graphs, the peers' mappings and the adapters' registrations refer to the group's memory, and are used again
// afterwards.
NCCL_FUNCTION(Result, ncclCommSuspend, Handle comm, int flags) {
  return guarded(__func__, [&] {
    const auto communicator = find_communicator(comm);
    communicator->check_open();
    if ((flags & suspend_memory) != 0) communicator->is_suspended = true;
  });
}

NCCL_FUNCTION(Result, ncclCommResume, Handle comm) {
  return guarded(__func__, [&] {
    const auto communicator = find_communicator(comm);
    communicator->check_open();
    communicator->is_suspended = false;
  });
}

// The sizes are those of the memory that suspension tracks, which is none. PyTorch asks for all of them or nothing.
NCCL_FUNCTION(Result, ncclCommMemStats, Handle comm, MemoryStat stat, uint64_t* value) {
  return guarded(__func__, [&] {
    const bool is_suspended = find_communicator(comm)->is_suspended;
    if (stat < MemoryStat::suspendable_bytes || stat > MemoryStat::total_bytes)
      fail(Result::invalid_argument, "{} is not a ncclCommMemStat_t.", static_cast<int>(stat));
    required(value, "value") = stat == MemoryStat::is_suspended && is_suspended ? 1 : 0;
  });
}

NCCL_FUNCTION(Result, ncclCommCount, Handle comm, int* size) {
  return guarded(__func__, [&] { required(size, "count") = find_communicator(comm)->place().size; });
}

NCCL_FUNCTION(Result, ncclCommUserRank, Handle comm, int* rank) {
  return guarded(__func__, [&] { required(rank, "rank") = find_communicator(comm)->place().rank; });
}

// The GPU that was current at init, or -1 without one.
NCCL_FUNCTION(Result, ncclCommCuDevice, Handle comm, int* device) {
  return guarded(__func__, [&] { required(device, "device") = find_communicator(comm)->device; });
}

// It is local: it holds no descriptor, and neither it nor deregistering waits for a peer. A range that overlaps a
// registered one, or spans several physical allocations, is accepted and adds nothing.
NCCL_FUNCTION(Result, ncclCommRegister, Handle comm, void* memory, size_t bytes, void** handle) {
  return register_buffer(__func__, comm, memory, bytes, handle);
}

NCCL_FUNCTION(Result, ncclCommDeregister, Handle comm, void* handle) {
  return deregister_buffer(__func__, comm, handle);
}

// Tutti asks for no symmetry, so a window is a registration, and its flags change nothing.
NCCL_FUNCTION(Result, ncclCommWindowRegister, Handle comm, void* memory, size_t bytes, void** window, int) {
  return register_buffer(__func__, comm, memory, bytes, window);
}

NCCL_FUNCTION(Result, ncclCommWindowDeregister, Handle comm, void* window) {
  return deregister_buffer(__func__, comm, window);
}

NCCL_FUNCTION(Result, ncclWinGetUserPtr, Handle comm, void* window, void** memory) {
  return guarded(__func__, [&] { required(memory, "outUserPtr") = find_communicator(comm)->find_buffer(window); });
}

}  // namespace tutti::nccl
