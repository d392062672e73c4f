#include "gpu_replay.h"

#include <algorithm>
#include <deque>
#include <map>
#include <simgrid/s4u.hpp>
#include <string>

#include "child.h"
#include "plan/gpu_traffic.h"

namespace tutti::plan {
namespace {

namespace s4u = simgrid::s4u;

// In seconds and bytes.
constexpr double write_speed = 30e9, copy_speed = 60e9;
constexpr double fence_time = 2.5e-6, short_fence_time = 1.5e-6;
constexpr double flight_time = 15e-6, short_flight_time = 8e-6, proxy_time = 2e-6;
constexpr size_t short_mapped_bytes = 512, short_proxied_bytes = 2048;
constexpr int mapped_slots = 2, proxied_slots = 1;

struct Gpu {
  s4u::Host* node;
  double proxy_free_at = 0;
};

// A switch joins the GPUs of a host, and another all adapters. Neither limits anything.
std::vector<Gpu> build_cluster(const Shape& shape, const GpuMachine& machine, const std::vector<Plan>& plans) {
  s4u::NetZone* zone = s4u::create_full_zone("cluster");
  std::map<std::string, s4u::Link*> links;
  const auto link = [&](const std::string& name, double bytes_per_ns) {
    if (!links.contains(name)) links[name] = zone->create_link(name, bytes_per_ns * 1e9)->seal();
    return s4u::LinkInRoute(links[name]);
  };
  const auto adapter = [&](int rank) {
    return std::to_string(shape.host_of(rank)) + "." + std::to_string(adapter_of(shape, machine.adapters, rank));
  };
  std::vector<Gpu> gpus;
  for (int rank = 0; rank < shape.size(); ++rank)
    gpus.push_back({zone->create_host(std::to_string(rank), 1e9)->seal()});
  for (int from = 0; from < shape.size(); ++from) {
    std::vector<bool> has_route(shape.size());
    for (const Step& step : plans[from].steps) {
      if (step.action != Action::send || has_route[step.peer]) continue;
      const int to = step.peer;
      has_route[to] = true;
      const std::vector<s4u::LinkInRoute> route =
          shape.host_of(from) == shape.host_of(to)
              ? std::vector{link("out " + std::to_string(from), machine.link_bytes_per_ns),
                            link("in " + std::to_string(to), machine.link_bytes_per_ns)}
              : std::vector{link("up " + adapter(from), machine.adapter_bytes_per_ns),
                            link("down " + adapter(to), machine.adapter_bytes_per_ns)};
      zone->add_route(gpus[from].node->get_netpoint(), gpus[to].node->get_netpoint(), nullptr, nullptr, route, false);
    }
  }
  zone->seal();
  return gpus;
}

// Wakes a block that has nothing to do.
struct Bell {
  s4u::SemaphorePtr semaphore = s4u::Semaphore::create(0);
  bool is_awaited = false;

  void wait() {
    is_awaited = true;
    semaphore->acquire();
  }
  void ring() {
    if (std::exchange(is_awaited, false)) semaphore->release();
  }
};

// From one block to the same block of a peer.
struct Queue {
  int from;
  int to;
  bool is_mapped;
  int taken_slots = 0;  // At the receiver.
  int arrived = 0;
  bool is_sending = false;    // The proxy has a slice,
  size_t bytes = 0;           // of this length,
  bool is_under_way = false;  // and the receiver had room for it.
};

// The slices that a round has left for one end of a queue.
struct Work {
  Queue* queue;
  bool sends;
  std::deque<size_t> slices;
};

// The blocks with one number, on all ranks. Actors run one at a time, so they share it without locks.
class Lane {
 public:
  Lane(uint32_t block, const Shape& shape, std::vector<Gpu>& gpus)
      : block_(block), shape_(shape), gpus_(gpus), bells_(shape.size()) {}

  void run(int rank, Collective collective, const Plan& plan, const kernels::gpu::Windows& windows) {
    for (size_t window = block_; windows.has(window); window += windows.blocks) {
      uint32_t index = 0;
      for (const uint32_t end : plan.round_ends) {
        std::vector<Work> round;
        size_t local_bytes = 0;
        for (; index < end; ++index) {
          const Step& step = plan.steps[index];
          const Messages messages = messages_of(collective, windows, window, step);
          const size_t passes = step.action == Action::reduce ? std::max(step.operand_count, 2U) - 1 : 1;
          if (step.peer < 0) {
            local_bytes += passes * messages.count * messages.bytes;
          } else {
            add(round, rank, step, messages);
          }
        }
        run_round(rank, round, local_bytes);
      }
    }
  }

 private:
  void add(std::vector<Work>& round, int rank, const Step& step, const Messages& messages) {
    const bool sends = step.action == Action::send;
    const int from = sends ? rank : step.peer, to = sends ? step.peer : rank;
    Queue* queue =
        &queues_.try_emplace({from, to}, Queue{from, to, shape_.host_of(from) == shape_.host_of(to)}).first->second;
    auto work = std::find_if(round.begin(), round.end(), [&](const Work& other) { return other.queue == queue; });
    if (work == round.end()) work = round.insert(work, {queue, sends, {}});
    const size_t most_bytes = queue->is_mapped ? mapped_slice_bytes : proxied_slice_bytes;
    for (size_t message = 0; message < messages.count; ++message) {
      for (size_t at = 0; at == 0 || at < messages.bytes; at += most_bytes)
        work->slices.push_back(std::min(most_bytes, messages.bytes - at));
    }
  }

