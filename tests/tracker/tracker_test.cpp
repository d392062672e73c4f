// Ranks that meet at a tracker, as threads.
#include <algorithm>

#include "bootstrap/bootstrap.h"
#include "bootstrap/tracker_meeting.h"
#include "tracker/cast.h"
#include "tracker/home.h"

namespace tutti::test {
namespace {

using tracker::Kind;

// Every test must give back its sockets and threads.
class Tracker : public testing::Test {
 protected:
  // A sanitizer starts a thread of its own along with the first one.
  static void SetUpTestSuite() {
    std::thread([] {}).join();
  }
  void TearDown() override {
    EXPECT_TRUE(eventually([&] { return open_descriptors_and_threads() <= at_start_; }));
  }
  const TemporaryHome home_;
  const ptrdiff_t at_start_ = open_descriptors_and_threads();
};

TEST_F(Tracker, LearnsTheSizeFromTheRanksAndFreesItselfAfterInit) {
  const Texts settings{"TUTTI_SOCKET_IFNAME=lo"};
  const std::vector<const char*> pointers = pointers_to(settings);
  tutti_tracker_config_t config = on_loopback(0, TUTTI_TRACKER_UNTIL_INIT);
  config.host = nullptr;
  config.secret = "open sesame";
  config.settings = pointers.data();
  const TestTracker tracker(config);
  ASSERT_OK(tutti_tracker_detach(tracker.handle));
  EXPECT_ERROR(tutti_tracker_detach(tracker.handle), TUTTI_ERROR_STALE_HANDLE, "detached");
  expect_pair_to_meet({tracker.setting(), "TUTTI_SECRET=open sesame", "TUTTI_SHM=0"});
}

TEST_F(Tracker, AssignsTheFreeRanksByTaskAndEndsWhenAllHaveFinalized) {
  tutti_tracker_config_t config = on_loopback(4);
  config.order = TUTTI_TRACKER_BY_TASK;
  const TestTracker tracker(config);
  Worker ten = start({{tracker.setting(), "TUTTI_TASK_ID=10"}});
  Worker two = start({.settings = {tracker.setting(), "TUTTI_TASK_ID=2"}, .bootstrap = TUTTI_BOOTSTRAP_AUTO});
  Worker fixed = start({.settings = {tracker.setting(), "RANK=1", "WORLD_SIZE=4"}, .bootstrap = TUTTI_BOOTSTRAP_AUTO});
  int done = 1;
  EXPECT_OK(tutti_tracker_wait(tracker.handle, 0.01, &done));
  EXPECT_EQ(done, 0);
  EXPECT_EQ(rank_of(play({{tracker.setting(), "TUTTI_TASK_ID=9"}})), 2);
  EXPECT_EQ(rank_of(two.get()), 0);
  EXPECT_EQ(rank_of(fixed.get()), 1);
  EXPECT_EQ(rank_of(ten.get()), 3);
  EXPECT_OK(tracker.wait());
}

TEST_F(Tracker, OrdersByHostWhateverTheOrderOfArrival) {
  const std::vector<tracker::Applicant> in_order{{.host = "node2", .task = "b"},
                                                 {.host = "node2", .task = "c"},
                                                 {.pid = 5, .host = "node10", .task = "a"},
                                                 {.pid = 6, .host = "node10", .task = "a"}};
  std::vector<size_t> arrivals{0, 1, 2, 3};
  do {
    std::vector<size_t> rank_at(4);
    tracker::Meeting meeting({.size = 4}, {[&](tracker::WorkerId id, const std::string& welcome) {
                               rank_at[id] =
                                   static_cast<size_t>(Reader(std::string_view(welcome).substr(1)).get<int>());
                             }});
    for (size_t id = 0; id < 4; ++id) meeting.hear(id, tracker::join_message(in_order[arrivals[id]]));
    EXPECT_EQ(rank_at, arrivals);
  } while (std::next_permutation(arrivals.begin(), arrivals.end()));
}

TEST_F(Tracker, Takes150WorkersOfWhichHalfComeBeforeItListens) {
  constexpr int size = 150;
  const HeldPorts port(1);
  const Texts texts{"TUTTI_TRACKER=" + port.address()};
  const Settings settings(nullptr, pointers_to(texts).data());
  const auto join = [&] {
    const auto bootstrap = start_bootstrap({sizeof(tutti_config_t), TUTTI_BOOTSTRAP_TRACKER, "", -1, 0}, settings);
    const auto all = bootstrap->all_gather(std::to_string(bootstrap->rank()), 60s);
    bootstrap->end_gathers();
    ASSERT_EQ(all->size(), size);
    for (int rank = 0; rank < size; ++rank) ASSERT_EQ((*all)[rank], std::to_string(rank));
  };
  std::vector<std::jthread> workers;
  while (workers.size() < size / 2) workers.emplace_back(join);
  std::this_thread::sleep_for(20ms);
  tutti_tracker_config_t config = on_loopback(size, TUTTI_TRACKER_UNTIL_INIT);
  config.port = port.first;
  const TestTracker tracker(config);
  while (workers.size() < size) workers.emplace_back(join);
  EXPECT_OK(tracker.wait());
}

TEST_F(Tracker, DropsStrangersAndLetsTheRanksIn) {
  tutti_tracker_config_t config = on_loopback(2);
  config.secret = "ours";
  const TestTracker tracker(config);
  stranger(tracker.address, "");
  std::vector<Descriptor> silent;
  while (silent.size() < 300) silent.push_back(stranger(tracker.address, silent.size() % 2 == 0 ? "" : "7 bytes"));
  const Descriptor browser = stranger(tracker.address, "GET / HTTP/1.1\r\nHost: tracker\r\n\r\n");
  char byte = 0;
  for (const Descriptor* dropped : {&browser, static_cast<const Descriptor*>(silent.data())}) {
    wait_for_socket(*dropped, POLLIN);
    EXPECT_LE(recv(dropped->get(), &byte, 1, 0), 0);
  }
  for (const char* secret : {"TUTTI_SECRET=theirs", "TUTTI_SECRET="}) {
    expect_failure(play({{tracker.setting(), secret}, 0, 2}), TUTTI_ERROR_SETTING, {"another secret", tracker.address});
  }
  // Shorter than the time for which a silent stranger is kept.
  expect_pair_to_meet({tracker.setting(), "TUTTI_SECRET=ours", "TUTTI_TIMEOUT=20"});
  EXPECT_OK(tracker.wait());
}

TEST_F(Tracker, IsFoundAmongAddressesThatRefuseOrStaySilent) {
  const HeldPorts ports(2);
  ASSERT_EQ(listen(ports.sockets[1].get(), 8), 0);
  const TestTracker tracker(on_loopback(2));
  const std::string by_name = "localhost" + tracker.address.substr(tracker.address.find(':'));
  expect_pair_to_meet(
      {"TUTTI_TRACKER=" + ports.address(0) + ", " + ports.address(1) + "," + by_name, "TUTTI_TIMEOUT=9"});
}

TEST_F(Tracker, ServesOneInitAfterAnotherAlsoAfterAFailure) {
  const TestTracker tracker(on_loopback(0, TUTTI_TRACKER_UNTIL_DESTROYED));
  expect_pair_to_meet({tracker.setting()});
  expect_failure(play({{tracker.setting(), "TUTTI_TIMEOUT=20ms"}, 0, 2}), TUTTI_ERROR_TIMEOUT, {});
  expect_pair_to_meet({tracker.setting()});
}

TEST_F(Tracker, TellsEveryRankOfConflictingClaimsAlsoOneThatComesLate) {
  struct Conflict {
    int rank, size;
    const char* text;
  };
  for (const Conflict conflict : {Conflict{0, 3, "two workers claim one rank: rank 0"}, Conflict{1, 2, "same size"},
                                  Conflict{3, 0, "is out of range"}}) {
    const TestTracker tracker(on_loopback(0));
    Worker first = start({{tracker.setting()}, 0, 3});
    expect_failure(play({{tracker.setting()}, conflict.rank, conflict.size}), TUTTI_ERROR_SETTING, {conflict.text});
    expect_failure(first.get(), TUTTI_ERROR_SETTING, {conflict.text});
    expect_failure(play({{tracker.setting()}, 2, 3}), TUTTI_ERROR_SETTING, {conflict.text});
    EXPECT_ERROR(tracker.wait(), TUTTI_ERROR_SETTING, conflict.text);
  }
}

TEST_F(Tracker, NamesTheRanksThatAreMissingAtTheTimeout) {
  const TestTracker tracker(on_loopback(0));
  Puppet present(tracker.address, 2);
  expect_failure(play({{tracker.setting(), "TUTTI_TIMEOUT=0.5"}, 0, 5}), TUTTI_ERROR_TIMEOUT,
                 {"ranks 1,3-4 did not arrive within 0.5 s"});
  EXPECT_NE(present.hear().find("ranks 1,3-4"), std::string::npos);

  const TestTracker stalled(on_loopback(2));
  const Puppet stopped(stalled.address, 1);
  expect_failure(play({{stalled.setting(), "TUTTI_TIMEOUT=0.5"}}), TUTTI_ERROR_TIMEOUT, {"rank 1 did not answer"});

  tutti_tracker_config_t config = on_loopback(2);
  config.timeout_seconds = 0.01;
  EXPECT_ERROR(TestTracker(config).wait(), TUTTI_ERROR_TIMEOUT, "no worker arrived", "the tracker's timeout");
}

TEST_F(Tracker, FailsInitWhereAWorkerDiesOrSendsTooMuch) {
  for (const bool dies : {true, false}) {
    const TestTracker tracker(on_loopback(2));
    Worker survivor = start({{tracker.setting()}});
    auto puppet = std::make_unique<Puppet>(tracker.address, 1);
    puppet->hear();
    if (!dies) puppet->say(begin(Kind::block).put_text(std::string(tracker::most_block_bytes + 1, 'x')).bytes());
    if (dies) puppet = nullptr;
    expect_failure(survivor.get(), TUTTI_ERROR_PEER, {"rank 1 (pid 77 on stage) vanished during init"});
  }
}

TEST_F(Tracker, RefusesASurplusWorkerAndReportsOneThatVanishesAfterInit) {
  const TestTracker tracker(on_loopback(1));
  {
    Puppet puppet(tracker.address, 0);
    puppet.hear();
    puppet.say(begin(Kind::started).bytes());
    expect_failure(play({{tracker.setting()}}), TUTTI_ERROR_SETTING, {"one too many"});
  }
  EXPECT_ERROR(tracker.wait(), TUTTI_ERROR_PEER, "rank 0", "vanished without finalize");
}

TEST_F(Tracker, ReportsAnInitThatFailsOnItsWorkers) {
  const TestTracker tracker(on_loopback(2));
  Worker good = start({{tracker.setting()}});
  expect_failure(play({{tracker.setting(), "TUTTI_SHM=maybe"}}), TUTTI_ERROR_SETTING, {"TUTTI_SHM"});
  expect_failure(good.get(), TUTTI_ERROR_SETTING, {"TUTTI_SHM"});
  EXPECT_ERROR(tracker.wait(), TUTTI_ERROR_SETTING, "TUTTI_SHM");
}

TEST_F(Tracker, EndsTheWaitsOnItWhenItIsDestroyed) {
  const TestTracker tracker(on_loopback(2));
  Worker worker = start({{tracker.setting()}});
  int done = 0;
  const std::jthread waiter([&] { EXPECT_NE(tutti_tracker_wait(tracker.handle, -1, &done), TUTTI_SUCCESS); });
  Puppet slow(tracker.address, 1);
  slow.hear();
  std::this_thread::sleep_for(20ms);
  EXPECT_OK(tutti_tracker_destroy(tracker.handle));
  expect_failure(worker.get(), TUTTI_ERROR_ABORTED, {"tracker was destroyed"});
}

TEST_F(Tracker, LetsAnInitBeCancelledWithOrWithoutATracker) {
  const TestTracker tracker(on_loopback(2));
  const HeldPorts nobody(1);
  Puppet slow(tracker.address, 1);
  for (const std::string& address : {nobody.address(), tracker.address}) {
    Worker worker = start({{"TUTTI_TRACKER=" + address}, 0, 2});
    if (address == tracker.address) slow.hear();
    EXPECT_EQ(tutti_tracker_cancel_init(address.c_str(), 1), TUTTI_ERROR_NOT_FOUND);
    EXPECT_TRUE(eventually([&] { return tutti_tracker_cancel_init(address.c_str(), 0) == TUTTI_SUCCESS; }));
    expect_failure(worker.get(), TUTTI_ERROR_ABORTED, {"cancelled"});
  }
  EXPECT_NE(slow.hear().find("gave up: init was cancelled"), std::string::npos);
}

TEST_F(Tracker, IsTriedAsOftenAndAsLongAsTheWorkerSays) {
  const HeldPorts nobody(1);
  const std::string setting = "TUTTI_TRACKER=" + nobody.address();
  const Instant begun = Clock::now();
  expect_failure(play({{setting, "TUTTI_TRACKER_RETRIES=1"}}), TUTTI_ERROR_NETWORK, {"2 attempt(s)", "refused"});
  EXPECT_GE(Clock::now() - begun, 1s);
  expect_failure(play({{setting, "TUTTI_TIMEOUT=50ms"}}), TUTTI_ERROR_TIMEOUT, {"0.05 s", nobody.address()});
}

TEST_F(Tracker, KeepsToItsPortsAndNamesOneThatIsInUse) {
  const HeldPorts ports(2);
  ASSERT_EQ(listen(ports.sockets[0].get(), 8), 0);
  const Texts settings{fmt::format("TUTTI_PORT_RANGE={}-{}", ports.first, ports.first + 1)};
  const std::vector<const char*> pointers = pointers_to(settings);
  tutti_tracker_config_t config = on_loopback(1);
  config.settings = pointers.data();
  EXPECT_EQ(TestTracker(config).address, ports.address(1));
  config.port = ports.first;
  tutti_tracker_t handle = nullptr;
  EXPECT_ERROR(tutti_tracker_create(&config, &handle), TUTTI_ERROR_NETWORK, std::to_string(ports.first), "in use");
}

TEST_F(Tracker, RefusesBadArguments) {
  tutti_tracker_t handle = nullptr;
  const tutti_tracker_config_t config = on_loopback(-1);
  EXPECT_ERROR(tutti_tracker_create(&config, &handle), TUTTI_ERROR_ARGUMENT, "`size` is -1");
  expect_failure(play({}), TUTTI_ERROR_SETTING, {"TUTTI_TRACKER is not set"});
  for (const char* address : {"node", "node:", ":80", "node:0", "node:65536", "::1:80", "tcp://node:80", ","}) {
    EXPECT_THROW(tracker::parse_address(address), Error) << address;
  }
  EXPECT_EQ(tracker::parse_address("a:1, [fd00::1]:2").back().host, "fd00::1");
  const HeldPorts nobody(1);
  const std::string setting = "TUTTI_TRACKER=" + nobody.address();
  expect_failure(play({{setting}, 2, 2}), TUTTI_ERROR_ARGUMENT, {"rank 2 of 2"});
  expect_failure(play({.settings = {setting, "RANK=one"}, .bootstrap = TUTTI_BOOTSTRAP_AUTO}), TUTTI_ERROR_SETTING,
                 {"RANK=one"});
}

TEST_F(Tracker, MeetsUnderTorchrunBesideANeighbourAndAgainAfterFinalize) {
  const HeldPorts ports(8);
  ASSERT_EQ(listen(ports.sockets[0].get(), 64), 0);
  const auto part = [&](const char* run, int rank, int size) {
    return Part{.settings = {"MASTER_ADDR=localhost", fmt::format("MASTER_PORT={}", ports.first - 101),
                             fmt::format("RANK={}", rank), fmt::format("WORLD_SIZE={}", size),
                             fmt::format("TORCHELASTIC_RUN_ID={}", run)},
                .bootstrap = TUTTI_BOOTSTRAP_AUTO};
  };
  Worker neighbour = start(part("theirs", 0, 2));
  std::vector<std::jthread> ranks;
  for (int rank = 2; rank >= 0; --rank) {
    ranks.emplace_back([&, rank] {
      for (int round = 0; round < 5; ++round) EXPECT_EQ(rank_of(play(part("ours", rank, 3))), rank);
    });
  }
  ranks.clear();
  EXPECT_EQ(rank_of(play(part("theirs", 1, 2))), 1);
  EXPECT_EQ(rank_of(neighbour.get()), 0);
}

TEST(Secret, MustBeTheSameOnAllRanks) {
  run({.settings = {"TUTTI_SECRET=open sesame"}},
      [](const Rank& self) { EXPECT_OK(tutti_barrier(self.world, nullptr)); });
  expect_init_error({.size = 3, .settings_of_rank = {{0, {"TUTTI_SECRET=open sesame"}}}}, TUTTI_ERROR_SETTING,
                    {"TUTTI_SECRET differs", "mpirun -x"});
}

// The puppet sees all that crosses the wire.
TEST(Secret, IsNotAmongWhatRanksShare) {
  tutti_tracker_config_t config = on_loopback(2);
  config.secret = "open sesame";
  const TestTracker tracker(config);
  Worker worker = start({{tracker.setting(), "TUTTI_SECRET=open sesame", "TUTTI_TOPOLOGY_FILE=shared words"}});
  Puppet puppet(tracker.address, 1, config.secret);
  puppet.hear();
  puppet.say(begin(Kind::block).put_text("").bytes());
  const std::string wire = puppet.hear();
  EXPECT_NE(wire.find("shared words"), std::string::npos);
  EXPECT_EQ(wire.find("sesame"), std::string::npos);
}

}  // namespace
}  // namespace tutti::test
