/* The tracker: a small TCP server at which ranks meet without MPI. It carries addresses during init, never payload.
 * It runs on a thread of its own and needs no context. Any thread may call these functions.
 *
 * A worker calls tutti_init or tutti_context_create with TUTTI_BOOTSTRAP_TRACKER, config.rank (TUTTI_NO_RANK: the
 * tracker assigns one) and config.size (0: the tracker says). The rest are settings, from the environment or from
 * config.settings:
 *   TUTTI_TRACKER          host:port, with IPv6 in brackets. Several, with commas between them, are tried together.
 *   TUTTI_SECRET           Any text, the same as the tracker's. Both ends prove that they know it, and none sends it.
 *                          Unset: the user's key file, which is made where it is missing.
 *   TUTTI_TASK_ID          Names the worker in messages, and orders the ranks that the tracker assigns.
 *   TUTTI_TRACKER_RETRIES  How often to try again, 1, 2, 4... seconds later. Unset: until the timeout.
 *   TUTTI_TIMEOUT          How long to wait for the tracker, and then for the other workers. */
#ifndef TUTTI_TUTTI_TRACKER_H
#define TUTTI_TUTTI_TRACKER_H

#include <tutti/tutti.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tutti_tracker* tutti_tracker_t;

/* The order of the workers that ask for a rank. Numbers within names and ids compare by value: 2 comes before 10. */
typedef enum {
  TUTTI_TRACKER_BY_HOST = 0, /* By host name, then by task id. */
  TUTTI_TRACKER_BY_TASK = 1  /* By task id, then by host name. */
} tutti_tracker_order_t;

/* When the tracker's work is done. It then closes its sockets and ends its thread. */
typedef enum {
  TUTTI_TRACKER_UNTIL_FINALIZE = 0, /* Every worker, and every newcomer, has finalized or vanished. */
  TUTTI_TRACKER_UNTIL_INIT = 1,     /* Every worker has ended its init. */
  TUTTI_TRACKER_UNTIL_DESTROYED = 2 /* Never: it serves one init after another. */
} tutti_tracker_until_t;

typedef struct {
  size_t struct_size; /* sizeof(tutti_tracker_config_t), so that later versions can add fields. */
  const char* host;   /* The name or address to listen on. NULL: the interfaces that TUTTI_SOCKET_IFNAME picks. */
  int port;           /* 0: a free one, within TUTTI_PORT_RANGE. */
  int size;           /* The number of workers. 0: they say. */
  tutti_tracker_order_t order;
  tutti_tracker_until_t until;
  /* NULL: TUTTI_SECRET. With neither, a tracker that listens beyond loopback takes the user's key file,
   * ~/.tutti/key, and one on loopback admits every process of this host. */
  const char* secret;
  double timeout_seconds;      /* The job fails unless all workers have joined by then. 0: the workers' timeouts do. */
  const char* const* settings; /* As in tutti_config_t. */
} tutti_tracker_config_t;

#define TUTTI_TRACKER_CONFIG_INIT \
  { sizeof(tutti_tracker_config_t), NULL, 0, 0, TUTTI_TRACKER_BY_HOST, TUTTI_TRACKER_UNTIL_FINALIZE, NULL, 0, NULL }

/* The tracker listens when this returns. A NULL config means TUTTI_TRACKER_CONFIG_INIT. */
TUTTI_API tutti_result_t tutti_tracker_create(const tutti_tracker_config_t* config, tutti_tracker_t* out);
/* The text for TUTTI_TRACKER, best address first, so it may be cut at any comma. It lives as long as the handle. */
TUTTI_API tutti_result_t tutti_tracker_address(tutti_tracker_t tracker, const char** address);
/* Waits until the work is done or the job has failed, and returns the first failure: a worker that failed, vanished
 * or never came. After `seconds` (negative: no limit) it returns TUTTI_SUCCESS with 0 in *done, and the job goes on. */
TUTTI_API tutti_result_t tutti_tracker_wait(tutti_tracker_t tracker, double seconds, int* done);
/* Ends the tracker now. Inits that wait at it, and calls of tutti_tracker_wait, fail with TUTTI_ERROR_ABORTED.
 * Workers that are past init go on. */
TUTTI_API tutti_result_t tutti_tracker_destroy(tutti_tracker_t tracker);
/* Gives up the handle. The tracker goes on, and frees all that it holds when its work is done. */
TUTTI_API tutti_result_t tutti_tracker_detach(tutti_tracker_t tracker);

/* Fails, with TUTTI_ERROR_ABORTED, the inits of this process whose TUTTI_TRACKER is `address` and whose config.rank is
 * `rank` (TUTTI_NO_RANK: any). The workers that wait for them fail too. TUTTI_ERROR_NOT_FOUND: there is no such init
 * at the moment, so a caller that races with one repeats the call until that init has returned. */
TUTTI_API tutti_result_t tutti_tracker_cancel_init(const char* address, int rank);

#ifdef __cplusplus
}
#endif

#endif
