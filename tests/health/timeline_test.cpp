// What a timeline shows of calls. timeline_test.sh has the ranks that are killed.
#include <nlohmann/json.hpp>

#include "health/trace_events.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

// Each rank's slices of open calls in the order of their beginnings, as "name on group: outcome".
std::map<int, std::vector<std::string>> open_call_slices(const std::string& trace) {
  std::map<int, std::vector<std::string>> slices;
  std::map<std::pair<int, std::string>, size_t> places;
  for (const nlohmann::json& event : nlohmann::json::parse(trace)) {
    if (event.at("ph") != "b" && event.at("ph") != "e") continue;
    const std::pair<int, std::string> id(event.at("pid"), event.at("id2").at("local"));
    std::vector<std::string>& own = slices[id.first];
    if (event.at("ph") == "b") {
      EXPECT_TRUE(places.emplace(id, own.size()).second);
      own.push_back(event.at("name").get<std::string>() + " on " + event.at("args").at("group").get<std::string>());
    } else {
      own.at(places.at(id)) += ": " + event.at("args").at("outcome").get<std::string>();
    }
  }
  return slices;
}

TEST(Timeline, IsOneJsonFileWithEveryRanksCalls) {
  const TemporaryFile trace;
  run({.size = 3, .settings = {"TUTTI_TRACE_FILE=" + trace.path()}}, [](const Rank&) {
    tutti_group_t group = nullptr;
    ASSERT_OK(tutti_group_create("a \"quoted\"\n\\name", std::array{0, 1, 2}.data(), 3, &group));
    std::array<int, 7> values{};
    for (int call = 0; call < 3000; ++call)
      ASSERT_OK(tutti_all_reduce(values.data(), values.data(), 7, TUTTI_INT32, TUTTI_SUM, group, nullptr));
  });
  std::map<int, int> calls_of_rank;
  for (const nlohmann::json& event : nlohmann::json::parse(trace.read())) {
    if (event.at("ph") != "X") continue;
    ASSERT_EQ(event.at("name"), "all_reduce");
    ASSERT_EQ(event.at("args").at("group"), "a \"quoted\"\n\\name");
    ASSERT_EQ(event.at("args").at("sequence"), ++calls_of_rank[event.at("pid")]);
  }
  EXPECT_EQ(calls_of_rank, (std::map<int, int>{{0, 3000}, {1, 3000}, {2, 3000}}));
}

TEST(Timeline, ShowsALongCallWhileItIsOpenAndOnceWhenItHasCompleted) {
  const TemporaryFile trace;
  run({.settings = {"TUTTI_TRACE_FILE=" + trace.path()}}, [&](const Rank& self) {
    int value = 0;
    if (self.rank == 1) await_text(trace.path(), R"("name":"in barrier")");
    ASSERT_OK(tutti_barrier(self.world, nullptr));
    if (self.rank == 0) {
      ASSERT_OK(tutti_recv(&value, 1, TUTTI_INT32, 1, self.world, nullptr));
      return;
    }
    await_text(trace.path(), R"("name":"in send/recv")");
    ASSERT_OK(tutti_send(&value, 1, TUTTI_INT32, 0, self.world, nullptr));
  });
  EXPECT_THAT(open_call_slices(trace.read())[0],
              testing::ElementsAre("in barrier on world: completed", "in send/recv on world: completed"));
  EXPECT_EQ(occurrences(trace.read(), R"("name":"barrier","ph":"X")"), 2);
  EXPECT_EQ(occurrences(trace.read(), R"("name":"send/recv","ph":"X")"), 2);
}

TEST(Timeline, EndsTheSliceOfARequestHoweverThatEnds) {
  const TemporaryFile trace;
  run({.settings = {"TUTTI_TRACE_FILE=" + trace.path()}}, [&](const Rank& self) {
    const char* const names[] = {"cancelled", "aborted", "destroyed"};
    tutti_group_t groups[3];
    for (int i = 0; i < 3; ++i) ASSERT_OK(tutti_group_create(names[i], std::array{0, 1}.data(), 2, &groups[i]));
    if (self.rank == 0) {
      int values[3];
      tutti_request_t requests[3];
      for (int i = 0; i < 3; ++i) EXPECT_OK(tutti_irecv(&values[i], 1, TUTTI_INT32, 1, 0, groups[i], &requests[i]));
      await_text(trace.path(), R"("ph":"b")", 3);
      EXPECT_OK(tutti_request_cancel(requests[0]));
      EXPECT_OK(tutti_group_abort(groups[1], "enough"));
      tutti_group_destroy(groups[2]);
    }
    self.meet();
  });
  EXPECT_THAT(open_call_slices(trace.read())[0],
              testing::ElementsAre("in send/recv on cancelled: cancelled", "in send/recv on aborted: failed",
                                   "in send/recv on destroyed: group destroyed"));
}

}  // namespace
}  // namespace tutti::test
