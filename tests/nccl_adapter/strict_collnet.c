/* The CollNet table of a strict plugin, of ABI version VERSION. Its members are threads of one process, and its switch
 * is shared memory. It aborts when its caller breaks one of NCCL's rules, and takes the liberties that they allow. */
#define _GNU_SOURCE
#include <stdatomic.h>

#include "strict_memory.h"
#include "strict_switch.h"

#define WARN(...) atomic_load (&logger)(2, 0, __FILE__, __LINE__, __VA_ARGS__)

enum { CONTEXT_MARK = 0xC011, USUAL_MOST_BYTES = 40000 };

typedef struct Comm Comm;
typedef struct {
  Comm* comm;
  char *in, *out;
  Registration *in_registration, *out_registration;
  size_t bytes;
  int type, op, tests;
} Request;
struct Comm {
  Switch* hub;
  int rank, registrations;
  unsigned posted, given, finished, calls, flush_calls;
  Request requests[MOST_REQUESTS], flush;
};
typedef struct {
  Switch* hub; /* Rank 0's serves all. */
  size_t most_bytes;
  int has_connected;
} Listener;

static _Atomic(Logger) logger;

static size_t most_bytes(void) {
  if (VERSION == 8) return 512 << 20;
  return SETTING(max_collective_bytes) != 0 ? (size_t)SETTING(max_collective_bytes) : USUAL_MOST_BYTES;
}

static int init(SINCE_11(void** context, uint64_t id, ) Logger log) {
  const Logger earlier = atomic_exchange(&logger, log);
  RULE(VERSION >= 11 || earlier == NULL);
  if (SETTING(fails_init)) {
    WARN("no aggregation manager answers.");
    return SYSTEM_ERROR;
  }
#if VERSION >= 11
  (void)id;
  *context = malloc(sizeof(int));
  *(int*)*context = CONTEXT_MARK;
  COUNT(live_collnet_objects, 1);
#endif
  return OK;
}

#if VERSION >= 11
static int finalize(void* context) {
  RULE(*(int*)context == CONTEXT_MARK);
  free(context);
  COUNT(live_collnet_objects, -1);
  return OK;
}
#endif

static int devices(int* count) {
  RULE(atomic_load(&logger) != NULL);
  *count = 2;
  return OK;
}

static int get_properties(int device, Properties* out) {
  RULE(device == PLAIN_DEVICE);
  *out = (Properties){.name = "plain",
                      .pointer_kinds = HOST | (int)SETTING(collnet_kinds),
                      SINCE_9(.max_p2p_bytes = 1, .max_collective_bytes = most_bytes())};
  return OK;
}

static int coll_listen(SINCE_11(void* context, ) int device, void* handle, void** out) {
  SINCE_11(RULE(*(int*)context == CONTEXT_MARK);)
  RULE(device == PLAIN_DEVICE);
  Listener* listener = *out = malloc(sizeof(Listener));
  *listener = (Listener){make_switch(), most_bytes()};
  /* At the very end, so that a handle that was cut short fails. */
  memcpy((char*)handle + 128 - sizeof(void*), &listener->hub->id, sizeof(void*));
  COUNT(live_collnet_objects, 1);
  return OK;
}

static uintptr_t id_in(const char* handle) {
  uintptr_t id;
  memcpy(&id, handle + 128 - sizeof id, sizeof id);
  return id;
}

/* Blocks until all members have called it. */
static int coll_connect(void** handles, int size, int rank, void* opaque, void** out) {
  Listener* listener = opaque;
  RULE(!listener->has_connected && size <= MOST_MEMBERS && id_in(handles[rank]) == listener->hub->id);
  listener->has_connected = 1;
  if (SETTING(fails_connect)) {
    WARN("the switch has no free tree");
    return SYSTEM_ERROR;
  }
  Switch* hub = enter_switch(id_in(handles[0]), size, listener->most_bytes);
  if (hub == NULL) return REMOTE_ERROR;
  RULE(id_in(handles[rank]) == listener->hub->id); /* The handles still exist. */
  Comm* comm = *out = calloc(1, sizeof(Comm));
  comm->hub = hub;
  comm->rank = rank;
  COUNT(live_collnet_objects, 1);
  return OK;
}

static int reduce_support(int type, int op, int* is_supported) {
  RULE(type >= 0 && type <= (VERSION == 8 ? 9 : 11) && op >= 0 && op <= 3);
  *is_supported = can_combine(type, op);
  return OK;
}

static int reg_mr(void* comm, void* data, size_t bytes, int kind, void** out) {
  *out = register_address(comm, data, bytes, kind, SETTING(collnet_kinds));
  ++((Comm*)comm)->registrations;
  return OK;
}

