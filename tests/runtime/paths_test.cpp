// The executors that bypass the walker on one host: short calls, and boards.
#include <numeric>
#include <thread>

#include "engine/own_copy.h"
#include "engine/pair_exchange.h"
#include "link/shm/layout.h"
#include "plan/planner.h"
#include "runtime/exercise.h"
#include "runtime/job.h"
#include "topology/cpus.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr Kind board_kinds[] = {Kind::all_reduce, Kind::reduce_scatter, Kind::all_gather, Kind::all_to_all,
                                Kind::broadcast};
constexpr const char* without_a_board = "has no board to spare";

std::string logged_by(int size, const std::string& algorithm, const std::function<void(const Rank&)>& body) {
  const TemporaryFile log;
  run({size, {"TUTTI_ALGO=" + algorithm, "TUTTI_DEBUG=debug", "TUTTI_DEBUG_FILE=" + log.path()}}, body);
  return log.read();
}

std::string algorithm_for(Kind kind) { return kind == Kind::all_reduce ? "two_shot" : "direct"; }

TEST(ShortCalls, AreRightAtEveryLengthAroundTheFirstLineTheCellAndTheLimit) {
  std::vector<size_t> counts(67);
  std::iota(counts.begin(), counts.end(), 0);
  for (const size_t edge : {shm::inline_bytes, shm::most_short_bytes})
    counts.insert(counts.end(), {edge - 1, edge, edge + 1});
  for (const int size : {2, 3}) {
    const std::string log = logged_by(size, "direct", [&](const Rank& own) {
      for (const Kind kind : board_kinds) {
        for (const size_t count : counts) {
          const Exercise call{.kind = kind,
                              .count = count,
                              .type = TUTTI_UINT8,
                              .root = 1,
                              .in_place = (count + own.rank) % 2 == 0,
                              .tutti_memory = own.rank == 1};
          ASSERT_EQ(exercise(call, own.world), "");
        }
      }
    });
    EXPECT_THAT(log, HasSubstr(size == 2 ? "broadcast of 16384 bytes runs as short_messages"
                                         : "all_reduce of 2081 bytes runs as short_messages"));
    EXPECT_THAT(log, Not(HasSubstr("of 16385 bytes runs as short_messages")));
  }
}

TEST(ShortCalls, GoOnWhileOtherGroupsHoldEverySlot) {
  run({}, [](const Rank& own) {
    std::vector<int32_t> data(1000);
    for (uint32_t held = 0; held < shm::slot_count; held += 8) {
      tutti_group_t pair = nullptr;
      ASSERT_OK(tutti_group_split(own.world, 0, 0, &pair));
      for (int call = 0; call < 8 && own.rank == 0; ++call)
        ASSERT_OK(tutti_send(data.data(), data.size(), TUTTI_INT32, 1, pair, nullptr));
    }
    for (const Kind kind : board_kinds) EXPECT_EQ(exercise({.kind = kind, .count = 1001}, own.world), "");
  });
}

TEST(ShortCalls, AreDecidedOnceForEachRootOfARotation) {
  const std::string log = logged_by(4, "direct", [](const Rank& own) {
    const int64_t value = 0;
    int64_t copy = 0;
    for (int call = 0; call < 20; ++call)
      ASSERT_OK(tutti_broadcast(&value, &copy, 1, TUTTI_INT64, call % 4, own.world, nullptr));
  });
  size_t decisions = 0;
  for (size_t at = 0; (at = log.find("broadcast of 8 bytes runs", at + 1)) != std::string::npos;) ++decisions;
  EXPECT_EQ(decisions, 4u * 4);
}

TEST(ShortCalls, ThatRunAheadOfTheirReaderWaitForRoom) {
  run({}, [](const Rank& own) {
    for (int64_t call = 0; call < 8 * shm::cell_count; ++call) {
      if (own.rank == 1 && call == 1) std::this_thread::sleep_for(20ms);
      int64_t value = own.rank == 0 ? call : -1;
      ASSERT_OK(tutti_broadcast(&value, &value, 1, TUTTI_INT64, 0, own.world, nullptr));
      ASSERT_EQ(value, call);
    }
  });
}

// A call takes the shortcut from its second time on. Where the peer is late, it gets only as far as the send.
TEST(PairCalls, AreRightWhenRepeatedWhicheverRankIsLateOrInPlace) {
  run({}, [](const Rank& own) {
    for (const Kind kind : all_kinds()) {
      for (const size_t count : {0, 1, 9, 521, 4096}) {
        for (int variant = 0; variant < 16; ++variant) {
          if (variant % 4 == 2 + own.rank) std::this_thread::sleep_for(300us);
          const Exercise call{.kind = kind,
                              .count = count,
                              .type = TUTTI_FLOAT32,
                              .op = count == 9 ? TUTTI_AVG : TUTTI_SUM,
                              .root = count == 1 ? 0 : 1,
                              .in_place = (variant >> (2 + own.rank) & 1) != 0};
          ASSERT_EQ(exercise(call, own.world), "");
        }
      }
    }
  });
}

