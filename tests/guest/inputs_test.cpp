// Files that are too large, too deep or no files at all.
#include <sys/stat.h>

#include <thread>

#include "guest/scratch.h"
#include "health/history_file.h"
#include "support/input_file.h"
#include "support/json.h"
#include "topology/topology.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;

std::string refusal_of_file(const std::string& path) {
  return refusal_of([&] { read_input_file(path, "the list", 10); });
}

std::string refusal_of_json(const std::string& text) {
  return refusal_of([&] { parse_json(text, "x.json"); });
}

TEST(InputFile, IsReadUpToItsLimitWithoutAByteOrderMark) {
  const Scratch scratch;
  EXPECT_EQ(read_input_file(scratch.write("a", "0123456789"), "the list", 10), "0123456789");
  EXPECT_EQ(read_input_file(scratch.write("a", "\xef\xbb\xbfxyz"), "the list", 10), "xyz");
  EXPECT_THAT(refusal_of_file(scratch.write("a", "0123456789a")), HasSubstr("limit of 10 bytes"));
  EXPECT_THAT(refusal_of_file(scratch.write("a", {"\xff\xfex\0", 4})), HasSubstr("UTF-16"));
  EXPECT_THAT(refusal_of_file("/dev/zero"), HasSubstr("Cannot read the list /dev/zero: it is larger"));
  EXPECT_THAT(refusal_of_file(scratch.folder), HasSubstr("Is a directory"));
}

TEST(InputFile, MayBeAPipeButDoesNotWaitForAWriterForEver) {
  const Scratch scratch;
  ASSERT_EQ(mkfifo(scratch.path("pipe").c_str(), 0600), 0);
  EXPECT_EQ(read_input_file(scratch.path("pipe"), "the list", 10), "");
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  const std::jthread writer([&] {
    for (const char* part : {"ab", "cd"}) {
      std::this_thread::sleep_for(20ms);
      EXPECT_EQ(write(ends[1], part, 2), 2);
    }
    close(ends[1]);
  });
  EXPECT_EQ(read_input_file("/dev/fd/" + std::to_string(ends[0]), "the list", 10), "abcd");
  close(ends[0]);
}

TEST(JsonInput, GivesWhatTheLibraryGivesAndKnowsLines) {
  const std::string text =
      "// [[ \"\n{\"a\": [1, -2, 3.5, null, {\"\": true}], /* \" */\n\"b\\\"\": {\"c\": [[], \"]\"]}}";
  EXPECT_EQ(parse_json(text, "x.json"), nlohmann::json::parse(text, nullptr, true, true));
  const nlohmann::json placed = parse_json("\n{\"a\": 1,\n\n\"b\": 2}", "x.json", JsonLines::kept);
  EXPECT_EQ(line_of(placed, ""), 2U);
  EXPECT_EQ(line_of(placed, "b"), 4U);
}

TEST(JsonInput, IsRefusedPastItsLimits) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(refusal_of_json(nested(64)), "no refusal");
  EXPECT_EQ(refusal_of_json('"' + nested(1000) + '"'), "no refusal");
  for (const std::string disguise : {"", "/* \" */", "// \"\n", "[\"\\\\\", "})
    EXPECT_THAT(refusal_of_json(disguise + nested(65)), HasSubstr("limit of 64 levels"));
  EXPECT_THAT(refusal_of_json("[" + repeated("0,", 5'000'000) + "0]"), HasSubstr("limit of 5000000 values"));
  EXPECT_THAT(refusal_of_json(std::string(2 << 20, '\n') + "x"), HasSubstr("x.json:1: a string or gap is longer"));
  EXPECT_THAT(refusal_of_json("{\"a\": 1,\n\"a\": 2}"), HasSubstr("x.json:2: \"a\" stands twice"));
}

