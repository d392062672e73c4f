/* What the programs that are written against the real nccl.h share. */
#pragma once

#include <nccl.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { RANKS = 3 };

/* These end the process where they fail. `words` must be part of ncclGetLastError. */
#define EXPECT(condition) expect((condition), #condition, __FILE__, __LINE__)
#define OK(call) expect_result((call), ncclSuccess, "", #call, __FILE__, __LINE__)
#define GIVES(call, result, words) expect_result((call), (result), (words), #call, __FILE__, __LINE__)
void expect(int holds, const char* text, const char* file, int line);
void expect_result(ncclResult_t result, ncclResult_t expected, const char* words, const char* text, const char* file,
                   int line);

/* One group call, in which this thread drives every rank. */
#define EACH_RANK(statement)                   \
  do {                                         \
    OK(ncclGroupStart());                      \
    for (int rank = 0; rank < RANKS; ++rank) { \
      statement;                               \
    }                                          \
    OK(ncclGroupEnd());                        \
  } while (0)

/* The communicator's state, once it is not in progress. */
ncclResult_t settle(ncclComm_t comm);
void expect_place(ncclComm_t comm, int rank, int size);

#ifdef __cplusplus
}
#endif
