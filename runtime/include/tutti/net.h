/* The network plugin ABI. A plugin is libtutti-net-<suffix>.so and exports one table, `tutti_net_v1`.
 *
 * A connection joins two ranks, carries messages both ways, and delivers them in order. A message is a fixed-size
 * header, which the plugin does not interpret, and a payload. The receiver sees the header first and then says where
 * the payload goes, so one connection serves every group and large payloads still land in place.
 *
 * No function blocks: TUTTI_NET_AGAIN asks the runtime to call again. Calls on one connection never overlap; calls
 * on different connections may. listen, connect, accept and disconnect never overlap with each other. Any thread may
 * call. A plugin never exits, aborts, installs a signal handler or raises SIGPIPE. */
#ifndef TUTTI_NET_H
#define TUTTI_NET_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TUTTI_NET_ABI_VERSION 1
#define TUTTI_NET_HEADER_BYTES 40
#define TUTTI_NET_MAX_HANDLE_BYTES 16384

typedef enum {
  TUTTI_NET_OK = 0,
  TUTTI_NET_AGAIN = 1,
  TUTTI_NET_CLOSED = 2, /* The peer has gone, all that it delivered was consumed, and every finished request tested. */
  TUTTI_NET_ERROR = 3   /* After this or CLOSED from a connection, only disconnect and traffic may follow. */
} tutti_net_status_t;

typedef enum { TUTTI_NET_LOG_WARN = 2, TUTTI_NET_LOG_INFO = 3, TUTTI_NET_LOG_DEBUG = 4 } tutti_net_log_level_t;

enum { TUTTI_NET_MEMORY_HOST = 1, TUTTI_NET_MEMORY_DEVICE = 2, TUTTI_NET_MEMORY_DMABUF = 4 };

typedef struct tutti_net_endpoint tutti_net_endpoint_t; /* One rank's instance of the plugin. */
typedef struct tutti_net_connection tutti_net_connection_t;
typedef struct tutti_net_memory tutti_net_memory_t;
typedef struct tutti_net_request tutti_net_request_t;
typedef struct tutti_net_reducer tutti_net_reducer_t;

/* What the runtime offers. It outlives the endpoint. */
typedef struct {
  void* user;
  void (*log)(void* user, tutti_net_log_level_t level, const char* message);
  /* The value of a TUTTI_* setting, or NULL where it is unset. Plugins use it instead of getenv, because settings also
   * come from the program and from rank 0. Sizes, durations and switches arrive as plain decimal numbers. */
  const char* (*setting)(void* user, const char* name);
} tutti_net_host_t;

/* The strings live as long as the endpoint. */
typedef struct {
  const char* name;
  const char* pci_path;         /* The device's folder in /sys/devices, or NULL. */
  uint64_t megabits_per_second; /* Nominal; 0 where unknown. */
  uint32_t latency_ns;          /* Nominal, one way; 0 where unknown. */
  uint32_t memory_kinds;        /* The TUTTI_NET_MEMORY_* kinds that can be registered. */
  uint32_t max_requests;        /* Unfinished sends that a connection takes, and as many receives. At least 1. */
  size_t max_message_bytes;     /* At least 64 KiB. */
  size_t slice_bytes;           /* The payload size into which long transfers are best cut. */
} tutti_net_properties_t;

/* How to reach a peer. Valid only during listen. */
typedef struct {
  const int* devices; /* The devices to use, nearest first. A plugin that cannot stripe uses the first. */
  int device_count;
  int connects;          /* 1 on the side that will call connect, 0 on the side that will call accept. */
  const char* peer_name; /* For messages, such as "rank 3 (node1)". */
  const char* local_ip;  /* A numeric address of this host that the peer is known to reach. */
} tutti_net_route_t;

typedef struct {
  const void* header; /* TUTTI_NET_HEADER_BYTES, at any alignment. */
  size_t bytes;       /* Of the payload. */
  const void* data;   /* The whole payload where it arrived eagerly, at any alignment; else NULL. */
} tutti_net_message_t;

/* What one connection has carried over one interface or adapter. Bytes may include headers. */
typedef struct {
  const char* name; /* It lives as long as the endpoint. */
  uint64_t sent_bytes;
  uint64_t received_bytes;
  uint64_t resent_bytes; /* Those that the network lost, where that is known. */
} tutti_net_traffic_t;

