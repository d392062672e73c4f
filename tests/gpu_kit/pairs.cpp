// The targets for two ranks: the latency of an all-reduce and of a message, and the speed through the proxy.
#include "gpu_kit/parts.h"
#include "gpu_kit/timing.h"

namespace tutti::gpu_kit {
namespace {

Contender summing(const char* name, const Rank& own, const void* in, Elements out) {
  const auto enqueue = [&own, in, out] {
    must(tutti_all_reduce(in, out.data, out.count, out.type, TUTTI_SUM, own.world,
                          out.is_on_host ? nullptr : own.stream));
  };
  return {name, enqueue, out, [&own, out] { return holds(own, out, sum_of_inputs(own.size)); }};
}

void* capture(const Rank& own, int calls, const Contender& contender) {
  own.meet();
  own.rig.driver->begin_capture(own.native);
  for (int call = 0; call < calls; ++call) contender.enqueue();
  void* graph = own.rig.driver->end_capture(own.native);
  own.meet();
  return graph;
}

Contender replaying(const Rank& own, void* graph, const Contender& captured) {
  return {captured.name + " in a graph", [&own, graph] { own.rig.driver->launch_graph(graph, own.native); },
          captured.result, captured.is_right};
}

void time_replays(const Rank& own) {
  const Rig& rig = own.rig;
  const Buffer in = plain_buffer(rig, 8);
  const Buffer out = plain_buffer(rig, 8);
  fill(own, {in.get(), 2}, input_pattern(own.rank));
  const Contender direct = summing("The all-reduce", own, in.get(), {out.get(), 2});
  const int calls = rig.effort.most_calls;
  void* long_graph = capture(own, calls, direct);
  void* short_graph = capture(own, 1, direct);

  const double in_long_graph = race(own, 2, {replaying(own, long_graph, direct)})[0] / calls;
  const auto times = race(own, calls, {replaying(own, short_graph, direct), direct});
  rig.driver->destroy_graph(long_graph);
  rig.driver->destroy_graph(short_graph);
  if (own.rank != 0) return;
  std::printf("All-reduce of 8 B on 2 thread ranks, in microseconds a call\n");
  std::printf("%10.2f  in a graph of %d calls\n%10.2f  in a graph of one call\n%10.2f  called directly\n",
              in_long_graph, calls, times[0], times[1]);
  report_target("8 B all-reduce from a graph takes 5 us or less", in_long_graph <= 5, "%.2f us", in_long_graph);
}

// Microseconds a call: made directly, and in a long graph.
std::pair<double, double> time_both_ways(const Rank& own, const Contender& direct) {
  const int calls = own.rig.effort.most_calls;
  const double directly = race(own, calls, {direct})[0];
  void* graph = capture(own, calls, direct);
  const double in_graph = race(own, 2, {replaying(own, graph, direct)})[0] / calls;
  own.rig.driver->destroy_graph(graph);
  return {directly, in_graph};
}

// Each message waits for the one before, since a stream of them in one direction would hide the latency.
void time_sends(const Rank& own) {
  const Buffer in = plain_buffer(own.rig, 8);
  const Buffer out = plain_buffer(own.rig, 8);
  const Elements received{out.get(), 2};
  const int peer = 1 - own.rank;
  fill(own, {in.get(), 2}, input_pattern(own.rank));
  const auto is_right = [&] { return holds(own, received, input_pattern(peer)); };
  const auto round_trip = [&] {
    if (own.rank == 0) must(tutti_send(in.get(), 2, TUTTI_FLOAT32, peer, own.world, own.stream));
    must(tutti_recv(out.get(), 2, TUTTI_FLOAT32, peer, own.world, own.stream));
    if (own.rank == 1) must(tutti_send(in.get(), 2, TUTTI_FLOAT32, peer, own.world, own.stream));
  };
  const tutti_transfer_t both[] = {{TUTTI_SEND, in.get(), 2, TUTTI_FLOAT32, peer},
                                   {TUTTI_RECV, out.get(), 2, TUTTI_FLOAT32, peer}};
  const auto exchange = [&] { must(tutti_batch(both, 2, own.world, own.stream)); };

  const auto [trip, trip_in_graph] = time_both_ways(own, {"The round trip", round_trip, received, is_right});
  const auto [batch, batch_in_graph] = time_both_ways(own, {"The batch", exchange, received, is_right});
  if (own.rank != 0) return;
  std::printf("Messages of 8 B between 2 thread ranks, in microseconds\n%10s %10s\n", "directly", "in a graph");
  std::printf("%10.2f %10.2f  a send and its receive: half a round trip\n", trip / 2, trip_in_graph / 2);
  std::printf("%10.2f %10.2f  a batch in which each rank sends and receives\n", batch, batch_in_graph);
  report_target("an 8 B send and its receive take 8 us or less", trip / 2 <= 8, "%.2f us", trip / 2);
}

void time_device_beside_host(const Rank& own) {
  const size_t bytes = own.rig.effort.largest_bytes / 4;
  const size_t count = bytes / sizeof(float);
  const Buffer in = plain_buffer(own.rig, bytes);
  const Buffer out = plain_buffer(own.rig, bytes);
  std::vector<float> host_in(count);
  std::vector<float> host_out(count);
  fill(own, {in.get(), count}, input_pattern(own.rank));
  fill(own, {host_in.data(), count, TUTTI_FLOAT32, true}, input_pattern(own.rank));

  const auto times =
      race(own, 2,
           {summing("The call through the proxy", own, in.get(), {out.get(), count}),
            summing("The host call", own, host_in.data(), {host_out.data(), count, TUTTI_FLOAT32, true})});
  if (own.rank != 0) return;
  std::printf("All-reduce of %s on 2 thread ranks through the socket plugin, in GB/s\n", size_text(bytes).c_str());
  std::printf("%10.3f  on GPU buffers\n%10.3f  on host buffers\n", 1e-3 * bytes / times[0], 1e-3 * bytes / times[1]);
  const double share = 100 * times[1] / times[0];
  report_target("the path through the proxy reaches 85% of the speed on host buffers", share >= 85, "%.1f%%", share);
}

}  // namespace

void time_graph_replay(const Rig& rig) { run_ranks(rig, 2, false, time_replays); }
void time_messages(const Rig& rig) { run_ranks(rig, 2, false, time_sends); }
void time_staged_path(const Rig& rig) { run_ranks(rig, 2, true, time_device_beside_host); }

}  // namespace tutti::gpu_kit
