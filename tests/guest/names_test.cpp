// What users call things stays text wherever it is shown.
#include "support/names.h"

#include <random>

#include "guest/scratch.h"
#include "support/json.h"
#include "support/text.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;

TEST(Printable, EscapesControlsAndInvalidBytesAndKeepsEveryLanguage) {
  EXPECT_EQ(printable("größe 数据 \\ \"🎻\""), "größe 数据 \\ \"🎻\"");
  EXPECT_EQ(printable("a\r\n\t\x1b[2J\x7f"), R"(a\r\n\t\x1b[2J\x7f)");
  // NOLINTNEXTLINE(misc-misleading-bidirectional)
  EXPECT_EQ(printable("\xc2\x9b \xe2\x80\xa8 \xe2\x80\xae\xe2\x80\xac"), R"(\u009b \u2028 \u202e\u202c)");
  EXPECT_EQ(printable("\xe9 \xc0\x8a \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x80"),
            R"(\xe9 \xc0\x8a \xed\xa0\x80 \xf4\x90\x80\x80 \xe2\x80)");
  EXPECT_EQ(printable("12345678", 8), "12345678");
  EXPECT_EQ(printable("1234ööö", 8), "1234...");
}

// The JSON library judges what is UTF-8.
TEST(Printable, MakesAnyBytesValidTextOnceAndForAll) {
  std::mt19937 random(1);
  const std::string letters = "a\"\\\n\x1b\x7f\x80\x9b\xa8\xbf\xc2\xe2\xed\xf0\xf4\xff";
  for (int round = 0; round < 5000; ++round) {
    std::string bytes(random() % 12, ' ');
    for (char& byte : bytes) byte = letters[random() % letters.size()];
    const std::string shown = printable(bytes, 20);
    ASSERT_LE(shown.size(), 20U);
    ASSERT_EQ(shown.find_first_of("\n\x1b\x7f"), std::string::npos);
    ASSERT_EQ(printable(shown, 20), shown);
    ASSERT_NO_THROW(nlohmann::json(shown).dump());
    const std::string back = nlohmann::json::parse(json_text(nlohmann::json(bytes)));
    ASSERT_TRUE(back == bytes || back.find("\xef\xbf\xbd") != std::string::npos);
  }
}

TEST(Names, AndReasonsStayTextInErrorsLogTraceAndHistory) {
  const Scratch scratch;
  const std::string name = "x\ny\x1b[2J\xff", shown = R"(x\ny\x1b[2J\xff)";
  run({.settings = {"TUTTI_DEBUG=info", "TUTTI_DEBUG_FILE=" + scratch.path("log"),
                    "TUTTI_HISTORY_DIR=" + scratch.folder, "TUTTI_TRACE_FILE=" + scratch.path("trace"),
                    "TUTTI_" + name + "=1"}},
      [&](const Rank& self) {
        tutti_group_t group = nullptr;
        EXPECT_ERROR(tutti_group_find(name.c_str(), &group), TUTTI_ERROR_NOT_FOUND, shown);
        ASSERT_OK(tutti_group_create(name.c_str(), std::array{0, 1}.data(), 2, &group));
        EXPECT_OK(tutti_barrier(group, nullptr));
        self.meet();
        if (self.rank == 0) tutti_group_abort(group, (name + repeated("ö", 100'000)).c_str());
        EXPECT_ERROR(tutti_barrier(group, nullptr), TUTTI_ERROR_ABORTED, '"' + shown + '"', shown + "öö", "ö...");
      });
  for (const std::string& line : split(scratch.read("log"), '\n')) {
    EXPECT_THAT(line, testing::StartsWith(host_name() + ":"));
    EXPECT_EQ(line.find_first_of("\x1b\xff"), std::string::npos);
    EXPECT_LT(line.size(), 5000U);
  }
  ASSERT_EQ(scratch.names().size(), 4U);
  for (const std::string& file : scratch.names()) {
    if (file == "log") continue;
    EXPECT_THAT(nlohmann::json::parse(scratch.read(file)).dump(), HasSubstr("\"x\\ny\\u001b[2J\xef\xbf\xbd\""));
  }
}

TEST(Names, AndSettingsHaveALengthLimit) {
  EXPECT_EQ(refusal_of([] { check_group_name(std::string(1024, 'n')); }), "no refusal");
  EXPECT_THAT(refusal_of([] { check_group_name(std::string(1025, 'n')); }), HasSubstr("at most 1024"));
  expect_init_error({.settings_of_rank = {{1, {"TUTTI_HOST_ID=" + std::string(70'000, 'h')}}}}, TUTTI_ERROR_SETTING,
                    {"rank 1", "TUTTI_HOST_ID has 70000 bytes"});
  expect_init_error({.settings_of_rank = {{1, {"TUTTI_SHM=\x1b" + std::string(9000, 'h')}}}}, TUTTI_ERROR_SETTING,
                    {"TUTTI_SHM=\"\\x1bhh", "Use 1, true"});
}

}  // namespace
}  // namespace tutti::test
