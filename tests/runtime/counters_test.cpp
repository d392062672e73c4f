// tutti_group_counters, with host buffers.
#include "runtime/counters.h"

#include <sched.h>

#include <atomic>
#include <thread>

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::Ge;
using testing::Le;

double sum_over_interfaces(tutti_group_t group, const std::string& name) {
  double sum = 0;
  for (const auto& [key, value] : counters_of(group)) sum += key.starts_with(name + " ") ? value : 0;
  return sum;
}

TEST(Counters, HaveEveryKindOfCallBlockingAndOnAStream) {
  for (const Transport& transport : transports()) {
    SCOPED_TRACE(transport.name);
    run(transport.job(3), [](const Rank& self) {
      tutti_group_t group = nullptr;
      ASSERT_OK(tutti_group_split(self.world, 0, 0, &group));
      std::vector<int32_t> in(counted_elements), out(counted_elements);
      const auto start = std::chrono::steady_clock::now();
      make_every_kind_of_call(in.data(), out.data(), self.rank, group, nullptr);
      expect_every_kind_counted(group, self.rank, "", 1, seconds_since(start));

      tutti_stream_t stream = nullptr;
      ASSERT_OK(tutti_stream_create(&stream));
      for (int round = 0; round < 2; ++round) make_every_kind_of_call(in.data(), out.data(), self.rank, group, stream);
      EXPECT_OK(tutti_stream_destroy(stream));
      expect_every_kind_counted(group, self.rank, "", 3, seconds_since(start));
      EXPECT_FALSE(counters_of(self.world).contains("calls all_reduce")) << "That was another group's.";
    });
  }
}

