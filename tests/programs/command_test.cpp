// The `tutti` command, as a user runs it.
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

namespace {

using Json = nlohmann::json;

struct Outcome {
  int exit_code;
  std::string output;
};

Outcome run_shell(const std::string& command) {
  std::FILE* pipe = popen(command.c_str(), "r");
  if (!pipe) throw std::runtime_error("cannot run " + command);
  std::string output;
  for (int letter = 0; (letter = std::fgetc(pipe)) != EOF;) output += static_cast<char>(letter);
  const int status = pclose(pipe);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, output};
}

Outcome run_alone(const std::string& arguments) {
  return run_shell("TUTTI_SOCKET_IFNAME=lo '" COMMAND_PATH "' " + arguments);
}

Outcome run_ranks(int ranks, const std::string& arguments) {
  return run_shell("'" MPIRUN_PATH "' " + std::to_string(ranks) + " '" COMMAND_PATH "' " + arguments);
}

Json parse(const Outcome& outcome) {
  EXPECT_EQ(outcome.exit_code, 0);
  return Json::parse(outcome.output);
}

std::vector<size_t> sizes_of(const std::string& flags) {
  const Json report = parse(run_alone("bench --json -n 1 --rounds 1 " + flags));
  std::vector<size_t> sizes;
  for (const Json& row : report.at("results")) sizes.push_back(row.at("bytes"));
  return sizes;
}

std::vector<std::vector<std::string>> table_rows(const std::string& output) {
  std::vector<std::vector<std::string>> rows;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with('#')) continue;
    std::istringstream words(line);
    rows.emplace_back(std::istream_iterator<std::string>(words), std::istream_iterator<std::string>());
  }
  return rows;
}

void expect_output(const Outcome& outcome, int exit_code, const std::string& text) {
  EXPECT_EQ(outcome.exit_code, exit_code) << outcome.output;
  EXPECT_NE(outcome.output.find(text), std::string::npos) << "no '" << text << "' in: " << outcome.output;
}

TEST(Command, PrintsHelpAndVersion) {
  expect_output(run_alone("--help"), 0, "mpirun -n 2 tutti bench");
  expect_output(run_alone("bench -h"), 0, "--minbytes");
  expect_output(run_alone("--version"), 0, "tutti " VERSION "\n");
}

TEST(Command, WritesAPageThatNeedsNothingElse) {
  const Outcome page =
      run_alone("bench all_reduce barrier all_reduce -e 1K -n 1 --json --html /dev/fd/3 3>&1 >/dev/null");
  const auto count = [&](const std::string& text) {
    int found = 0;
    for (size_t at = page.output.find(text); at != std::string::npos; at = page.output.find(text, at + 1)) ++found;
    return found;
  };
  expect_output(page, 0, "<td>1 KiB<td>in place");
  EXPECT_EQ(count("<h2>"), 3);
  // One rank has no bus, and so no plot of its bandwidth.
  EXPECT_EQ(count("<svg"), 2);
  EXPECT_EQ(count("<circle"), 2 * 2 * 8);
  EXPECT_EQ(count("src=") + count("<script") + count("href=\"h") + count("url("), 0);
  expect_output(run_alone("bench --html /no/such/folder.html 2>&1"), 1, "cannot write /no/such/folder.html");
}

TEST(Command, ExplainsBadUsageOnStandardError) {
  const std::pair<const char*, const char*> cases[] = {
      {"", "Usage: tutti COMMAND"},
      {"bnech", "unknown command 'bnech'. Did you mean 'bench'?"},
      {"frobnicate", "Choose from: bench"},
      {"--verison", "Did you mean '--version'?"},
      {"bench --compar=mpi", "Did you mean '--compare'?"},
      {"bench -z", "unknown option '-z'"},
      {"bench allreduce", "Did you mean 'all_reduce'?"},
      {"bench -d flaot32", "Did you mean 'float32'?"},
      {"bench -o bxor", "bxor takes integers, not float32"},
      {"bench -b 4X", "--minbytes is '4X', which is no size"},
      {"bench -b -8", "no size"},
      {"bench -e 99999999999999G", "more than a process can address"},
      {"bench -e 1000000G", "do not fit"},
      {"bench -b 2K -e 1K", "more than --maxbytes"},
      {"bench -f 1", "--stepfactor is 1, but must be at least 2"},
      {"bench --sizes 8,,16", "no size"},
      {"bench --floor", "two ranks on one host"},
      {"bench reduce --overlap", "times all_reduce"},
      {"tune sendrecv", "unknown collective"},
      {"bench -n 0", "--iters is 0"},
      {"bench -n many", "'many'"},
      {"bench -n", "--iters"},
      {"bench -r 1", "ranks are 0 to 0"},
      {"bench --memory gpu", "malloc, tutti"},
      {"bench --json --brief", "either"},
  };
  for (const auto& [arguments, message] : cases) {
    SCOPED_TRACE(arguments);
    expect_output(run_alone(arguments + std::string(" 2>&1 >/dev/null")), 2, message);
  }
}

