#include "bootstrap/mpi_module.h"

#include <mpi.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdlib>
#include <list>
#include <string>
#include <vector>

namespace tutti {

struct MpiSession {
  int size = 0;
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Request request = MPI_REQUEST_NULL;  // Of the communicator's duplication, then of each gather.
  bool gather_started = false;
  std::vector<char> block;
  std::vector<char> result;
  std::vector<int> lengths;  // Both are empty for equal blocks.
  std::vector<int> offsets;
  std::list<std::string> sent_notes;
  std::string note;
};

namespace {

// The highest tag that every MPI has, which programs are the least likely to use.
constexpr int note_tag = 32767;

std::atomic<int> open_sessions{0};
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
  MpiSession* session = *out = new MpiSession{.size = *size};
  ++open_sessions;
  return explain(MPI_Comm_idup(MPI_COMM_WORLD, &session->comm, &session->request));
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
  session->gather_started = false;
  return nullptr;
}

const char* test_gather(MpiSession* session, const void** result) {
  *result = nullptr;
  int done = 0;
  if (const char* problem = explain(MPI_Test(&session->request, &done, MPI_STATUS_IGNORE))) return problem;
  if (done == 0) return nullptr;
  if (session->gather_started) {
    *result = session->result.data();
    return nullptr;
  }
  session->gather_started = true;
  MPI_Comm_set_errhandler(session->comm, MPI_ERRORS_RETURN);
  const auto bytes = static_cast<int>(session->block.size());
  if (!session->lengths.empty()) {
    return explain(MPI_Iallgatherv(session->block.data(), bytes, MPI_BYTE, session->result.data(),
                                   session->lengths.data(), session->offsets.data(), MPI_BYTE, session->comm,
                                   &session->request));
  }
  return explain(MPI_Iallgather(session->block.data(), bytes, MPI_BYTE, session->result.data(), bytes, MPI_BYTE,
                                session->comm, &session->request));
}

const char* send_note(MpiSession* session, int peer, const char* note) {
  const std::string& kept = session->sent_notes.emplace_back(note);
  MPI_Request request = MPI_REQUEST_NULL;
  const int status =
      MPI_Isend(kept.data(), static_cast<int>(kept.size()), MPI_BYTE, peer, note_tag, MPI_COMM_WORLD, &request);
  return explain(status == MPI_SUCCESS ? MPI_Request_free(&request) : status);
}

const char* poll_note(MpiSession* session, int* peer, const char** note) {
  *note = nullptr;
  int found = 0;
  MPI_Status status;
  if (const char* problem = explain(MPI_Iprobe(MPI_ANY_SOURCE, note_tag, MPI_COMM_WORLD, &found, &status))) {
    return problem;
  }
  if (found == 0) return nullptr;
  int bytes = 0;
  MPI_Get_count(&status, MPI_BYTE, &bytes);
  session->note.resize(static_cast<size_t>(bytes));
  *peer = status.MPI_SOURCE;
  *note = session->note.c_str();
  return explain(MPI_Recv(session->note.data(), bytes, MPI_BYTE, *peer, note_tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
}

void end_gathers(MpiSession* session) {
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
  static auto* abandoned = new std::vector<MpiSession*>;
  abandoned->push_back(session);
  skip_finalize();
}

}  // namespace
}  // namespace tutti

extern "C" __attribute__((visibility("default"))) const tutti::MpiModule tutti_mpi_module{
    tutti::open_session, tutti::begin_gather, tutti::test_gather,   tutti::send_note,
    tutti::poll_note,    tutti::end_gathers,  tutti::skip_finalize, tutti::close_session};