static int reg_mr_dmabuf(void* comm, void* data, size_t bytes, int kind, uint64_t offset, int fd, void** out) {
  *out = register_dmabuf(comm, data, bytes, kind, offset, fd, SETTING(collnet_kinds));
  if (*out == NULL) return SYSTEM_ERROR;
  ++((Comm*)comm)->registrations;
  return OK;
}

static int dereg_mr(void* opaque, void* registration) {
  Comm* comm = opaque;
  for (Request* request = comm->requests; request < comm->requests + MOST_REQUESTS; ++request) {
    if (request->in_registration == registration || request->out_registration == registration) request->comm = NULL;
  }
  if (comm->flush.out_registration == registration) comm->flush.comm = NULL;
  --comm->registrations;
  free_registration(comm, registration);
  return OK;
}

static int iallreduce(void* opaque, void* in, void* out, Size count, int type, int op, void* in_registration,
                      void* out_registration, void** request) {
  Comm* comm = opaque;
  RULE(can_combine(type, op) && count > 0 && comm->posted - comm->finished < MOST_REQUESTS);
  const size_t bytes = (size_t)count * element_bytes(type);
  RULE(bytes <= comm->hub->most_bytes);
  require_cover(in_registration, comm, in, bytes);
  require_cover(out_registration, comm, out, bytes);
  *request = NULL;
  if (++comm->calls % 5 == 0) return OK;
  Request* posted = *request = &comm->requests[comm->posted++ % MOST_REQUESTS];
  *posted = (Request){comm, in, out, in_registration, out_registration, bytes, type, op};
  return OK;
}

/* Every other flush is finished at once. The others take three tests. */
static int iflush(void* opaque, void* data, int bytes, void* registration, void** request) {
  Comm* comm = opaque;
  require_cover(registration, comm, data, (size_t)bytes);
  *request = NULL;
  if (comm->flush.comm != NULL || comm->flush_calls++ % 2 == 1) {
    show_to_gpu(registration, data, (size_t)bytes);
    return OK;
  }
  comm->flush = (Request){.comm = comm, .out = data, .out_registration = registration, .bytes = (size_t)bytes};
  *request = &comm->flush;
  return OK;
}

/* Data moves here and nowhere else. */
static int test(void* opaque, int* done, int* size) {
  Request* request = opaque;
  Comm* comm = request->comm;
  RULE(comm != NULL);
  *done = 0;
  if (request == &comm->flush) {
    if (++request->tests < 3) return OK;
    show_to_gpu(request->out_registration, request->out, request->bytes);
  } else {
    for (; comm->given < comm->posted; ++comm->given) {
      const Request* next = &comm->requests[comm->given % MOST_REQUESTS];
      RULE(next->comm != NULL);
      give_term(comm->hub, comm->given, comm->rank, source_of(next->in_registration, next->in), next->bytes, next->type,
                next->op);
    }
    if (request != &comm->requests[comm->finished % MOST_REQUESTS]) return OK;
    const Outcome outcome = take_result(comm->hub, comm->finished, landing_of(request->out_registration, request->out));
    if (outcome == PENDING) return OK;
    if (outcome == DESERTED) {
      WARN("a member has left the tree");
      return REMOTE_ERROR;
    }
    ++comm->finished;
    COUNT(reductions, 1);
  }
  *done = 1;
  *size = (int)request->bytes;
  request->comm = NULL;
  return OK;
}

static int close_coll(void* opaque) {
  Comm* comm = opaque;
  RULE(comm->registrations == 0);
  while (SETTING(stalls_close)) usleep(1000);
  leave_switch(comm->hub, comm->given);
  free(comm);
  COUNT(live_collnet_objects, -1);
  return OK;
}

static int close_listen(void* listener) {
  close_switch(((Listener*)listener)->hub);
  free(listener);
  COUNT(live_collnet_objects, -1);
  return OK;
}

EXPORTED const CollNet COLLNET_TABLE(VERSION) = {.name = "switch",
                                                 .init = init,
                                                 .devices = devices,
                                                 .get_properties = get_properties,
                                                 .listen = coll_listen,
                                                 .connect = coll_connect,
                                                 .reduce_support = reduce_support,
                                                 .reg_mr = reg_mr,
                                                 .reg_mr_dmabuf = reg_mr_dmabuf,
                                                 .dereg_mr = dereg_mr,
                                                 .iallreduce = iallreduce,
                                                 .iflush = iflush,
                                                 .test = test,
                                                 .close_coll = close_coll,
                                                 .close_listen = close_listen,
                                                 SINCE_11(.finalize = finalize)};

#if VERSION > 8
/* A caller that does not take the newest table gets this empty one. */
EXPORTED const CollNet COLLNET_TABLE(8) = {0};
#endif
