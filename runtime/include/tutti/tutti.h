/* Tutti's C API: collective communication over host and GPU buffers.
 *
 * Counts are elements, not bytes. Ranks are ranks of the group that is passed, unless the name says "world".
 * Every member of a group makes the same collective calls on it in the same order. Different groups may be used
 * from different threads at once; concurrent collectives on one group take turns, and its transfers progress together.
 * A handle that was destroyed, or whose context was finalized, gives TUTTI_ERROR_STALE_HANDLE. */
#ifndef TUTTI_TUTTI_H
#define TUTTI_TUTTI_H

#include <stddef.h>
#include <stdint.h>

#define TUTTI_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  TUTTI_SUCCESS = 0,
  TUTTI_ERROR_ARGUMENT = 1,        /* Nothing was sent. See "Refused calls" below for what becomes of the group. */
  TUTTI_ERROR_NOT_INITIALIZED = 2, /* tutti_init is missing. */
  TUTTI_ERROR_STALE_HANDLE = 3,
  TUTTI_ERROR_NOT_FOUND = 4, /* No group has the name, or the rank is no member. */
  TUTTI_ERROR_SETTING = 5,   /* A TUTTI_* value is bad, or differs between ranks. */
  TUTTI_ERROR_MISMATCH = 6,  /* Ranks made different calls. */
  TUTTI_ERROR_PEER = 7,      /* A rank died, left or cannot be reached. */
  TUTTI_ERROR_TIMEOUT = 8,   /* Nothing moved for TUTTI_TIMEOUT seconds. */
  TUTTI_ERROR_ABORTED = 9,   /* A member aborted or had a transfer refused, or this rank left or was interrupted. */
  TUTTI_ERROR_NETWORK = 10,  /* The network plugin failed. */
  TUTTI_ERROR_DEVICE = 11,   /* The GPU failed. */
  TUTTI_ERROR_SYSTEM = 12,   /* The operating system refused a resource. */
  TUTTI_ERROR_DEADLOCK = 13, /* Ranks wait for each other, and TUTTI_SINGLE_THREADED says that nothing can end it. */
  TUTTI_ERROR_INTERNAL = 14  /* A bug in Tutti. */
} tutti_result_t;

typedef int32_t tutti_type_t;
enum {
  TUTTI_INT8 = 0,
  TUTTI_UINT8 = 1,
  TUTTI_INT16 = 2,
  TUTTI_UINT16 = 3,
  TUTTI_INT32 = 4,
  TUTTI_UINT32 = 5,
  TUTTI_INT64 = 6,
  TUTTI_UINT64 = 7,
  TUTTI_FLOAT16 = 8,
  TUTTI_BFLOAT16 = 9,
  TUTTI_FLOAT32 = 10,
  TUTTI_FLOAT64 = 11,
  TUTTI_LONG_DOUBLE = 12, /* Host buffers only. */
  TUTTI_FLOAT8_E4M3 = 13,
  TUTTI_FLOAT8_E5M2 = 14,
  TUTTI_TYPE_COUNT = 15
};
/* The same type with a label from 0 to 15, on which ranks must agree too. A plain type has label 0. It tells apart a
 * program's own types that travel as one of these, such as bool and bytes. Every call that moves data takes it. */
#define TUTTI_LABELED(type, label) ((type) | (label) << 16)

/* One of the values below, or an operator that the program has created.
 *
 * To stay exact, TUTTI_AVG sends integers wider than they are: 8-bit and 16-bit ones as 4 bytes (8 past 32,768 ranks),
 * and the others at twice their size. TUTTI_WRAPPING_AVG sends no more than a sum. Switches and reducers take neither
 * average of integers. */
typedef int32_t tutti_op_t;
enum {
  TUTTI_SUM = 0,
  TUTTI_PROD = 1,
  TUTTI_MIN = 2,
  TUTTI_MAX = 3,
  TUTTI_AVG = 4,  /* Of integers: exact, and rounded toward zero. */
  TUTTI_BAND = 5, /* The bitwise operators take integers only. */
  TUTTI_BOR = 6,
  TUTTI_BXOR = 7,
  TUTTI_OP_COUNT = 8,
  TUTTI_WRAPPING_AVG = 9 /* As in NCCL: TUTTI_AVG, except that integers wrap in the sum that is divided. */
};

