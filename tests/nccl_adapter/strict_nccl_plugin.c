/* An NCCL network plugin of ABI version VERSION, on Unix sockets. It aborts when its caller breaks one of NCCL's
 * rules, and takes the liberties that they allow. It shares no declaration with the adapter.
 *
 * Where FAULT is defined, it names one of the values below. */
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "strict_memory.h"

/* NOLINTBEGIN(misc-redundant-expression): in each build, FAULT is one of the values that it is compared with. */
enum { HEALTHY, NO_DEVICE, FAILED_INIT, NO_TEST, NO_LOCKED_MEMORY };
#ifndef FAULT
#define FAULT HEALTHY
#endif

/* Otherwise the first needs NCCL's kernels. */
#ifdef TWO_ADAPTERS
#define IS_PLAIN(device) ((device) == 0 || (device) == PLAIN_DEVICE)
#else
#define IS_PLAIN(device) ((device) == PLAIN_DEVICE)
#endif

#define WARN(...) atomic_load (&logger)(2, 0, __FILE__, __LINE__, __VA_ARGS__)

enum { MOST_BYTES = VERSION == 8 ? 1 << 30 : 24 << 20, CONTEXT_MARK = 0x5EED };

typedef struct Comm Comm;
/* On the wire, `length` comes before the data. `moved` counts both. */
typedef struct {
  Comm* comm;
  Registration* registration;
  char* data;
  size_t room, moved;
  uint64_t length;
  int is_flush;
} Request;
struct Comm {
  int fd, device, sends, registrations;
  pid_t maker;
  atomic_int is_invalid;
  Comm* next;
  unsigned posted, finished, calls;
  unsigned flush_calls, flushing;
  Request requests[MOST_REQUESTS];
};
typedef struct {
  int fd, device, calls, has_accepted;
  pid_t maker;
} Listener;
typedef struct {
  struct sockaddr_un address;
  socklen_t address_bytes;
  void* seen_at;
} Handle;
_Static_assert(sizeof(Handle) <= 128, "NCCL's handles have 128 bytes");

StrictControl strict_control;
static _Atomic(Logger) logger;
static pthread_mutex_t comms_mutex = PTHREAD_MUTEX_INITIALIZER;
static Comm* comms;

/* As in aws-ofi-nccl on EFA, making and closing comms needs a CUDA context. That build also plays the driver. */
#ifdef NEEDS_CUDA
static _Thread_local void* cuda_context;
EXPORTED int cuCtxGetCurrent(void** out) {
  *out = cuda_context;
  return 0;
}
EXPORTED int cuCtxSetCurrent(void* context) {
  cuda_context = context;
  return 0;
}
#define REQUIRE_CUDA() RULE(cuda_context != NULL)
#else
#define REQUIRE_CUDA() (void)0
#endif

static int init(SINCE_11(void** context, uint64_t id, Config* config, ) Logger log SINCE_10(, Profiler profiler)) {
  const Logger earlier = atomic_exchange(&logger, log);
  RULE(VERSION >= 11 || earlier == NULL);
  SINCE_10((void)profiler;)
  if (FAULT == FAILED_INIT) {
    WARN("the driver is %d versions too old", 3);
    WARN("Initializing failed"); /* aws-ofi-nccl, too, ends with a warning that says nothing. */
    return SYSTEM_ERROR;
  }
#if VERSION >= 11
  (void)id;
  RULE(config->traffic_class == -1);
  *context = malloc(sizeof(int));
  *(int*)*context = CONTEXT_MARK;
#endif
  return OK;
}

#if VERSION >= 11
static int finalize(void* context) {
  RULE(*(int*)context == CONTEXT_MARK);
  free(context);
  return OK;
}
#endif

static int devices(int* count) {
  RULE(atomic_load(&logger) != NULL);
  *count = FAULT == NO_DEVICE ? 0 : 2;
  return OK;
}

