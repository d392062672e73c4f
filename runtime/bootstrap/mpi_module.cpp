#include "bootstrap/mpi_module.h"

#include <mpi.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdlib>
#include <list>
#include <string>
#include <vector>

namespace tutti {

struct MpiSession {
  struct SentNote {
    std::string bytes;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  int rank = 0;
  int size = 0;
  int number = 0;  // The same on all ranks.
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;  // Of the communicator's duplication, then of each gather.
  std::vector<char> block;
  std::vector<char> result;
  std::vector<int> lengths;  // Both are empty for equal blocks.
  std::vector<int> offsets;
  std::list<SentNote> sent_notes;
  std::string note;
  MpiSession* next_abandoned = nullptr;
};

namespace {

constexpr int note_tag = 0;

std::atomic<int> open_sessions{0};
std::atomic<int> sessions_so_far{0};
std::atomic<MpiSession*> abandoned_sessions{nullptr};
std::atomic<bool> rank_lost{false};
pid_t starter = 0;

const char* explain(int status) {
  thread_local char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  if (status == MPI_SUCCESS) return nullptr;
  return MPI_Error_string(status, text, &length) == MPI_SUCCESS ? text : "unknown MPI error";
}

void finalize_at_exit(int exit_status, void* /*unused*/) {
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (finalized == 0 && exit_status == 0 && open_sessions == 0 && !rank_lost && getpid() == starter) MPI_Finalize();
}

const char* start_mpi() {
  int initialized = 0;
  int finalized = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  if (finalized != 0) return "the program has already called MPI_Finalize; start Tutti before that";
  int level = 0;
  if (initialized == 0) {
    if (const char* problem = explain(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level))) return problem;
    starter = getpid();
    on_exit(finalize_at_exit, nullptr);
    return nullptr;
  }
  int is_main = 0;
  MPI_Query_thread(&level);
  MPI_Is_thread_main(&is_main);
  if (is_main == 0 && level < MPI_THREAD_SERIALIZED) {
    return "its thread level lets only the main thread call it; start Tutti there, or ask for MPI_THREAD_SERIALIZED";
  }
  return nullptr;
}

const char* open_session(MpiSession** out, int* rank, int* size) {
  if (const char* problem = start_mpi()) return problem;
  MPI_Comm_rank(MPI_COMM_WORLD, rank);
  MPI_Comm_size(MPI_COMM_WORLD, size);
  MpiSession* session = *out = new MpiSession{.rank = *rank, .size = *size, .number = ++sessions_so_far};
  ++open_sessions;
  return explain(MPI_Comm_idup(MPI_COMM_WORLD, &session->comm, &session->request));
}

const char* test_open(MpiSession* session, bool* is_open) {
  int done = 0;
  if (const char* problem = explain(MPI_Test(&session->request, &done, MPI_STATUS_IGNORE))) return problem;
  *is_open = done != 0;
  return *is_open ? explain(MPI_Comm_set_errhandler(session->comm, MPI_ERRORS_RETURN)) : nullptr;
}

// The name service has no communicator, so its errors go to the program's handlers, which by default end the job.
class ReturnedErrors {
 public:
  explicit ReturnedErrors(MPI_Comm comm) : comm_(comm) {
    MPI_Comm_get_errhandler(comm_, &handler_);
    MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
  }
  ~ReturnedErrors() {
    MPI_Comm_set_errhandler(comm_, handler_);
    MPI_Errhandler_free(&handler_);
  }
  ReturnedErrors(const ReturnedErrors&) = delete;
  ReturnedErrors& operator=(const ReturnedErrors&) = delete;

