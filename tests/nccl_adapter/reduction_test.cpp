// The adapter's reduction table, through net.h, on the strict CollNet table.
#include <tutti/tutti.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <numeric>

#include "reduction_members.h"

namespace tutti::net_test {
namespace {

class EveryVersion : public testing::TestWithParam<int> {
 protected:
  const StrictPlugin plugin_{"collnet-v" + std::to_string(GetParam())};
};
INSTANTIATE_TEST_SUITE_P(Reduction, EveryVersion, testing::Range(8, 13), testing::PrintToStringParamName());

// Between two members, with a guard behind each result.
template <typename T>
void expect_result(Members& members, tutti_type_t type, tutti_op_t op, T left, T right, T expected) {
  SCOPED_TRACE(testing::Message() << "type " << type << ", operator " << op);
  const T in[2][4] = {{left, right, left, 1}, {right, left, right, 1}};
  T out[2][4] = {};
  for (int rank : {0, 1}) ASSERT_TRUE(members[rank].start(in[rank], nullptr, out[rank], nullptr, 3, type, op));
  members.finish();
  for (const auto& got : out)
    EXPECT_TRUE(got[0] == expected && got[1] == expected && got[2] == expected && got[3] == 0);
}

// All ones is the least of two signed values, and the greatest of two unsigned ones.
template <typename T>
void expect_arithmetic(Members& members, tutti_type_t type) {
  const T minus_one = static_cast<T>(-1);
  expect_result<T>(members, type, TUTTI_SUM, 3, 5, 8);
  if (type != TUTTI_UINT8) expect_result<T>(members, type, TUTTI_PROD, 3, 5, 15);
  expect_result<T>(members, type, TUTTI_MIN, minus_one, 5, std::is_signed_v<T> ? minus_one : 5);
  expect_result<T>(members, type, TUTTI_MAX, minus_one, 5, std::is_signed_v<T> ? 5 : minus_one);
}

TEST_P(EveryVersion, MapsTypesAndOperators) {
  Members members(plugin_, 2);
  members.join();
  expect_arithmetic<int8_t>(members, TUTTI_INT8);
  expect_arithmetic<uint8_t>(members, TUTTI_UINT8);
  expect_arithmetic<int32_t>(members, TUTTI_INT32);
  expect_arithmetic<uint32_t>(members, TUTTI_UINT32);
  expect_arithmetic<int64_t>(members, TUTTI_INT64);
  expect_arithmetic<uint64_t>(members, TUTTI_UINT64);
  expect_arithmetic<float>(members, TUTTI_FLOAT32);
  expect_arithmetic<double>(members, TUTTI_FLOAT64);
  expect_result<uint16_t>(members, TUTTI_FLOAT16, TUTTI_MAX, 0x3C00, 0x4001, 0x4001);
  expect_result<uint16_t>(members, TUTTI_BFLOAT16, TUTTI_MIN, 0x3F80, 0x4001, 0x3F80);
  if (GetParam() > 8) {
    expect_result<uint8_t>(members, TUTTI_FLOAT8_E4M3, TUTTI_MAX, 0x38, 0x40, 0x40);
    expect_result<uint8_t>(members, TUTTI_FLOAT8_E5M2, TUTTI_MIN, 0x3C, 0x40, 0x3C);
  }
}

TEST_P(EveryVersion, SupportsWhatBothNcclAndThePluginHave) {
  Members members(plugin_, 1);
  members.join();
  // For each type, a bit for each operator: SUM is 1, PROD 2, MIN 4 and MAX 8.
  std::vector<int> expected{15, 13, 0, 0, 15, 15, 15, 15, 8, 4, 15, 15, 0, 8, 4, 0}, found(expected.size());
  if (GetParam() == 8) expected[TUTTI_FLOAT8_E4M3] = expected[TUTTI_FLOAT8_E5M2] = 0;
  for (tutti_type_t type = 0; type <= TUTTI_TYPE_COUNT; ++type) {
    for (tutti_op_t op = 0; op <= TUTTI_OP_COUNT; ++op) {
      found[type] |= net->reduction->supports(members[0].reducer, type, op) << op;
    }
  }
  EXPECT_EQ(found, expected);
  int16_t value = 0;
  EXPECT_THAT([&] { members[0].start(&value, nullptr, &value, nullptr, 1, TUTTI_INT16, TUTTI_SUM); },
              fails_saying("of type 2 with operator 0"));
}

TEST_P(EveryVersion, QueuesManyCallsAndCutsThemAlikeOnAllMembers) {
  constexpr size_t calls = 40, count = 1001;
  Members members(plugin_, 2);
  plugin_.set(&StrictControl::max_collective_bytes, 803);
  members.emplace_back(plugin_).prepare();
  members.join();
  {
    // Member 0 has registered memory, and the others do not. Member 2 does not reduce in place.
    const Buffer registered(calls * count * 8, &members[0].endpoint), plain(calls * count * 8);
    const Buffer in(calls * count * 8), out(calls * count * 8);
    const Buffer *ins[] = {&registered, &plain, &in}, *outs[] = {&registered, &plain, &out};
    const auto values = [](const Buffer* buffer) { return reinterpret_cast<uint64_t*>(buffer->data()); };
    for (int rank : {0, 1, 2}) std::iota(values(ins[rank]), values(ins[rank]) + calls * count, rank * 1000);
    size_t started[3] = {};
    members.until_all("all calls", [&](int rank) {
      for (size_t& call = started[rank]; call < calls; ++call) {
        if (!members[rank].start(values(ins[rank]) + call * count, ins[rank]->memory(),
                                 values(outs[rank]) + call * count, outs[rank]->memory(), count, TUTTI_UINT64,
                                 TUTTI_SUM)) {
          break;
        }
      }
      return members[rank].has_finished() && started[rank] == calls;
    });
    for (const Buffer* result : outs) {
      for (size_t i = 0; i < calls * count; ++i) ASSERT_EQ(values(result)[i], 3 * i + 3000) << i;
    }
    EXPECT_EQ(plugin_.get(&StrictControl::reductions), 3 * calls * (GetParam() == 8 ? 1 : 11));
    EXPECT_EQ(plugin_.get(&StrictControl::host_registrations), 1 + calls + 2 * calls);
    EXPECT_EQ(plugin_.get(&StrictControl::live_registrations), 1);
  }
  EXPECT_EQ(plugin_.get(&StrictControl::live_registrations), 0);
}

TEST_P(EveryVersion, FlushesResultsInGpuMemory) {
  constexpr size_t count = 100003;
  plugin_.set(&StrictControl::net_kinds, cuda_pointers | dmabuf_pointers);
  plugin_.set(&StrictControl::collnet_kinds, cuda_pointers | dmabuf_pointers);
  Members members(plugin_, 3);
  members.join();
  const DeviceBuffer first(plugin_, members[0].endpoint, TUTTI_NET_MEMORY_DEVICE);
  const DeviceBuffer second(plugin_, members[1].endpoint, TUTTI_NET_MEMORY_DMABUF);
  const DeviceBuffer third(plugin_, members[2].endpoint, TUTTI_NET_MEMORY_DEVICE);
  std::vector<unsigned char> on_host(count);
  for (const int term : {1, 20}) {
    for (const DeviceBuffer* buffer : {&first, &second, &third}) std::memset(buffer->as_the_gpu_sees_it(), term, count);
    const auto start = [&](int rank, const DeviceBuffer& in, void* out, tutti_net_memory_t* out_memory) {
      EXPECT_TRUE(members[rank].start(in.address(), in.memory(), out, out_memory, count, TUTTI_INT8, TUTTI_SUM));
    };
    start(0, first, first.address(), first.memory());
    start(1, second, second.address(), second.memory());
    start(2, third, on_host.data(), nullptr);
    members.finish();
    for (const unsigned char* result : {first.as_the_gpu_sees_it(), second.as_the_gpu_sees_it(), on_host.data()}) {
      EXPECT_EQ(std::count(result, result + count, 3 * term), count);
    }
  }
  EXPECT_EQ(plugin_.get(&StrictControl::device_registrations), 2);
  EXPECT_EQ(plugin_.get(&StrictControl::dmabuf_registrations), 1);
  for (Member& member : members) member.leave();
  EXPECT_EQ(plugin_.get(&StrictControl::live_registrations), 0);
}

class Reduction : public testing::Test {
 protected:
  const StrictPlugin plugin_{"collnet-v12"};
  int32_t value_ = 1;
};

TEST_F(Reduction, IsOfferedOnlyOnceAPluginHasIt) {
  // A copy of the adapter has seen no plugin.
  const std::string copy = testing::TempDir() + "tutti-nccl-adapter-" + std::to_string(getpid()) + ".so";
  const StrictPlugin plain("v12");
  std::ofstream(copy) << std::ifstream(MODULE_FOLDER "/libtutti-nccl-adapter.so").rdbuf();
  load_plugin(copy);
  std::remove(copy.c_str());
  Member without(plain);
  plugin_.set(&StrictControl::fails_init, 1);
  Member failed(plugin_);
  EXPECT_EQ(net->reduction, nullptr);
  plugin_.set(&StrictControl::fails_init, 0);
  const Member with(plugin_);
  ASSERT_NE(net->reduction, nullptr);
  EXPECT_THAT([&] { without.prepare(); }, fails_saying("exports none of ncclCollNetPlugin_v8"));
  EXPECT_THAT([&] { failed.prepare(); }, fails_saying("a system error: no aggregation manager answers."));
}

TEST_F(Reduction, IsRefusedWhereItCouldNotTakeEveryCall) {
  plugin_.set(&StrictControl::net_kinds, cuda_pointers | dmabuf_pointers);
  EXPECT_THAT([&] { Member(plugin_).prepare(); }, fails_saying("every kind of memory"));
  plugin_.set(&StrictControl::collnet_kinds, cuda_pointers);
  EXPECT_NO_THROW(Member(plugin_).prepare());
  plugin_.set(&StrictControl::max_collective_bytes, 4);
  EXPECT_THAT([&] { Member(plugin_).prepare(); }, fails_saying("only 4 bytes"));
}

TEST_F(Reduction, ReportsAFailedConnectAndAForeignHandle) {
  plugin_.set(&StrictControl::fails_connect, 1);
  EXPECT_THAT([&] { Members(plugin_, 2).join(); }, fails_saying("the switch has no free tree"));
  Members members(plugin_, 2);
  members[1].handle = Handle(8);
  EXPECT_THAT([&] { members.join(0); }, fails_saying("member 1 of the reduction does not use this NCCL adapter"));
}

TEST_F(Reduction, IsLeftAndClosedWhileConnectIsStuck) {
  Members members(plugin_, 2);
  EXPECT_FALSE(members.join(1));
  EXPECT_FALSE(members.join(1));
  EXPECT_EQ(net->reduction->leave(std::exchange(members[1].reducer, nullptr)), TUTTI_NET_OK);
  members.pop_back();
  EXPECT_EQ(plugin_.get(&StrictControl::live_collnet_objects), 4) << "Two contexts and two listeners.";
  members.clear();
  repeat_until("the end of connect", [&] { return plugin_.get(&StrictControl::live_collnet_objects) == 0; });
}

TEST_F(Reduction, IsLeftWhileCloseIsStuck) {
  Members members(plugin_, 2);
  members.join();
  plugin_.set(&StrictControl::stalls_close, 1);
  EXPECT_EQ(net->reduction->leave(std::exchange(members[0].reducer, nullptr)), TUTTI_NET_OK);
  ASSERT_TRUE(members[1].start(&value_, nullptr, &value_, nullptr, 1, TUTTI_INT32, TUTTI_SUM));
  EXPECT_EQ(net->reduction->leave(members[1].reducer), TUTTI_NET_AGAIN) << "The plugin still has a request.";
  EXPECT_EQ(plugin_.get(&StrictControl::live_registrations), 0);
  members[1].leave();
  plugin_.set(&StrictControl::stalls_close, 0);
}

TEST_F(Reduction, FailsOnceAMemberHasLeft) {
  Members members(plugin_, 2);
  members.join();
  ASSERT_TRUE(members[0].start(&value_, nullptr, &value_, nullptr, 1, TUTTI_INT32, TUTTI_SUM));
  members[1].leave();
  tutti_net_status_t status = TUTTI_NET_AGAIN;
  repeat_until("an error", [&] {
    status = net->reduction->test(members[0].reducer, members[0].requests[0]);
    return status != TUTTI_NET_AGAIN;
  });
  EXPECT_EQ(status, TUTTI_NET_ERROR);
  EXPECT_THAT(net->last_error(), testing::HasSubstr("a member has left the tree"));
}

}  // namespace
}  // namespace tutti::net_test