static int get_properties(int device, Properties* out) {
  *out = (Properties){.name = device == PLAIN_DEVICE ? "plain"
                              : IS_PLAIN(device)     ? "first"
                                                     : "offload",
                      .pci_path = "/sys/devices/strict",
                      .pointer_kinds = HOST | (int)SETTING(net_kinds),
                      .speed = 12345,
                      .port = 1,
                      .latency = 2.5F,
                      .max_comms = 1024,
                      .max_receives = 1,
                      .device_type = !IS_PLAIN(device),
                      SINCE_9(.max_p2p_bytes = MOST_BYTES, .max_collective_bytes = 1)};
  return OK;
}

static int make_socket(void) { return socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); }

static Comm* make_comm(int fd, int device, int sends, pid_t maker) {
  Comm* comm = calloc(1, sizeof *comm);
  comm->fd = fd;
  comm->device = device;
  comm->sends = sends;
  comm->maker = maker;
  pthread_mutex_lock(&comms_mutex);
  comm->next = comms;
  comms = comm;
  pthread_mutex_unlock(&comms_mutex);
  COUNT(live_comms, 1);
  return comm;
}

static int net_listen(SINCE_11(void* context, ) int device, void* handle_bytes, void** out) {
  SINCE_11(RULE(*(int*)context == CONTEXT_MARK);)
  RULE(IS_PLAIN(device));
  REQUIRE_CUDA();
  Handle handle = {.address.sun_family = AF_UNIX, .address_bytes = sizeof handle.address};
  struct sockaddr* address = (struct sockaddr*)&handle.address;
  const int fd = make_socket();
  if (bind(fd, address, sizeof(sa_family_t)) || listen(fd, 1) || getsockname(fd, address, &handle.address_bytes)) {
    close(fd);
    return SYSTEM_ERROR;
  }
  memcpy(handle_bytes, &handle, sizeof handle);
  Listener* listener = *out = calloc(1, sizeof(Listener));
  listener->fd = fd;
  listener->device = device;
  listener->maker = gettid();
  return OK;
}

/* The first call only leaves a note in the handle, so a caller that retries with a fresh copy never connects. */
static int net_connect(SINCE_11(void* context, ) int device, ONLY_10(Config* config, ) void* handle_bytes, void** out,
                       void** offload) {
  SINCE_11(RULE(*(int*)context == CONTEXT_MARK);)
  ONLY_10(RULE(config->traffic_class == -1);)
  RULE(IS_PLAIN(device) && offload != NULL && *offload == NULL);
  REQUIRE_CUDA();
  Handle handle;
  memcpy(&handle, handle_bytes, sizeof handle);
  *out = NULL;
  if (handle.seen_at == NULL) {
    handle.seen_at = handle_bytes;
    memcpy(handle_bytes, &handle, sizeof handle);
    return OK;
  }
  RULE(handle.seen_at == handle_bytes);
  const int fd = make_socket();
  if (connect(fd, (struct sockaddr*)&handle.address, handle.address_bytes) != 0) {
    close(fd);
    return REMOTE_ERROR;
  }
  *out = make_comm(fd, device, 1, gettid());
  return OK;
}

static int net_accept(void* opaque, void** out, void** offload) {
  Listener* listener = opaque;
  RULE(!listener->has_accepted && offload != NULL && *offload == NULL);
  REQUIRE_CUDA();
  COUNT(accepts, 1);
  while (SETTING(stalls_accept)) usleep(1000);
  const int fd = listener->calls++ == 0 ? -1 : accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
  listener->has_accepted = fd >= 0;
  *out = fd >= 0 ? make_comm(fd, listener->device, 0, listener->maker) : NULL;
  return OK;
}

static int reg_mr(void* comm, void* data, size_t bytes, int kind, void** out) {
  if (FAULT == NO_LOCKED_MEMORY) {
    WARN("cannot pin memory");
    return SYSTEM_ERROR;
  }
  *out = register_address(comm, data, bytes, kind, SETTING(net_kinds));
  ++((Comm*)comm)->registrations;
  return OK;
}

