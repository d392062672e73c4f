/* A program for NCCL that knows nothing of Tutti. Each scenario runs in processes of its own, on host buffers. */
#pragma once

#include "checks.h"

/* For scenarios of RANKS processes. Each waits for all of them. */
void meet(void);
ncclUniqueId share_id(int maker, int rank);
ncclComm_t join(int rank);
int sum_over(ncclComm_t comm, int value);

/* A loopback port that is held for this program. */
extern int reserved_port;

void every_type_and_operator_reduces(int rank);
void every_collective_moves_its_blocks(int rank);
void exchanges_complete_in_any_order(int rank);
void sends_read_what_their_buffers_held_at_the_start(int rank);
void the_last_of_overlapping_receives_wins(int rank);
void a_short_send_does_not_wait_for_its_receive(int rank);
void premul_sum_scales_each_rank(int rank);
void integer_average_divides_the_wrapped_sum(int rank);
void the_setting_compresses_long_averages(int rank);
void rccl_all_to_alls_move_their_blocks(int rank);
void rccl_moves_float8_but_does_not_reduce_it(int rank);

void children_outlive_their_parent(int rank);
void a_lineage_has_any_length(int rank);
void survivors_shrink_without_a_dead_rank(int rank);
void a_pair_grows_by_a_newcomer(int rank);
void abort_fails_only_the_calls_that_need_that_rank(int rank);
void different_counts_are_an_error(int rank);
void comm_id_names_the_meeting_place(int rank);
void non_blocking_calls_report_progress(int rank);

void one_thread_drives_all_ranks(int unused);
void abort_ends_an_init_and_a_call(int unused);
void bad_input_is_refused(int unused);
void memory_registers_with_many_communicators(int unused);