typedef struct tutti_context* tutti_context_t;
typedef struct tutti_group* tutti_group_t;
/* NULL: host buffers, and the call blocks. Otherwise the call is queued on the stream and returns. */
typedef struct tutti_stream* tutti_stream_t;
typedef struct tutti_request* tutti_request_t;

/* ---- Starting and stopping ---- */

typedef enum {
  TUTTI_BOOTSTRAP_AUTO = 0,    /* A tracker that the environment names, else MPI where it is in use, else one rank. */
  TUTTI_BOOTSTRAP_MPI = 1,     /* Joins a running MPI or starts it, and finalizes only what it started. */
  TUTTI_BOOTSTRAP_THREADS = 2, /* The ranks are threads of this process. */
  TUTTI_BOOTSTRAP_SINGLE = 3,
  TUTTI_BOOTSTRAP_TRACKER = 4 /* The ranks meet at a TCP tracker. See tutti_tracker.h. */
} tutti_bootstrap_t;

typedef struct {
  size_t struct_size; /* sizeof(tutti_config_t), so that later versions can add fields. */
  tutti_bootstrap_t bootstrap;
  const char* job; /* Threads: the ranks that give the same name form one world. */
  int rank;        /* Threads and tracker: this rank. With TUTTI_NO_RANK the tracker assigns one. */
  int size;        /* Threads and tracker: the number of ranks. With 0 the tracker says. */
  /* NULL, or "TUTTI_NAME=value" strings that end with a NULL. They override the environment. */
  const char* const* settings;
} tutti_config_t;

#define TUTTI_CONFIG_INIT \
  { sizeof(tutti_config_t), TUTTI_BOOTSTRAP_AUTO, NULL, 0, 1, NULL }

/* Every rank of the job calls it. A NULL config takes everything from the environment. It makes the process's default
 * context; with TUTTI_BOOTSTRAP_THREADS, the calling thread's current context instead. */
TUTTI_API tutti_result_t tutti_init(const tutti_config_t* config);
/* Completes queued calls, then ends the thread's current context, else the default one, with all its groups.
 * It does so even where it returns an error: an open request's, or a mismatch that no call has reported. */
TUTTI_API tutti_result_t tutti_finalize(void);

/* A context is one rank of one job. A process may hold several. */
TUTTI_API tutti_result_t tutti_context_create(const tutti_config_t* config, tutti_context_t* out);
TUTTI_API tutti_result_t tutti_context_destroy(tutti_context_t context);
/* Chooses the context of this thread's calls that take no handle. NULL returns to the default context. */
TUTTI_API tutti_result_t tutti_context_set_current(tutti_context_t context);

/* A thread that has waited for some milliseconds calls `check` now and then; it may be one of Tutti's own, and `check`
 * may call nothing but tutti_group_abort. If it returns non-zero, the wait ends with TUTTI_ERROR_ABORTED. A collective,
 * send or receive then fails its group; the calls of a host stream go on. One check serves the process. NULL: none. */
typedef int (*tutti_interrupt_check_t)(void); /* NOLINT(modernize-redundant-void-arg) */
TUTTI_API void tutti_set_interrupt_check(tutti_interrupt_check_t check);

/* This thread's last failure, as a sentence. Valid until the thread's next failure. */
TUTTI_API const char* tutti_last_error(void);
TUTTI_API const char* tutti_version(void);
/* 0, or NULL, for an unknown value. */
TUTTI_API size_t tutti_type_size(tutti_type_t type);
TUTTI_API const char* tutti_type_name(tutti_type_t type);
TUTTI_API const char* tutti_op_name(tutti_op_t op);

/* ---- Groups ---- */

#define TUTTI_NO_COLOR (-1)
#define TUTTI_NO_RANK (-1)

