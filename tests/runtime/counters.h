// What the tests of counters share, for host and GPU buffers.
#pragma once

#include <thread>

#include "runtime/job.h"

namespace tutti::test {

// By texts such as "calls all_reduce", "calls all_reduce on a GPU", "peer_wait_seconds 2" and "interface_failovers lo".
using CounterValues = std::map<std::string, double>;

inline CounterValues counters_of(tutti_group_t group) {
  CounterValues values;
  const auto keep = [](const tutti_counter_t* counter, void* user) {
    std::string key = counter->name;
    if (counter->call != nullptr) key += std::string(" ") + counter->call;
    if (counter->on_gpu != 0) key += " on a GPU";
    if (counter->peer != TUTTI_NO_RANK) key += " " + std::to_string(counter->peer);
    if (counter->interface != nullptr) key += std::string(" ") + counter->interface;
    EXPECT_TRUE(static_cast<CounterValues*>(user)->emplace(key, counter->value).second) << key << " came twice.";
  };
  EXPECT_OK(tutti_group_counters(group, keep, &values));
  return values;
}

inline double seconds_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

inline constexpr size_t counted_elements = 50'000;

// For three ranks, and buffers of counted_elements.
inline void make_every_kind_of_call(int32_t* in, int32_t* out, int rank, tutti_group_t group, tutti_stream_t stream) {
  constexpr tutti_type_t type = TUTTI_INT32;
  using Counts = std::vector<size_t>;
  const auto own = static_cast<size_t>(rank);
  EXPECT_OK(tutti_all_reduce(in, out, 5, type, TUTTI_SUM, group, stream));
  EXPECT_OK(tutti_all_reduce(in, out, 20'000, TUTTI_INT64, TUTTI_AVG, group, stream));
  EXPECT_OK(tutti_reduce(in, out, 7, type, TUTTI_SUM, 1, group, stream));
  EXPECT_OK(tutti_broadcast(in, out, 9, TUTTI_LABELED(type, 3), 2, group, stream));
  EXPECT_OK(tutti_all_gather(in, out, 11, type, group, stream));
  EXPECT_OK(tutti_reduce_scatter(in, out, 13, type, TUTTI_MAX, group, stream));
  EXPECT_OK(tutti_all_to_all(in, out, 15, type, group, stream));
  EXPECT_OK(tutti_gather(in, out, 17, type, 0, group, stream));
  EXPECT_OK(tutti_scatter(in, out, 19, type, 1, group, stream));
  EXPECT_OK(tutti_barrier(group, stream));
  EXPECT_OK(tutti_scan(in, out, 21, type, TUTTI_SUM, group, stream));
  EXPECT_OK(tutti_exclusive_scan(in, out, 23, type, TUTTI_SUM, group, stream));
  EXPECT_OK(tutti_all_gather_v(in, out, Counts{1, 2, 4}.data(), Counts{40, 20, 0}.data(), type, group, stream));
  EXPECT_OK(tutti_reduce_scatter_v(in, out, Counts{8, 0, 3}.data(), nullptr, type, TUTTI_SUM, group, stream));
  const Counts sent{10 * own + 1, 10 * own + 2, 10 * own + 3}, received{own + 1, own + 11, own + 21};
  EXPECT_OK(tutti_all_to_all_v(in, sent.data(), nullptr, out, received.data(), nullptr, type, group, stream));
  const Counts gathered{2, 5, 9}, scattered{6, 1, 3};
  EXPECT_OK(tutti_gather_v(in, gathered[own], out, gathered.data(), nullptr, type, 1, group, stream));
  EXPECT_OK(tutti_scatter_v(in, scattered.data(), nullptr, out, scattered[own], type, 2, group, stream));

  const int before = (rank + 2) % 3;
  const tutti_transfer_t batch[] = {{TUTTI_SEND, in, 100 + own, type, (rank + 1) % 3},
                                    {TUTTI_RECV, out, 100 + static_cast<size_t>(before), type, before},
                                    {TUTTI_SEND, in, 10, type, rank},
                                    {TUTTI_RECV, out + 200, 10, type, rank}};
  EXPECT_OK(tutti_batch(batch, std::size(batch), group, stream));
  if (rank == 0) {
    EXPECT_OK(tutti_send(in, counted_elements, type, 1, group, stream));
  } else if (rank == 1) {
    EXPECT_OK(tutti_recv(out, counted_elements, type, 0, group, stream));
  }
}

// The group has made those calls so many times, in so many seconds. `place` is "" or " on a GPU".
inline void expect_every_kind_counted(tutti_group_t group, int rank, const std::string& place, double times,
                                      double seconds) {
  const auto of_rank = [&](std::vector<double> values) { return values.at(static_cast<size_t>(rank)); };
  const std::map<std::string, std::pair<double, double>> calls_and_bytes{
      {"all_reduce", {2, 160'020}},
      {"reduce", {1, 28}},
      {"broadcast", {1, 36}},
      {"all_gather", {1, 132}},
      {"reduce_scatter", {1, 156}},
      {"all_to_all", {1, 180}},
      {"gather", {1, 204}},
      {"scatter", {1, 228}},
      {"barrier", {1, 0}},
      {"scan", {1, 84}},
      {"exclusive_scan", {1, 92}},
      {"all_gather_v", {1, 28}},
      {"reduce_scatter_v", {1, 44}},
      {"all_to_all_v", {1, of_rank({132, 144, 264})}},
      {"gather_v", {1, of_rank({8, 64, 36})}},
      {"scatter_v", {1, of_rank({24, 4, 40})}},
      {"send/recv", {of_rank({5, 5, 4}), of_rank({200'888, 200'884, 892})}}};
  CounterValues counters = counters_of(group);
  double in_calls = 0;
  for (const auto& [kind, expected] : calls_and_bytes) {
    const std::string call = kind + place;
    EXPECT_EQ(counters["calls " + call], times * expected.first) << call;
    EXPECT_EQ(counters["call_bytes " + call], times * expected.second) << call;
    in_calls += counters["call_seconds " + call];
    if (place.empty()) continue;
    EXPECT_GT(counters["call_seconds " + call], 0) << call;
    EXPECT_FALSE(counters.contains("calls " + kind)) << kind << " was also counted on the host.";
  }
  EXPECT_GT(in_calls, 0);
  // On the host one short call may stand for 31 others, with at most 200 us each.
  EXPECT_LE(in_calls, seconds + (place.empty() ? times * 20 * 31 * 200e-6 : 0));
}

// On a group of world ranks 2, 0 and 1. `wait` has world rank 0 wait for world rank 2, which comes once that shows.
inline void expect_wait_charged(const Rank& self, tutti_group_t& waiters_group, tutti_stream_t stream,
                                const std::string& call, const std::function<void(tutti_group_t)>& wait) {
  const int ranks[] = {2, 0, 1};
  tutti_group_t group = nullptr;
  ASSERT_OK(tutti_group_create(call.c_str(), ranks, 3, &group));
  if (call.ends_with("GPU")) {
    EXPECT_OK(tutti_group_prepare(group, stream));
  }
  if (self.rank == 0) waiters_group = group;
  self.meet();
  CounterValues before = counters_of(waiters_group);
  const auto growth_of = [&](const std::string& key) { return counters_of(waiters_group)[key] - before[key]; };
  const auto start = std::chrono::steady_clock::now();
  self.meet();
  // Another member that is held up meanwhile is waited for too, so this goes on until it stands out.
  const auto is_clear = [&] { return growth_of("peer_wait_seconds 0") > 0.1 + 2 * growth_of("peer_wait_seconds 2"); };
  while (self.rank == 2 && !is_clear() && seconds_since(start) < 30) std::this_thread::sleep_for(2ms);
  EXPECT_TRUE(self.rank != 2 || is_clear()) << call;
  if (self.rank == 2) std::this_thread::sleep_for(50ms);
  wait(group);
  if (stream != nullptr) {
    EXPECT_OK(tutti_stream_wait(stream));
  }
  if (self.rank == 0) {
    // A GPU's waits are sampled, and the first sample stands for up to 250 ms before it.
    EXPECT_LE(growth_of("peer_wait_seconds 0"), seconds_since(start) + 0.25) << call;
    EXPECT_GE(growth_of("call_seconds " + call), 0.05) << call;
    EXPECT_FALSE(counters_of(group).contains("peer_wait_seconds 1")) << "It waited for itself.";
    EXPECT_GE(counters_of(self.world)["peer_wait_seconds 2"], 0.1) << call;
  }
  self.meet();
}

}  // namespace tutti::test
