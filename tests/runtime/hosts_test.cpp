// What a rank makes of its host: interfaces, cores, ports, and leaving nothing behind.
#include <sys/syscall.h>

#include <malloc.h>
#include <sys/resource.h>

#include <filesystem>
#include <fstream>

#include "peers/sockets.h"
#include "runtime/exercise.h"
#include "runtime/job.h"
#include "topology/cpus.h"
#include "topology/interfaces.h"

namespace tutti::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

std::vector<std::string> chosen(std::string_view filter) {
  std::vector<Interface> all;
  for (const char* name : {"lo", "docker0", "eth0", "eth10", "eth1", "ib0"})
    all.push_back({name, {.family = AF_INET}, 24, all.empty()});
  std::vector<std::string> names;
  for (const Interface& interface : choose_interfaces(all, filter)) names.push_back(interface.name);
  return names;
}

TEST(Interfaces, FollowNcclsSyntax) {
  EXPECT_THAT(chosen(""), ElementsAre("ib0", "eth0", "eth10", "eth1", "docker0"));
  EXPECT_THAT(chosen("eth1,ib"), ElementsAre("eth10", "eth1", "ib0"));
  EXPECT_THAT(chosen("=eth1"), ElementsAre("eth1"));
  EXPECT_THAT(chosen("^eth,docker"), ElementsAre("ib0"));
  EXPECT_THAT(chosen("^=eth1,ib0,docker0"), ElementsAre("eth0", "eth10"));
  EXPECT_THAT(chosen("lo"), ElementsAre("lo"));
}

TEST(Cores, AreCrowdedWhereRanksOutnumberThemOrTheQuota) {
  EXPECT_EQ(ranks_per_core(std::vector<CpuAllowance>{{{0b01}}, {{0b10}}}), 1);
  EXPECT_EQ(ranks_per_core(std::vector<CpuAllowance>(5, {{0b1}})), 5);
  EXPECT_EQ(ranks_per_core(std::vector<CpuAllowance>(2, {{0b1111, 0b1111}})), 0.25);
  EXPECT_EQ(ranks_per_core(std::vector<CpuAllowance>{{{0b1}}, {{0b1}}, {{0xff}}}), 2);
  EXPECT_EQ(ranks_per_core(std::vector<CpuAllowance>(3, {{0xffff}, 1500})), 2);
}

TEST(Cores, TheQuotaIsTheTightestOfTheControlGroups) {
  const TemporaryFile list;
  const fs::path root = list.path() + ".root";
  fs::create_directories(root / "pod/box");
  fs::create_directories(root / "cpu");
  std::ofstream(root / "pod/box/cpu.max") << "max 100000\n";
  std::ofstream(list.path()) << "0::/pod/box\n";
  EXPECT_EQ(read_cpu_quota(list.path(), root), 0U);
  std::ofstream(root / "pod/cpu.max") << "150000 100000\n";
  EXPECT_EQ(read_cpu_quota(list.path(), root), 1500U);
  std::ofstream(root / "cpu/cpu.cfs_quota_us") << "50000\n";
  std::ofstream(root / "cpu/cpu.cfs_period_us") << "100000\n";
  std::ofstream(list.path()) << "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n";
  EXPECT_EQ(read_cpu_quota(list.path(), root), 500U);
  fs::remove_all(root);
}

std::vector<int> own_listening_ports() {
  std::vector<int> ports;
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    // Not dup(), which ThreadSanitizer takes for a use of a descriptor that its owner may be closing.
    const Descriptor socket(static_cast<int>(syscall(SYS_dup, std::stoi(entry.path().filename()))));
    int listens = 0;
    socklen_t length = sizeof listens;
    if (getsockopt(socket.get(), SOL_SOCKET, SO_ACCEPTCONN, &listens, &length) != 0 || listens == 0) continue;
    if (const int port = local_address_of(socket).port; port != 0) ports.push_back(port);
  }
  return ports;
}