/* The group of all ranks, named "world". NULL before init. */
TUTTI_API tutti_group_t tutti_world(void);

/* Rank i of the group is world_ranks[i]. Members wait for each other. A non-member returns at once, with a handle that
 * only gives the name and size and translates ranks.
 *
 * A name has 1 to 1,024 bytes. Repeating a name with the same ranks warns and returns that group. With other ranks it
 * is an error, as is a list that is empty, repeats a rank or has one out of range. A failed creation may be tried
 * again: a member that arrives within 0.4 s of the failure gets it too, and a later one joins the next attempt. */
TUTTI_API tutti_result_t tutti_group_create(const char* name, const int* world_ranks, int count, tutti_group_t* out);
/* The same with ranks of `parent`, which may have grown. Only the new group's members take part. */
TUTTI_API tutti_result_t tutti_group_create_within(tutti_group_t parent, const char* name, const int* ranks, int count,
                                                   tutti_group_t* out);
/* The group that this rank created under the name. No other rank takes part. */
TUTTI_API tutti_result_t tutti_group_find(const char* name, tutti_group_t* out);
/* Collective on the parent. Ranks of one color form a group, ordered by key and then by their rank in the parent.
 * TUTTI_NO_COLOR gives NULL. A split that fails on some ranks after it has begun may succeed on others, whose new group
 * fails once a call waits for a rank that lacks it. */
TUTTI_API tutti_result_t tutti_group_split(tutti_group_t parent, int color, int key, tutti_group_t* out);
/* Completes the group's queued calls and sends, cancels its open receives, ends its requests' handles and frees its
 * name. It does not wait for the other members, and a peer's long send that was never received fails. The group is gone
 * even where an open request fails meanwhile, whose error it then returns. The world cannot be destroyed. */
TUTTI_API tutti_result_t tutti_group_destroy(tutti_group_t group);

/* The name lives as long as the group. */
TUTTI_API tutti_result_t tutti_group_name(tutti_group_t group, const char** name);
TUTTI_API tutti_result_t tutti_group_rank(tutti_group_t group, int* rank);
TUTTI_API tutti_result_t tutti_group_size(tutti_group_t group, int* size);
/* Among the members on this host. */
TUTTI_API tutti_result_t tutti_group_local_rank(tutti_group_t group, int* rank);
TUTTI_API tutti_result_t tutti_group_local_size(tutti_group_t group, int* size);
TUTTI_API tutti_result_t tutti_group_to_world_rank(tutti_group_t group, int rank, int* world_rank);
/* TUTTI_ERROR_NOT_FOUND, and TUTTI_NO_RANK in *rank, for a rank of the world that is no member. */
TUTTI_API tutti_result_t tutti_group_from_world_rank(tutti_group_t group, int world_rank, int* rank);

/* TUTTI_SUCCESS, or the first cause of the group's failure. A failed group stays failed. */
TUTTI_API tutti_result_t tutti_group_status(tutti_group_t group);
/* Fails the group on every member. Any thread may call it; the reason may be NULL. */
TUTTI_API tutti_result_t tutti_group_abort(tutti_group_t group, const char* reason);
/* The same on this rank alone, which must still destroy the group. The group fails on the others only once a call of
 * theirs waits for this rank. */
TUTTI_API tutti_result_t tutti_group_leave(tutti_group_t group, const char* reason);

/* Takes the place of TUTTI_TIMEOUT in this rank's calls on the group, from 0.001 to 1e9 seconds. Creating and shrinking
 * groups still use TUTTI_TIMEOUT. */
TUTTI_API tutti_result_t tutti_group_set_timeout(tutti_group_t group, double seconds);

/* Refused calls. A collective or split that fails before it has begun, for its arguments or for want of memory, still
 * uses up its number. The group stays usable if every member refused it, and otherwise fails with TUTTI_ERROR_MISMATCH.
 * A send, receive or batch has no number that its peer could check, so one that is refused aborts its group.
 *
 * This tells the group that this rank's next collective was refused before it reached Tutti, as a wrapper must when its
 * own checks fail. Call it once, even where the wrapper would have made several collectives, and not after an error
 * from Tutti, which has counted already. For a send or receive, call tutti_group_abort. It needs no memory, and the
 * reason may be NULL.
 *
 * It returns at once, except for graphs. Tutti learns of a replay only when it starts, so every refusal first waits for
 * the streams of the wrappers that have captured the group's collectives. A replay that starts later on another stream
 * counts as made after the refusal, and the group fails if the ranks differ in that. */
