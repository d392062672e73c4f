/* A Tutti plugin that cannot be used, for the reason that FAULT names. */
#include <stdatomic.h>
#include <string.h>
#include <tutti/net.h>

/* NOLINTBEGIN(misc-redundant-expression): in each build, FAULT is one of the values that it is compared with. */
enum { WRONG_ABI, NO_PROBE, NO_DEVICE, NO_DEVICE_ON_HOST_1, STUCK_CONNECTION };

static const char* last_error(void) { return "the cable is unplugged"; }

static tutti_net_status_t open_endpoint(const tutti_net_host_t* host, tutti_net_endpoint_t** out) {
  const char* host_id = host->setting(host->user, "TUTTI_HOST_ID");
  *out = NULL;
  return FAULT == NO_DEVICE_ON_HOST_1 && host_id != NULL && strcmp(host_id, "1") == 0 ? TUTTI_NET_ERROR : TUTTI_NET_OK;
}

static void close_endpoint(tutti_net_endpoint_t* endpoint) { (void)endpoint; }

static int device_count(tutti_net_endpoint_t* endpoint) {
  (void)endpoint;
  return FAULT == NO_DEVICE ? 0 : 1;
}

static tutti_net_status_t properties(tutti_net_endpoint_t* endpoint, int device, tutti_net_properties_t* out) {
  (void)endpoint, (void)device;
  *out = (tutti_net_properties_t){.name = "faulty", .max_requests = 1, .max_message_bytes = 1 << 16, .slice_bytes = 1};
  return TUTTI_NET_OK;
}

/* With STUCK_CONNECTION, only the connecting side learns of the fault, and nothing closes until a test lets it. */
static atomic_int may_disconnect;
__attribute__((visibility("default"))) void allow_disconnects(int allows) { atomic_store(&may_disconnect, allows); }

static tutti_net_status_t listen_stuck(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route,
                                       tutti_net_connection_t** out, void* handle, size_t* handle_bytes) {
  (void)endpoint, (void)route, (void)handle;
  *out = (tutti_net_connection_t*)&may_disconnect;
  *handle_bytes = 1;
  return TUTTI_NET_OK;
}

static tutti_net_status_t connect_stuck(tutti_net_connection_t* connection, const void* handle, size_t bytes) {
  (void)connection, (void)handle, (void)bytes;
  return TUTTI_NET_ERROR;
}

static tutti_net_status_t accept_stuck(tutti_net_connection_t* connection, const void* handle, size_t bytes) {
  (void)connection, (void)handle, (void)bytes;
  return TUTTI_NET_AGAIN;
}

static tutti_net_status_t disconnect_stuck(tutti_net_connection_t* connection, int drain) {
  (void)connection, (void)drain;
  return atomic_load(&may_disconnect) ? TUTTI_NET_OK : TUTTI_NET_AGAIN;
}

/* Fills the members that come after a successful choice. */
#define NEVER_CALLED(member) (__typeof__(tutti_net_v1.member))never_called
static void never_called(void) { __builtin_trap(); }

const tutti_net_v1_t tutti_net_v1 = {
    .abi_version = FAULT == WRONG_ABI ? 7 : TUTTI_NET_ABI_VERSION,
    .struct_size = offsetof(tutti_net_v1_t, listen_for_gpu), /* The shortest table that must load. */
    .name = "faulty",
    .last_error = last_error,
    .open = open_endpoint,
    .close = close_endpoint,
    .device_count = device_count,
    .properties = properties,
    .listen = FAULT == STUCK_CONNECTION ? listen_stuck : NEVER_CALLED(listen),
    .connect = FAULT == STUCK_CONNECTION ? connect_stuck : NEVER_CALLED(connect),
    .accept = FAULT == STUCK_CONNECTION ? accept_stuck : NEVER_CALLED(accept),
    .disconnect = FAULT == STUCK_CONNECTION ? disconnect_stuck : NEVER_CALLED(disconnect),
    .isend = NEVER_CALLED(isend),
    .probe = FAULT == NO_PROBE ? NULL : NEVER_CALLED(probe),
    .irecv = NEVER_CALLED(irecv),
    .release = NEVER_CALLED(release),
    .test = NEVER_CALLED(test),
};
/* NOLINTEND(misc-redundant-expression) */