static int reg_mr_dmabuf(void* comm, void* data, size_t bytes, int kind, uint64_t offset, int fd, void** out) {
  *out = register_dmabuf(comm, data, bytes, kind, offset, fd, SETTING(net_kinds));
  if (*out == NULL) return SYSTEM_ERROR;
  ++((Comm*)comm)->registrations;
  return OK;
}

static int dereg_mr(void* opaque, void* registration) {
  Comm* comm = opaque;
  for (int i = 0; i < MOST_REQUESTS; ++i) {
    if (comm->requests[i].registration == registration) comm->requests[i].registration = NULL;
  }
  --comm->registrations;
  free_registration(comm, registration);
  return OK;
}

static int post(Comm* comm, int sends, char* data, size_t bytes, Registration* registration, void** out) {
  RULE(comm->sends == sends && comm->posted - comm->finished + comm->flushing < MOST_REQUESTS && bytes <= MOST_BYTES);
  require_cover(registration, comm, data, bytes);
  *out = NULL;
  if (++comm->calls % 5 == 0) return OK;
  Request* request = *out = &comm->requests[comm->posted++ % MOST_REQUESTS];
  char* place = sends ? source_of(registration, data) : landing_of(registration, data);
  *request = (Request){comm, registration, place, bytes, 0, sends ? bytes : 0};
  return OK;
}

static int isend(void* comm, void* data, Size bytes, int tag, void* registration,
                 SINCE_10(void* profile, ) void** out) {
  RULE(tag == 0 SINCE_10(&&profile == NULL));
  return post(comm, 1, data, (size_t)bytes, registration, out);
}

static int irecv(void* comm, int count, void** data, Size* bytes, int* tags, void** registrations,
                 SINCE_10(void** profiles, ) void** out) {
  RULE(count == 1 && tags[0] == 0 && *out == NULL SINCE_10(&&profiles[0] == NULL));
  return post(comm, 0, data[0], (size_t)bytes[0], registrations[0], out);
}

/* Every other flush is finished at once. The others take three tests. */
static int iflush(void* opaque, int count, void** data, int* bytes, void** registrations, void** out) {
  Comm* comm = opaque;
  RULE(!comm->sends && count == 1 && bytes[0] > 0 && comm->posted - comm->finished + comm->flushing < MOST_REQUESTS);
  require_cover(registrations[0], comm, data[0], (size_t)bytes[0]);
  *out = NULL;
  if (comm->flush_calls++ % 2 == 1) {
    show_to_gpu(registrations[0], data[0], (size_t)bytes[0]);
    return OK;
  }
  Request* request = *out = malloc(sizeof(Request));
  *request = (Request){comm, registrations[0], data[0], (size_t)bytes[0], .is_flush = 1};
  ++comm->flushing;
  return OK;
}

static int test_flush(Request* request, int* done) {
  *done = ++request->moved == 3;
  if (!*done) return OK;
  show_to_gpu(request->registration, request->data, request->room);
  --request->comm->flushing;
  free(request);
  return OK;
}