TUTTI_API tutti_result_t tutti_group_refuse(tutti_group_t group, const char* reason);

/* Gives the members that are still there a new group, in their old order, and fails the old one if it has not failed.
 * Every survivor calls it once, and all that succeed get the same group. It needs a majority: see
 * docs/reference/faults.md. If another rank dies meanwhile, the new group fails, and can be shrunk in turn. */
TUTTI_API tutti_result_t tutti_group_shrink(tutti_group_t group, tutti_group_t* survivors);
/* The number up to which this rank has completed all collectives. A group's collectives count from 1, on host and GPU
 * buffers alike, with splits, replays and refused calls among them. Replays in a group of one do not count. */
TUTTI_API tutti_result_t tutti_group_completed(tutti_group_t group, uint64_t* call);
/* For a group from tutti_group_shrink: the number of the old group's last collective that all survivors completed. */
TUTTI_API tutti_result_t tutti_group_shrink_point(tutti_group_t survivors, uint64_t* call);

/* Growing. Members call tutti_group_grow, which counts as one collective, and `count` new processes call tutti_join.
 * All get the same group: the members in their order, and then the newcomers. The old group stays as it is. Either
 * every member that is still there gets the new group or none does. It waits for the newcomers until the group's
 * timeout.
 *
 * With a count above 0, the grown group is a world of its own: its world ranks, and those of the groups that come from
 * it, are its ranks. That world ends with the last of these groups. tutti_world() stays the first world. */
TUTTI_API tutti_result_t tutti_group_grow(tutti_group_t group, int count, tutti_group_t* grown);
/* Takes the place of tutti_init in a newcomer, and waits until a group grows. TUTTI_JOIN holds the job's address; or
 * TUTTI_TRACKER does, where RANK is unset or the bootstrap is TUTTI_BOOTSTRAP_TRACKER. It needs the job's TUTTI_SECRET
 * or key file, and no MPI. The config's job, rank and size are not used. */
TUTTI_API tutti_result_t tutti_join(const tutti_config_t* config, tutti_group_t* grown);
/* The text for TUTTI_JOIN: the job's tracker, or where it has none that outlives init, a listener of this rank, which
 * serves the groups that this rank is in. Other members need not call it. The text lives until finalize. */
TUTTI_API tutti_result_t tutti_job_address(tutti_group_t group, const char** address);

/* Sets the group up for the GPU of a wrapped stream. Every member calls it, and waits for the others. A group's first
 * GPU collective does the same, so it is needed only where that call must not wait.
 *
 * Sends and receives need no set-up. But with CUDA_DEVICE_MAX_CONNECTIONS=1, call this before the group's first one.
 * Otherwise its kernel can hold up the test of the peer's memory, and after 3 s the pair uses host memory for good. */
TUTTI_API tutti_result_t tutti_group_prepare(tutti_group_t group, tutti_stream_t stream);

/* ---- Counters ----
 * They are always on. Each is about a kind of call, a peer or an interface:
 *   calls, call_bytes, call_seconds   This rank's on the group. The bytes are those of a call's larger buffer, and the
 *                                     time includes waiting. A call on a GPU counts once its kernel has ended.
 *   peer_wait_seconds                 How long this rank has waited for a member, in the calls of any group.
 *   interface_sent_bytes, interface_received_bytes, interface_resent_bytes, interface_failovers
 *                                     This rank's traffic over an interface or adapter, for all groups.
 *   interface_sent_bytes_per_second   The same in the past 10 s. No other counter ever goes down. */

