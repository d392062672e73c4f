// A seed picks the ranks, the transport, the calls and one fault at a random moment. No rank may hang or get a wrong
// result, a job without a fault may not fail, and after a fault the survivors must be able to go on.
#include <unistd.h>

#include <atomic>
#include <random>
#include <thread>

#include "runtime/exercise.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

enum class Fault { none, late, other_count, other_type, other_call, skipped_call, abort, leave, count };

struct Scenario {
  Job job;
  std::vector<Exercise> calls;
  Fault fault;
  int culprit;
  size_t moment;  // The call at which it happens.
  std::chrono::microseconds delay;
  bool on_a_stream;
};

bool has_ucx() { return access(MODULE_FOLDER "/libtutti-net-ucx.so", F_OK) == 0; }

Scenario draw(unsigned seed) {
  std::mt19937 random(seed);
  const auto below = [&](size_t limit) { return static_cast<size_t>(random() % limit); };
  std::vector<Transport> ways = transports();
  if (has_ucx()) ways.push_back({"Ucx", {"TUTTI_NET_PLUGIN=ucx"}, 2});
  const std::vector<std::string> algorithms{"",          "",     "", "direct", "ring", "tree", "halving_doubling",
                                            "two_level", "bruck"};
  const size_t size = 2 + below(5);
  Scenario scenario{ways[below(ways.size())].job(
      static_cast<int>(size), {"TUTTI_ALGO=" + algorithms[below(algorithms.size())], "TUTTI_SINGLE_THREADED=1"})};
  const std::vector<Kind> kinds = all_kinds();
  for (size_t call = 0, count = 4 + below(12); call < count; ++call) {
    // No two calls have the same count, so that none can pass for another.
    scenario.calls.push_back({.kind = kinds[below(kinds.size())],
                              .count = (size_t{1} << below(14)) * 16 + call,
                              .root = static_cast<int>(below(size)),
                              .in_place = below(2) == 0});
  }
  scenario.fault = static_cast<Fault>(below(static_cast<size_t>(Fault::count)));
  scenario.culprit = static_cast<int>(below(size));
  scenario.moment = below(scenario.calls.size());
  scenario.delay = std::chrono::microseconds(below(scenario.fault == Fault::late ? 600000 : 3000));
  scenario.on_a_stream = below(3) == 0;
  // Uneven counts are compared pair by pair, and a rank may have no block that differs.
  Exercise& odd = scenario.calls[scenario.moment];
  if (odd.kind >= Kind::all_gather_v && (scenario.fault == Fault::other_count || scenario.fault == Fault::skipped_call))
    odd.kind = Kind::all_reduce;
  return scenario;
}

// The first failure's code. The closing barrier tells a rank that only sent.
tutti_result_t make_calls(const Scenario& scenario, const Rank& self, tutti_stream_t stream) {
  std::jthread aborter;
  for (size_t i = 0; i < scenario.calls.size(); ++i) {
    Exercise call = scenario.calls[i];
    const Fault fault = self.rank == scenario.culprit && i == scenario.moment ? scenario.fault : Fault::none;
    if (fault == Fault::late) std::this_thread::sleep_for(scenario.delay);
    if (fault == Fault::other_count) call.count = call.count % 2 == 0 ? call.count + 1 : call.count * 64 % 200003;
    if (fault == Fault::other_type) call.type = TUTTI_INT64;
    if (fault == Fault::other_call) call.kind = call.kind == Kind::broadcast ? Kind::gather : Kind::broadcast;
    if (fault == Fault::skipped_call) continue;
    if (fault == Fault::leave) return tutti_finalize();
    if (fault == Fault::abort) {
      aborter = std::jthread([&] {
        std::this_thread::sleep_for(scenario.delay);
        tutti_group_abort(self.world, "chaos");
      });
    }
    const std::string problem = exercise(call, self.world, stream);
    if (problem.empty()) continue;
    const tutti_result_t status = tutti_group_status(self.world);
    EXPECT_TRUE(status != TUTTI_SUCCESS && problem.find(tutti_last_error()) != std::string::npos)
        << "a wrong result: " << problem;
    return status;
  }
  if (aborter.joinable()) aborter.join();
  return tutti_barrier(self.world, nullptr);
}

void play(unsigned seed) {
  const Scenario scenario = draw(seed);
  const bool is_healthy = scenario.fault == Fault::none || scenario.fault == Fault::late;
  const tutti_result_t expected = is_healthy                       ? TUTTI_SUCCESS
                                  : scenario.fault == Fault::abort ? TUTTI_ERROR_ABORTED
                                  : scenario.fault == Fault::leave ? TUTTI_ERROR_PEER
                                                                   : TUTTI_ERROR_MISMATCH;
  run(scenario.job, [&](const Rank& self) {
    SCOPED_TRACE(testing::Message() << "seed " << seed << ", fault " << static_cast<int>(scenario.fault) << ", "
                                    << testing::PrintToString(scenario.job.settings));
    if (scenario.job.settings[0].ends_with("ucx")) {
      // UCX 1.13 aborts the process when a peer leaves in mid-handshake, so all connections are made beforehand.
      ASSERT_EQ(exercise({.kind = Kind::all_to_all_v}, self.world), "");
      self.meet();
    }
    tutti_stream_t stream = nullptr;
    if (scenario.on_a_stream) tutti_stream_create(&stream);
    const tutti_result_t result = make_calls(scenario, self, stream);
    const std::string sentence = tutti_last_error();
    if (stream != nullptr) tutti_stream_destroy(stream);
    if (scenario.fault == Fault::leave && self.rank == scenario.culprit) return;
    EXPECT_EQ(result, expected) << sentence;
    if (is_healthy) return;
    self.meet();
    tutti_group_t survivors = nullptr;
    int size = 0;
    ASSERT_OK(tutti_group_shrink(self.world, &survivors));
    tutti_group_size(survivors, &size);
    EXPECT_EQ(size, self.size - (scenario.fault == Fault::leave ? 1 : 0));
    EXPECT_EQ(exercise({.kind = Kind::all_to_all, .count = 10007}, survivors), "") << sentence;
  });
}

// Several jobs at once, which also loads the cores.
void play_all(unsigned first, unsigned count) {
  setenv("UCX_NET_DEVICES", "lo", 1);
  setenv("UCX_TLS", "tcp", 1);
  // Loading UCX changes the environment, which the other jobs read as they start.
  if (has_ucx()) run({.size = 1, .settings = {"TUTTI_NET_PLUGIN=ucx"}}, [](const Rank&) {});
  std::atomic<unsigned> next{first};
  std::vector<std::jthread> players(4);
  for (std::jthread& player : players) {
    player = std::jthread([&] {
      for (unsigned seed = next++; seed < first + count; seed = next++) play(seed);
    });
  }
}

TEST(Chaos, AFewDozenSeeds) { play_all(0, 48); }
TEST(SlowChaos, AThousandSeeds) { play_all(1000, 1000); }

}  // namespace
}  // namespace tutti::test
