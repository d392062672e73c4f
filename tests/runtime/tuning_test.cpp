// What steers the choice of algorithms: tuning tables and the link speed.
#include <fstream>

#include "context/tuning_file.h"
#include "runtime/exercise.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr const char* stored_table = SOURCE_FOLDER "/tests/runtime/samples/tuning_v1.json";

std::string log_of(Job job, const std::function<void(const Rank&)>& body, int rank = 1) {
  const TemporaryFile log;
  job.settings_of_rank[rank].insert(job.settings_of_rank[rank].end(),
                                    {"TUTTI_DEBUG=debug", "TUTTI_DEBUG_FILE=" + log.path()});
  if (rank == 0) job.settings_of_rank[1] = job.settings_of_rank[2] = {"TUTTI_DEBUG=none"};
  run(job, body);
  return log.read();
}

TEST(TuningTable, ChoosesWithinItsRangesForGroupsOfItsShape) {
  const Job job{
      .size = 3, .hosts = {0, 0, 1}, .settings_of_rank = {{0, {std::string("TUTTI_TUNING_FILE=") + stored_table}}}};
  const std::string log = log_of(job, [](const Rank& own) {
    for (const size_t count : {8, 9, 129}) EXPECT_EQ(exercise({.count = count}, own.world), "");
    EXPECT_EQ(exercise({.kind = Kind::all_gather, .count = 2}, own.world), "");
    tutti_group_t pair = nullptr;
    ASSERT_OK(tutti_group_create("pair", std::array{1, 2}.data(), 2, &pair));
    if (own.rank != 0) {
      EXPECT_EQ(exercise({.count = 8}, pair), "");
    }
  });
  EXPECT_THAT(log, HasSubstr("all_reduce of 64 bytes on group \"world\" uses ring"));
  EXPECT_THAT(log, HasSubstr("all_reduce of 72 bytes on group \"world\" uses tree"));
  EXPECT_THAT(log, HasSubstr("all_reduce of 1032 bytes on group \"world\" uses"));
  EXPECT_THAT(log, HasSubstr("all_gather of 16 bytes on group \"world\" uses ring"));
  EXPECT_THAT(log, HasSubstr("on group \"pair\" uses direct"));
}

TEST(TuningTable, ForAnotherShapeIsPassedOverWithAWarning) {
  const std::string log = log_of(
      {.size = 3, .settings = {std::string("TUTTI_TUNING_FILE=") + stored_table}},
      [](const Rank& own) { EXPECT_EQ(exercise({.count = 8}, own.world), ""); }, 0);
  EXPECT_THAT(log, HasSubstr("made for 3 ranks on 2 hosts (1 to 2 on each), and this job has 3 ranks on 1 host."));
  EXPECT_THAT(log, HasSubstr("all_reduce of 64 bytes"));
  EXPECT_THAT(log, Not(HasSubstr("uses ring")));
}

TEST(TuningTable, IsWrittenAsItIsRead) {
  std::ostringstream stored;
  stored << std::ifstream(stored_table).rdbuf();
  EXPECT_EQ(to_json_text(read_tuning_file(stored_table)), stored.str());
}

TEST(TuningTable, MayBeEditedAsFreelyAsSettings) {
  const TemporaryFile file;
  std::ofstream(file.path()) << "\xef\xbb\xbf// Edited.\r\n"
                             << R"({"Format_Version": "1",
    "JOB": {"ranks": " 3 ", "hosts": 2.0, "fewest-on-a-host": 1, "most_on_a_host": "2"}, "rules": [
    {"collective": "All-Gather", "min_bytes": "0", "max_bytes": "18446744073709551615", "algorithm": "RING"},
    {"collective": "ALL_REDUCE", "min_bytes": 6.5e1, "max_bytes": "1 KiB", "Algorithm": " Tree"},
    {"collective": "all_reduce", "min_bytes": 0, "max_bytes": "64", "algorithm": "ring"}]})";
  EXPECT_EQ(to_json_text(read_tuning_file(file.path())), to_json_text(read_tuning_file(stored_table)));
}

