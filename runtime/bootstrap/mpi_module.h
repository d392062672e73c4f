// What libtutti needs of MPI, as the table `tutti_mpi_module` that a module exports. MPI implementations differ in
// ABI, so each has a module of its own. Functions that return text return null on success. Only `open` blocks.
#pragma once

#include <cstddef>

namespace tutti {

struct MpiSession;

struct MpiModule {
  // Starts MPI unless the program has. What Tutti started is finalized as the process exits, since MPI cannot start
  // twice; but only if every session was closed and the exit status is 0, for otherwise the others may never come.
  const char* (*open)(MpiSession** session, int* rank, int* size);
  // An all-gather on a private communicator. *result is null until it has ended, and holds until the next begins.
  // `lengths` has every rank's `bytes`, or is null where all are equal. The blocks follow each other without gaps.
  const char* (*begin_gather)(MpiSession* session, const void* block, size_t bytes, const int* lengths);
  const char* (*test_gather)(MpiSession* session, const void** result);
  // Notes go through MPI_COMM_WORLD, so they work where a rank never joined the private communicator. They are sent
  // only once init has failed. *note is null where none has come, and holds until the next call.
  const char* (*send_note)(MpiSession* session, int peer, const char* note);
  const char* (*poll_note)(MpiSession* session, int* peer, const char** note);
  // The last call that uses MPI.
  void (*end_gathers)(MpiSession* session);
  // A rank has been lost, and MPI_Finalize would wait for it.
  void (*skip_finalize)();
  void (*close)(MpiSession* session);
};

}  // namespace tutti
