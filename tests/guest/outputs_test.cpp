// The log, traces, histories and reports, where writing fails or others are in the way.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <nlohmann/json.hpp>

#include "guest/scratch.h"
#include "health/history_file.h"
#include "health/timeline.h"
#include "health/trace_events.h"
#include "support/output_file.h"

namespace tutti::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr uid_t another_user = 65534;

mode_t mode_of(const std::string& path) {
  struct stat facts {};
  lstat(path.c_str(), &facts);
  return facts.st_mode & 0777;
}

Log log_with(const std::string& assignment) {
  const char* const list[] = {assignment.c_str(), nullptr};
  return {Settings(list, nullptr), 0};
}

int calls_in(const std::string& trace) {
  const nlohmann::json events = nlohmann::json::parse(trace);
  return static_cast<int>(
      std::count_if(events.begin(), events.end(), [](const auto& event) { return event.at("ph") == "X"; }));
}

// Puts a file in the place of standard error for a while.
class AsStandardError {
 public:
  AsStandardError(int fd, int flags) { dup3(fd, STDERR_FILENO, flags); }
  ~AsStandardError() { dup2(before_.get(), STDERR_FILENO); }

 private:
  Descriptor before_{dup(STDERR_FILENO)};
};

TEST(LogOutput, SurvivesAPipeThatNobodyReads) {
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  const Descriptor writer(ends[1]);
  close(ends[0]);
  const AsStandardError redirected(writer.get(), 0);
  log_with("").write(Level::warn, Subsystem::net, "lost");
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  EXPECT_EQ(sigismember(&blocked, SIGPIPE), 0);
}

TEST(LogOutput, FollowsARedirectionButStaysOutOfDataThatTookTheNumber) {
  const Scratch scratch;
  const Descriptor file(open(scratch.path("file").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600));
  const Log early = log_with("");
  {
    const AsStandardError opened_later(file.get(), O_CLOEXEC);
    early.write(Level::warn, Subsystem::net, "first");
    close(STDERR_FILENO);
    const Log without = log_with("");
    dup2(file.get(), STDERR_FILENO);
    without.write(Level::warn, Subsystem::net, "second");
    early.write(Level::warn, Subsystem::net, "third");
  }
  EXPECT_THAT(scratch.read("file"), testing::MatchesRegex("[^\n]*: third\n"));
}

TEST(ReplacedFile, StaysAsItWasWhereTheNewOneDoesNotFit) {
  const Scratch scratch;
  const std::string path = scratch.write("table", "good");
  chmod(path.c_str(), 0640);
  std::error_code problem;
  {
    const FileSizeLimit limit(10);
    problem = replace_file(path, std::string(100, 'x'));
  }
  EXPECT_EQ(problem, std::errc::file_too_large);
  EXPECT_FALSE(try_replacing_file(scratch.path("other")));
  EXPECT_EQ(scratch.read("table"), "good");
  EXPECT_THAT(scratch.names(), ElementsAre("table"));
  std::filesystem::create_symlink(path, scratch.path("link"));
  EXPECT_FALSE(replace_file(scratch.path("link"), "better"));
  EXPECT_EQ(scratch.read("table"), "better");
  EXPECT_EQ(mode_of(path), 0640U);
}

TEST(History, IsPrivateReplacesALinkAndOutlivesAFullDisk) {
  const Scratch scratch;
  const std::string name = "tutti-history-0000000000000001-0.json";
  std::filesystem::create_symlink(scratch.write("precious", "data"), scratch.path(name));
  write_history_file(scratch.folder, 1, 1, {.host = "first"});
  EXPECT_EQ(scratch.read("precious"), "data");
  EXPECT_EQ(mode_of(scratch.path(name)), 0600U);
  const std::string refusal = refusal_of([&] {
    const FileSizeLimit limit(20);
    write_history_file(scratch.folder, 1, 1, {.host = "second"});
  });
  EXPECT_THAT(refusal, HasSubstr("ulimit -f"));
  EXPECT_EQ(read_history_folder(scratch.folder).at(0).ranks[0].host, "first");
  EXPECT_EQ(scratch.names().size(), 2U);
}

class Trace : public testing::Test {
 protected:
  void add_calls(Timeline& timeline, int count) const {
    while (count-- > 0) timeline.add_call({}, group_.name, timeline.begin_call({}, group_));
  }
  std::string refusal_of_trace() {
    return refusal_of([&] { const Timeline timeline(path_, 0, 1s, log_); });
  }

  GroupState group_{{1, "group", {0}, 0}};
  Scratch scratch_;
  std::string path_ = scratch_.path("trace");
  Log log_ = log_with("TUTTI_DEBUG_FILE=" + scratch_.path("log"));
};

TEST_F(Trace, IsPrivateEvenWhereItWasThereBefore) {
  chmod(scratch_.write("old", repeated("old", 1000)).c_str(), 0644);
  std::filesystem::create_symlink("old", path_);
  EXPECT_EQ(refusal_of_trace(), "no refusal");
  EXPECT_EQ(mode_of(scratch_.path("old")), 0600U);
  EXPECT_EQ(calls_in(scratch_.read("old")), 0);
  std::filesystem::remove(path_);
  std::filesystem::create_hard_link(scratch_.write("precious", "data"), path_);
  EXPECT_THAT(refusal_of_trace(), HasSubstr("second name"));
  EXPECT_EQ(scratch_.read("precious"), "data");
}

