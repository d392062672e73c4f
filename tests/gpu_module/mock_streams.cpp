// Nothing runs here: the mock keeps which piece of work must wait for which.
#include <algorithm>

#include "mock_cuda.h"

// In CUDA 13's signatures. The module gives no edge data.
#if CUDART_VERSION >= 13000
#define EDGES_AND(count) const cudaGraphEdgeData*, count
#define EDGES_OUT_AND(count) const cudaGraphEdgeData**, count
#else
#define EDGES_AND(count) count
#define EDGES_OUT_AND(count) count
#endif

using tutti::test::answer;
using tutti::test::cuda;

namespace {

using Node = CUgraphNode_st;

cudaGraphNode_t append(cudaStream_t stream, Node node) {
  node.after.insert(stream->frontier.begin(), stream->frontier.end());
  std::list<Node>& nodes = stream->capture != nullptr ? stream->capture->nodes : cuda.submitted;
  stream->frontier = {&nodes.emplace_back(std::move(node))};
  stream->has_special_edge = false;
  return stream->frontier.front();
}

bool holds(cudaGraph_t graph, cudaGraphNode_t node) {
  return std::any_of(graph->nodes.begin(), graph->nodes.end(), [&](const Node& own) { return &own == node; });
}

bool waits_for(const Node* later, const Node* earlier) {
  return later == earlier || std::any_of(later->after.begin(), later->after.end(),
                                         [&](const Node* node) { return waits_for(node, earlier); });
}

cudaError_t ruin_capture() { return answer(&cuda.is_capture_ruined, true, cudaErrorStreamCaptureUnsupported); }
cudaError_t wait_on(cudaStream_t stream) { return stream->capture != nullptr ? ruin_capture() : cuda.unsafe_call(); }

}  // namespace

CUgraph_st::~CUgraph_st() {
  for (const CUuserObject_st& object : objects) object.destroy(object.user);
}

const void* tutti::kernels::gpu::entry_point() { return &cuda; }

namespace tutti::test {

void MockCuda::begin_capture(cudaStream_t stream, cudaGraph_t graph) {
  if (graph->capture_id == 0) graph->capture_id = ++last_id;
  ++open_captures;
  stream->capture = graph;
  stream->frontier.clear();
}

void MockCuda::end_capture(cudaStream_t stream) {
  --open_captures;
  stream->capture = nullptr;
  stream->frontier.clear();
}

// A wait node takes what its event held when the graph was launched.
void MockCuda::replay(const CUgraph_st& graph, cudaStream_t stream) {
  std::map<const Node*, Node*> copies;
  for (const Node& node : graph.nodes) {
    Node& copy =
        submitted.emplace_back(Node{node.kind, {stream->frontier.begin(), stream->frontier.end()}, node.blocks});
    if (node.kind == Node::Kind::wait) copy.after.insert(node.event->work.begin(), node.event->work.end());
    copies[&node] = &copy;
  }
  stream->frontier.clear();
  for (const auto& [node, copy] : copies) {
    for (const Node* earlier : node->after) copy->after.insert(copies.at(earlier));
    if (node->kind == Node::Kind::record) node->event->work = {copy};
    stream->frontier.push_back(copy);
  }
}

std::vector<unsigned> MockCuda::serial_kernels() const {
  std::vector<unsigned> kernels;
  const Node* last = nullptr;
  for (const Node& node : submitted) {
    if (node.kind != Node::Kind::kernel) continue;
    if (last != nullptr && !waits_for(&node, last)) return {};
    last = &node;
    kernels.push_back(node.blocks);
  }
  return kernels;
}

}  // namespace tutti::test

// ---- Streams and events ----