TEST(Command, FailsWithTheLibrarysMessage) {
  expect_output(run_shell("TUTTI_TIMEOUT=soon '" COMMAND_PATH "' bench -e 8 2>&1"), 1, "TUTTI_TIMEOUT");
}

TEST(Command, FailsWhereItsOutputIsLost) { expect_output(run_alone("--version 2>&1 >/dev/full"), 1, "cannot write"); }

TEST(Bench, StepsThroughSizes) {
  EXPECT_EQ(sizes_of("-b 1k -e 1MiB -f 32"), (std::vector<size_t>{1024, 32768, 1048576}));
  EXPECT_EQ(sizes_of("-b 0 -e 31 -d double"), (std::vector<size_t>{0, 8, 16}));
  EXPECT_EQ(sizes_of("-b 10 -e 100 -f 3"), (std::vector<size_t>{8, 28, 88}));
  EXPECT_EQ(sizes_of("barrier"), (std::vector<size_t>{0}));
}

TEST(Bench, SaysWhatItDidNotCheckOrTime) {
  const Json report = parse(run_alone("bench -e 8 -c 0 -n 3 --rounds 2 --placement in --json"));
  const Json& row = report.at("results").at(0);
  EXPECT_TRUE(report.at("wrong").is_null());
  EXPECT_TRUE(row.at("out_of_place").is_null());
  EXPECT_TRUE(row.at("in_place").at("tutti").at("wrong").is_null());
  EXPECT_EQ(row.at("in_place").at("iterations"), 3);
  EXPECT_EQ(row.at("in_place").at("tutti").at("rounds_us").size(), 2U);
}

class BenchUnderMpi : public testing::Test {
  void SetUp() override {
    if (!HAVE_MPI) GTEST_SKIP() << "Tutti was built without MPI.";
  }
};

TEST_F(BenchUnderMpi, TimesFloorsAndItselfAtListedSizes) {
  const Json report =
      parse(run_ranks(2, "bench --sizes 1M,12 -n 2 --rounds 2 --floor --compare self --rewrite --json"));
  ASSERT_EQ(report.at("results").size(), 2U);
  EXPECT_EQ(report["results"][0].at("bytes"), 12);
  const Json& large = report["results"][1].at("in_place");
  EXPECT_EQ(large.at("mpi").at("wrong"), 0);
  EXPECT_EQ(large.at("floors").size(), 6U);
  // No core copies 1 TB a second.
  EXPECT_GT(large["floors"].at("memcpy").at("time_us"), 1);
}

TEST_F(BenchUnderMpi, ChecksTheOverlappedCallAndEveryAlgorithm) {
  const std::string flags = "bench --sizes 4K -n 1 --rounds 1 --placement out --json ";
  const auto cell = [&](const char* mode) { return parse(run_ranks(3, flags + mode))["results"][0]["out_of_place"]; };
  EXPECT_EQ(cell("--overlap")["overlap"]["together"]["wrong"], 0);
  const Json algorithms = cell("--algorithms")["algorithms"];
  EXPECT_EQ(algorithms.at("ring").at("wrong"), 0);
  EXPECT_FALSE(algorithms.contains("in_network"));
}

TEST(Tune, WritesATableThatTheSameJobLoads) {
  const std::string file = testing::TempDir() + "tutti-tuning-" + std::to_string(getpid()) + ".json";
  const auto run = [&](int ranks, const std::string& arguments) {
    return run_shell("TUTTI_SOCKET_IFNAME=lo TUTTI_TUNING_FILE='" + file +
                     "' '" COMMAND_PATH "' run --launcher local -n " + std::to_string(ranks) + " '" COMMAND_PATH "' " +
                     arguments + " 2>&1");
  };
  expect_output(run(3, "tune all_gather --sizes 96,6K --seconds 1 -o '" + file + "'"), 0, "for 3 ranks on 1 host");
  const Outcome same = run(3, "bench all_gather --sizes 6K -n 1");
  expect_output(same, 0, "Wrong elements: 0 OK");
  EXPECT_EQ(same.output.find("passed over"), std::string::npos);
  expect_output(run(2, "bench --sizes 8 -n 1"), 0, "passed over");
  std::remove(file.c_str());
  expect_output(run_alone("tune -o /no/such/folder.json 2>&1"), 1, "cannot write /no/such/folder.json");
}

