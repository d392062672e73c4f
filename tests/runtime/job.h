// Runs a body on several ranks that are threads of the test, through the public API. Pretend hosts talk over loopback.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <tutti/tutti.h>

#include <chrono>
#include <functional>
#include <map>
#include <string>
#include <vector>

#define EXPECT_OK(call) EXPECT_EQ((call), TUTTI_SUCCESS) << tutti_last_error()
#define ASSERT_OK(call) ASSERT_EQ((call), TUTTI_SUCCESS) << tutti_last_error()
// The call gives the code, and a sentence that holds each of the texts.
#define EXPECT_ERROR(call, code, ...) EXPECT_TRUE(::tutti::test::failed_with((call), (code), {__VA_ARGS__}))

namespace tutti::test {

using namespace std::chrono_literals;

struct Job {
  int size = 2;
  std::vector<std::string> settings;  // "NAME=value", for every rank.
  std::vector<int> hosts;             // Each rank's pretend host. Empty: all on one.
  std::map<int, std::vector<std::string>> settings_of_rank;
};

struct Rank {
  int rank;
  int size;
  tutti_group_t world;
  // Waits for all ranks, without Tutti.
  std::function<void()> meet;
};

// Each rank is initialized before the body and finalized after it, unless the body has done so.
void run(const Job& job, const std::function<void(const Rank&)>& body);

// Expects init to fail on every rank.
void expect_init_error(const Job& job, tutti_result_t code, const std::vector<std::string>& texts);

testing::AssertionResult failed_with(tutti_result_t result, tutti_result_t code, const std::vector<std::string>& texts);

// The ways in which ranks can be joined, for tests that hold on all of them.
struct Transport {
  std::string name;
  std::vector<std::string> settings;
  int host_count = 1;  // Ranks are dealt to the hosts in turn.

  Job job(int size, const std::vector<std::string>& more_settings = {}) const;
};
std::vector<Transport> transports();
inline std::string name_of_transport(const testing::TestParamInfo<Transport>& info) { return info.param.name; }
inline void PrintTo(const Transport& transport, std::ostream* out) { *out << transport.name; }

// A file that is removed at the end of the test.
class TemporaryFile {
 public:
  TemporaryFile();
  ~TemporaryFile();
  const std::string& path() const { return path_; }
  std::string read() const;

 private:
  std::string path_;
};

}  // namespace tutti::test
