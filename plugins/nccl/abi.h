// The binary layout of NCCL's network plugin tables, versions 8 to 12. Each table is declared up to the last member
// that the adapter calls. `P` is an opaque pointer of the plugin's.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tutti::nccl::abi {

constexpr int oldest_version = 8;
constexpr int newest_version = 12;
constexpr size_t handle_bytes = 128;
constexpr size_t most_requests = 32;
constexpr int host_pointer = 1, cuda_pointer = 2, dmabuf_pointer = 4;

enum Result : int { success, cuda, system, internal, argument, usage, remote, in_progress, timeout };
enum LogLevel : int { log_none, log_version, log_warn, log_info, log_abort, log_trace };

using P = void*;
using Logger = void (*)(int level, unsigned long flags, const char* file, int line, const char* format, ...);
using Profiler = Result (*)(P* event, int type, P parent, int64_t plugin_id, P data);

struct Config {
  int traffic_class = -1;
};

struct PropertiesV8 {
  char* name;
  char* pci_path;
  uint64_t guid;
  int pointer_kinds, registration_is_global, megabits_per_second, port;
  float latency_us;
  int max_comms, max_receives, device_type, device_version;
};

// Versions 9 to 11 merge up to 4 devices, and version 12 up to 8.
template <int MergedDevices>
struct PropertiesV9 {
  char* name;
  char* pci_path;
  uint64_t guid;
  int pointer_kinds, registration_is_global, force_flush, megabits_per_second, port;
  float latency_us;
  int max_comms, max_receives, device_type, device_version;
  int merged_count, merged[MergedDevices];
  size_t max_p2p_bytes, max_collective_bytes;
  int max_multi_request_size;  // From version 11.
  int16_t rail, plane;         // From version 12.
};

// Three members in a row, in both kinds of table and in every version.
struct MemoryCalls {
  Result (*reg_mr)(P comm, void* data, size_t bytes, int kind, P* registration);
  Result (*reg_mr_dmabuf)(P comm, void* data, size_t bytes, int kind, uint64_t offset, int fd, P* registration);
  Result (*dereg_mr)(P comm, P registration);
};

// The versions differ in the signatures of five members, but not in their order.
template <typename Init, typename Listen, typename Connect, typename Isend, typename Irecv>
struct Table {
  const char* name;
  Init* init;
  Result (*devices)(int* count);
  Result (*get_properties)(int device, void* properties);
  Listen* listen;
  Connect* connect;
  Result (*accept)(P listener, P* comm, P* device_handle);
  MemoryCalls memory;
  Isend* isend;
  Irecv* irecv;
  Result (*iflush)(P comm, int count, void** data, int* bytes, P* registrations, P* request);
  Result (*test)(P request, int* done, int* sizes);
  Result (*close_send)(P comm);
  Result (*close_recv)(P comm);
  Result (*close_listen)(P listener);
};

using ListenV8 = Result(int device, void* handle, P* listener);
using ConnectV8 = Result(int device, void* handle, P* comm, P* device_handle);
using ListenV11 = Result(P context, int device, void* handle, P* listener);
template <typename Size>
using IsendV8 = Result(P comm, void* data, Size bytes, int tag, P registration, P* request);
template <typename Size>
using IrecvV8 = Result(P comm, int count, void** data, Size* bytes, int* tags, P* registrations, P* request);
using IsendV10 = Result(P comm, void* data, size_t bytes, int tag, P registration, P profile, P* request);
using IrecvV10 = Result(P comm, int count, void** data, size_t* bytes, int* tags, P* registrations, P* profiles,
                        P* request);

using V8 = Table<Result(Logger), ListenV8, ConnectV8, IsendV8<int>, IrecvV8<int>>;
using V9 = Table<Result(Logger), ListenV8, ConnectV8, IsendV8<size_t>, IrecvV8<size_t>>;
using V10 = Table<Result(Logger, Profiler), ListenV8,
                  Result(int device, Config*, void* handle, P* comm, P* device_handle), IsendV10, IrecvV10>;

// Also version 12.
struct V11 : Table<Result(P* context, uint64_t comm_id, Config*, Logger, Profiler), ListenV11,
                   Result(P context, int device, void* handle, P* comm, P* device_handle), IsendV10, IrecvV10> {
  P get_device_mr, irecv_consumed, make_virtual_device;
  Result (*finalize)(P context);
};

template <typename Init, typename Listen, typename Count>
struct CollNetTable {
  const char* name;
  Init* init;
  Result (*devices)(int* count);
  Result (*get_properties)(int device, void* properties);
  Listen* listen;
  Result (*connect)(void** handles, int size, int rank, P listener, P* comm);
  Result (*reduce_support)(int type, int op, int* is_supported);
  MemoryCalls memory;
  Result (*iallreduce)(P comm, void* in, void* out, Count count, int type, int op, P in_registration,
                       P out_registration, P* request);
  P iallgather, ireducescatter;
  Result (*iflush)(P comm, void* data, int bytes, P registration, P* request);
  Result (*test)(P request, int* done, int* size);
  Result (*close_coll)(P comm);
  Result (*close_listen)(P listener);
};

using CollNetV8 = CollNetTable<Result(Logger), ListenV8, int>;
using CollNetV9 = CollNetTable<Result(Logger), ListenV8, size_t>;  // Also version 10.

// Also version 12.
struct CollNetV11 : CollNetTable<Result(P* context, uint64_t comm_id, Logger), ListenV11, size_t> {
  P make_virtual_device;
  Result (*finalize)(P context);
};

}  // namespace tutti::nccl::abi
