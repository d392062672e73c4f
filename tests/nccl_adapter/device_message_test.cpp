// The adapter's messages from and into GPU memory, through net.h.
#include <algorithm>
#include <cstring>

#include <list>

#include "strict_plugin.h"

namespace tutti::net_test {
namespace {

struct Pair {
  explicit Pair(const StrictPlugin& plugin) : left(plugin.settings()), right(plugin.settings()) {
    join(sender, receiver);
  }

  // Sends, and waits until probe shows it.
  tutti_net_message_t offer(const void* data, size_t bytes, tutti_net_memory_t* memory) {
    const char header[TUTTI_NET_HEADER_BYTES] = {};
    EXPECT_TRUE(done(net->isend(sender.get(), header, data, bytes, memory, &sending)));
    tutti_net_message_t message;
    repeat_until("probe", [&] {
      has_finished(sender, sending);
      return done(net->probe(receiver.get(), &message));
    });
    return message;
  }

  void await(tutti_net_request_t* receiving) {
    repeat_until("both requests", [&] {
      const bool is_sent = has_finished(sender, sending);
      return has_finished(receiver, receiving) && is_sent;
    });
  }

  static bool has_finished(Connection& side, tutti_net_request_t*& request) {
    if (request != nullptr && done(net->test(side.get(), request))) request = nullptr;
    return request == nullptr;
  }

  Endpoint left, right;
  Connection sender{left, true, "127.0.0.1"}, receiver{right, false, "127.0.0.1"};
  tutti_net_request_t* sending = nullptr;
};

void expect_to_cross(const StrictPlugin& plugin, uint32_t kind) {
  Pair pair(plugin);
  const DeviceBuffer from(plugin, pair.left, kind), to(plugin, pair.right, kind);
  for (const size_t bytes : {1, 8192, 8193, 300001}) {
    const auto value = static_cast<unsigned char>(bytes % 251);
    const auto arrived = [&] {
      return static_cast<size_t>(std::count(to.as_the_gpu_sees_it(), to.as_the_gpu_sees_it() + bytes + 1, value));
    };
    std::memset(from.as_the_gpu_sees_it(), value, bytes + 1);
    const tutti_net_message_t message = pair.offer(from.address(), bytes, from.memory());
    ASSERT_EQ(message.bytes, bytes);
    ASSERT_EQ(message.data, nullptr);
    tutti_net_request_t* request = nullptr;
    ASSERT_TRUE(done(net->irecv(pair.receiver.get(), to.address(), to.memory(), &request)));
    pair.await(request);
    EXPECT_EQ(arrived(), 0U);
    ASSERT_TRUE(done(net->flush(pair.receiver.get(), to.address(), bytes, to.memory(), &request)));
    pair.await(request);
    EXPECT_EQ(arrived(), bytes);
  }
  if (plugin.get(&StrictControl::dmabuf_registrations) > 0) {
    EXPECT_EQ(plugin.get(&StrictControl::dmabuf_start), reinterpret_cast<long>(to.address() - DeviceBuffer::lead));
  }
}

TEST(DeviceMessages, CrossInPlaceAndShowAfterAFlushInEveryVersion) {
  for (int version = 8; version <= 12; ++version) {
    SCOPED_TRACE(version);
    const StrictPlugin plugin(std::string("v") += std::to_string(version));
    plugin.set(&StrictControl::net_kinds, cuda_pointers | dmabuf_pointers);
    expect_to_cross(plugin, TUTTI_NET_MEMORY_DEVICE);
    EXPECT_EQ(plugin.get(&StrictControl::dmabuf_registrations), 0);
    expect_to_cross(plugin, TUTTI_NET_MEMORY_DMABUF);
    EXPECT_EQ(plugin.get(&StrictControl::device_registrations), 2) << "Once on each side.";
    EXPECT_EQ(plugin.get(&StrictControl::dmabuf_registrations), 2);
  }
}

TEST(DeviceMessages, GoByAddressWhereADmaBufIsRefused) {
  const StrictPlugin plugin("v12");
  plugin.set(&StrictControl::net_kinds, cuda_pointers | dmabuf_pointers);
  plugin.set(&StrictControl::fails_dmabuf, 1);
  expect_to_cross(plugin, TUTTI_NET_MEMORY_DMABUF);
  EXPECT_EQ(plugin.get(&StrictControl::device_registrations), 2);
}

TEST(DeviceMessages, KeepAtMost128DescriptorsOfDmaBufs) {
  const StrictPlugin plugin("v12");
  plugin.set(&StrictControl::net_kinds, dmabuf_pointers);
  Endpoint without_addresses(plugin.settings());
  std::list<DeviceBuffer> held;
  while (held.size() < 128) held.emplace_back(plugin, without_addresses, TUTTI_NET_MEMORY_DMABUF);
  EXPECT_THAT([&] { DeviceBuffer(plugin, without_addresses, TUTTI_NET_MEMORY_DMABUF); },
              fails_saying("128 are in use"));

  plugin.set(&StrictControl::net_kinds, cuda_pointers | dmabuf_pointers);
  expect_to_cross(plugin, TUTTI_NET_MEMORY_DMABUF);
  EXPECT_EQ(plugin.get(&StrictControl::device_registrations), 2);
  held.clear();
  expect_to_cross(plugin, TUTTI_NET_MEMORY_DMABUF);
  EXPECT_EQ(plugin.get(&StrictControl::dmabuf_registrations), 2);
}

TEST(DeviceMessages, AreOfferedOnlyAsThePluginSays) {
  const StrictPlugin plugin("v12");
  Endpoint host_only(plugin.settings());
  EXPECT_EQ(host_only.properties().memory_kinds, 1U);
  EXPECT_THAT([&] { DeviceBuffer(plugin, host_only, TUTTI_NET_MEMORY_DEVICE); }, fails_saying("memory of kind 2"));
  plugin.set(&StrictControl::net_kinds, cuda_pointers);
  EXPECT_EQ(Endpoint(plugin.settings()).properties().memory_kinds, 3U);
  plugin.set(&StrictControl::net_kinds, dmabuf_pointers);
  EXPECT_EQ(Endpoint(plugin.settings()).properties().memory_kinds, 5U);
}

TEST(DeviceMessages, AreNotWrittenByTheCpu) {
  const StrictPlugin plugin("v12");
  plugin.set(&StrictControl::net_kinds, cuda_pointers);
  Pair pair(plugin);
  const DeviceBuffer to(plugin, pair.right, TUTTI_NET_MEMORY_DEVICE);
  ASSERT_NE(pair.offer("eager", 5, nullptr).data, nullptr);
  tutti_net_request_t* request = nullptr;
  EXPECT_THAT([&] { done(net->irecv(pair.receiver.get(), to.address(), to.memory(), &request)); },
              fails_saying("call release"));
}

}  // namespace
}  // namespace tutti::net_test