TEST(PairCalls, AreRightAsRepeatedScansAndBarriers) {
  run({}, [](const Rank& own) {
    for (int64_t call = 0; call < 16; ++call) {
      if (call % 4 == 2 + own.rank) std::this_thread::sleep_for(300us);
      const bool in_place = (call >> (2 + own.rank) & 1) != 0;
      for (const auto scan : {tutti_scan, tutti_exclusive_scan}) {
        int64_t in = own.rank == 0 ? call : 100, out = -1;
        int64_t& result = in_place ? in : out;
        const int64_t before = result;
        ASSERT_OK(scan(&in, &result, 1, TUTTI_INT64, TUTTI_SUM, own.world, nullptr));
        if (scan == tutti_scan)
          ASSERT_EQ(result, call + 100 * own.rank);
        else
          ASSERT_EQ(result, own.rank == 0 ? before : call);
      }
      ASSERT_OK(tutti_barrier(own.world, nullptr));
    }
  });
}

TEST(PairCalls, AreChosenOnTwoRanksOnly) {
  for (const int size : {2, 3}) {
    const std::string log = logged_by(size, "direct", [](const Rank& own) {
      for (const bool in_place : {false, true})
        ASSERT_EQ(exercise({.count = in_place ? 2u : 1u, .in_place = in_place}, own.world), "");
    });
    for (const std::string bytes : {"8", "16"}) {
      EXPECT_THAT(log, HasSubstr("all_reduce of " + bytes + " bytes runs as short_messages" +
                                 (size == 2 ? ", with the shortcut" : ".")));
    }
  }
}

TEST(PairCalls, ExistForEveryCollectiveThatOnlySwapsAMessage) {
  using enum plan::Collective;
  const plan::Shape pair(std::vector{0, 0});
  for (const plan::Collective collective :
       {all_reduce, reduce, broadcast, all_gather, reduce_scatter, all_to_all, gather, scatter, barrier}) {
    for (const int rank : {0, 1}) {
      const plan::Plan plan = plan::build(collective, plan::choose({collective, 8}, pair, {}), pair, {rank});
      EXPECT_TRUE(as_pair_exchange(plan)) << plan::name(collective) << " on rank " << rank;
    }
  }
}

TEST(PairCalls, ThatDifferFailOnBothRanksThoughEachWasMadeBefore) {
  run({}, [](const Rank& own) {
    std::array<int32_t, 2> values{1, 2};
    for (const size_t count : {1, 2, 1, 2})
      ASSERT_OK(tutti_all_reduce(values.data(), values.data(), count, TUTTI_INT32, TUTTI_MAX, own.world, nullptr));
    EXPECT_ERROR(
        tutti_all_reduce(values.data(), values.data(), 1 + own.rank, TUTTI_INT32, TUTTI_MAX, own.world, nullptr),
        TUTTI_ERROR_MISMATCH, "#5", "count");
  });
}

TEST(PairCalls, ThatRunAheadOfTheirReaderKeepAnInputInPlaceUntilItHasLeft) {
  run({}, [](const Rank& own) {
    for (int round = 0; round < 3; ++round) {
      int64_t value = 0;
      if (own.rank == 1) std::this_thread::sleep_for(5ms);
      for (uint32_t call = 0; call < shm::cell_count; ++call)
        ASSERT_OK(tutti_broadcast(&value, &value, 1, TUTTI_INT64, 0, own.world, nullptr));
      value = 10 + own.rank;
      ASSERT_OK(tutti_all_reduce(&value, &value, 1, TUTTI_INT64, TUTTI_SUM, own.world, nullptr));
      ASSERT_EQ(value, 21);
    }
  });
}

TEST(Boards, AreRightInOneWindowAndInManyAndAreGivenBack) {
  const size_t past_cache = 2 * read_cache_bytes() / 8 + 5;
  for (const auto& [size, counts] :
       std::vector<std::pair<int, std::vector<size_t>>>{{2, {past_cache}}, {3, {4099, 70001}}, {6, {20011}}}) {
    for (const Kind kind : board_kinds) {
      if (size == 2 && kind == Kind::broadcast) continue;  // One reader takes slots.
      const std::string log = logged_by(size, algorithm_for(kind), [&, &lengths = counts](const Rank& own) {
        for (const size_t count : lengths) {
          for (const int turn : {0, 1})
            EXPECT_EQ(exercise({.kind = kind, .count = count, .root = 1, .in_place = own.rank % 2 == turn}, own.world),
                      "");
        }
        // Quick calls, of which there are more than boards.
        std::vector<uint64_t> data(size_t{4099} * static_cast<size_t>(own.size));
        for (int call = 0; call < shm::board_count + 1 && kind != Kind::all_reduce; ++call) {
          ASSERT_OK(kind == Kind::broadcast
                        ? tutti_broadcast(data.data(), data.data(), data.size(), TUTTI_UINT64, 0, own.world, nullptr)
                        : tutti_all_to_all(data.data(), data.data(), 4099, TUTTI_UINT64, own.world, nullptr));
        }
      });
      EXPECT_THAT(log,
                  testing::ContainsRegex(" of " + std::to_string(counts.back() * 8) + " bytes runs as [a-z]+_board"));
      EXPECT_THAT(log, Not(HasSubstr(without_a_board)));
    }
  }
}

