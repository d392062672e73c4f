// What failed groups held comes back, but never while a peer could still use it.
#include <malloc.h>
#include <spawn.h>
#include <sys/wait.h>
#include <tutti/tutti_tracker.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>
#include <sstream>
#include <thread>

#include "link/shm/layout.h"
#include "runtime/exercise.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

// Sanitizers replace malloc, whose first use from several threads at once then aborts.
long heap_in_use() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<long>(heap.uordblks + heap.hblkhd);
}

// Of this process, and so of all ranks that are its threads.
struct Holdings {
  Holdings() {
    std::ifstream maps("/proc/self/maps");
    std::set<std::string> segments;
    for (std::string line; std::getline(maps, line);) {
      mappings += line.find("/memfd:tutti") != std::string::npos ? 1 : 0;
      if (line.find("tutti-segment") == std::string::npos) continue;
      std::string range, inode;
      std::istringstream(line) >> range >> inode >> inode >> inode >> inode;
      if (!segments.insert(inode).second) continue;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      const auto& segment = *reinterpret_cast<const shm::Segment*>(std::stoull(range, nullptr, 16));
      for (const auto& board : segment.board_states) boards += shm::Segment::users_in(board.loan) != 0 ? 1 : 0;
      for (const auto& slot : segment.slot_states) slots += slot.busy != 0 ? 1 : 0;
    }
  }

  int boards = 0;
  int slots = 0;
  long mappings = 0;
  long descriptors = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
  long heap_bytes = heap_in_use();
};

tutti_result_t sum_on_boards(tutti_group_t group, size_t count = 3000) {
  std::vector<int32_t> data(count);
  return tutti_all_reduce(data.data(), data.data(), count, TUTTI_INT32, TUTTI_SUM, group, nullptr);
}

void leave_a_slot_unread(tutti_group_t group, int peer) {
  const std::vector<int32_t> data(4000);
  EXPECT_OK(tutti_send(data.data(), data.size(), TUTTI_INT32, peer, group, nullptr));
}

// With a mismatch, some rank is sure to have taken a board. An abort is quicker, and comes at any moment.
enum class Fault { mismatch, abort };

void fail_with_boards_and_slots(tutti_group_t group, const Rank& self, Fault fault = Fault::mismatch) {
  EXPECT_OK(sum_on_boards(group));
  leave_a_slot_unread(group, (self.rank + 1) % self.size);
  self.meet();
  if (self.rank == 0 && fault == Fault::abort) {
    EXPECT_OK(tutti_group_abort(group, "to count what stays behind"));
  }
  EXPECT_NE(sum_on_boards(group, self.rank == 0 ? 3001 : 3000), TUTTI_SUCCESS);
}

tutti_group_t split_off_a_copy(const Rank& self) {
  tutti_group_t group = nullptr;
  EXPECT_OK(tutti_group_split(self.world, 0, 0, &group));
  return group;
}

// A rank looks at what its peers have let go of when it next destroys a group.
Holdings holdings_after_a_look(const Rank& self) {
  self.meet();
  EXPECT_OK(tutti_group_destroy(split_off_a_copy(self)));
  self.meet();
  const Holdings holdings;
  self.meet();
  return holdings;
}

// A ring may still be on its way to the rank that will close it.
Holdings expect_all_to_come_back(const Rank& self) {
  for (int tries = 1;; ++tries, std::this_thread::sleep_for(10ms)) {
    const Holdings holdings = holdings_after_a_look(self);
    int held = holdings.boards + holdings.slots;
    EXPECT_OK(tutti_broadcast(&held, &held, 1, TUTTI_INT32, 0, self.world, nullptr));
    if (held != 0 && tries < 2000) continue;
    EXPECT_EQ(held, 0) << holdings.boards << " boards and " << holdings.slots << " slots";
    return holdings;
  }
}

