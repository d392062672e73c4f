// An Order is an event that stands for its latest launch. A direct launch waits for it and records it. A graph does so
// once for all its calls, in a node before the first and a node after the last, and has edges between the calls.
#include "device/gpu_order.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <thread>

#include "device/gpu_graphs.h"
#include "device/gpu_scope.h"
#include "gpu/entry.h"

namespace tutti::device {

// An order's calls in one graph.
struct Chain {
  GpuNode last_call = nullptr;
  GpuNode record = nullptr;
  GpuStream stream = nullptr;  // That of the last call.
  std::thread::id thread;      // The per-thread stream has the same handle on every thread.
  // Relaxed: it publishes nothing.
  std::atomic<bool> is_graph_gone = false;
};

struct Order {
  GPU(Event_t) event = nullptr;
  std::optional<uint64_t> last_stream;  // The id of the last direct launch's stream.
  bool has_graphs = false;              // Their replays record the event unseen.
  // By capture. Nothing tells when a capture ends, so an entry lasts as long as its graph.
  std::map<unsigned long long, std::shared_ptr<Chain>> chains;
};

namespace {

using kernels::gpu::Argument;

const char* launch_directly(GpuStream stream, uint32_t blocks, const Argument& argument, Order& order) {
  const std::optional<uint64_t> id = vendor::id_of(stream);
  if (order.has_graphs || !id || id != order.last_stream) {
    if (const char* problem = problem_of(GPU(StreamWaitEvent)(stream, order.event, 0))) return problem;
  }
  if (const char* problem = problem_of(start_kernel(stream, blocks, argument))) return problem;
  order.last_stream = id;
  // Now, since the stream may be gone or captured by the time that another needs the event.
  return problem_of(GPU(EventRecord)(order.event, stream));
}

Chain& chain_in(const Gpu& gpu, GpuStream stream, const Capture& capture, Order& order) {
  if (const auto known = order.chains.find(capture.id); known != order.chains.end()) return *known->second;
  std::erase_if(order.chains,
                [](const auto& entry) { return entry.second->is_graph_gone.load(std::memory_order_relaxed); });
  const auto& chain = order.chains[capture.id] = std::make_shared<Chain>();
  auto* held = new std::shared_ptr<Chain>(chain);
  const auto ended = [](void* user) {
    const std::unique_ptr<std::shared_ptr<Chain>> own(static_cast<std::shared_ptr<Chain>*>(user));
    (*own)->is_graph_gone.store(true, std::memory_order_relaxed);
  };
  // Without the hook, the entry lasts as long as the order.
  if (on_graph_end(gpu, stream, ended, held) != nullptr) delete held;
  return *chain;
}

// An edge that the stream implies is left out, since runtimes replay a straight line of nodes the fastest.
const char* follow_last_call(GpuStream stream, Chain& chain) {
  if (stream == chain.stream && std::this_thread::get_id() == chain.thread) return nullptr;
  const std::span<const GpuNode> frontier = frontier_of(stream);
  if (std::find(frontier.begin(), frontier.end(), chain.last_call) != frontier.end()) return nullptr;
  return problem_of(GPU(StreamUpdateCaptureDependencies)(stream, &chain.last_call, GPU_EDGE_COUNT(1),
                                                         GPU(StreamAddCaptureDependencies)));
}

#if GPU_HAS_EVENT_NODES

const char* wait_in_graph(GpuStream stream, Order& order) {
  order.has_graphs = true;
  return problem_of(GPU(StreamWaitEvent)(stream, order.event, GPU(EventWaitExternal)));
}

// Any call may be the graph's last, so the node moves from each to the next. No stream follows it.
const char* record_in_graph(GPU(Graph_t) graph, GpuNode call, const Order& order, Chain& chain) {
  if (chain.record == nullptr) {
    return problem_of(GPU(GraphAddEventRecordNode)(&chain.record, graph, &call, 1, order.event));
  }
  const GpuStatus status = GPU(GraphAddDependencies)(graph, &call, &chain.record, GPU_EDGE_COUNT(1));
  if (const char* problem = problem_of(status)) return problem;
  return problem_of(GPU(GraphRemoveDependencies)(graph, &chain.last_call, &chain.record, GPU_EDGE_COUNT(1)));
}

#else

const char* wait_in_graph(GpuStream, Order&) { return nullptr; }
const char* record_in_graph(GPU(Graph_t), GpuNode, const Order&, Chain&) { return nullptr; }

#endif

const char* launch_captured(const Gpu& gpu, GpuStream stream, uint32_t blocks, const Argument& argument, Order& order) {
  Capture capture;
  if (const char* problem = find_capture(stream, &capture)) return problem;
  Chain& chain = chain_in(gpu, stream, capture, order);
  const char* problem = chain.last_call == nullptr ? wait_in_graph(stream, order) : follow_last_call(stream, chain);
  if (problem == nullptr) problem = problem_of(start_kernel(stream, blocks, argument));
  if (problem != nullptr) return problem;

  const std::span<const GpuNode> frontier = frontier_of(stream);
  if (frontier.size() != 1) return "the runtime does not tell which node of the graph the launch became";
  GpuNode call = frontier.front();
  problem = record_in_graph(capture.graph, call, order, chain);
  chain.last_call = call;
  chain.stream = stream;
  chain.thread = std::this_thread::get_id();
  return problem;
}

}  // namespace

GpuStatus start_kernel(GpuStream stream, uint32_t blocks, const Argument& argument) {
  void* arguments[] = {const_cast<Argument*>(&argument)};
  return GPU(LaunchKernel)(kernels::gpu::entry_point(), dim3(blocks), dim3(kernels::gpu::block_threads), arguments, 0,
                           stream);
}

const char* create_order(const Gpu& gpu, Order** out) {
  auto order = std::make_unique<Order>();
  const char* problem = beside_captures(
      gpu, [&] { return problem_of(GPU(EventCreateWithFlags)(&order->event, GPU(EventDisableTiming))); });
  if (problem == nullptr) *out = order.release();
  return problem;
}

void destroy_order(const Gpu& gpu, Order* order) {
  const std::unique_ptr<Order> own(order);
  beside_captures(gpu, [&] { return problem_of(GPU(EventDestroy)(own->event)); });
}

const char* launch(const Gpu& gpu, void* stream, uint32_t blocks, const Argument& argument, Order* order) {
  auto* native = static_cast<GpuStream>(stream);
  return on_device(gpu, [&] {
    if (order == nullptr) return problem_of(start_kernel(native, blocks, argument));
    bool is_captured = false;
    if (const char* problem = is_capturing(gpu, stream, &is_captured)) return problem;
    return is_captured ? launch_captured(gpu, native, blocks, argument, *order)
                       : launch_directly(native, blocks, argument, *order);
  });
}

}  // namespace tutti::device
