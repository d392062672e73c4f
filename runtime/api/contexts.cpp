// Init, finalize and contexts.
#include <cstring>

#include "api/boundary.h"
#include "support/mpi_progress.h"

namespace tutti {
namespace {

HandleTable<Context>& context_table() { return HandleTable<Context>::instance(); }

std::atomic<int> live_contexts{0};
std::atomic<uint64_t> default_context{0};
std::atomic<bool> is_initializing{false};
thread_local uint64_t thread_context = 0;

[[noreturn]] void fail_without_init() {
  fail(TUTTI_ERROR_NOT_INITIALIZED, "Tutti is not initialized: tutti_init is missing, or tutti_finalize came first.");
}

[[noreturn]] void fail_for_stale_context() {
  fail(TUTTI_ERROR_STALE_HANDLE, "The context handle is stale: the context was destroyed.");
}

uint64_t create_context(const tutti_config_t* given, Context::Start start) {
  tutti_config_t config = TUTTI_CONFIG_INIT;
  if (given != nullptr) {
    if (given->struct_size < sizeof config) {
      fail(TUTTI_ERROR_ARGUMENT, "The configuration's struct_size is {}. Start from TUTTI_CONFIG_INIT.",
           given->struct_size);
    }
    std::memcpy(&config, given, sizeof config);
  }
  // For an MPI that Tutti starts, and whatever else opens descriptors during init.
  reserve_standard_descriptors();
  const RestoreFloatMode float_mode;
  const uint64_t handle = context_table().add(std::make_unique<Context>(config, start));
  ++live_contexts;
  return handle;
}

uint64_t start_rank(const tutti_config_t* config, Context::Start start) {
  // Threads cannot share the default context, so each rank's own becomes its thread's current one.
  if (config != nullptr && config->bootstrap == TUTTI_BOOTSTRAP_THREADS) {
    if (context_table().pin(thread_context))
      fail(TUTTI_ERROR_ARGUMENT, "This thread already has a context. Call tutti_finalize first.");
    return thread_context = create_context(config, start);
  }
  if (is_initializing.exchange(true)) fail(TUTTI_ERROR_ARGUMENT, "Another thread is in tutti_init.");
  struct Done {
    ~Done() { is_initializing = false; }
  } const done;
  if (context_table().pin(default_context))
    fail(TUTTI_ERROR_ARGUMENT, "Tutti is already initialized. Call tutti_finalize first, or use tutti_context_create.");
  return default_context = create_context(config, start);
}

bool destroy_context(uint64_t handle) {
  std::unique_ptr<Context> context = context_table().remove(handle);
  if (!context) return false;
  --live_contexts;
  if (thread_context == handle) thread_context = 0;
  // Queued calls and undelivered data wait for peers.
  advance_mpi_during([&] {
    const std::unique_ptr<Context> leaving = std::move(context);
    if (const std::optional<Error> mismatch = leaving->leave()) throw Error(*mismatch);
  });
  return true;
}

}  // namespace

HandleTable<Context>::Pin find_current_context() {
  return context_table().pin(thread_context != 0 ? thread_context : default_context.load());
}

HandleTable<Context>::Pin current_context() {
  HandleTable<Context>::Pin context = find_current_context();
  if (!context && thread_context != 0) fail_for_stale_context();
  if (!context) fail_without_init();
  return context;
}

void require_init() {
  if (live_contexts == 0) fail_without_init();
}

}  // namespace tutti

using namespace tutti;

tutti_result_t tutti_init(const tutti_config_t* config) {
  return guarded([&] { start_rank(config, Context::Start::init); });
}

tutti_result_t tutti_join(const tutti_config_t* config, tutti_group_t* grown) {
  return guarded([&] {
    required(grown, "tutti_join", "grown") = nullptr;
    if (const auto context = context_table().pin(start_rank(config, Context::Start::join)))
      *grown = to_opaque<tutti_group_t>(context->world());
  });
}

tutti_result_t tutti_finalize(void) {
  return guarded([&] {
    if (!destroy_context(thread_context != 0 ? std::exchange(thread_context, 0) : default_context.exchange(0)))
      fail_without_init();
  });
}

tutti_result_t tutti_context_create(const tutti_config_t* config, tutti_context_t* out) {
  return guarded([&] {
    required(out, "tutti_context_create", "out") = nullptr;
    *out = to_opaque<tutti_context_t>(create_context(config, Context::Start::init));
  });
}

tutti_result_t tutti_context_destroy(tutti_context_t context) {
  return guarded([&] {
    if (!destroy_context(to_handle(context))) fail_for_stale_context();
  });
}

tutti_result_t tutti_context_set_current(tutti_context_t context) {
  return guarded([&] {
    if (context != nullptr && !context_table().pin(to_handle(context))) fail_for_stale_context();
    thread_context = to_handle(context);
  });
}