TEST(Reclaim, LeavesBoardsAndSlotsAloneUntilTheLastMemberHasDestroyedTheGroup) {
  run({3, {"TUTTI_ALGO=two_shot"}}, [](const Rank& self) {
    tutti_group_t group = split_off_a_copy(self);
    fail_with_boards_and_slots(group, self);
    self.meet();
    const Holdings after_failure;
    EXPECT_GT(after_failure.boards, 0);
    self.meet();
    if (self.rank != 2) tutti_group_destroy(group);
    EXPECT_EQ(holdings_after_a_look(self).boards, after_failure.boards);
    if (self.rank == 2) tutti_group_destroy(group);
    expect_all_to_come_back(self);
  });
}

TEST(Reclaim, TakesBackTheBoardsOfBroadcastsWhetherTheyWereReadOrNot) {
  run({3, {"TUTTI_ALGO=direct"}}, [](const Rank& self) {
    tutti_group_t group = split_off_a_copy(self);
    EXPECT_EQ(exercise({.kind = Kind::broadcast, .count = 1000}, group), "");
    EXPECT_EQ(holdings_after_a_look(self).boards, 0);
    std::vector<int32_t> data(2000);
    for (int call = 0; call < shm::most_boards_of_a_group + 2 && self.rank == 0; ++call)
      EXPECT_OK(tutti_broadcast(data.data(), data.data(), data.size(), TUTTI_INT32, 0, group, nullptr));
    EXPECT_EQ(holdings_after_a_look(self).boards, shm::most_boards_of_a_group);
    tutti_group_destroy(group);
    expect_all_to_come_back(self);
  });
}

TEST(Reclaim, FindsTheBoardsOfDestroyedGroupsWhenACallLacksOne) {
  const TemporaryFile log;
  run({2, {"TUTTI_ALGO=two_shot", "TUTTI_DEBUG=warn", "TUTTI_DEBUG_FILE=" + log.path()}}, [](const Rank& self) {
    std::vector<tutti_group_t> groups(shm::board_count);
    for (tutti_group_t& group : groups) fail_with_boards_and_slots(group = split_off_a_copy(self), self);
    for (int turn = 0; turn < 2; ++turn, self.meet()) {
      for (size_t i = 0; turn == self.rank && i < groups.size(); ++i) tutti_group_destroy(groups[i]);
    }
    EXPECT_EQ(exercise({.count = 9001}, self.world), "");
  });
  EXPECT_THAT(log.read(), testing::Not(testing::HasSubstr("no board to spare")));
}

TEST(Reclaim, WaitsForAPeerThatIsStoppedOrDisconnectedButNotForADeadOne) {
  tutti_tracker_config_t on_loopback = TUTTI_TRACKER_CONFIG_INIT;
  on_loopback.host = "127.0.0.1";
  on_loopback.size = 2;
  tutti_tracker_t tracker = nullptr;
  const char* address = nullptr;
  ASSERT_OK(tutti_tracker_create(&on_loopback, &tracker));
  ASSERT_OK(tutti_tracker_address(tracker, &address));
  const std::string place = std::string("TUTTI_TRACKER=") + address;
  std::array<const char*, 6> words{STOPPING_RANK, place.c_str(), "TUTTI_DEBUG=none", "TUTTI_ALGO=two_shot",
                                   "TUTTI_TIMEOUT=60"};
  pid_t child = 0;
  ASSERT_EQ(posix_spawn(&child, STOPPING_RANK, nullptr, nullptr, const_cast<char**>(words.data()), environ), 0);
  const tutti_config_t config{sizeof config, TUTTI_BOOTSTRAP_TRACKER, nullptr, 0, 2, &words[1]};
  EXPECT_OK(tutti_init(&config));
  tutti_group_t pair = split_off_a_copy({0, 2, tutti_world()});
  EXPECT_OK(tutti_barrier(pair, nullptr));
  EXPECT_OK(tutti_send(nullptr, 0, TUTTI_UINT8, 1, pair, nullptr));
  EXPECT_EQ(waitpid(child, nullptr, WUNTRACED), child);

  leave_a_slot_unread(pair, 1);
  EXPECT_OK(tutti_group_set_timeout(pair, 0.05));
  EXPECT_NE(sum_on_boards(pair), TUTTI_SUCCESS);
  tutti_group_destroy(pair);
  EXPECT_EQ(Holdings().boards, 1);
  EXPECT_EQ(Holdings().slots, 1);

  kill(child, SIGCONT);
  EXPECT_EQ(waitpid(child, nullptr, WUNTRACED), child);
  EXPECT_EQ(tutti_barrier(tutti_world(), nullptr), TUTTI_ERROR_PEER);
  EXPECT_EQ(Holdings().boards, 1);

  kill(child, SIGKILL);
  EXPECT_EQ(waitpid(child, nullptr, 0), child);
  const auto held = [] { return Holdings().boards + Holdings().slots; };
  for (int tries = 0; tries < 6000 && held() != 0; ++tries) std::this_thread::sleep_for(10ms);
  EXPECT_EQ(held(), 0);
  tutti_finalize();
  tutti_tracker_destroy(tracker);
}

