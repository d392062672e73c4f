// What steers the choice of algorithms: tuning tables and the link speed.
#include <fstream>

#include "group/tuning_file.h"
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
  const auto sends_everything = testing::AnyOf(HasSubstr("uses direct"), HasSubstr("uses recursive_doubling"));
  EXPECT_THAT(log_at("400000"), sends_everything);
  EXPECT_THAT(log_at("100"), testing::AllOf(HasSubstr("all_reduce of 8192 bytes"), Not(sends_everything)));
}

}  // namespace
}  // namespace tutti::test