TEST_F(BenchUnderMpi, ComparisonNeedsAJob) { expect_output(run_alone("bench --compare mpi 2>&1"), 2, "mpirun"); }

TEST_F(BenchUnderMpi, PrintsTheColumnsOfNcclTests) {
  const Outcome outcome = run_ranks(2, "bench reduce all_gather -b 4K -e 4K -d int16 -o max -r 1 -n 2 --memory tutti");
  expect_output(outcome, 0, "Wrong elements: 0 OK");
  const auto rows = table_rows(outcome.output);
  ASSERT_EQ(rows.size(), 2U);
  const std::vector<std::string> starts[] = {{"4096", "2048", "int16", "max", "1"},
                                             {"4096", "1024", "int16", "none", "-1"}};
  for (size_t i = 0; i < rows.size(); ++i) {
    ASSERT_EQ(rows[i].size(), 13U);
    EXPECT_EQ(std::vector(rows[i].begin(), rows[i].begin() + 5), starts[i]);
    EXPECT_EQ(rows[i][8], "0");
    EXPECT_EQ(rows[i][12], "0");
  }
}

// MPI's results passing the same check shows that the expectation is right.
TEST_F(BenchUnderMpi, BothLibrariesPassEveryCollectiveOnThreeRanks) {
  const Json report = parse(run_ranks(3, "bench all -b 12 -e 1M -f 41 -n 2 -w 0 -c 3 --rounds 1 --compare mpi --json"));
  std::set<std::string> collectives;
  for (const Json& row : report.at("results")) {
    collectives.insert(row.at("collective").get<std::string>());
    if (row.at("collective") == "barrier") continue;
    for (const std::string placement : {"out_of_place", "in_place"}) {
      if (row.at("collective") == "sendrecv" && placement == "in_place") continue;
      EXPECT_EQ(row.at(placement).at("tutti").at("wrong"), 0) << row;
      EXPECT_EQ(row.at(placement).at("mpi").at("wrong"), 0) << row;
    }
  }
  EXPECT_EQ(collectives.size(), 15U);
}

TEST_F(BenchUnderMpi, RunsEveryTypeAndOperatorAndComparesThoseThatMpiHas) {
  const Json report = parse(run_ranks(3, "bench -b 2K -e 2K -d all -o all -n 1 -w 0 --rounds 1 --compare mpi --json"));
  EXPECT_EQ(report.at("wrong"), 0);
  EXPECT_EQ(report.at("results").size(), 8U * 8 + 7 * 5);
  int compared = 0;
  for (const Json& row : report.at("results")) {
    const Json& mpi = row.at("in_place").at("mpi");
    if (mpi.is_null()) continue;
    ++compared;
    EXPECT_EQ(mpi.at("wrong"), 0) << row;
  }
  EXPECT_EQ(compared, 8 * 7 + 3 * 4);
}

TEST_F(BenchUnderMpi, JsonFiguresFollowFromTheRounds) {
  const Json report = parse(run_ranks(4, "bench -b 1K -e 2K --rounds 3 --placement out --compare mpi --json"));
  EXPECT_EQ(report.at("format_version"), 1);
  EXPECT_EQ(report.at("ranks"), 4);
  EXPECT_EQ(report.at("memory_growth").size(), 4U);
  std::vector<double> speedups;
  for (const Json& row : report.at("results")) {
    const Json& tutti = row.at("out_of_place").at("tutti");
    const auto rounds = tutti.at("rounds_us").get<std::multiset<double>>();
    ASSERT_EQ(rounds.size(), 3U);
    const double us = *std::next(rounds.begin());
    EXPECT_DOUBLE_EQ(tutti.at("time_us"), us);
    EXPECT_DOUBLE_EQ(tutti.at("algbw_gb_per_s"), row.at("bytes").get<double>() / us / 1000);
    EXPECT_DOUBLE_EQ(tutti.at("busbw_gb_per_s"), 1.5 * tutti.at("algbw_gb_per_s").get<double>());
    speedups.push_back(row.at("out_of_place").at("mpi").at("time_us").get<double>() / us);
    EXPECT_DOUBLE_EQ(row.at("out_of_place").at("speedup"), speedups.back());
  }
  ASSERT_EQ(speedups.size(), 2U);
  const Json& overall = report.at("speedups").at("overall").at("out_of_place");
  EXPECT_NEAR(overall.at("geometric_mean"), std::sqrt(speedups[0] * speedups[1]), 1e-9);
  EXPECT_DOUBLE_EQ(overall.at("minimum"), std::min(speedups[0], speedups[1]));
}

}  // namespace