/* Reduction inside the network, among one member on each host. Types and operators are those of tutti.h. Calls on one
 * reducer never overlap; they may overlap with any other call. After ERROR only `leave` is called. */
typedef struct {
  /* Each member prepares a handle of up to TUTTI_NET_MAX_HANDLE_BYTES, the runtime gathers them in rank order, and each
   * member repeats join until OK. ERROR from either, on any member, makes the group use its ordinary algorithms. */
  tutti_net_status_t (*prepare)(tutti_net_endpoint_t* endpoint, int device, tutti_net_reducer_t** out, void* handle,
                                size_t* handle_bytes);
  tutti_net_status_t (*join)(tutti_net_reducer_t* reducer, const void* const* handles, int rank, int size);
  /* After join. The runtime never asks for TUTTI_AVG, nor for the minimum or maximum of floats. */
  int (*supports)(tutti_net_reducer_t* reducer, int32_t type, int32_t op);
  /* All members start the same calls in the same order, of 1 element to max_message_bytes. `out` may be `in`. Memory,
   * AGAIN and a NULL request are as in isend. The same inputs must give the same bits, on every member. */
  tutti_net_status_t (*all_reduce)(tutti_net_reducer_t* reducer, const void* in, tutti_net_memory_t* in_memory,
                                   void* out, tutti_net_memory_t* out_memory, size_t count, int32_t type, int32_t op,
                                   tutti_net_request_t** request);
  /* OK: finished, the result is visible to the GPU if it is in device memory, and the request is freed. */
  tutti_net_status_t (*test)(tutti_net_reducer_t* reducer, tutti_net_request_t* request);
  /* Repeated until it gives something other than AGAIN, which frees the reducer and its requests. From then on nothing
   * reads or writes their buffers. It does not wait for the other members. */
  tutti_net_status_t (*leave)(tutti_net_reducer_t* reducer);
} tutti_net_reduction_t;

