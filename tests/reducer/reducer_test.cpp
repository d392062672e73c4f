#include <fstream>

#include "link/in_network/reducer_wire.h"
#include "reducer/rig.h"
#include "runtime/exercise.h"
#include "support/wire.h"
#include "tracker/home.h"

namespace tutti::test {
namespace {

using testing::HasSubstr;

const TemporaryHome home_of_all_tests;

std::string both(const Reducer& first, const Reducer& second) { return first.address + "," + second.address; }

auto of_leader(const Leaders& leaders, int place) {
  return [link = leaders.links[place].get()](const Transfer& transfer) { return transfer.link == link; };
}

// Greets and joins by hand, and returns the connection.
Descriptor join_by_hand(const Reducer& server, const reducer::Seat& seat, const Secret& rail_key,
                        const std::function<void(reducer::Join&)>& change = {}) {
  Descriptor socket = visit(server.address, Writer().put(reducer::Greeting{}).bytes());
  const std::string greeting = hear(socket, sizeof(reducer::Greeting));
  const reducer::Challenge challenge{.of_reducer = Reader(greeting).get<reducer::Greeting>().nonce};
  reducer::Join join = reducer::make_join(seat, reducer::key_of("sesame"), rail_key, challenge);
  if (change) change(join);
  send_with(socket, Writer().put(join).bytes(), -1);
  return socket;
}

TEST(Reducer, CombinesEveryTypeAndOperatorInTheOrderOfThePlaces) {
  const Reducer first, second;
  Leaders leaders(5, both(first, second));
  for (tutti_type_t type = 0; type < TUTTI_TYPE_COUNT; ++type) {
    for (tutti_op_t op = 0; op < TUTTI_OP_COUNT; ++op) {
      ASSERT_EQ(leaders.links[0]->supports(type, op), reference::applies(type, op));
      if (reference::applies(type, op)) leaders.post_all(1100 / type_bytes(type), type, op);
    }
    leaders.finish_and_check();
  }
}

TEST(Reducer, StreamsMessagesOfAnyLengthBackToBackInOneMebibyte) {
  const Reducer first("--memory 1"), second;
  Leaders leaders(2, both(first, second) + "," + second.address);
  for (const size_t count : {1, 128, 129, 3 * 8192, 3 * 8192 + 1, 700'001, 2, 65'536})
    leaders.post_all(count, TUTTI_UINT64);
  leaders.finish_and_check();
}

TEST(Reducer, AStalledRailHoldsUpNoOtherAndIsNotTakenForSilence) {
  const Reducer server;
  Leaders stalled(2, {.addresses = server.address, .secret = "sesame", .longest_silence = 1s});
  stalled.join();
  stalled.post_all(400'000, TUTTI_UINT64);
  EXPECT_FALSE(stalled.drive(of_leader(stalled, 0), 1200ms));
  Leaders(3, server.address).expect_to_work();
  stalled.finish_and_check();
}

TEST(Reducer, TellsLeadersHowTheirMessagesDiffer) {
  const Reducer first, second;
  const auto expect_mismatch = [&](size_t bytes, tutti_type_t type, tutti_op_t op, const std::string& text) {
    Leaders leaders(2, both(first, second));
    Bytes usual(8), odd(bytes);
    leaders.post(0, usual);
    leaders.post(1, odd, type, op);
    leaders.drive([](const Transfer& transfer) { return transfer.is_send; });
    for (const int place : {0, 1}) {
      expect_failure([&] { leaders.drive(of_leader(leaders, place)); }, TUTTI_ERROR_MISMATCH,
                     {first.address, "leader 1 sent " + text, "leader 0 sent 8 bytes of float32 for sum"});
    }
  };
  expect_mismatch(4000, TUTTI_FLOAT32, TUTTI_SUM, "4000 bytes");
  expect_mismatch(8, TUTTI_INT32, TUTTI_SUM, "8 bytes of int32");
  expect_mismatch(8, TUTTI_FLOAT32, TUTTI_MAX, "8 bytes of float32 for max");
}

TEST(Reducer, DeliversCompleteResultsAndThenNamesTheLeaderThatLeft) {
  const Reducer server;
  Leaders leaders(2, server.address);
  leaders.post_all(30'000, TUTTI_UINT64);
  ASSERT_TRUE(
      leaders.drive([&](const Transfer& transfer) { return transfer.is_send || of_leader(leaders, 0)(transfer); }));
  const long before = server.descriptors();
  leaders.links[0] = nullptr;
  ASSERT_TRUE(eventually([&] { return server.descriptors() < before; }));
  leaders.finish_and_check();
  Bytes more(4 << 20);
  leaders.post(1, more);
  expect_failure([&] { leaders.drive(); }, TUTTI_ERROR_PEER, {"leader 0 has left"});
}

TEST(Reducer, RefusesRailsBeyondItsMemoryAndGetsAllBackWhenOneEnds) {
  const Reducer server("--memory 1");
  const long idle = server.descriptors();
  for (int round = 0; round < 10; ++round) {
    {
      Leaders leaders(2, {server.address, "sesame"});
      if (round % 2 == 0) {
        leaders.join();
        expect_failure([&] { Leaders(2, server.address); }, TUTTI_ERROR_NETWORK, {server.address, "--memory"});
        leaders.expect_to_work();
      } else {
        EXPECT_FALSE(eventually([&] { return leaders.try_to_join(0); }, 10ms));
      }
    }
    ASSERT_TRUE(eventually([&] { return server.descriptors() == idle; }));
  }
}

TEST(Reducer, ServesEachSecretThatItKnowsAndNoOther) {
  const TemporaryFile secrets;
  std::ofstream(secrets.path()) << "\xef\xbb\xbf"
                                   "first\r\n\r  second \n";
  const Reducer server("--secret-file " + secrets.path());
  std::deque<Leaders> jobs;
  for (const char* secret : {"first", "second", "sesame"})
    jobs.emplace_back(2, ReducerAccess{server.address, secret}).join();
  for (const char* secret : {"third", ""}) {
    expect_failure(
        [&] {
          Leaders(2, {server.address, secret}).join();
        },
        TUTTI_ERROR_SETTING, {server.address, "TUTTI_SECRET"});
  }
  for (Leaders& job : jobs) job.expect_to_work();
}

TEST(Reducer, SeatsOnlyHoldersOfTheRailsSecretInFreePlaces) {
  const Reducer server;
  const reducer::Seat seat{0, 2, 1, 2, {'A'}};
  const Descriptor seated = join_by_hand(server, seat, Secret{1});
  EXPECT_EQ(hear(seated, sizeof(reducer::FrameHeader)), reducer::make_note(reducer::FrameKind::heartbeat));
  EXPECT_THAT(hear(join_by_hand(server, seat, Secret{1})), HasSubstr("place 0 is taken by A"));
  EXPECT_THAT(hear(join_by_hand(server, {2, 3, 1, 3}, Secret{1})), HasSubstr("the rail has 2 leaders"));
  EXPECT_THAT(hear(join_by_hand(server, {2, 2, 1, 2}, Secret{1})), HasSubstr("no place 2"));
  const auto forge = [](reducer::Join& join) { join.rail_signature[0] ^= 1; };
  EXPECT_THAT(hear(join_by_hand(server, {1, 2, 1, 2}, Secret{1}, forge)), HasSubstr("the rail's secret"));
  const auto replay = [](reducer::Join& join) {
    join = reducer::make_join(join.seat, reducer::key_of("sesame"), Secret{1}, {});
  };
  EXPECT_THAT(hear(join_by_hand(server, {1, 2, 1, 2}, Secret{1}, replay)), HasSubstr("this job's secret"));
}

TEST(Reducer, DropsStrangersAndSurvivesRunningOutOfDescriptors) {
  const Reducer server("", "export TUTTI_SECRET=sesame; ulimit -n 32");
  Leaders earlier(2, server.address);
  visit(server.address);
  EXPECT_EQ(hear(visit(server.address, "GET / HTTP/1.1\r\nHost: reducer\r\n\r\n")), "");
  const std::string answer = hear(visit(server.address, Writer().put(reducer::Greeting{.version = 99}).bytes()));
  EXPECT_EQ(Reader(answer).get<reducer::Greeting>().version, reducer::wire_version);

  std::vector<Descriptor> silent(32);
  for (Descriptor& socket : silent) socket = visit(server.address);
  EXPECT_TRUE(eventually([&] { return server.output().find("cannot take more") != std::string::npos; }));
  earlier.expect_to_work();
  Leaders(2, server.address).expect_to_work();
}

TEST(Reducer, ExplainsWhyItCannotStart) {
  const Reducer server;
  const auto expect_refusal = [](const std::string& options, int code, const std::string& text) {
    Reducer refused(options);
    EXPECT_EQ(refused.end(0), W_EXITCODE(code, 0));
    EXPECT_THAT(refused.output(), HasSubstr(text));
  };
  expect_refusal("--port " + server.address.substr(server.address.find(':') + 1), 1, "The reducer cannot listen");
  expect_refusal("--port 65536", 2, "from 0 to 65535");
  expect_refusal("--secret-file /dev/null", 1, "holds no secret");
  expect_refusal("--secret-file /dev/zero", 1, "limit of 1 MiB");
}

TEST(ReducerLink, NamesAReducerThatIsStoppedOrGone) {
  Reducer server;
  Leaders leaders(2, {.addresses = server.address, .secret = "sesame", .longest_silence = 700ms});
  leaders.join();
  server.signal(SIGSTOP);
  leaders.post_all(1);
  expect_failure([&] { leaders.drive(); }, TUTTI_ERROR_NETWORK, {server.address, "silent for 0.7 s"});
  server.end(SIGKILL);
  expect_failure([&] { Leaders(2, server.address); }, TUTTI_ERROR_NETWORK, {"cannot reach", server.address, "refused"});
}

TEST(ReducerLink, TrustsNoServerWithoutTheProtocolAndTheSecret) {
  const auto expect_distrust = [](const std::string& answer, tutti_result_t code, const std::string& text) {
    const Post post = open_post("reducer", "127.0.0.1", {}, "");
    Leaders leaders(1, {post.address, "sesame"});
    leaders.try_to_join(0);
    Descriptor socket;
    ASSERT_TRUE(eventually([&] { return bool(socket = Descriptor(accept(post.sockets[0].get(), nullptr, nullptr))); }));
    send_with(socket, answer, -1);
    expect_failure([&] { leaders.join(); }, code, {post.address, text});
  };
  const std::string greeting = Writer().put(reducer::Greeting{}).bytes();
  expect_distrust("HTTP/1.1 400 Bad Request\r\n\r\n", TUTTI_ERROR_NETWORK, "not behave like a reducer");
  expect_distrust(Writer().put(reducer::Greeting{.version = 99}).bytes(), TUTTI_ERROR_SETTING, "protocol 99");
  expect_distrust(greeting + make_note(reducer::FrameKind::welcome, std::string(32, 'x')), TUTTI_ERROR_SETTING,
                  "TUTTI_SECRET");
  expect_distrust(greeting + make_note(reducer::FrameKind::result, "data"), TUTTI_ERROR_NETWORK, "not behave");
}

TEST(ReducerLink, CountsTheListWithoutLookingUpNames) {
  EXPECT_EQ(count_reducers("spare.invalid:1, [::1]:2,127.0.0.1:3"), 3);
  expect_failure([] { count_reducers("spare"); }, TUTTI_ERROR_SETTING, {"TUTTI_REDUCERS=spare", "host:port"});
}

Job job_through(const std::string& addresses) {
  return {.size = 5,
          .settings = {"TUTTI_REDUCERS=" + addresses, "TUTTI_SECRET=sesame", "TUTTI_ALGO=in_network"},
          .hosts = {0, 1, 2, 0, 1}};
}

TEST(ReducerJob, GivesEveryRankTheReferencesResult) {
  const Reducer first, second;
  const long idle = second.descriptors();
  run(job_through(both(first, second)), [&](const Rank& me) {
    for (const Kind kind : {Kind::all_reduce, Kind::reduce_scatter}) {
      EXPECT_EQ(exercise({.kind = kind, .count = 1}, me.world), "");
      EXPECT_EQ(exercise({.kind = kind, .count = 1001, .type = TUTTI_INT32, .op = TUTTI_AVG}, me.world), "");
      EXPECT_EQ(exercise({.kind = kind, .count = 30'011, .in_place = true}, me.world), "");
    }
    me.meet();
    EXPECT_GE(second.descriptors(), idle + 3);
    me.meet();
  });
  EXPECT_TRUE(eventually([&] { return second.descriptors() == idle; }));
}

TEST(ReducerJob, NamesAReducerThatDiesOnEveryRankWithinTwoSeconds) {
  Reducer first, second;
  run(job_through(both(first, second)), [&](const Rank& me) {
    std::vector<float> data(1 << 18);
    const auto call = [&] {
      return tutti_all_reduce(data.data(), data.data(), data.size(), TUTTI_FLOAT32, TUTTI_SUM, me.world, nullptr);
    };
    EXPECT_OK(call());
    me.meet();
    if (me.rank == 0) second.end(SIGKILL);
    const Instant start = Clock::now();
    EXPECT_ERROR(call(), TUTTI_ERROR_NETWORK, "lost the reducer at " + second.address);
    EXPECT_LT(Clock::now() - start, 2s);
    me.meet();
  });
}

}  // namespace
}  // namespace tutti::test