typedef struct {
  const char* name;
  double value;
  const char* call;      /* Such as "all_reduce" or "send/recv". Else NULL. */
  int on_gpu;            /* Whether those calls were on GPU streams. */
  int peer;              /* Else TUTTI_NO_RANK. */
  const char* interface; /* Else NULL. */
} tutti_counter_t;

/* Calls `visit` for each counter, but not for kinds of call, peers and interfaces with nothing to count. The counter
 * and its texts last until `visit` returns, which may call any function. Any thread may ask, also once the group has
 * failed, and no other rank takes part. */
typedef void (*tutti_counter_visitor_t)(const tutti_counter_t* counter, void* user);
TUTTI_API tutti_result_t tutti_group_counters(tutti_group_t group, tutti_counter_visitor_t visit, void* user);

/* ---- Collectives ----
 * In place means in == out, except where a comment says otherwise. Any other overlap is an argument error.
 * A buffer that a rank does not use may be NULL. */

TUTTI_API tutti_result_t tutti_all_reduce(const void* in, void* out, size_t count, tutti_type_t type, tutti_op_t op,
                                          tutti_group_t group, tutti_stream_t stream);
/* Only the root uses out. */
TUTTI_API tutti_result_t tutti_reduce(const void* in, void* out, size_t count, tutti_type_t type, tutti_op_t op,
                                      int root, tutti_group_t group, tutti_stream_t stream);
/* Only the root uses in. */
TUTTI_API tutti_result_t tutti_broadcast(const void* in, void* out, size_t count, tutti_type_t type, int root,
                                         tutti_group_t group, tutti_stream_t stream);
/* In place: in == out + rank * count_per_rank. */
TUTTI_API tutti_result_t tutti_all_gather(const void* in, void* out, size_t count_per_rank, tutti_type_t type,
                                          tutti_group_t group, tutti_stream_t stream);
/* In place: out == in + rank * count_per_rank. */
TUTTI_API tutti_result_t tutti_reduce_scatter(const void* in, void* out, size_t count_per_rank, tutti_type_t type,
                                              tutti_op_t op, tutti_group_t group, tutti_stream_t stream);
TUTTI_API tutti_result_t tutti_all_to_all(const void* in, void* out, size_t count_per_rank, tutti_type_t type,
                                          tutti_group_t group, tutti_stream_t stream);
/* Only the root uses out. In place: in == out + root * count_per_rank. */
TUTTI_API tutti_result_t tutti_gather(const void* in, void* out, size_t count_per_rank, tutti_type_t type, int root,
                                      tutti_group_t group, tutti_stream_t stream);
/* Only the root uses in. In place: out == in + root * count_per_rank. */
TUTTI_API tutti_result_t tutti_scatter(const void* in, void* out, size_t count_per_rank, tutti_type_t type, int root,
                                       tutti_group_t group, tutti_stream_t stream);
TUTTI_API tutti_result_t tutti_barrier(tutti_group_t group, tutti_stream_t stream);
/* Rank r gets the reduction of the inputs of ranks 0 to r. Scans take no average. */
TUTTI_API tutti_result_t tutti_scan(const void* in, void* out, size_t count, tutti_type_t type, tutti_op_t op,
                                    tutti_group_t group, tutti_stream_t stream);
/* The same for ranks 0 to r - 1. Rank 0 does not use out. */
TUTTI_API tutti_result_t tutti_exclusive_scan(const void* in, void* out, size_t count, tutti_type_t type, tutti_op_t op,
                                              tutti_group_t group, tutti_stream_t stream);

/* ---- Uneven collectives ----
 * counts and offsets hold one number of elements for each rank, and are read before the call returns.
 * NULL offsets pack the blocks in rank order. In place: the single block is this rank's block of the other buffer. */

TUTTI_API tutti_result_t tutti_all_gather_v(const void* in, void* out, const size_t* counts, const size_t* offsets,
                                            tutti_type_t type, tutti_group_t group, tutti_stream_t stream);
TUTTI_API tutti_result_t tutti_reduce_scatter_v(const void* in, void* out, const size_t* counts, const size_t* offsets,
                                                tutti_type_t type, tutti_op_t op, tutti_group_t group,
                                                tutti_stream_t stream);