typedef struct {
  uint32_t abi_version; /* TUTTI_NET_ABI_VERSION */
  uint32_t struct_size; /* sizeof(tutti_net_v1_t), so that optional members can be appended. */
  const char* name;

  /* Why this thread's last call gave ERROR or CLOSED: a sentence with the cause and, if known, the remedy. */
  const char* (*last_error)(void);

  /* Fails where there is no usable device. A process may hold many endpoints. */
  tutti_net_status_t (*open)(const tutti_net_host_t* host, tutti_net_endpoint_t** out);
  /* Every connection is disconnected and all memory deregistered by then. */
  void (*close)(tutti_net_endpoint_t* endpoint);
  int (*device_count)(tutti_net_endpoint_t* endpoint);
  tutti_net_status_t (*properties)(tutti_net_endpoint_t* endpoint, int device, tutti_net_properties_t* out);

  /* Both sides listen, which makes their end of the connection and a handle of up to TUTTI_NET_MAX_HANDLE_BYTES.
   * The runtime swaps the handles over a link on which the peer has proved the job's secret. Then one side repeats
   * connect and the other accept until OK. Either may be done first, and send at once. */
  tutti_net_status_t (*listen)(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route,
                               tutti_net_connection_t** out, void* handle, size_t* handle_bytes);
  tutti_net_status_t (*connect)(tutti_net_connection_t* connection, const void* peer_handle, size_t handle_bytes);
  tutti_net_status_t (*accept)(tutti_net_connection_t* connection, const void* peer_handle, size_t handle_bytes);
  /* Repeated until it gives something other than AGAIN, which frees the connection and its requests. From then on
   * nothing reads or writes their buffers. With `drain`, finished sends reach the peer first and whatever arrives is
   * dropped; two sides that both drain do not wait for each other. The runtime may clear `drain` on a later call. */
  tutti_net_status_t (*disconnect)(tutti_net_connection_t* connection, int drain);

  /* A registration serves every connection of the endpoint. dmabuf_fd and dmabuf_offset count for DMABUF only.
   * Both may be NULL in a plugin that needs no registration and takes host memory only. */
  tutti_net_status_t (*register_memory)(tutti_net_endpoint_t* endpoint, void* data, size_t bytes, uint32_t kind,
                                        int dmabuf_fd, uint64_t dmabuf_offset, tutti_net_memory_t** out);
  void (*deregister_memory)(tutti_net_endpoint_t* endpoint, tutti_net_memory_t* memory);

  /* In isend, irecv and flush, OK with a NULL request means finished, and AGAIN means that nothing was started.
   * A NULL `memory` is host memory that may be unmapped once the request has finished.
   * isend copies the header. A send may stay unfinished until the peer receives it. Once finished, it arrives without
   * further calls on this side. */
  tutti_net_status_t (*isend)(tutti_net_connection_t* connection, const void* header, const void* data, size_t bytes,
                              tutti_net_memory_t* memory, tutti_net_request_t** request);
  /* Shows the oldest message that is not yet consumed; AGAIN where there is none. The pointers hold until the next
   * call on the connection. probe and test also advance all of the connection's requests, in both directions. */
  tutti_net_status_t (*probe)(tutti_net_connection_t* connection, tutti_net_message_t* out);
  /* Consumes the message that probe showed, by writing its payload to `data`. */
  tutti_net_status_t (*irecv)(tutti_net_connection_t* connection, void* data, tutti_net_memory_t* memory,
                              tutti_net_request_t** request);
  /* Consumes the message that probe showed, where its payload is empty or was shown as `data`. */
  tutti_net_status_t (*release)(tutti_net_connection_t* connection);
  /* OK: finished, and the request is freed. */
  tutti_net_status_t (*test)(tutti_net_connection_t* connection, tutti_net_request_t* request);

  /* Optional. Makes a finished receive into device memory visible to the GPU. */
  tutti_net_status_t (*flush)(tutti_net_connection_t* connection, void* data, size_t bytes, tutti_net_memory_t* memory,
                              tutti_net_request_t** request);
  /* Optional. Gives a descriptor and poll(2) events that fire once probe or test can get further.
   * AGAIN: they can already. */
  tutti_net_status_t (*arm)(tutti_net_connection_t* connection, int* fd, short* events);
  /* Optional. Where it depends on the endpoint, prepare fails. */
  const tutti_net_reduction_t* reduction;

  /* A table may end here. The following two are optional, and let a plugin keep GPU memory off its other devices.
   * This takes the place of listen for a connection that may carry GPU memory. No other connection does. */
  tutti_net_status_t (*listen_for_gpu)(tutti_net_endpoint_t* endpoint, const tutti_net_route_t* route,
                                       tutti_net_connection_t** out, void* handle, size_t* handle_bytes);
  /* This takes the place of register_memory for GPU memory. `devices` are those in the routes of such connections. */
  tutti_net_status_t (*register_for_gpu)(tutti_net_endpoint_t* endpoint, const int* devices, int device_count,
                                         void* data, size_t bytes, uint32_t kind, int dmabuf_fd, uint64_t dmabuf_offset,
                                         tutti_net_memory_t** out);

  /* A table may end here too. The following two are optional, and let a plugin use more than one way to another host.
   * Once, before any listen: this host's numeric addresses that may carry data, best first. */
  tutti_net_status_t (*offer_addresses)(tutti_net_endpoint_t* endpoint, const char* const* ips, int count);
  /* Looks at the ways that a connection uses or lacks. ERROR has the runtime replace it, as when one has failed or has
   * come back. After AGAIN the next review comes in about 250 ms, and after OK only once more is sent or asked for.
   * It overlaps with no listen, connect, accept, disconnect or other review. */
  tutti_net_status_t (*review)(tutti_net_connection_t* connection);

  /* A table may end here too. Without `review`, the runtime tries the other devices in turn where a connection fails.
   * Optional: how many further devices serve only for that. Their numbers follow those of device_count. */
  int (*spare_count)(tutti_net_endpoint_t* endpoint);

  /* A table may end here too. Optional: fills in up to `capacity` entries and gives their number. It is called about
   * once a second from when the connection is ready until its first disconnect, also after ERROR or CLOSED. Without
   * it, the runtime counts all payloads for the route's first device. */
  int (*traffic)(tutti_net_connection_t* connection, tutti_net_traffic_t* out, int capacity);
} tutti_net_v1_t;

extern __attribute__((visibility("default"))) const tutti_net_v1_t tutti_net_v1;

#ifdef __cplusplus
}
#endif

#endif