TEST(Ports, EveryListenerStaysInsideTheRange) {
  run({.size = 3, .settings = {"TUTTI_PORT_RANGE=21300-21399"}, .hosts = {0, 1, 2}}, [](const Rank& self) {
    EXPECT_EQ(exercise({.kind = Kind::all_to_all}, self.world), "");
    self.meet();
    if (self.rank == 0) {
      EXPECT_THAT(own_listening_ports(),
                  testing::AllOf(testing::SizeIs(testing::Ge(3)),
                                 testing::Each(testing::AllOf(testing::Ge(21300), testing::Le(21399)))));
    }
    self.meet();
  });
  expect_init_error({.size = 2, .settings = {"TUTTI_PORT_RANGE=21400"}, .hosts = {0, 1}}, TUTTI_ERROR_NETWORK,
                    {"TUTTI_PORT_RANGE", "widen"});
}

TEST(Ports, AJobOnOneHostOpensNone) {
  run({.size = 2}, [](const Rank& self) {
    EXPECT_EQ(exercise({}, self.world), "");
    self.meet();
    if (self.rank == 0) {
      EXPECT_THAT(own_listening_ports(), testing::IsEmpty());
    }
    self.meet();
  });
}

struct Footprint {
  ptrdiff_t descriptors = std::distance(fs::directory_iterator("/proc/self/fd"), {});
  ptrdiff_t threads = count_live_threads();
  ptrdiff_t shared_mappings = count_shared_mappings();
  size_t heap_bytes = mallinfo2().uordblks;

  // A thread that was joined lingers in /proc for a moment.
  static ptrdiff_t count_live_threads() {
    usleep(50000);
    return std::distance(fs::directory_iterator("/proc/self/task"), {});
  }

  static ptrdiff_t count_shared_mappings() {
    std::ifstream maps("/proc/self/maps");
    ptrdiff_t count = 0;
    for (std::string line; std::getline(maps, line);)
      count += line.find("tutti-") != std::string::npos && line.find("memfd") != std::string::npos ? 1 : 0;
    return count;
  }

  void expect_no_growth() const {
    const Footprint now;
    EXPECT_EQ(now.descriptors, descriptors);
    EXPECT_EQ(now.threads, threads);
    EXPECT_EQ(now.shared_mappings, shared_mappings);
    EXPECT_LE(now.heap_bytes, heap_bytes + (24 << 10));
  }
};

class Resources : public testing::TestWithParam<Transport> {
 public:
  Resources() {
    getrlimit(RLIMIT_NOFILE, &before_);
    const rlimit tight{64, before_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &tight);
  }
  ~Resources() override { setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
};
INSTANTIATE_TEST_SUITE_P(On, Resources, testing::Values(transports()[0], transports()[2]), name_of_transport);

TEST_P(Resources, AThousandGroupsLeaveNothingBehind) {
  run(GetParam().job(2), [](const Rank& self) {
    std::optional<Footprint> baseline;
    for (int cycle = 0; cycle <= 1010; ++cycle) {
      const int members[] = {1, 0};
      tutti_group_t group = nullptr;
      ASSERT_OK(tutti_group_create(std::to_string(cycle).c_str(), members, 2, &group));
      ASSERT_EQ(exercise({.count = 600}, group), "");
      ASSERT_OK(tutti_group_destroy(group));
      if (cycle != 10 && cycle != 1010) continue;
      self.meet();
      if (self.rank == 0 && baseline) baseline->expect_no_growth();
      if (self.rank == 0) baseline.emplace();
      self.meet();
    }
  });
}

TEST_P(Resources, HundredsOfLiveGroupsNeedFewDescriptors) {
  run(GetParam().job(2), [](const Rank& self) {
    std::vector<tutti_group_t> groups(300);
    for (tutti_group_t& group : groups) ASSERT_OK(tutti_group_split(self.world, 0, 0, &group));
    for (tutti_group_t group : groups) ASSERT_EQ(exercise({.kind = Kind::broadcast}, group), "");
  });
}

TEST_P(Resources, InitsThatFailOrSucceedLeaveNothingBehind) {
  Job failing = GetParam().job(2);
  failing.settings_of_rank[1] = {"TUTTI_SOCKET_IFNAME=nope0"};
  const auto cycle = [&](int failures) {
    for (int i = 0; i < failures; ++i) expect_init_error(failing, TUTTI_ERROR_SETTING, {"nope0"});
    run(GetParam().job(2), [](const Rank& self) { EXPECT_EQ(exercise({.count = 30000}, self.world), ""); });
  };
  cycle(3);
  const Footprint baseline;
  for (int i = 0; i < 50; ++i) cycle(20);
  baseline.expect_no_growth();
}

}  // namespace
}  // namespace tutti::test
