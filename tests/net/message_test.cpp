// What a working connection must do.
#include <poll.h>

#include <atomic>
#include <cstring>
#include <future>
#include <random>

#include "conformance.h"

namespace tutti::net_test {
namespace {

std::vector<size_t> sizes_around_powers_of_two(size_t most) {
  std::vector<size_t> sizes{0};
  for (size_t power = 2; power <= most; power *= 2) {
    sizes.insert(sizes.end(), {power - 1, power, std::min(power + 1, most)});
  }
  return sizes;
}

// Each order of magnitude is about as likely.
std::vector<size_t> random_sizes(unsigned seed, size_t count, size_t most) {
  std::mt19937 random(seed);
  std::vector<size_t> sizes(count);
  for (size_t& bytes : sizes) {
    const size_t limit = most >> (random() % 18);
    bytes = random() % (limit + 1);
  }
  return sizes;
}

// Completes the traffic, and sleeps whenever it stalls. A lost wake-up is a sleep that nothing ends.
void complete_sleeping(Connection& connection, Traffic& traffic, std::atomic<int>& busy_ends) {
  while (!traffic.idle()) {
    pollfd wake{};
    if (traffic.step() || !done(net->arm(connection.get(), &wake.fd, &wake.events))) continue;
    if (poll(&wake, 1, 10'000) == 0) throw std::runtime_error("the descriptor from arm did not fire");
  }
  --busy_ends;
  repeat_until("the other end", [&] { return !traffic.step() && busy_ends == 0; });
}

class Messages : public TwoEndpoints {
 protected:
  void exchange_in(TrafficStyle left_style, TrafficStyle right_style, const std::vector<size_t>& sizes) {
    Traffic left(pair_.left, left_style), right(pair_.right, right_style);
    exchange(left, right, sizes);
  }

  Pair pair_{left_, right_};
};
using SlowMessages = Messages;
using Table = TwoEndpoints;

TEST_F(Table, DescribesEveryDevice) {
  EXPECT_STRNE(net->name, "");
  EXPECT_EQ(net->register_memory == nullptr, net->deregister_memory == nullptr);
  const int count = net->device_count(left_.get());
  ASSERT_GE(count, 1);
  for (int device = 0; device < count; ++device) {
    tutti_net_properties_t properties{};
    ASSERT_EQ(net->properties(left_.get(), device, &properties), TUTTI_NET_OK);
    EXPECT_NE(properties.name, nullptr);
    EXPECT_GE(properties.max_requests, 1u);
    EXPECT_GE(properties.max_message_bytes, size_t{64} << 10);
    EXPECT_GE(properties.slice_bytes, 1u);
    EXPECT_LE(properties.slice_bytes, properties.max_message_bytes);
    EXPECT_TRUE(net->register_memory || properties.memory_kinds <= TUTTI_NET_MEMORY_HOST);
  }
}

TEST_F(Messages, EachSizeArrivesAlone) {
  Traffic left(pair_.left), right(pair_.right);
  for (const size_t bytes : sizes_around_powers_of_two(up_to(4 << 20))) {
    left.send({bytes});
    right.expect({bytes});
    complete(left, right);
  }
}

TEST_F(Messages, CrossInUnregisteredMemory) { exchange_in({}, {}, sizes_around_powers_of_two(up_to(2 << 20))); }

TEST_F(Messages, CrossInRegisteredMemory) {
  exchange_in({.registered = true}, {.registered = true}, sizes_around_powers_of_two(up_to(1 << 20)));
}

TEST_F(Messages, CrossBetweenRegisteredAndUnregisteredMemory) {
  exchange_in({.registered = true}, {}, sizes_around_powers_of_two(up_to(1 << 20)));
}

TEST_F(Messages, KeepTheirOrderWhetherReleasedOrReceived) {
  exchange_in({.release_eager = true}, {}, random_sizes(1, 1000, up_to(1 << 20)));
}

TEST_F(Messages, WaitForAReceiverThatStartsLate) {
  const std::vector<size_t> sizes(5000, 3001);
  Traffic left(pair_.left), right(pair_.right, {.release_eager = true});
  left.send(sizes);
  while (left.step()) continue;
  right.expect(sizes);
  complete(left, right);
}

TEST_F(Messages, FillEveryRequestInBothDirections) {
  exchange_in({}, {}, std::vector(std::min<size_t>(2 * properties_.max_requests + 3, 300), up_to(200'001)));
}

// Traffic maps and unmaps each buffer, so addresses recur with other pages behind them.
TEST_F(Messages, UseTheCurrentPagesOfMemoryThatWasMappedAgain) {
  Traffic left(pair_.left), right(pair_.right);
  for (int i = 0; i < 20; ++i) exchange(left, right, {up_to(300'000)});
}

TEST_F(Messages, StayUntilConsumed) {
  const char header[TUTTI_NET_HEADER_BYTES] = "a header";
  tutti_net_message_t message{};
  EXPECT_EQ(net->probe(pair_.right.get(), &message), TUTTI_NET_AGAIN);
  tutti_net_request_t* send = nullptr;
  repeat_until("isend", [&] {
    done(net->probe(pair_.right.get(), &message));
    return done(net->isend(pair_.left.get(), header, nullptr, 0, nullptr, &send));
  });
  const auto probe = [&] {
    if (send && done(net->test(pair_.left.get(), send))) send = nullptr;
    return done(net->probe(pair_.right.get(), &message));
  };
  repeat_until("the message", probe);
  ASSERT_TRUE(probe());
  EXPECT_EQ(message.bytes, 0u);
  EXPECT_EQ(std::memcmp(message.header, header, sizeof header), 0);
  repeat_until("release", [&] { return done(net->release(pair_.right.get())); });
  EXPECT_FALSE(probe());
}

TEST_F(Messages, LeaveAnIdleConnectionAsleep) {
  if (!net->arm) GTEST_SKIP() << "The plugin has no arm.";
  Traffic left(pair_.left), right(pair_.right);
  exchange(left, right, {1, up_to(1 << 20)});
  // Early wake-ups are allowed, but they must die down.
  repeat_until("a sleep that lasts", [&] {
    left.step();
    right.step();
    pollfd wake{};
    return done(net->arm(pair_.right.get(), &wake.fd, &wake.events)) && poll(&wake, 1, 20) == 0;
  });
}

TEST_F(Messages, WakeSleepingSendersAndReceivers) {
  if (!net->arm) GTEST_SKIP() << "The plugin has no arm.";
  Traffic left(pair_.left), right(pair_.right);
  std::vector<size_t> sizes = random_sizes(2, 100, up_to(1 << 20));
  sizes.push_back(up_to(16 << 20));
  left.send(sizes);
  right.expect(sizes);
  std::atomic<int> busy_ends = 2;
  auto sender = std::async(std::launch::async, [&] { complete_sleeping(pair_.left, left, busy_ends); });
  complete_sleeping(pair_.right, right, busy_ends);
  sender.get();
}

TEST_F(Messages, FlowFromThreadsOnDifferentConnections) {
  std::deque<Pair> pairs;
  for (int i = 0; i < 4; ++i) pairs.emplace_back(left_, right_);
  std::vector<std::future<void>> threads;
  for (unsigned i = 0; i < pairs.size(); ++i) {
    threads.push_back(std::async(std::launch::async, [&, i] {
      Traffic left(pairs[i].left, {.registered = i % 2 == 0}), right(pairs[i].right);
      exchange(left, right, random_sizes(i, 150, up_to(1 << 20)));
    }));
  }
  for (auto& thread : threads) thread.get();
}

TEST_F(Messages, AreCountedInTheirDirection) {
  if (!counts_traffic()) GTEST_SKIP() << "The plugin has no traffic.";
  const auto sum_of = [](const Connection& connection, uint64_t tutti_net_traffic_t::*member) {
    uint64_t sum = 0;
    for (const auto& [name, entry] : traffic_of(connection)) sum += entry.*member;
    return sum;
  };
  const auto expect_counted = [&](const Connection& from, const Connection& to, uint64_t payload_bytes) {
    // They may count once they are acknowledged.
    repeat_until("the sent bytes", [&] { return sum_of(from, &tutti_net_traffic_t::sent_bytes) >= payload_bytes; });
    const uint64_t with_headers = payload_bytes + payload_bytes / 10 + 4096;
    EXPECT_LE(sum_of(from, &tutti_net_traffic_t::sent_bytes), with_headers);
    EXPECT_GE(sum_of(to, &tutti_net_traffic_t::received_bytes), payload_bytes);
    EXPECT_LE(sum_of(to, &tutti_net_traffic_t::received_bytes), with_headers);
  };
  Traffic left(pair_.left), right(pair_.right);
  const size_t longest = up_to(1'000'003);
  left.send({0, 20'000, longest});
  right.expect({0, 20'000, longest});
  right.send({30'000});
  left.expect({30'000});
  complete(left, right);
  expect_counted(pair_.left, pair_.right, 20'000 + longest);
  expect_counted(pair_.right, pair_.left, 30'000);

  tutti_net_traffic_t beyond{};
  EXPECT_EQ(net->traffic(pair_.left.get(), &beyond, 0), 0);
  EXPECT_EQ(beyond.name, nullptr) << "It wrote past the capacity.";
}

TEST_F(SlowMessages, ReachTheLargestSizeUpToOneGibibyte) {
  Traffic left(pair_.left), right(pair_.right);
  left.send({up_to(1 << 30)});
  right.expect({up_to(1 << 30)});
  complete(left, right);
}

}  // namespace
}  // namespace tutti::net_test
