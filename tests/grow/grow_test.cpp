// Members and newcomers as threads.
#include <nlohmann/json.hpp>
#include <numeric>

#include "bootstrap/lobby_visit.h"
#include "bootstrap/rendezvous.h"
#include "bootstrap/tracker_meeting.h"
#include "grow/leaders_word.h"
#include "runtime/failing_new.h"
#include "tracker/cast.h"
#include "tracker/home.h"

namespace tutti::test {
namespace {

using Body = std::function<void(tutti_group_t)>;

class Growth : public testing::Test {
  const TemporaryHome home_;
};

int rank_in(tutti_group_t group) {
  int rank = -1;
  EXPECT_OK(tutti_group_rank(group, &rank));
  return rank;
}

void expect_to_work(tutti_group_t group, int size) {
  std::vector<int> ranks(size), expected(size);
  std::iota(expected.begin(), expected.end(), 0);
  int actual_size = 0;
  ASSERT_OK(tutti_group_size(group, &actual_size));
  ASSERT_EQ(actual_size, size);
  const int rank = rank_in(group);
  EXPECT_OK(tutti_all_gather(&rank, ranks.data(), 1, TUTTI_INT32, group, nullptr));
  EXPECT_EQ(ranks, expected);
}

std::string address_of(tutti_group_t group) {
  const char* address = "";
  EXPECT_OK(tutti_job_address(group, &address));
  return address;
}

Worker start_newcomer(const std::string& address, const Body& body, Texts settings = {}) {
  settings.insert(settings.begin(), {"TUTTI_PLUGIN_PATH=" MODULE_FOLDER, "TUTTI_SOCKET_IFNAME=lo", "TUTTI_DEBUG=none",
                                     "TUTTI_JOIN=" + address});
  return std::async(std::launch::async, [=]() -> Ending {
    const std::vector<const char*> pointers = pointers_to(settings);
    const tutti_config_t config{sizeof config, TUTTI_BOOTSTRAP_THREADS, nullptr, 0, 1, pointers.data()};
    tutti_group_t grown = nullptr;
    if (const tutti_result_t result = tutti_join(&config, &grown)) return {result, tutti_last_error()};
    const int rank = rank_in(grown);
    EXPECT_EQ(tutti_world(), grown);
    body(grown);
    EXPECT_OK(tutti_finalize());
    return {.rank = rank};
  });
}

Body works_with(int size) {
  return [size](tutti_group_t group) { expect_to_work(group, size); };
}

tutti_group_t grow(tutti_group_t group, int count) {
  tutti_group_t grown = nullptr;
  EXPECT_OK(tutti_group_grow(group, count, &grown));
  return grown;
}

// The members have one host and no plugin. The address is that of a member other than rank 0.
TEST_F(Growth, PutsNewcomersLastAlsoFromAnotherHostAndLeavesTheOldGroupUsable) {
  for (const int size : {1, 2, 7}) {
    run({.size = size}, [&](const Rank& me) {
      std::vector<Worker> newcomers;
      for (int i = 0; me.rank == size / 2 && i < 2; ++i) {
        const std::string name = i == 0 ? "b" : "a";
        newcomers.push_back(start_newcomer(address_of(me.world), works_with(size + 2),
                                           {"TUTTI_HOST_ID=" + name, "TUTTI_TASK_ID=" + name}));
      }
      tutti_group_t grown = grow(me.world, 2);
      EXPECT_EQ(rank_in(grown), me.rank);
      expect_to_work(grown, size + 2);
      uint64_t completed = 0;
      EXPECT_OK(tutti_group_completed(me.world, &completed));
      EXPECT_EQ(completed, 1U);
      expect_to_work(tutti_world(), size);
      for (size_t i = 0; i < newcomers.size(); ++i) EXPECT_EQ(rank_of(newcomers[i].get()), size + 1 - i);
    });
  }
}

TEST_F(Growth, LetsMembersAndNewcomersMakeNamedGroupsThatOutliveTheGrownOne) {
  const Body make_pair = [](tutti_group_t grown) {
    const int ranks[] = {2, 0}, rank = rank_in(grown);
    tutti_group_t pair = nullptr, found = nullptr;
    ASSERT_OK(tutti_group_create_within(grown, "pair", ranks, 2, &pair));
    EXPECT_OK(tutti_group_destroy(grown));
    EXPECT_OK(tutti_group_find("pair", &found));
    EXPECT_EQ(found, pair);
    if (rank == 1) return;
    EXPECT_EQ(rank_in(pair), rank == 0 ? 1 : 0);
    expect_to_work(pair, 2);
  };
  run({.size = 2}, [&](const Rank& me) {
    const Worker newcomer = me.rank == 0 ? start_newcomer(address_of(me.world), make_pair) : Worker();
    make_pair(grow(me.world, 1));
  });
}

TEST_F(Growth, KeepsASpareForTheNextGrowthWhicheverMemberItCameTo) {
  const Body follow = [](tutti_group_t group) {
    int size = 0;
    EXPECT_OK(tutti_group_size(group, &size));
    for (; size < 8 && group != nullptr; ++size) group = grow(group, 1);
    expect_to_work(group, 8);
  };
  run({.size = 2, .settings = {"TUTTI_TIMEOUT=60"}}, [&](const Rank& me) {
    std::vector<Worker> newcomers;
    for (int i = 0; i < 4 - 2 * me.rank; ++i) newcomers.push_back(start_newcomer(address_of(me.world), follow));
    follow(me.world);
    for (Worker& newcomer : newcomers) EXPECT_GE(rank_of(newcomer.get()), 2);
  });
}

TEST_F(Growth, KeepsTheLeadersPlaceFromSpares) {
  std::map<tracker::WorkerId, tracker::Kind> answers;
  tracker::Meeting meeting({.size = 2, .is_for_growth = true}, {[&](tracker::WorkerId id, const std::string& body) {
                             answers[id] = Reader(body).get<tracker::Kind>();
                           }});
  for (int id = 0; id < 3; ++id) meeting.hear(id, tracker::join_message({.rank = id == 2 ? 0 : TUTTI_NO_RANK}));
  using enum tracker::Kind;
  EXPECT_EQ(answers, (decltype(answers){{0, welcome}, {1, failure}, {2, welcome}}));
}

TEST_F(Growth, FreesAWorldWithItsLastGroup) {
  run({.size = 1}, [&](const Rank& me) {
    const std::string address = address_of(me.world);
    const ptrdiff_t before = open_descriptors_and_threads();
    for (int i = 0; i < 10; ++i) {
      Worker newcomer = start_newcomer(address, works_with(2));
      tutti_group_t grown = grow(me.world, 1), survivors = nullptr;
      expect_to_work(grown, 2);
      newcomer.wait();
      ASSERT_OK(tutti_group_shrink(grown, &survivors));
      EXPECT_OK(tutti_group_destroy(grown));
      expect_to_work(survivors, 1);
      EXPECT_OK(tutti_group_destroy(survivors));
    }
    // ThreadSanitizer may start a thread of its own.
    EXPECT_TRUE(eventually([&] { return open_descriptors_and_threads() <= before + 1; }));
  });
}

// The others may have left this rank out of a shrink of the grown group, which the old world does not hear of.
TEST_F(Growth, LetsNoMinorityGoOnInTheOldGroup) {
  run({.size = 3, .settings = {"TUTTI_TIMEOUT=60"}}, [&](const Rank& me) {
    const Worker newcomer = me.rank == 0 ? start_newcomer(address_of(me.world), works_with(4)) : Worker();
    expect_to_work(grow(me.world, 1), 4);
    me.meet();
    if (me.rank < 2) {
      EXPECT_OK(tutti_finalize());
    }
    me.meet();
    tutti_group_t survivors = nullptr;
    if (me.rank == 2) {
      EXPECT_ERROR(tutti_group_shrink(me.world, &survivors), TUTTI_ERROR_TIMEOUT, "majority");
    }
  });
}

TEST_F(Growth, RefusesBadCallsOnAllMembersAndLeavesTheGroupUsable) {
  run({.size = 3}, [&](const Rank& me) {
    tutti_group_t grown = nullptr;
    EXPECT_ERROR(tutti_group_grow(me.world, -1, &grown), TUTTI_ERROR_ARGUMENT, "`count` is -1");
    EXPECT_ERROR(tutti_group_grow(me.world, 1, &grown), TUTTI_ERROR_ARGUMENT, "no member has called tutti_job_address");
    EXPECT_ERROR(tutti_group_grow(me.world, me.rank == 2 ? 2 : 1, &grown), TUTTI_ERROR_MISMATCH,
                 "rank 2 passed the count 2, but rank 0 passed 1");
    expect_to_work(grow(me.world, 0), 3);
    const std::string address = me.rank == 1 ? address_of(me.world) : "";
    me.meet();
    EXPECT_OK(tutti_group_set_timeout(me.world, me.rank == 1 ? 2 : 60));
    EXPECT_ERROR(tutti_group_grow(me.world, 1, &grown), TUTTI_ERROR_TIMEOUT, "the newcomer did not come within 2 s",
                 "TUTTI_JOIN=" + address);
    EXPECT_OK(tutti_group_set_timeout(me.world, 60));
    expect_to_work(me.world, 3);
  });
}

TEST_F(Growth, DoesNotPairWithAnotherCall) {
  run({.size = 2}, [&](const Rank& me) {
    tutti_group_t other = nullptr;
    address_of(me.world);
    EXPECT_ERROR(me.rank == 0 ? tutti_group_grow(me.world, 1, &other) : tutti_group_split(me.world, 1, 1, &other),
                 TUTTI_ERROR_MISMATCH, "grow", "split");
  });
}

TEST_F(Growth, EndsWhenTheGroupIsAborted) {
  run({.size = 3}, [&](const Rank& me) {
    address_of(me.world);
    const std::jthread aborter([&] {
      uint64_t completed = 0;
      while (me.rank == 2 && tutti_group_completed(me.world, &completed) == TUTTI_SUCCESS && completed == 0)
        std::this_thread::sleep_for(1ms);
      if (me.rank == 2) tutti_group_abort(me.world, "enough");
    });
    tutti_group_t grown = nullptr;
    EXPECT_ERROR(tutti_group_grow(me.world, 1, &grown), TUTTI_ERROR_ABORTED, "enough");
    me.meet();
  });
}

TEST_F(Growth, TellsANewcomerAndTheMembersOfItsConflictingSetting) {
  run({.size = 2, .settings = {"TUTTI_ALGO=ring"}}, [&](const Rank& me) {
    Worker odd = me.rank == 0 ? start_newcomer(address_of(me.world), {}, {"TUTTI_ALGO=tree"}) : Worker();
    tutti_group_t grown = nullptr;
    EXPECT_ERROR(tutti_group_grow(me.world, 1, &grown), TUTTI_ERROR_SETTING, "TUTTI_ALGO is ring on ranks 0-1");
    if (me.rank == 0) expect_failure(odd.get(), TUTTI_ERROR_SETTING, {"tree on rank 2"});
    const Worker plain = me.rank == 0 ? start_newcomer(address_of(me.world), works_with(3)) : Worker();
    expect_to_work(grow(me.world, 1), 3);
  });
}

TEST_F(Growth, AdmitsNobodyWithoutTheSecretAndTellsWhoWaitsInVain) {
  run({.size = 1, .settings = {"TUTTI_SECRET=sesame"}}, [&](const Rank& me) {
    const std::string address = address_of(me.world);
    expect_failure(start_newcomer(address, {}, {"TUTTI_SECRET=other"}).get(), TUTTI_ERROR_SETTING,
                   {"another secret", "TUTTI_JOIN"});
    expect_failure(start_newcomer(address, {}).get(), TUTTI_ERROR_SETTING, {"another secret"});
    expect_failure(start_newcomer(address, {}, {"TUTTI_SECRET=sesame", "TUTTI_TIMEOUT=2"}).get(), TUTTI_ERROR_TIMEOUT,
                   {"must call tutti_group_grow"});
  });
  expect_failure(start_newcomer("", {}).get(), TUTTI_ERROR_SETTING, {"TUTTI_JOIN is not set"});
  expect_failure(start_newcomer("node1", {}).get(), TUTTI_ERROR_SETTING, {"TUTTI_JOIN=node1 is not host:port"});
}

// As soon as all have met.
void die_in_growth(const std::string& address) {
  const Texts texts{"TUTTI_SECRET=sesame"};
  const Settings settings(nullptr, pointers_to(texts).data());
  tracker::LobbyVisit visit(tracker::directions_to(tracker::parse_address(address), settings), 60s, [](Duration) {});
  visit.say(tracker::begin(tracker::Kind::knock).put(tracker::Knock()).bytes());
  const std::string message = visit.await(tracker::Kind::invitation, [](Duration) {}).value();
  const std::string invitation = Reader(message).get_text();
  Rendezvous rendezvous = Rendezvous::attend(Reader(invitation).get<Invitation>(), settings, [] {});
  rendezvous.leave({TUTTI_ERROR_PEER, "it has died"});
}

TEST_F(Growth, OutlastsANewcomerThatDiesAndKeepsTheOtherOne) {
  const Texts secret{"TUTTI_SECRET=sesame"};
  run({.size = 3, .settings = secret}, [&](const Rank& me) {
    const std::string address = me.rank == 0 ? address_of(me.world) : "";
    Worker patient = me.rank == 0 ? start_newcomer(address, works_with(4), secret) : Worker();
    const std::jthread doomed([&] { me.rank == 0 ? die_in_growth(address) : void(); });
    tutti_group_t grown = nullptr;
    EXPECT_ERROR(tutti_group_grow(me.world, 2, &grown), TUTTI_ERROR_PEER, "Growing group \"world\"", "it has died");
    expect_to_work(grow(me.world, 1), 4);
    if (me.rank == 0) {
      EXPECT_EQ(rank_of(patient.get()), 3);
    }
  });
}

std::atomic<int> joined_newcomers;

// To the newcomers, the first looks like the leader's death, and the second like its being stopped.
TEST_F(Growth, TakesNewcomersThatItsLeaderDoesNotTell) {
  const auto hang_up = +[](int socket) { shutdown(socket, SHUT_RDWR); };
  const auto stall = +[](int) { EXPECT_TRUE(eventually([] { return joined_newcomers == 2; })); };
  const Body work = [](tutti_group_t grown) {
    ++joined_newcomers;
    expect_to_work(grown, 4);
  };
  for (const auto fault : {hang_up, stall}) {
    joined_newcomers = 0;
    run({.size = 2, .settings = {"TUTTI_TIMEOUT=40"}}, [&](const Rank& me) {
      std::vector<Worker> newcomers;
      for (int i = 0; me.rank == 0 && i < 2; ++i) newcomers.push_back(start_newcomer(address_of(me.world), work));
      before_leaders_word = me.rank == 0 ? fault : nullptr;
      const Instant start = Clock::now();
      expect_to_work(grow(me.world, 2), 4);
      EXPECT_LT(Clock::now() - start, 30s);
      EXPECT_EQ(before_leaders_word, nullptr);
      for (Worker& newcomer : newcomers) EXPECT_GE(rank_of(newcomer.get()), 2);
    });
  }
}

// A member that has no memory for the agreement itself cannot know the outcome, and must not go on.
TEST_F(Growth, StandsOnAllMembersOrOnNoneWhicheverAllocationFails) {
  for (const int victim : {0, 1}) {
    bool has_failed = true;
    for (long allocation = 1; has_failed; allocation += 1 + allocation / 2) {
      SCOPED_TRACE(testing::Message() << "allocation " << allocation << " of rank " << victim);
      std::array<tutti_result_t, 2> results{};
      Worker newcomer;
      run({.size = 2, .settings = {"TUTTI_TIMEOUT=20"}}, [&](const Rank& me) {
        if (me.rank == 0)
          newcomer = start_newcomer(address_of(me.world), [](tutti_group_t) {}, {"TUTTI_TRACKER_RETRIES=0"});
        tutti_group_t grown = nullptr, survivors = nullptr;
        {
          const FailingAllocation failing(me.rank == victim ? allocation : 0);
          results[me.rank] = tutti_group_grow(me.world, 1, &grown);
          if (me.rank == victim) has_failed = FailingAllocation::has_happened();
        }
        if (results[me.rank] == TUTTI_ERROR_TIMEOUT) {
          EXPECT_THAT(tutti_last_error(), testing::HasSubstr("no majority"));
        }
        me.meet();
        if (results[me.rank] != TUTTI_SUCCESS && results[1 - me.rank] == TUTTI_SUCCESS) {
          EXPECT_ERROR(tutti_group_shrink(me.world, &survivors), TUTTI_ERROR_PEER, "may have grown it without");
        }
        // It reports a refusal.
        tutti_finalize();
      });
      EXPECT_TRUE(newcomer.get().result != TUTTI_SUCCESS || std::ranges::count(results, TUTTI_SUCCESS) > 0);
      EXPECT_TRUE(has_failed || (results[0] == TUTTI_SUCCESS && results[1] == TUTTI_SUCCESS));
    }
  }
}

TEST_F(Growth, AddsToTheTimelineInsteadOfEmptyingIt) {
  const TemporaryFile file;
  run({.size = 1, .settings = {"TUTTI_TRACE_FILE=" + file.path()}}, [&](const Rank& me) {
    const std::string address = address_of(me.world);
    for (int i = 0; i < 2; ++i) {
      const Worker newcomer = start_newcomer(address, works_with(2));
      tutti_group_t grown = grow(me.world, 1);
      expect_to_work(grown, 2);
      EXPECT_OK(tutti_group_destroy(grown));
    }
  });
  const auto events = nlohmann::json::parse(file.read());
  EXPECT_EQ(std::ranges::count_if(events, [](const auto& event) { return event["name"] == "all_gather"; }), 4);
}

// No job in a test is large enough for this.
TEST_F(Growth, CarriesAMembersTableThatIsLongerThanABlock) {
  constexpr int members = 9000;
  const auto text_of = [](int rank) { return fmt::format("the text of rank {}", rank); };
  const TestTracker tracker(on_loopback(2, TUTTI_TRACKER_UNTIL_INIT));
  const Invitation invitation{.address = tracker.address, .members = members};
  const Settings settings;
  auto newcomer = std::async(std::launch::async, [&] {
    return Rendezvous::attend(invitation, settings, [] {}).gather(text_of(members), 60s);
  });
  Texts texts;
  for (int rank = 0; rank < members; ++rank) texts.push_back(text_of(rank));
  Writer table;
  RankTable(members, [&](int rank) { return std::string_view(texts[rank]); }).put(table);
  ASSERT_GT(table.bytes().size(), 2 * tracker::most_block_bytes);
  Rendezvous leader = Rendezvous::lead(invitation, 1, settings, [] {});
  for (const auto& all : {leader.gather(table.bytes(), 60s), newcomer.get()}) {
    for (int rank = 0; rank <= members; ++rank) ASSERT_EQ((*all)[rank], text_of(rank));
  }
}

}  // namespace
}  // namespace tutti::test