TEST_F(Trace, IsNotAnotherUsersFileOrLink) {
  if (chown(scratch_.write("trace", "theirs").c_str(), another_user, -1) != 0)
    GTEST_SKIP() << "Giving files away needs root.";
  EXPECT_THAT(refusal_of_trace(), HasSubstr("another user's file"));
  EXPECT_EQ(scratch_.read("trace"), "theirs");
  std::filesystem::remove(path_);
  std::filesystem::create_symlink(scratch_.write("precious", "data"), path_);
  ASSERT_EQ(lchown(path_.c_str(), another_user, -1), 0);
  EXPECT_THAT(refusal_of_trace(), HasSubstr("another user's link"));
  EXPECT_EQ(scratch_.read("precious"), "data");
}

TEST_F(Trace, StaysWholeWhenTheDiskFills) {
  {
    const FileSizeLimit limit(400'000);
    Timeline timeline(path_, 0, 1s, log_);
    add_calls(timeline, 5000);
  }
  const std::string earlier = scratch_.read("trace");
  EXPECT_THAT(calls_in(earlier), testing::AllOf(testing::Gt(0), testing::Lt(5000)));
  EXPECT_THAT(scratch_.read("log"), HasSubstr("trace ends early"));
  {
    const FileSizeLimit limit(0);
    const Timeline timeline(path_, 0, 1s, log_);
  }
  EXPECT_TRUE(scratch_.read("trace") == earlier);
}

TEST_F(Trace, IsClosedWhereNotAByteMoreFits) {
  TraceFile file(path_);
  ASSERT_EQ(file.start_over(), 0);
  const std::string line = ",{\"ph\":\"X\"}\n";
  ASSERT_EQ(file.add(line, TraceFile::Ending::open, {}, {}), 0);
  {
    const FileSizeLimit limit(std::filesystem::file_size(path_));
    EXPECT_EQ(file.add(line, TraceFile::Ending::open, {}, {}), EFBIG);
  }
  EXPECT_EQ(calls_in(scratch_.read("trace")), 1);
}

TEST_F(Trace, IsMendedWhereverARanksWriteWasCutOff) {
  TraceFile killed(path_), survivor(path_);
  ASSERT_EQ(killed.start_over(), 0);
  const std::string line = ",{\"ph\":\"X\"}\n", long_line = R"(,{"ph":"X","name":")" + repeated("] ,{", 150) + "\"}\n";
  ASSERT_EQ(killed.add(line, TraceFile::Ending::open, {}, {}), 0);
  const size_t before = std::filesystem::file_size(path_);
  ASSERT_EQ(killed.add(line + long_line, TraceFile::Ending::closed, {}, {}), 0);
  const std::string whole = scratch_.read("trace");
  for (size_t size = before; size <= whole.size(); ++size) {
    for (const int added : {0, 1}) {
      scratch_.write("trace", whole.substr(0, size));
      ASSERT_EQ(survivor.add(repeated(line, added), TraceFile::Ending::closed, {}, {}), 0);
      const int kept = 1 + int{size >= before + line.size()} + int{size >= before + line.size() + long_line.size()};
      ASSERT_EQ(calls_in(scratch_.read("trace")), kept + added) << size;
    }
  }
}

TEST_F(Trace, BeginsAgainWhereItWasEmptied) {
  {
    Timeline timeline(path_, 0, 1s, log_);
    std::filesystem::resize_file(path_, 0);
    add_calls(timeline, 3);
  }
  EXPECT_EQ(calls_in(scratch_.read("trace")), 3);
}

TEST_F(Trace, CatchesUpWithoutAFurtherCallOnceTheLockIsFree) {
  const Descriptor holder(open(scratch_.write("trace", "").c_str(), O_WRONLY | O_CLOEXEC));
  Timeline timeline(path_, 0, 50ms, log_);
  ASSERT_EQ(flock(holder.get(), LOCK_EX), 0);
  add_calls(timeline, 3);
  std::this_thread::sleep_for(300ms);
  flock(holder.get(), LOCK_UN);
  await_text(path_, R"("ph":"X")", 3);
}

TEST_F(Trace, KeepsItsCallsWhileAnotherRankHoldsTheLock) {
  const Descriptor holder(open(scratch_.write("trace", "").c_str(), O_WRONLY | O_CLOEXEC));
  {
    Timeline timeline(path_, 0, 50ms, log_);
    ASSERT_EQ(flock(holder.get(), LOCK_EX), 0);
    add_calls(timeline, 5000);
    timeline.add_failure(group_.id, "cause");
    EXPECT_EQ(calls_in(scratch_.read("trace") + "]"), 0);
    flock(holder.get(), LOCK_UN);
  }
  EXPECT_EQ(calls_in(scratch_.read("trace")), 5000);
  EXPECT_EQ(scratch_.read("log"), "");
  {
    const Timeline timeline(path_, 0, 50ms, log_);
    ASSERT_EQ(flock(holder.get(), LOCK_EX), 0);
  }
  EXPECT_THAT(scratch_.read("log"), HasSubstr("keeps the file's lock"));
}

}  // namespace
}  // namespace tutti::test