TEST(Counters, HaveRequests) {
  run({}, [](const Rank& self) {
    std::vector<int16_t> in(70'001), out(in.size());
    tutti_request_t send = nullptr, receive = nullptr;
    ASSERT_OK(tutti_irecv(out.data(), out.size(), TUTTI_INT16, TUTTI_ANY_RANK, TUTTI_ANY_TAG, self.world, &receive));
    ASSERT_OK(tutti_isend(in.data(), in.size(), TUTTI_INT16, 1 - self.rank, 7, self.world, &send));
    EXPECT_OK(tutti_request_wait(send, nullptr));
    EXPECT_OK(tutti_request_wait(receive, nullptr));
    CounterValues counters = counters_of(self.world);
    EXPECT_EQ(counters["calls send/recv"], 2);
    EXPECT_EQ(counters["call_bytes send/recv"], 280'004);
  });
}

TEST(Counters, ChargeAWaitToThePeerThatIsLate) {
  tutti_group_t waiters_group = nullptr;
  run({.size = 3, .settings = {"TUTTI_ALGO=direct"}}, [&](const Rank& self) {
    int32_t value = 0;
    expect_wait_charged(self, waiters_group, nullptr, "send/recv", [&](tutti_group_t group) {
      if (self.rank == 1) return;
      EXPECT_OK(self.rank == 0 ? tutti_recv(&value, 1, TUTTI_INT32, 0, group, nullptr)
                               : tutti_send(&value, 1, TUTTI_INT32, 1, group, nullptr));
    });
    expect_wait_charged(self, waiters_group, nullptr, "broadcast", [&](tutti_group_t group) {
      EXPECT_OK(tutti_broadcast(&value, &value, 1, TUTTI_INT32, 0, group, nullptr));
    });
    tutti_group_t pair = nullptr;
    const int ranks[] = {0, 1};
    ASSERT_OK(tutti_group_create("pair", ranks, 2, &pair));
    if (self.rank != 0) return;
    EXPECT_FALSE(counters_of(pair).contains("peer_wait_seconds 2")) << "That rank is no member.";
  });
}

// A yield then lasts as long as the peer computes.
TEST(Counters, HaveTheWaitsOfShortCallsBesideAPeerThatComputesOnTheSameCore) {
  std::jthread([] {
    cpu_set_t one_core{};
    CPU_SET(sched_getcpu(), &one_core);
    ASSERT_EQ(sched_setaffinity(0, sizeof one_core, &one_core), 0);
    run({}, [](const Rank& self) {
      double in_calls = 0;
      for (int call = 0; call < 2000; ++call) {
        const auto start = std::chrono::steady_clock::now();
        while (self.rank == 1 && call % 100 == 99 && seconds_since(start) < 0.005) continue;
        ASSERT_OK(tutti_all_reduce(&call, &call, 1, TUTTI_INT32, TUTTI_MAX, self.world, nullptr));
        in_calls += seconds_since(start);
      }
      if (self.rank != 0) return;
      EXPECT_GT(counters_of(self.world).at("call_seconds all_reduce"), 0.5 * in_calls);
      EXPECT_GT(counters_of(self.world).at("peer_wait_seconds 1"), 0.5 * in_calls);
    });
  });
}

TEST(Counters, HaveTheBytesBetweenHostsInEachDirection) {
  for (const char* encryption : {"TUTTI_ENCRYPT=0", "TUTTI_ENCRYPT=1"}) {
    SCOPED_TRACE(encryption);
    run({.size = 3, .settings = {encryption, "TUTTI_NET_PLUGIN=socket"}, .hosts = {0, 1, 0}}, [](const Rank& self) {
      const double sent_before = sum_over_interfaces(self.world, "interface_sent_bytes");
      const double received_before = sum_over_interfaces(self.world, "interface_received_bytes");
      self.meet();
      std::vector<uint8_t> data(6'000'000);
      const auto pass = [&](int from, int to, size_t bytes) {
        if (self.rank != from && self.rank != to) return;
        EXPECT_OK(self.rank == from ? tutti_send(data.data(), bytes, TUTTI_UINT8, to, self.world, nullptr)
                                    : tutti_recv(data.data(), bytes, TUTTI_UINT8, from, self.world, nullptr));
      };
      pass(0, 1, 6'000'000);
      pass(1, 0, 2'000'000);
      pass(0, 2, 5'000'000);
      self.meet();
      const double sent = self.rank == 0 ? 6e6 : self.rank == 1 ? 2e6 : 0, received = sent == 0 ? 0 : 8e6 - sent;
      const auto sent_since = [&] { return sum_over_interfaces(self.world, "interface_sent_bytes") - sent_before; };
      // Bytes count as sent once they are acknowledged.
      for (int look = 0; look < 10'000 && sent_since() < sent; ++look) std::this_thread::sleep_for(1ms);
      constexpr double headers = 50'000;
      EXPECT_THAT(sent_since(), AllOf(Ge(sent), Le(sent + headers)));
      EXPECT_THAT(sum_over_interfaces(self.world, "interface_received_bytes") - received_before,
                  AllOf(Ge(received), Le(received + headers)));
      EXPECT_EQ(sum_over_interfaces(self.world, "interface_failovers"), 0);
      EXPECT_GE(sum_over_interfaces(self.world, "interface_sent_bytes_per_second"), sent / 12);
      self.meet();
    });
  }
}

TEST(Counters, NeverGoDownWhileAnotherThreadReads) {
  run({.size = 3, .settings = {"TUTTI_NET_PLUGIN=socket"}, .hosts = {0, 0, 1}}, [](const Rank& self) {
    std::atomic<bool> is_done = false;
    std::atomic<int> readings = 0;
    std::thread reader([&] {
      for (CounterValues before; !is_done; ++readings, std::this_thread::sleep_for(100us)) {
        CounterValues now = counters_of(self.world);
        for (const auto& [key, value] : before) {
          if (key.starts_with("interface_sent_bytes_per_second")) continue;
          EXPECT_GE(now[key], value) << key;
        }
        before = std::move(now);
      }
    });
    std::vector<int32_t> in(counted_elements), out(counted_elements);
    for (int32_t goes_on = 1, rounds = 0; goes_on != 0; ++rounds) {
      make_every_kind_of_call(in.data(), out.data(), self.rank, self.world, nullptr);
      goes_on = readings < 300 || rounds < 10 ? 1 : 0;
      EXPECT_OK(tutti_all_reduce(&goes_on, &goes_on, 1, TUTTI_INT32, TUTTI_MAX, self.world, nullptr));
    }
    self.meet();
    // Also when a connection ends.
    if (self.rank != 2) std::this_thread::sleep_for(100ms);
    is_done = true;
    reader.join();
  });
}

TEST(Counters, OutlastAFailureAndLetTheVisitorCallAnything) {
  run({}, [](const Rank& self) {
    tutti_group_t group = nullptr;
    ASSERT_OK(tutti_group_split(self.world, 0, 0, &group));
    EXPECT_OK(tutti_barrier(group, nullptr));
    self.meet();
    EXPECT_OK(tutti_group_abort(group, nullptr));
    const auto destroy = [](const tutti_counter_t* counter, void* user) {
      if (std::string(counter->name) != "calls") return;
      EXPECT_EQ(counters_of(static_cast<tutti_group_t>(user)).at("calls barrier"), 1);
      EXPECT_OK(tutti_group_destroy(static_cast<tutti_group_t>(user)));
      EXPECT_STREQ(counter->call, "barrier");
    };
    EXPECT_OK(tutti_group_counters(group, destroy, group));
    EXPECT_ERROR(tutti_group_counters(group, destroy, group), TUTTI_ERROR_STALE_HANDLE, "destroyed");
    EXPECT_ERROR(tutti_group_counters(self.world, nullptr, nullptr), TUTTI_ERROR_ARGUMENT, "`visit` is NULL");
    const int other = 1 - self.rank;
    ASSERT_OK(tutti_group_create("without this rank", &other, 1, &group));
    EXPECT_ERROR(tutti_group_counters(group, destroy, group), TUTTI_ERROR_ARGUMENT, "member");
  });
}

}  // namespace
}  // namespace tutti::test