/* In place: in == out, with the same counts and offsets on both sides. */
TUTTI_API tutti_result_t tutti_all_to_all_v(const void* in, const size_t* in_counts, const size_t* in_offsets,
                                            void* out, const size_t* out_counts, const size_t* out_offsets,
                                            tutti_type_t type, tutti_group_t group, tutti_stream_t stream);
/* Only the root uses out, counts and offsets. */
TUTTI_API tutti_result_t tutti_gather_v(const void* in, size_t in_count, void* out, const size_t* counts,
                                        const size_t* offsets, tutti_type_t type, int root, tutti_group_t group,
                                        tutti_stream_t stream);
/* Only the root uses in, counts and offsets. */
TUTTI_API tutti_result_t tutti_scatter_v(const void* in, const size_t* counts, const size_t* offsets, void* out,
                                         size_t out_count, tutti_type_t type, int root, tutti_group_t group,
                                         tutti_stream_t stream);

/* ---- Point to point ----
 * Messages match by peer and tag, then in the order of their calls, and must agree in count and type. Those of the next
 * three functions have tag 0. A send may wait for its receive, so ranks that exchange use one batch, or requests.
 *
 * On GPU streams there are no tags, and sends and receives pair only with each other. A short send there does not wait
 * for its receive, once the peer has made any GPU call on the group. Between GPUs that map each other that holds for 8
 * messages of up to 512 B. Between others it holds for 3, of up to 16 KiB in groups of up to 128 ranks, and of 2 KiB at
 * 1,024. A replayed send or receive takes its place among the messages to its peer when it starts. */

TUTTI_API tutti_result_t tutti_send(const void* in, size_t count, tutti_type_t type, int peer, tutti_group_t group,
                                    tutti_stream_t stream);
TUTTI_API tutti_result_t tutti_recv(void* out, size_t count, tutti_type_t type, int peer, tutti_group_t group,
                                    tutti_stream_t stream);

typedef enum { TUTTI_SEND = 0, TUTTI_RECV = 1 } tutti_direction_t;

typedef struct {
  tutti_direction_t direction;
  void* buffer; /* A send only reads it. */
  size_t count;
  tutti_type_t type;
  int peer;
} tutti_transfer_t;

/* All the transfers progress together. A rank may send to itself if the same batch holds the receive, and
 * none of its earlier messages to itself overwrites the data. */
TUTTI_API tutti_result_t tutti_batch(const tutti_transfer_t* transfers, size_t transfer_count, tutti_group_t group,
                                     tutti_stream_t stream);

/* ---- Requests ----
 * Sends and receives of host buffers that go on while the program does. The buffer belongs to Tutti until the request
 * has ended, and the handle is stale from then on. A rank may send to itself, from a request to a request.
 * A tag is 0 or more. While the program makes no calls, the rank's progress thread takes over within about 10 ms.
 *
 * A group holds up to 2^20 open requests and unexpected messages together. Messages that arrive before their receive
 * take bounded memory. In each group a sender has a credit of 4 MiB with each peer, or above 16 ranks 64 MiB divided by
 * the group's size, but at least 64 KiB. A message of up to a quarter of the credit is sent at once while the credit
 * lasts. The data of any other stays with the sender until its receive comes. */

#define TUTTI_ANY_RANK (-2)
#define TUTTI_ANY_TAG (-1)

typedef struct {
  int peer;
  int tag;
} tutti_message_t;

TUTTI_API tutti_result_t tutti_isend(const void* in, size_t count, tutti_type_t type, int peer, int tag,
                                     tutti_group_t group, tutti_request_t* out);
/* It takes the two wildcards. It has no time limit until it is waited for. */
TUTTI_API tutti_result_t tutti_irecv(void* out, size_t count, tutti_type_t type, int peer, int tag, tutti_group_t group,
                                     tutti_request_t* request);