 private:
  MPI_Comm comm_;
  MPI_Errhandler handler_ = MPI_ERRHANDLER_NULL;
};

std::string announced_name(const MpiSession& session, int rank) {
  return "tutti-init-" + std::to_string(session.number) + "-rank-" + std::to_string(rank);
}

bool announce(MpiSession* session) {
  const ReturnedErrors of_world(MPI_COMM_WORLD), of_self(MPI_COMM_SELF);
  return MPI_Publish_name(announced_name(*session, session->rank).c_str(), MPI_INFO_NULL, "here") == MPI_SUCCESS;
}

bool has_announced(MpiSession* session, int peer) {
  const ReturnedErrors of_world(MPI_COMM_WORLD), of_self(MPI_COMM_SELF);
  char answer[MPI_MAX_PORT_NAME];
  return MPI_Lookup_name(announced_name(*session, peer).c_str(), MPI_INFO_NULL, answer) == MPI_SUCCESS;
}

const char* begin_gather(MpiSession* session, const void* block, size_t bytes, const int* lengths) {
  session->block.assign(static_cast<const char*>(block), static_cast<const char*>(block) + bytes);
  const auto size = static_cast<size_t>(session->size);
  session->lengths.assign(lengths, lengths == nullptr ? nullptr : lengths + size);
  session->offsets.resize(session->lengths.size());
  size_t total = lengths == nullptr ? bytes * size : 0;
  for (size_t rank = 0; rank < session->lengths.size(); total += static_cast<size_t>(lengths[rank++]))
    session->offsets[rank] = static_cast<int>(total);
  if (total > INT_MAX) return "the ranks have more than 2 GiB to share";
  session->result.resize(total + 1);
  const auto count = static_cast<int>(bytes);
  if (lengths != nullptr) {
    return explain(MPI_Iallgatherv(session->block.data(), count, MPI_BYTE, session->result.data(),
                                   session->lengths.data(), session->offsets.data(), MPI_BYTE, session->comm,
                                   &session->request));
  }
  return explain(MPI_Iallgather(session->block.data(), count, MPI_BYTE, session->result.data(), count, MPI_BYTE,
                                session->comm, &session->request));
}

const char* test_gather(MpiSession* session, const void** result) {
  int done = 0;
  const char* problem = explain(MPI_Test(&session->request, &done, MPI_STATUS_IGNORE));
  *result = done != 0 ? session->result.data() : nullptr;
  return problem;
}

const char* send_note(MpiSession* session, int peer, std::string_view note) {
  session->sent_notes.push_back({std::string(note)});
  MpiSession::SentNote& sent = session->sent_notes.back();
  return explain(MPI_Isend(sent.bytes.data(), static_cast<int>(note.size()), MPI_BYTE, peer, note_tag, session->comm,
                           &sent.request));
}

const char* poll_note(MpiSession* session, int* peer, std::string_view* note) {
  *note = {};
  int found = 0;
  MPI_Status status;
  if (const char* problem = explain(MPI_Iprobe(MPI_ANY_SOURCE, note_tag, session->comm, &found, &status))) {
    return problem;
  }
  if (found == 0) return nullptr;
  int bytes = 0;
  MPI_Get_count(&status, MPI_BYTE, &bytes);
  session->note.resize(static_cast<size_t>(bytes));
  *peer = status.MPI_SOURCE;
  *note = session->note;
  return explain(MPI_Recv(session->note.data(), bytes, MPI_BYTE, *peer, note_tag, session->comm, MPI_STATUS_IGNORE));
}

void end_gathers(MpiSession* session) {
  session->sent_notes.remove_if([](MpiSession::SentNote& note) {
    int done = 0;
    return MPI_Test(&note.request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done != 0;
  });
  if (session->request != MPI_REQUEST_NULL) return;
  if (session->comm != MPI_COMM_NULL) MPI_Comm_free(&session->comm);
  session->result = std::vector<char>();
  session->lengths = std::vector<int>();
  session->offsets = std::vector<int>();
}

void skip_finalize() { rank_lost = true; }

void close_session(MpiSession* session) {
  --open_sessions;
  if (session->request == MPI_REQUEST_NULL && session->sent_notes.empty()) {
    delete session;
    return;
  }
  // MPI cannot cancel a collective, so its buffers stay.
  session->next_abandoned = abandoned_sessions.exchange(session);
  skip_finalize();
}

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

// Tests a request of the module's own, which can match no message.
bool poll_mpi() {
  if (mpi_has_ended || mpi_is_held.test_and_set()) return false;
  const bool may_call = may_call_mpi();
  if (may_call && !watches_finalize) watch_finalize();
  if (may_call) test_own_request();
  mpi_is_held.clear();
  return may_call;
}

}  // namespace
}  // namespace tutti

extern "C" __attribute__((visibility("default"))) const tutti::MpiModule tutti_mpi_module{
    tutti::open_session, tutti::test_open,     tutti::announce,      tutti::has_announced,
    tutti::begin_gather, tutti::test_gather,   tutti::send_note,     tutti::poll_note,
    tutti::end_gathers,  tutti::skip_finalize, tutti::close_session, tutti::poll_mpi};