/* Data moves here and nowhere else. */
static int test(void* opaque, int* done, int* sizes) {
  Request* request = opaque;
  Comm* comm = request->comm;
  RULE(comm != NULL && request->registration != NULL);
  if (atomic_load(&comm->is_invalid)) {
    WARN("the thread's endpoint is no longer active");
    return SYSTEM_ERROR;
  }
  if (request->is_flush) return test_flush(request, done);
  *done = 0;
  if (SETTING(silent_devices) >> comm->device & 1) return OK;
  if (SETTING(failed_devices) >> comm->device & 1) {
    WARN("the port is down");
    return SYSTEM_ERROR;
  }
  if (request != &comm->requests[comm->finished % MOST_REQUESTS]) return OK;
  const size_t prefix = sizeof request->length;
  while (request->moved < prefix || request->moved < prefix + request->length) {
    const int in_prefix = request->moved < prefix;
    RULE(in_prefix || request->length <= request->room);
    char* at = in_prefix ? (char*)&request->length + request->moved : request->data + (request->moved - prefix);
    const size_t left = prefix + (in_prefix ? 0 : request->length) - request->moved;
    const ssize_t moved = comm->sends ? send(comm->fd, at, left, MSG_NOSIGNAL) : recv(comm->fd, at, left, 0);
    if (moved < 0 && (errno == EAGAIN || errno == EINTR)) return OK;
    if (moved <= 0) {
      WARN("the peer closed its socket");
      return REMOTE_ERROR;
    }
    request->moved += (size_t)moved;
  }
  *done = 1;
  if (comm->sends) comm->device == 0 ? COUNT(sends_on_first_device, 1) : COUNT(sends_on_second_device, 1);
  if (!comm->sends && request->length > 1000 && SETTING(flips) > 0 && COUNT(flips, -1) >= 0) request->data[999] ^= 4;
  /* Odd versions give the size that was posted, as HPC-X's UCX layer does. */
  if (sizes != NULL) sizes[0] = (int)(VERSION % 2 == 1 ? request->room : request->length);
  request->comm = NULL;
  if (comm->finished++ == 0 && comm->sends) COUNT(greeted_comms, 1);
  return OK;
}

/* As in aws-ofi-nccl, closing a comm with requests posted ends all comms that the same thread has made. */
static void remove_comm(const Comm* comm) {
  pthread_mutex_lock(&comms_mutex);
  for (Comm** place = &comms; *place != NULL;) {
    if ((*place)->maker == comm->maker && comm->posted != comm->finished) atomic_store(&(*place)->is_invalid, 1);
    if (*place == comm) {
      *place = comm->next;
    } else {
      place = &(*place)->next;
    }
  }
  pthread_mutex_unlock(&comms_mutex);
}

static int close_comm(Comm* comm, int sends) {
  RULE(comm->sends == sends && comm->registrations == 0);
  REQUIRE_CUDA();
  while (SETTING(stalls_net_close)) usleep(1000);
  remove_comm(comm);
  COUNT(live_comms, -1);
  close(comm->fd);
  free(comm);
  return OK;
}
static int close_send(void* comm) { return close_comm(comm, 1); }
static int close_recv(void* comm) { return close_comm(comm, 0); }

static int close_listen(void* listener) {
  REQUIRE_CUDA();
  close(((Listener*)listener)->fd);
  free(listener);
  return OK;
}

static const Net whole_table = {.name = "strict",
                                .init = init,
                                .devices = devices,
                                .get_properties = get_properties,
                                .listen = net_listen,
                                .connect = net_connect,
                                .accept = net_accept,
                                .reg_mr = reg_mr,
                                .reg_mr_dmabuf = reg_mr_dmabuf,
                                .dereg_mr = dereg_mr,
                                .isend = isend,
                                .irecv = irecv,
                                .iflush = iflush,
                                .test = FAULT == NO_TEST ? NULL : test,
                                .close_send = close_send,
                                .close_recv = close_recv,
                                .close_listen = close_listen,
                                SINCE_11(.finalize = finalize)};

/* As in HPC-X's plugin, the first init fills in the table. */
static int first_init(SINCE_11(void** context, uint64_t id, Config* config, ) Logger log SINCE_10(, Profiler profiler));
EXPORTED Net TABLE(VERSION) = {.name = "strict", .init = first_init};

static int first_init(SINCE_11(void** context, uint64_t id, Config* config, )
                          Logger log SINCE_10(, Profiler profiler)) {
  TABLE(VERSION) = whole_table;
  return init(SINCE_11(context, id, config, ) log SINCE_10(, profiler));
}

#if VERSION > 8
/* A caller that does not take the newest table gets this empty one. */
EXPORTED const Net TABLE(8) = {0};
#endif
/* NOLINTEND(misc-redundant-expression) */