/* The request ends where it is done or has failed. `info` may be NULL. */
TUTTI_API tutti_result_t tutti_request_test(tutti_request_t request, int* done, tutti_message_t* info);
TUTTI_API tutti_result_t tutti_request_wait(tutti_request_t request, tutti_message_t* info);
/* Ends a receive that has no message yet; a thread that waits for it gets TUTTI_ERROR_ABORTED, and the group goes on.
 * A send, or a receive that has its message, gives TUTTI_ERROR_ARGUMENT and stays open, so that no message is lost. */
TUTTI_API tutti_result_t tutti_request_cancel(tutti_request_t request);

/* ---- Operators ---- */

/* out[i] = left[i] op right[i] for each item. `out` overlaps neither operand. It may run on any thread, also on several
 * at once. It may call nothing but tutti_group_abort, after which no rank gets what it has written. A C++ exception
 * that leaves it fails the group with its what(). */
typedef void (*tutti_combine_t)(const void* left, const void* right, void* out, size_t items, void* user);
/* An associative operator for host buffers, made after init, which every reduction and scan takes. An item is that many
 * elements of the call's type, and is never cut: a struct is sizeof(struct) of TUTTI_UINT8. Counts are still elements,
 * and multiples of an item. Unless the operator commutes, `left` always comes from lower ranks than `right`. `user`
 * must last until the last call has run. Every rank must pass a function that does the same: Tutti compares only the
 * item's length and whether it commutes. */
TUTTI_API tutti_result_t tutti_op_create(tutti_combine_t combine, void* user, size_t elements_per_item,
                                         int is_commutative, tutti_op_t* out);

/* A sum in which each rank first multiplies its input by its own scalar: one element of `type`, in host memory. */
TUTTI_API tutti_result_t tutti_op_create_premul_sum(const void* scalar, tutti_type_t type, tutti_op_t* out);
/* The same, but the scalar is read each time that a call runs, from memory like that of the call's buffers. */
TUTTI_API tutti_result_t tutti_op_create_premul_sum_at(const void* scalar, tutti_type_t type, tutti_op_t* out);
/* How a compressed operator's data travels between hosts. int8 has a scale for every 64 elements. */
typedef int32_t tutti_wire_t;
enum { TUTTI_WIRE_BFLOAT16 = 1, TUTTI_WIRE_INT8 = 2 };
/* TUTTI_SUM or TUTTI_AVG of float32, float16 or bfloat16, which lets a long all-reduce or reduce-scatter round what it
 * sends between hosts, where that is faster. Any other call runs as with `op`. All ranks still get the same bits, and
 * docs/reference/compression.md bounds the error. Calls with it are refused under TUTTI_REPRODUCIBLE. */
TUTTI_API tutti_result_t tutti_op_create_compressed(tutti_op_t op, tutti_wire_t wire_format, tutti_op_t* out);
/* Calls that are already queued keep the operator. */
TUTTI_API tutti_result_t tutti_op_destroy(tutti_op_t op);

/* ---- Streams ----
 * Calls on a stream run in order. Their buffers belong to Tutti until they have run. */

/* A stream for host buffers. It has no thread of its own, so a program may have thousands. While a callback or a user
 * operator blocks, Tutti runs one more thread, so that other streams and requests go on. */
TUTTI_API tutti_result_t tutti_stream_create(tutti_stream_t* out);
/* A stream for GPU buffers. backend is "cuda" or "hip", and native a cudaStream_t or hipStream_t of the current device,
 * which must outlive the wrapper. Each call is one kernel launch. These are argument errors: host memory, memory of
 * another GPU, a buffer that is not aligned to its elements, long double, and GPU memory without such a stream.
 *
 * A graph that has captured calls may outlive the wrapper, and tutti_group_status then reports its replays' failures.
 * Since a replay may run on any stream, every wrapper that has used a group with graphs reports the group's failed
 * calls. Ranks compare a replay and the refusals before it when it runs, and the host calls before it only at the next
 * direct call. */
TUTTI_API tutti_result_t tutti_stream_wrap(const char* backend, void* native, tutti_stream_t* out);
/* Sends a wrapper's later calls to another native stream of the same GPU. Testing and waiting then follow that
 * stream alone, but report the failures of all. */