cudaError_t cudaDeviceGetStreamPriorityRange(int*, int* highest) { return answer(highest, -5); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* out, unsigned, int) {
  static std::list<CUstream_st> streams;
  ++cuda.streams_created;
  return answer(out, &streams.emplace_back());
}
cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long* out) {
  return stream->capture != nullptr ? ruin_capture() : answer(out, stream->id);
}
cudaError_t cudaDeviceSynchronize() {
  ++cuda.device_waits;
  return cuda.open_captures != 0 ? ruin_capture() : cudaSuccess;
}
cudaError_t cudaStreamQuery(cudaStream_t stream) { return wait_on(stream); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return wait_on(stream); }
cudaError_t cudaLaunchKernel(const void*, dim3 grid, dim3, void** arguments, size_t, cudaStream_t stream) {
  append(stream, {.blocks = grid.x});
  cuda.launch_device = cuda.current_device();
  return answer(&cuda.launch_argument, *static_cast<tutti::kernels::gpu::Argument*>(arguments[0]));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* out, unsigned) { return answer(out, &cuda.events.emplace_back()); }
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  cuda.events.remove_if([&](const CUevent_st& own) { return &own == event; });
  return cudaSuccess;
}
// In a capture this would tie the event to it, and so make every wait outside it an error.
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return stream->capture != nullptr ? ruin_capture() : answer(&event->work, stream->frontier);
}
// Only an external wait may cross a capture's border.
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  ++cuda.event_waits;
  if ((stream->capture != nullptr) != (flags == cudaEventWaitExternal)) return ruin_capture();
  Node wait{.kind = Node::Kind::wait, .event = event};
  if (stream->capture == nullptr) wait.after.insert(event->work.begin(), event->work.end());
  append(stream, std::move(wait));
  return cudaSuccess;
}

// ---- Captures and graphs ----

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* out) {
  return answer(out, stream->capture != nullptr ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* out, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t** nodes, EDGES_OUT_AND(size_t* count)) {
  if (stream->capture != nullptr) {
    *id = stream->capture->capture_id;
    *graph = stream->capture;
    if (nodes != nullptr && stream->has_special_edge) return cudaErrorNotSupported;
    if (nodes != nullptr) *nodes = stream->frontier.data();
    if (count != nullptr) *count = stream->frontier.size();
  }
  return cudaStreamIsCapturing(stream, out);
}
// The header does not say that a node may be added twice.
cudaError_t cudaStreamUpdateCaptureDependencies(cudaStream_t stream, cudaGraphNode_t* nodes, EDGES_AND(size_t count),
                                                unsigned flags) {
  if (stream->capture == nullptr) return cudaErrorIllegalState;
  if (flags == cudaStreamSetCaptureDependencies) stream->frontier.clear();
  for (cudaGraphNode_t node : std::vector(nodes, nodes + count)) {
    if (!holds(stream->capture, node) || std::count(stream->frontier.begin(), stream->frontier.end(), node) != 0) {
      return cudaErrorInvalidValue;
    }
    stream->frontier.push_back(node);
  }
  return cudaSuccess;
}
cudaError_t cudaGraphAddEventRecordNode(cudaGraphNode_t* out, cudaGraph_t graph, const cudaGraphNode_t* after,
                                        size_t count, cudaEvent_t event) {
  return answer(out, &graph->nodes.emplace_back(Node{Node::Kind::record, {after, after + count}, 0, event}));
}
cudaError_t cudaGraphAddDependencies(cudaGraph_t graph, const cudaGraphNode_t* from, const cudaGraphNode_t* to,
                                     EDGES_AND(size_t count)) {
  const bool is_valid = count == 1 && holds(graph, *from) && holds(graph, *to) && (*to)->after.insert(*from).second;
  return is_valid ? cudaSuccess : cudaErrorInvalidValue;
}
cudaError_t cudaGraphRemoveDependencies(cudaGraph_t graph, const cudaGraphNode_t* from, const cudaGraphNode_t* to,
                                        EDGES_AND(size_t count)) {
  return count == 1 && holds(graph, *to) && (*to)->after.erase(*from) == 1 ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* out, void* user, cudaHostFn_t destroy, unsigned, unsigned) {
  cuda.new_object = {destroy, user};
  return answer(out, &cuda.new_object);
}
cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned, unsigned) {
  if (!cuda.graph_takes_objects) return cudaErrorMemoryAllocation;
  graph->objects.push_back(*object);
  return cudaSuccess;
}
cudaError_t cudaUserObjectRelease(cudaUserObject_t object, unsigned) {
  object->destroy(object->user);
  return answer(object, CUuserObject_st{});
}
