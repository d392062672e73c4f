// Polls MPI by testing a request of the module's own, which can match no message.
#include <mpi.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>

#include "bootstrap/mpi_module.h"

namespace tutti {
namespace {

constexpr int polls_at_once = 4;

// Held during polls, and for good from MPI_Finalize on.
std::atomic_flag mpi_is_held;
std::atomic<bool> mpi_has_ended{false};
// These two belong to the holder.
bool watches_finalize = false;
pid_t process_with_mpi = 0;

// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
int await_last_poll(MPI_Comm /*comm*/, int /*key*/, void* /*value*/, void* /*state*/) {
  mpi_has_ended = true;
  while (mpi_is_held.test_and_set()) sched_yield();
  return MPI_SUCCESS;
}

// Under MPI_THREAD_SERIALIZED another thread may be within MPI, and nothing tells.
bool may_call_mpi() {
  int initialized = 0, finalized = 0, level = 0, is_main = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  if (initialized == 0 || finalized != 0) return false;
  if (process_with_mpi == 0) process_with_mpi = getpid();
  if (process_with_mpi != getpid()) return false;
  MPI_Query_thread(&level);
  if (level >= MPI_THREAD_SERIALIZED) return level == MPI_THREAD_MULTIPLE;
  MPI_Is_thread_main(&is_main);
  return is_main != 0;
}

void watch_finalize() {
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, await_last_poll, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, nullptr);
  MPI_Comm_free_keyval(&key);
  watches_finalize = true;
}

// MPI_Iprobe would do nothing where a message of the program's is already there.
void test_own_request() {
  const auto query = [](void*, MPI_Status* status) { return status->MPI_ERROR = MPI_SUCCESS; };
  const auto release = [](void*) { return MPI_SUCCESS; };
  const auto cancel = [](void*, int) { return MPI_SUCCESS; };
  MPI_Request request = MPI_REQUEST_NULL;
  if (MPI_Grequest_start(query, release, cancel, nullptr, &request) != MPI_SUCCESS) return;
  int done = 0;
  for (int poll = 0; poll < polls_at_once; ++poll) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  MPI_Grequest_complete(request);
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
}

}  // namespace

bool poll_mpi() {
  if (mpi_has_ended || mpi_is_held.test_and_set()) return false;
  const bool may_call = may_call_mpi();
  if (may_call && !watches_finalize) watch_finalize();
  if (may_call) test_own_request();
  mpi_is_held.clear();
  return may_call;
}

}  // namespace tutti