  // Goes round the steps, and moves one slice of each that can.
  void run_round(int rank, std::vector<Work>& round, size_t local_bytes) {
    for (;;) {
      bool has_moved = false, is_done = true;
      for (Work& work : round) {
        if (!work.slices.empty() &&
            (work.sends ? send(*work.queue, work.slices[0]) : receive(*work.queue, work.slices[0]))) {
          work.slices.pop_front();
          has_moved = true;
        }
        if (!work.slices.empty() || (work.sends && work.queue->is_sending)) is_done = false;
      }
      if (local_bytes > 0) {
        const size_t bytes = std::min(local_bytes, mapped_slice_bytes);
        copy(bytes);
        local_bytes -= bytes;
      } else if (is_done) {
        return;
      } else if (!has_moved) {
        bells_[rank].wait();
      }
    }
  }

  static void copy(size_t bytes) { s4u::this_actor::sleep_for(static_cast<double>(bytes) / copy_speed); }

  void transfer(const Queue& queue, size_t bytes, double most_speed) {
    if (bytes == 0) return;
    s4u::Comm::sendto_init()
        ->set_payload_size(bytes)
        ->set_rate(most_speed)
        ->set_source(gpus_[queue.from].node)
        ->set_destination(gpus_[queue.to].node)
        ->wait();
  }

  bool send(Queue& queue, size_t bytes) {
    if (queue.is_mapped ? queue.taken_slots == mapped_slots : queue.is_sending) return false;
    if (queue.is_mapped) {
      ++queue.taken_slots;
      transfer(queue, bytes, write_speed);
      s4u::this_actor::sleep_for(bytes <= short_mapped_bytes ? short_fence_time : fence_time);
      ++queue.arrived;
      bells_[queue.to].ring();
    } else {
      copy(bytes);
      queue.is_sending = true;
      queue.bytes = bytes;
      start_proxy(queue);
    }
    return true;
  }

  bool receive(Queue& queue, size_t bytes) {
    if (queue.arrived == 0) return false;
    copy(bytes);
    --queue.arrived;
    --queue.taken_slots;
    if (queue.is_mapped) {
      bells_[queue.from].ring();
    } else {
      start_proxy(queue);
    }
    return true;
  }

  void take_proxy(int rank) {
    double& free_at = gpus_[rank].proxy_free_at;
    free_at = std::max(free_at, s4u::Engine::get_clock()) + proxy_time;
    s4u::this_actor::sleep_until(free_at);
  }

  // The sender's slot is free only once the slice has arrived.
  void start_proxy(Queue& queue) {
    if (!queue.is_sending || queue.is_under_way || queue.taken_slots == proxied_slots) return;
    queue.is_under_way = true;
    ++queue.taken_slots;
    s4u::Actor::create("slice", gpus_[queue.from].node, [this, &queue] {
      take_proxy(queue.from);
      transfer(queue, queue.bytes, -1);
      s4u::this_actor::sleep_for(block_ == 0 && queue.bytes <= short_proxied_bytes ? short_flight_time : flight_time);
      take_proxy(queue.to);
      queue.is_sending = queue.is_under_way = false;
      ++queue.arrived;
      bells_[queue.from].ring();
      bells_[queue.to].ring();
    });
  }

  const uint32_t block_;
  const Shape& shape_;
  std::vector<Gpu>& gpus_;
  std::vector<Bell> bells_;
  std::map<std::pair<int, int>, Queue> queues_;
};

}  // namespace

double simulate_on_gpus(const Query& query, const GpuChoice& chosen, const Shape& shape, const GpuMachine& machine) {
  return simulate_in_child(name(chosen.choice.algorithm), [&]() -> std::optional<double> {
    std::vector<Plan> plans;
    for (int rank = 0; rank < shape.size(); ++rank)
      plans.push_back(build(query.collective, chosen.choice, shape, {rank}));
    const kernels::gpu::Windows windows = windows_of(query, chosen, plans[0].chunk_count);
    std::vector<Gpu> gpus = build_cluster(shape, machine, plans);
    std::deque<Lane> lanes;
    size_t running = 0;
    for (uint32_t block = 0; block < chosen.blocks; ++block) {
      Lane* lane = &lanes.emplace_back(block, shape, gpus);
      for (int rank = 0; rank < shape.size(); ++rank, ++running) {
        s4u::Actor::create("block", gpus[rank].node, [&, lane, rank] {
          lane->run(rank, query.collective, plans[rank], windows);
          --running;
        });
      }
    }
    s4u::Engine::get_instance()->run();
    if (running > 0) return std::nullopt;
    return s4u::Engine::get_clock() * 1e9;
  });
}

}  // namespace tutti::plan
