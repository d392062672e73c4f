// What libtutti needs of MPI, as the table `tutti_mpi_module` that a module exports. MPI implementations differ in
// ABI, so each has a module of its own. Functions that return text return null on success. No message travels on a
// communicator of the program's.
//
// For each use of the name service, it briefly replaces the error handlers of MPI_COMM_WORLD and MPI_COMM_SELF.
#pragma once

#include <cstddef>
#include <string_view>

namespace tutti {

struct MpiSession;

struct MpiModule {
  // Starts MPI unless the program has, which blocks. What Tutti started is finalized as the process exits, since MPI
  // cannot start twice; but only if every session was closed and the exit status is 0, for otherwise the others may
  // never come.
  const char* (*open)(MpiSession** session, int* rank, int* size);
  // Whether all ranks have opened. Gathers and notes need the private communicator that is then there.
  const char* (*test_open)(MpiSession* session, bool* is_open);
  // Until then, ranks can see each other only in the launcher's name service. False where there is none.
  bool (*announce)(MpiSession* session);
  bool (*has_announced)(MpiSession* session, int peer);
  // An all-gather. *result is null until it has ended, and holds until the next begins. `lengths` has every rank's
  // `bytes`, or is null where all are equal. The blocks follow each other without gaps.
  const char* (*begin_gather)(MpiSession* session, const void* block, size_t bytes, const int* lengths);
  const char* (*test_gather)(MpiSession* session, const void** result);
  // *note is empty where none has come, and holds until the next call.
  const char* (*send_note)(MpiSession* session, int peer, std::string_view note);
  const char* (*poll_note)(MpiSession* session, int* peer, std::string_view* note);
  // The session's last call that uses MPI.
  void (*end_gathers)(MpiSession* session);
  // A rank has been lost, and MPI_Finalize would wait for it.
  void (*skip_finalize)();
  void (*close)(MpiSession* session);
  // As MpiProgress in support/mpi_progress.h. It needs no session, and any thread may call at any time.
  bool (*poll)();
};

}  // namespace tutti