// Records that are bounded have filled by the first count.
void expect_no_growth(const Job& job, int rounds, const std::function<void(tutti_group_t&, const Rank&)>& round) {
  run(job, [&](const Rank& self) {
    tutti_group_t group = split_off_a_copy(self);
    const auto holdings_after = [&](int count) {
      for (int i = 0; i < count; ++i) round(group, self);
      return expect_all_to_come_back(self);
    };
    const Holdings before = holdings_after(300), after = holdings_after(rounds);
    // The heap swings by 40 KiB from round to round, and only a leak lifts its lowest point.
    long least_heap_bytes = after.heap_bytes;
    for (int look = 0; look < 8; ++look) least_heap_bytes = std::min(least_heap_bytes, holdings_after(10).heap_bytes);
    EXPECT_EQ(exercise({.count = 9001}, group), "");
    if (self.rank != 0) return;
    // Up to 4 spare rings for each direction, mapped twice, and files on their way.
    EXPECT_LE(after.mappings, before.mappings + 8L * self.size * self.size);
    EXPECT_LE(after.descriptors, before.descriptors + 8L * self.size * self.size);
    EXPECT_LT(least_heap_bytes - before.heap_bytes, 64 << 10);
  });
}

void fail_and_shrink(tutti_group_t& group, const Rank& self) {
  fail_with_boards_and_slots(group, self);
  tutti_group_t survivors = nullptr;
  EXPECT_OK(tutti_group_shrink(group, &survivors));
  tutti_group_destroy(std::exchange(group, survivors));
}

TEST(Reclaim, AThousandFailedGroupsLeaveNothing) {
  expect_no_growth({3, {"TUTTI_ALGO=two_shot"}}, 1000, [](tutti_group_t& group, const Rank& self) {
    fail_with_boards_and_slots(group, self, Fault::abort);
    tutti_group_destroy(std::exchange(group, split_off_a_copy(self)));
  });
}

TEST(Reclaim, AThousandGroupsThatWereLeftLeaveNothing) {
  expect_no_growth({2}, 1000, [](tutti_group_t& group, const Rank& self) {
    EXPECT_OK(tutti_group_leave(group, "to count what stays behind"));
    tutti_group_destroy(std::exchange(group, split_off_a_copy(self)));
  });
}

TEST(Reclaim, KeepsTheNameShortOfAGroupThatShrinksAgainAndAgain) {
  run({3, {"TUTTI_ALGO=two_shot"}}, [](const Rank& self) {
    tutti_group_t group = split_off_a_copy(self);
    for (int round = 0; round < 11; ++round) fail_and_shrink(group, self);
    const char* name = "";
    EXPECT_OK(tutti_group_name(group, &name));
    EXPECT_STREQ(name, "world/split1.0/shrunk11");
  });
}

TEST(SlowReclaim, AThousandShrinksLeaveNothingOnOneHost) {
  expect_no_growth({3, {"TUTTI_ALGO=two_shot"}}, 1000, fail_and_shrink);
}

TEST(SlowReclaim, AThousandShrinksLeaveNothingOnTwoHosts) {
  expect_no_growth({3, {"TUTTI_NET_PLUGIN=socket"}, {0, 1, 0}}, 1000, fail_and_shrink);
}

}  // namespace
}  // namespace tutti::test
