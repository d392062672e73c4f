// The executors that bypass the walker on one host: short calls, and boards.
#include <thread>

#include "link/shm/layout.h"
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

TEST(ShortCalls, AreRightAtEveryLengthAroundTheFirstLineAndTheCell) {
  const std::string log = logged_by(3, "direct", [](const Rank& own) {
    for (const Kind kind : board_kinds) {
      for (size_t count = 0; count <= shm::inline_bytes + 1; count = count == 66 ? shm::inline_bytes - 1 : count + 1)
        ASSERT_EQ(exercise({kind, count, TUTTI_UINT8, TUTTI_SUM, 1, (count + own.rank) % 2 == 0}, own.world), "");
    }
  });
  EXPECT_THAT(log, HasSubstr("all_reduce of 2080 bytes runs as short_messages"));
  EXPECT_THAT(log, Not(HasSubstr("of 2081 bytes runs as short_messages")));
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

TEST(Boards, AreRightInOneWindowAndInManyAndAreGivenBack) {
  // Two ranks take boards only for what leaves the cache.
  const size_t past_cache = 2 * read_cache_bytes() / 8 + 5;
  for (const auto& [size, counts] :
       std::vector<std::pair<int, std::vector<size_t>>>{{2, {past_cache}}, {3, {4099, 70001}}, {6, {20011}}}) {
    for (const Kind kind : board_kinds) {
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
    logged_by(3, algorithm_for(kind), [&](const Rank& own) {
      EXPECT_EQ(
          exercise({.kind = kind, .count = 9001, .root = 2, .in_place = own.rank == 0, .tutti_memory = own.rank == 2},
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

}  // namespace
}  // namespace tutti::test