TEST(TuningTable, WithManyRulesInAnyOrderFindsEach) {
  const plan::Shape shape(std::vector{0, 0});
  constexpr size_t count = 300'000;
  const auto algorithm_of = [](size_t number) {
    return number % 3 == 0 ? plan::Algorithm::ring : plan::Algorithm::tree;
  };
  plan::TuningTable written{plan::job_shape_of(shape)};
  for (size_t number = count; number-- > 0;)
    written.rules.push_back({plan::Collective::all_reduce, 10 * number + 1, 10 * number + 9, algorithm_of(number)});
  const TemporaryFile file;
  std::ofstream(file.path()) << to_json_text(written);
  const plan::TuningTable table = read_tuning_file(file.path());
  const auto find = [&](size_t bytes) {
    return table.find({.collective = plan::Collective::all_reduce, .bytes = bytes}, shape);
  };
  for (size_t number = 0; number < count; ++number) {
    ASSERT_TRUE(!find(10 * number) && find(10 * number + 1) == algorithm_of(number) &&
                find(10 * number + 9) == algorithm_of(number))
        << number;
  }
  EXPECT_FALSE(table.find({.collective = plan::Collective::reduce, .bytes = 1}, shape));
}

TEST(TuningTable, ThatIsDamagedFailsInitEverywhereAndNamesThePlace) {
  const std::string whole = to_json_text(read_tuning_file(stored_table));
  const auto changed = [&](const std::string& from, const std::string& to) {
    return std::string(whole).replace(whole.find(from), from.size(), to);
  };
  const std::pair<std::string, std::string> cases[] = {
      {whole.substr(0, whole.find("tree")), "line 6"},
      {"", "line 1"},
      {"[]", "the document is not an object"},
      {changed("version\": 1", "version\": 2"), "format_version is 2"},
      {changed("\"hosts\"", "\"host\""), "job has no \"hosts\""},
      {changed("\"tree\"", "\"three\""), "rules[1].algorithm is \"three\", but must be one of direct"},
      {changed("\"tree\"", "\"pairwise\""), "rules[1] names pairwise, which has no form for all_reduce"},
      {changed(":65", ":-1"), "rules[1].min_bytes is -1"},
      {changed(":65", ":\"65.5\""), "rules[1].min_bytes is \"65.5\""},
      {changed(":65", ":65,\"MIN_BYTES\":66"), "rules[1] has \"min_bytes\" twice"},
      {changed(":1024", ":3"), "rules[1].max_bytes is 3, but must be a whole number from 65"},
      {changed(":65", ":64"), "rules[1] overlaps rules[0]"},
  };
  for (const auto& [text, words] : cases) {
    const TemporaryFile file;
    std::ofstream(file.path()) << text;
    expect_init_error({.settings = {"TUTTI_TUNING_FILE=" + file.path()}}, TUTTI_ERROR_SETTING, {file.path(), words});
  }
  expect_init_error({.settings = {"TUTTI_TUNING_FILE=/"}}, TUTTI_ERROR_SETTING,
                    {"Is a directory", "TUTTI_TUNING_FILE"});
}

TEST(LinkSpeed, DecidesBetweenFewRoundsAndFewBytes) {
  const auto log_at = [](const std::string& megabits) {
    return log_of({.size = 4, .hosts = {0, 1, 2, 3}, .settings_of_rank = {{3, {"TUTTI_NET_MBPS=" + megabits}}}},
                  [](const Rank& own) { EXPECT_EQ(exercise({.count = 1024}, own.world), ""); });
  };
  // Which of them depends on the cores.
  const auto sends_everything = testing::ContainsRegex("uses (direct|recursive_doubling|star|two_level)\\.");
  EXPECT_THAT(log_at("400000"), sends_everything);
  EXPECT_THAT(log_at("100"), testing::AllOf(HasSubstr("all_reduce of 8192 bytes"), Not(sends_everything)));
}

}  // namespace
}  // namespace tutti::test
