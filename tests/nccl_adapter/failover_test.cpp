// Faults of an NCCL plugin's adapters, between two pretend hosts.
#include <filesystem>
#include <thread>

#include "runtime/exercise.h"
#include "runtime/job.h"
#include "strict_plugin.h"

namespace tutti::test {
namespace {

class NcclFailover : public testing::Test {
 protected:
  using Member = net_test::StrictPlugin::Member;

  // Gives what the ranks have warned of.
  static std::string warnings_of(const std::function<void(const Rank&)>& body) {
    testing::internal::CaptureStderr();
    run({2,
         {"TUTTI_PLUGIN_PATH=" TEST_PLUGINS, "TUTTI_NET_PLUGIN=twin", "TUTTI_TIMEOUT=120", "TUTTI_DEBUG=warn"},
         {0, 1}},
        body);
    return testing::internal::GetCapturedStderr();
  }

  void set(const Rank& self, Member member, long value) const {
    self.meet();
    if (self.rank == 0) plugin_.set(member, value);
    self.meet();
  }

  void work_until_more(const Rank& self, Member sends) const {
    const long goal = plugin_.get(sends) + 20;
    const auto end = std::chrono::steady_clock::now() + 60s;
    for (int is_over = 0; is_over == 0; std::this_thread::sleep_for(20ms)) {
      ASSERT_EQ(exercise({.count = 70001}, self.world), "");
      is_over = plugin_.get(sends) >= goal || std::chrono::steady_clock::now() > end ? 1 : 0;
      ASSERT_OK(tutti_all_reduce(&is_over, &is_over, 1, TUTTI_INT32, TUTTI_MIN, self.world, nullptr));
    }
    EXPECT_GE(plugin_.get(sends), goal);
  }

  void expect_to_move(Member fault, bool returns) const {
    const std::string warnings = warnings_of([&](const Rank& self) {
      work_until_more(self, &StrictControl::sends_on_first_device);
      set(self, fault, 1);
      work_until_more(self, &StrictControl::sends_on_second_device);
      set(self, fault, 0);
      if (returns) work_until_more(self, &StrictControl::sends_on_first_device);
    });
    EXPECT_THAT(warnings,
                testing::ContainsRegex("The link from first to .* has failed. Its traffic now leaves from plain"));
    EXPECT_EQ(std::ranges::count(warnings, '\n'), 1) << warnings;
  }

  const net_test::StrictPlugin plugin_{"twin"};
};
using SlowNcclFailover = NcclFailover;

TEST_F(NcclFailover, LeavesAnAdapterThatFails) { expect_to_move(&StrictControl::failed_devices, false); }
TEST_F(NcclFailover, LeavesAnAdapterThatFallsSilent) { expect_to_move(&StrictControl::silent_devices, false); }
TEST_F(SlowNcclFailover, ReturnsToAnAdapterThatWorksAgain) { expect_to_move(&StrictControl::silent_devices, true); }

TEST_F(NcclFailover, MakesTheFirstConnectionBesideAnAdapterThatHasFailed) {
  plugin_.set(&StrictControl::failed_devices, 1);
  warnings_of([&](const Rank& self) { work_until_more(self, &StrictControl::sends_on_second_device); });
}

TEST_F(SlowNcclFailover, WaitsLongerForSilenceThanForRefusals) {
  const std::string warnings = warnings_of([&](const Rank& self) {
    work_until_more(self, &StrictControl::sends_on_first_device);
    set(self, &StrictControl::silent_devices, ~0L);
    const std::jthread repair([&] {
      std::this_thread::sleep_for(22s);
      plugin_.set(&StrictControl::silent_devices, 0);
    });
    EXPECT_EQ(exercise({.count = 70001}, self.world), "");
  });
  EXPECT_THAT(warnings, testing::HasSubstr("Still trying to connect to rank"));
}

TEST_F(NcclFailover, TakesALateReceiverForNoFault) {
  const std::string warnings = warnings_of([&](const Rank& self) {
    work_until_more(self, &StrictControl::sends_on_first_device);
    if (self.rank == 1) std::this_thread::sleep_for(2500ms);
    EXPECT_EQ(exercise({.kind = Kind::broadcast, .count = 2000001}, self.world), "");
  });
  EXPECT_EQ(warnings, "");
}

TEST_F(NcclFailover, SendsChangedBytesAgain) {
  if (std::error_code error; !std::filesystem::is_empty("/sys/class/infiniband", error) && !error)
    GTEST_SKIP() << "A host with an RDMA adapter leaves checksums to that.";
  const std::string warnings = warnings_of([&](const Rank& self) {
    // The first travels in a slot, and the second lands in place.
    for (const size_t count : {701, 70001}) {
      set(self, &StrictControl::flips, 1);
      EXPECT_EQ(exercise({.count = count}, self.world), "");
      EXPECT_LE(plugin_.get(&StrictControl::flips), 0);
    }
  });
  EXPECT_THAT(warnings, testing::HasSubstr("has changed bytes that it carried"));
}

}  // namespace
}  // namespace tutti::test