TEST(History, ThatIsOutOfBoundsIsRefusedByName) {
  const Scratch scratch;
  const auto refusal = [&] { return refusal_of([&] { read_history_folder(scratch.folder); }); };
  const std::string path = scratch.write("tutti-history-1-0.json", "{\"job\":" + std::string(100'000, '['));
  EXPECT_THAT(refusal(), testing::AllOf(HasSubstr(path), HasSubstr("limit of 64 levels")));
  std::filesystem::resize_file(path, 1L << 32);
  EXPECT_THAT(refusal(), HasSubstr("limit of 64 MiB"));
  std::filesystem::remove(path);
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_THAT(refusal(), HasSubstr("no regular file"));
}

TEST(History, ReadsBackEveryFieldAndPicksAJob) {
  const Scratch scratch;
  const Signature call{.sequence = 7, .count = 9, .detail = 1, .kind = CallKind::broadcast, .type = TUTTI_INT32};
  const RankReport report{.rank = 1,
                          .host = "h",
                          .pid = 42,
                          .is_blocked = true,
                          .groups = {{.id = 5,
                                      .name = "g\n\"",
                                      .rank = 1,
                                      .size = 2,
                                      .begun = 7,
                                      .completed = 6,
                                      .failure = "f",
                                      .collectives = {{call, -1, 0, 3}},
                                      .transfers = {{call, 0, 1, 4}},
                                      .transfer_counts = {{0, 2, 3}}}},
                          .stalls = {{.group_id = 5, .call = call, .waited_ms = 8, .awaited = {{0, 1, 2}}}}};
  for (const uint64_t job : {0xaULL << 60, 0xbULL << 60}) write_history_file(scratch.folder, job, 2, report);
  EXPECT_EQ(read_history_folder(scratch.folder).size(), 2U);
  const std::vector<JobReport> jobs = read_history_folder(scratch.folder, "b");
  ASSERT_EQ(jobs.size(), 1U);
  EXPECT_EQ(jobs[0].ranks[0].presence, Presence::silent);
  Writer written, read;
  written.put(report);
  read.put(jobs[0].ranks[1]);
  EXPECT_EQ(read.bytes(), written.bytes());
}

TEST(TopologyFile, IsRefusedPastItsLimits) {
  const Scratch scratch;
  const auto refusal = [](const std::string& path) {
    return refusal_of([&] { topology::discover({.xml_file = path}); });
  };
  if (refusal(scratch.path("none")).find("No such file") == std::string::npos)
    GTEST_SKIP() << "This build has no hwloc.";
  EXPECT_THAT(refusal("/dev/zero"), HasSubstr("limit of 16 MiB"));
  EXPECT_THAT(refusal(scratch.write("a", "<topology>" + repeated("<object name=\"/>\">", 200))),
              HasSubstr("limit of 128 levels"));
  EXPECT_THAT(refusal(scratch.write("a", "<topology>" + repeated("<object/>", 5000))),
              HasSubstr("limit of 4096 objects"));
  const auto refusal_of_body = [&](const std::string& body) {
    return refusal(scratch.write("a", "<topology>" + body));
  };
  EXPECT_THAT(refusal_of_body("<info a=\"" + repeated("x", 300'000) + "\"/>"), HasSubstr("limit of 256 KiB"));
  EXPECT_THAT(refusal_of_body("<info" + repeated(" a='1'", 65) + "/>"), HasSubstr("limit of 64 attributes"));
  EXPECT_THAT(refusal_of_body(repeated("<object>" + repeated("<object pci_busid=\"0\"/>", 100) + "</object>", 41)),
              HasSubstr("limit of 4096 PCI devices"));
  EXPECT_THAT(refusal_of_body(repeated("<object pci_type=\"0302 [10de:2330]\"/>", 257)),
              HasSubstr("limit of 256 GPUs"));
  EXPECT_THAT(refusal(scratch.write("a", "<!DOCTYPE t [<!ENTITY a \"b\">]><topology/>")),
              HasSubstr("declares an entity"));
}

}  // namespace
}  // namespace tutti::test
