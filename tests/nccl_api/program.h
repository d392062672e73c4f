/* A program for NCCL that knows nothing of Tutti. Each scenario runs in processes of its own, on host buffers. */
#pragma once

#include <nccl.h>
#include <stddef.h>

enum { RANKS = 3 };

/* These end the process where they fail. `words` must be part of ncclGetLastError. */
#define EXPECT(condition) expect((condition), #condition, __FILE__, __LINE__)
#define OK(call) expect_result((call), ncclSuccess, "", #call, __FILE__, __LINE__)
#define GIVES(call, result, words) expect_result((call), (result), (words), #call, __FILE__, __LINE__)
void expect(int holds, const char* text, const char* file, int line);
void expect_result(ncclResult_t result, ncclResult_t expected, const char* words, const char* text, const char* file,
                   int line);

/* For scenarios of RANKS processes. Each waits for all of them. */
void meet(void);
ncclUniqueId share_id(int maker, int rank);
ncclComm_t join(int rank);

/* The communicator's state, once it is not in progress. */
ncclResult_t settle(ncclComm_t comm);
void expect_place(ncclComm_t comm, int rank, int size);
int sum_over(ncclComm_t comm, int value);

/* A loopback port that is held for this program. */
extern int reserved_port;

void every_type_and_operator_reduces(int rank);
void every_collective_moves_its_blocks(int rank);
void exchanges_complete_in_any_order(int rank);
void premul_sum_scales_each_rank(int rank);
void rccl_all_to_alls_move_their_blocks(int rank);

void children_outlive_their_parent(int rank);
void survivors_shrink_without_a_dead_rank(int rank);
void different_counts_are_an_error(int rank);
void comm_id_names_the_meeting_place(int rank);
void non_blocking_calls_report_progress(int rank);

void one_thread_drives_all_ranks(int unused);
void abort_ends_an_init_and_a_call(int unused);
void bad_input_is_refused(int unused);
void memory_registers_with_many_communicators(int unused);