TUTTI_API tutti_result_t tutti_stream_set_native(tutti_stream_t stream, void* native);
/* For a wrapper that outlives its native stream. It takes no calls meanwhile. */
#define TUTTI_NO_NATIVE_STREAM ((void*)-1)
/* A wrapper's native stream and `count` others of its GPU each wait for the work that all of them have now, and for the
 * wrapper's previous join, on whichever streams that was. So a call between two joins belongs to all those streams. The
 * host does not wait. Capture all of them into one graph, or none. */
TUTTI_API tutti_result_t tutti_stream_join(tutti_stream_t stream, void* const* natives, size_t count);
/* Both return the first failure among the calls that have ended since the last report. Both keep the program's MPI
 * moving, and so does testing the NULL stream, which is for a loop that waits for Tutti in another way. */
TUTTI_API tutti_result_t tutti_stream_test(tutti_stream_t stream, int* done);
TUTTI_API tutti_result_t tutti_stream_wait(tutti_stream_t stream);
/* For a host stream: once the calls queued so far have ended, calls `ended` on a thread of Tutti's with the first of
 * their failures that was not reported yet. tutti_last_error has its sentence there. `ended` holds up this stream
 * alone, and must neither wait for it nor destroy it. */
typedef void (*tutti_stream_callback_t)(void* user, tutti_result_t result);
TUTTI_API tutti_result_t tutti_stream_notify(tutti_stream_t stream, tutti_stream_callback_t ended, void* user);
/* Completes the queued calls first. */
TUTTI_API tutti_result_t tutti_stream_destroy(tutti_stream_t stream);

/* ---- Memory ----
 * Any host memory works in a call. These functions only save copies and registrations. */

/* Host memory that ranks on the same host read in place, and that network adapters keep registered. */
TUTTI_API tutti_result_t tutti_mem_alloc(void** out, size_t bytes);
TUTTI_API tutti_result_t tutti_mem_free(void* memory);
/* Promises that host memory stays mapped until it is deregistered, so that network adapters keep it registered. */
TUTTI_API tutti_result_t tutti_mem_register(void* memory, size_t bytes);
TUTTI_API tutti_result_t tutti_mem_deregister(void* memory);

/* ---- GPUs ----
 * backend is "cuda" or "hip". These need no context. Without a usable GPU they give TUTTI_ERROR_DEVICE, and without
 * the backend's module TUTTI_ERROR_NOT_FOUND.
 *
 * GPU memory is shared if it comes from tutti_device_alloc, is registered, or is used by a captured call. Sharing
 * covers the whole allocation, or of virtual memory one physical allocation, and a call's buffer must lie within that.
 * A plugin that takes GPU memory uses any shared buffer in place, unless the data is scaled, or reduced as it arrives.
 * The peers of a long fused call (see docs/reference/gpu.md) do so too, but never with memory from cudaMalloc. They map
 * a buffer in the background on its first use, so the first calls may still copy it. A capture waits for them. */

#define TUTTI_NO_DEVICE (-1)

/* Memory of the current device that peers and network adapters use in place. tutti_mem_free frees it without waiting:
 * it is given back once the kernels launched before have ended, and the peers have unmapped it. */
TUTTI_API tutti_result_t tutti_device_alloc(const char* backend, void** out, size_t bytes);
/* The same for memory that the program allocated. tutti_mem_deregister, which does not wait, must come before it is
 * freed or gets other physical memory. */
TUTTI_API tutti_result_t tutti_device_register(const char* backend, void* memory, size_t bytes);
/* The calling thread's current device, for programs that link no GPU runtime. */
TUTTI_API tutti_result_t tutti_device_get(const char* backend, int* device);
TUTTI_API tutti_result_t tutti_device_set(const char* backend, int device);
/* The device that holds the memory. The current one for pinned or managed memory, else TUTTI_NO_DEVICE. */
TUTTI_API tutti_result_t tutti_device_of(const char* backend, const void* memory, int* device);

#ifdef __cplusplus
}
#endif

#endif
