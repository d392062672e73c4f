/* A small but complete network plugin, for ranks on one host. A message is one packet on a Unix socket, so every
 * payload arrives eagerly, every call finishes at once, and there are no requests and no registrations. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <tutti/net.h>
#include <unistd.h>

enum { MAX_PAYLOAD_BYTES = 64 << 10 };

struct tutti_net_connection {
  int fd;              /* On the accepting side, the listener until the peer has called. */
  size_t packet_bytes; /* Of the message that is not yet consumed; 0 where there is none. */
  char packet[TUTTI_NET_HEADER_BYTES + MAX_PAYLOAD_BYTES];
};

static _Thread_local char error_text[200];

static const char* last_error(void) { return error_text; }

static tutti_net_status_t fail(const char* call) {
  if (errno == EAGAIN || errno == EINTR) return TUTTI_NET_AGAIN;
  snprintf(error_text, sizeof error_text, "%s failed: %s", call, strerror(errno));
  return TUTTI_NET_ERROR;
}

/* This plugin has no state outside its connections, so its endpoint is NULL. */
static tutti_net_status_t open_endpoint(const tutti_net_host_t* host, tutti_net_endpoint_t** out) {
  host->log(host->user, TUTTI_NET_LOG_INFO, "Only ranks on this host can be reached.");
  *out = NULL;
  return TUTTI_NET_OK;
}

static void close_endpoint(tutti_net_endpoint_t* endpoint) { (void)endpoint; }

static int device_count(tutti_net_endpoint_t* endpoint) {
  (void)endpoint;
  return 1;
}

static tutti_net_status_t properties(tutti_net_endpoint_t* endpoint, int device, tutti_net_properties_t* out) {
  (void)endpoint, (void)device;
  *out = (tutti_net_properties_t){
      .name = "unix", .max_requests = 1, .max_message_bytes = MAX_PAYLOAD_BYTES, .slice_bytes = MAX_PAYLOAD_BYTES};
  return TUTTI_NET_OK;
}

/* Packets that were sent already lie with the peer, so there is nothing to drain. */
static tutti_net_status_t disconnect(tutti_net_connection_t* connection, int drain) {
  (void)drain;
  if (connection->fd >= 0) close(connection->fd);
  free(connection);
  return TUTTI_NET_OK;
}

/* The handle is the socket's address, which the kernel chooses when bind is given no name. */
static tutti_net_status_t listen_for_peer(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route,
                                          tutti_net_connection_t** out, void* handle, size_t* handle_bytes) {
  (void)endpoint;
  tutti_net_connection_t* connection = calloc(1, sizeof *connection);
  if (connection == NULL) return fail("calloc");
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  socklen_t address_bytes = sizeof address;
  const int fd = connection->fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0 || bind(fd, (struct sockaddr*)&address, sizeof address.sun_family) != 0 ||
      getsockname(fd, (struct sockaddr*)&address, &address_bytes) != 0 || (!route->connects && listen(fd, 4) != 0)) {
    const tutti_net_status_t status = fail("making a socket");
    disconnect(connection, 0);
    return status;
  }
  memcpy(handle, &address, address_bytes);
  *handle_bytes = address_bytes;
  *out = connection;
  return TUTTI_NET_OK;
}

static tutti_net_status_t connect_to_peer(tutti_net_connection_t* connection, const void* handle, size_t bytes) {
  return connect(connection->fd, handle, (socklen_t)bytes) == 0 ? TUTTI_NET_OK
                                                                : fail("connect (is the peer on this host?)");
}

/* Anybody on the host can call. Only the peer does so from the address in its handle. */
static tutti_net_status_t accept_peer(tutti_net_connection_t* connection, const void* handle, size_t bytes) {
  struct sockaddr_un caller;
  socklen_t caller_bytes = sizeof caller;
  const int fd = accept4(connection->fd, (struct sockaddr*)&caller, &caller_bytes, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (fd < 0) return fail("accept");
  if (caller_bytes != bytes || memcmp(&caller, handle, bytes) != 0) {
    close(fd);
    return TUTTI_NET_AGAIN;
  }
  close(connection->fd);
  connection->fd = fd;
  return TUTTI_NET_OK;
}

static tutti_net_status_t probe(tutti_net_connection_t* connection, tutti_net_message_t* out) {
  if (connection->packet_bytes == 0) {
    const ssize_t bytes = recv(connection->fd, connection->packet, sizeof connection->packet, 0);
    /* A reset is reported once, ahead of the packets that the peer left behind. */
    if (bytes < 0) return errno == ECONNRESET ? TUTTI_NET_AGAIN : fail("recv");
    if (bytes < TUTTI_NET_HEADER_BYTES) {
      snprintf(error_text, sizeof error_text, "the peer has closed the connection");
      return TUTTI_NET_CLOSED;
    }
    connection->packet_bytes = (size_t)bytes;
  }
  *out = (tutti_net_message_t){connection->packet, connection->packet_bytes - TUTTI_NET_HEADER_BYTES,
                               connection->packet + TUTTI_NET_HEADER_BYTES};
  return TUTTI_NET_OK;
}

static tutti_net_status_t isend(tutti_net_connection_t* connection, const void* header, const void* data, size_t bytes,
                                tutti_net_memory_t* memory, tutti_net_request_t** request) {
  (void)memory;
  struct iovec parts[] = {{(void*)header, TUTTI_NET_HEADER_BYTES}, {(void*)data, bytes}};
  const struct msghdr packet = {.msg_iov = parts, .msg_iovlen = 2};
  *request = NULL;
  if (sendmsg(connection->fd, &packet, MSG_NOSIGNAL) >= 0) return TUTTI_NET_OK;
  if (errno != EPIPE && errno != ECONNRESET) return fail("sendmsg");
  /* The peer has gone, but CLOSED must wait until its messages are consumed. */
  tutti_net_message_t unread;
  const tutti_net_status_t status = probe(connection, &unread);
  return status == TUTTI_NET_OK ? TUTTI_NET_AGAIN : status;
}

static tutti_net_status_t release(tutti_net_connection_t* connection) {
  connection->packet_bytes = 0;
  return TUTTI_NET_OK;
}

static tutti_net_status_t irecv(tutti_net_connection_t* connection, void* data, tutti_net_memory_t* memory,
                                tutti_net_request_t** request) {
  (void)memory;
  const size_t bytes = connection->packet_bytes - TUTTI_NET_HEADER_BYTES;
  if (bytes > 0) memcpy(data, connection->packet + TUTTI_NET_HEADER_BYTES, bytes);
  *request = NULL;
  return release(connection);
}

/* Required, though this plugin hands out no request to test. */
static tutti_net_status_t test(tutti_net_connection_t* connection, tutti_net_request_t* request) {
  (void)connection, (void)request;
  return TUTTI_NET_OK;
}

const tutti_net_v1_t tutti_net_v1 = {
    .abi_version = TUTTI_NET_ABI_VERSION,
    .struct_size = sizeof(tutti_net_v1_t),
    .name = "unix",
    .last_error = last_error,
    .open = open_endpoint,
    .close = close_endpoint,
    .device_count = device_count,
    .properties = properties,
    .listen = listen_for_peer,
    .connect = connect_to_peer,
    .accept = accept_peer,
    .disconnect = disconnect,
    .isend = isend,
    .probe = probe,
    .irecv = irecv,
    .release = release,
    .test = test,
};
