// A stand-in for the CUDA runtime and driver, for one thread at a time, with the rules that their headers state. It
// shows that the module keeps those rules, not that a driver agrees.
//
// It has three devices. 0 and 1 have peer access and virtual memory, 2 has neither, and only 0 has GPUDirect RDMA.
// Device addresses are numbers only: nothing may follow them.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "gpu/entry.h"

// The runtime's opaque types. A node is one of a graph, or a piece of work that was submitted.
struct CUgraphNode_st {
  enum class Kind { kernel, wait, record };
  Kind kind = Kind::kernel;
  std::set<cudaGraphNode_t> after;
  unsigned blocks = 0;
  cudaEvent_t event = nullptr;
};

struct CUuserObject_st {
  cudaHostFn_t destroy;
  void* user;
};

struct CUgraph_st {
  ~CUgraph_st();
  std::list<CUgraphNode_st> nodes;
  std::vector<CUuserObject_st> objects;
  unsigned long long capture_id = 0;
};

struct CUstream_st {
  static inline unsigned long long count = 0;
  unsigned long long id = ++count;
  cudaGraph_t capture = nullptr;  // In the global mode.
  std::vector<cudaGraphNode_t> frontier;
  bool has_special_edge = false;  // In its frontier.
};

struct CUevent_st {
  std::vector<cudaGraphNode_t> work;
};

namespace tutti::test {

struct MockCuda {
  enum class Kind { plain, pooled, managed, pinned, reservation };
  struct Block {
    size_t bytes;
    Kind kind;
    int device;
    unsigned long long id;
  };
  struct Physical {
    size_t bytes;
    CUmemAllocationProp properties;
    int references = 1;
  };
  struct Mapping {
    size_t bytes;
    CUmemGenericAllocationHandle handle;
    std::set<int> devices;  // Those with access.
  };
  static constexpr size_t granule_bytes = 2 << 20;

  // ---- mock_devices.cpp ----
  int current_device() const { return contexts.empty() ? 0 : contexts.back(); }
  static bool has_link(int device, int peer) { return device + peer == 1; }
  // For calls that a capture forbids outside the relaxed mode.
  cudaError_t unsafe_call();

  std::vector<int> contexts;  // The thread's stack, by device.
  int visible_devices = 3;
  std::set<std::pair<int, int>> peer_access;
  std::string failing_function;  // One that allocates, maps or shares.

  // ---- mock_memory.cpp ----
  static void* memory_function(const std::string& name);
  std::byte* add_block(size_t bytes, Kind kind, int device);
  // As a program's own allocator does: one granule on device 0, at an address in a reservation.
  void map_granule(std::byte* address, CUmemAllocationHandleType handle_type);
  int references() const;

  std::map<std::byte*, Block> blocks;
  std::map<CUmemGenericAllocationHandle, Physical> physicals;
  std::map<std::byte*, Mapping> mappings;
  unsigned long long last_id = 0;
  std::set<void*> open_handles;
  std::pair<unsigned long long, size_t> exported_range;
  int device_waits = 0;
  std::function<void()> while_closing = [] {};  // What happens while closing a handle waits for kernels.

  // ---- mock_streams.cpp ----
  void begin_capture(cudaStream_t stream, cudaGraph_t graph);
  void end_capture(cudaStream_t stream);
  void replay(const CUgraph_st& graph, cudaStream_t stream);
  // The blocks of each kernel that has run, if every one of them had to wait for the one before. Else empty.
  std::vector<unsigned> serial_kernels() const;

  std::list<CUgraphNode_st> submitted;
  std::list<CUevent_st> events;
  CUuserObject_st new_object{};
  int streams_created = 0;
  int event_waits = 0;
  int open_captures = 0;
  bool is_capture_ruined = false;
  bool is_mode_relaxed = false;
  bool graph_takes_objects = true;
  int launch_device = -1;
  kernels::gpu::Argument launch_argument{};
};

extern MockCuda cuda;

template <class T, class Value>
CUresult give(T* out, Value value) {
  *out = value;
  return CUDA_SUCCESS;
}

template <class T, class Value>
cudaError_t answer(T* out, const Value& value, cudaError_t status = cudaSuccess) {
  *out = value;
  return status;
}

template <class Function>
void* erased(Function function) {
  return reinterpret_cast<void*>(+function);
}

}  // namespace tutti::test