TEST(Boards, BroadcastInOnePieceOrSeveral) {
  logged_by(3, "direct", [](const Rank& own) {
    for (size_t bytes = 3000; bytes < 3 * shm::board_bytes; bytes = bytes * 3 / 2)
      EXPECT_EQ(exercise({.kind = Kind::broadcast, .count = bytes / 8, .root = static_cast<int>(bytes % 3)}, own.world),
                "");
  });
}

// The root makes all its calls, and leaves, before any reader begins.
TEST(Boards, OfARootThatRunsAheadKeepTheirDataAndLeaveSomeForOtherGroups) {
  const std::string log = logged_by(3, "direct", [](const Rank& own) {
    tutti_group_t group = nullptr;
    ASSERT_OK(tutti_group_split(own.world, 0, 0, &group));
    if (own.rank != 0) {
      EXPECT_EQ(exercise({.kind = Kind::all_gather, .count = 1000}, own.world), "");
    }
    for (int call = 0; call < shm::most_boards_of_a_group + 2; ++call) {
      std::vector<int32_t> data(2000, own.rank == 0 ? call : -1);
      ASSERT_OK(tutti_broadcast(data.data(), data.data(), data.size(), TUTTI_INT32, 0, group, nullptr));
      EXPECT_EQ(data, std::vector<int32_t>(2000, call));
    }
    EXPECT_OK(tutti_group_destroy(group));
    if (own.rank == 0) {
      EXPECT_EQ(exercise({.kind = Kind::all_gather, .count = 1000}, own.world), "");
    }
  });
  EXPECT_THAT(log, HasSubstr("broadcast of 8000 bytes runs as shared_board"));
  EXPECT_THAT(log, Not(HasSubstr(without_a_board)));
}

TEST(Boards, ReduceEveryWidthAlongTheFixedTreeWithFewerElementsThanRanksToo) {
  logged_by(5, "two_shot", [](const Rank& own) {
    for (const tutti_type_t type : {TUTTI_FLOAT8_E4M3, TUTTI_BFLOAT16, TUTTI_FLOAT32, TUTTI_LONG_DOUBLE}) {
      for (const size_t count : {1, 65, 2999})
        EXPECT_EQ(exercise({.count = count, .type = type, .op = TUTTI_AVG, .any_values = true}, own.world), "");
    }
  });
}

TEST(Boards, AreLeftByAllWhereOneRanksInputIsMapped) {
  for (const Kind kind : board_kinds) {
    const size_t count = kind == Kind::all_reduce ? 3 * 2 * read_cache_bytes() / 8 + 1 : 9001;
    logged_by(3, algorithm_for(kind), [&](const Rank& own) {
      EXPECT_EQ(
          exercise({.kind = kind, .count = count, .root = 2, .in_place = own.rank == 0, .tutti_memory = own.rank == 2},
                   own.world),
          "");
    });
  }
}

TEST(Boards, OfFailedGroupsThatRemainAreNotReusedAndCallsGoOnWithoutAny) {
  const std::string log = logged_by(2, "two_shot", [](const Rank& own) {
    for (int failure = 0; failure < shm::board_count; ++failure) {
      tutti_group_t pair = nullptr;
      ASSERT_OK(tutti_group_split(own.world, 0, 0, &pair));
      std::vector<int32_t> data(100);
      EXPECT_ERROR(tutti_all_reduce(data.data(), data.data(), 99 + own.rank, TUTTI_INT32, TUTTI_SUM, pair, nullptr),
                   TUTTI_ERROR_MISMATCH, "99", "100");
    }
    EXPECT_EQ(exercise({.count = 9001}, own.world), "");
  });
  EXPECT_THAT(log, HasSubstr(without_a_board));
}

void expect_own_copy_to_keep_up(size_t count) {
  std::vector<uint32_t> from(count), to(from.size() + 1);
  std::iota(from.begin(), from.end(), 1);
  const size_t bytes = from.size() * sizeof(uint32_t);
  const auto copied = [&] { return static_cast<size_t>(std::ranges::find(to, 0U) - to.begin()) * sizeof(uint32_t); };
  OwnCopy copy;
  copy.begin(reinterpret_cast<std::byte*>(to.data()), reinterpret_cast<const std::byte*>(from.data()), bytes);
  EXPECT_FALSE(copy.keep_up(bytes, false));
  EXPECT_TRUE(copy.keep_up(bytes, true));
  EXPECT_EQ(copied(), OwnCopy::piece_bytes);
  while (copy.keep_up(0, false)) continue;
  EXPECT_THAT(copied(), testing::AllOf(testing::Gt(bytes / 2), testing::Lt(bytes)));
  copy.finish();
  EXPECT_FALSE(copy.keep_up(0, true));
  from.push_back(0);
  EXPECT_EQ(to, from);
}

TEST(OwnCopy, GoesOnWhenIdleOrFarBehindAndMovesEachByteOnce) {
  for (const size_t count : {250'001, 2'500'001}) expect_own_copy_to_keep_up(count);
}

}  // namespace
}  // namespace tutti::test
