// tutti.hpp, on ranks that are threads.
#include <gtest/gtest.h>

#include <array>
#include <barrier>
#include <functional>
#include <future>
#include <thread>
#include <tutti/tutti.hpp>
#include <vector>

#include "programs/cpp_ranks.h"

namespace {

using namespace cpp_ranks;

using Ints = std::vector<int>;
using Sizes = std::vector<size_t>;

static_assert(tutti::type_of<long long> == TUTTI_INT64 && tutti::type_of<uint16_t> == TUTTI_UINT16);
static_assert(std::is_convertible_v<const Ints&, tutti::Input> && std::is_convertible_v<double (&)[2], tutti::Output>);
static_assert(std::is_convertible_v<std::span<int>, tutti::Output> &&
              std::is_convertible_v<tutti::Output, tutti::Input>);
static_assert(!std::is_convertible_v<const Ints&, tutti::Output>, "an output is writable");
static_assert(!std::is_convertible_v<std::span<const int>, tutti::Output>, "an output is writable");
static_assert(!std::is_convertible_v<Ints, tutti::Input>, "a temporary would be gone before a queued call runs");
static_assert(!std::is_convertible_v<std::vector<std::string>&, tutti::Input>, "a string is no element");

TEST(CppApi, EvenCollectives) {
  on_every_rank([](const tutti::Group& world, int rank) {
    const Ints own{rank + 1}, row{10 * rank, 10 * rank + 1, 10 * rank + 2};
    Ints one(1), all(rank_count);
    world.all_reduce(row, all, TUTTI_SUM);
    EXPECT_EQ(all, (Ints{30, 33, 36}));
    world.broadcast(rank == 2 ? tutti::Input(row) : tutti::Input(), all, 2);
    EXPECT_EQ(all, (Ints{20, 21, 22}));
    world.all_gather(own, all);
    EXPECT_EQ(all, (Ints{1, 2, 3}));
    world.reduce_scatter(row, one, TUTTI_MAX);
    EXPECT_EQ(one[0], 20 + rank);
    world.all_to_all(row, all);
    EXPECT_EQ(all, (Ints{rank, 10 + rank, 20 + rank}));
    world.scatter(rank == 1 ? tutti::Input(row) : tutti::Input(), one, 1);
    EXPECT_EQ(one[0], 10 + rank);
    world.reduce(own, rank == 1 ? tutti::Output(one) : tutti::Output(), TUTTI_PROD, 1);
    world.gather(own, rank == 1 ? tutti::Output(all) : tutti::Output(), 1);
    if (rank != 1) return;
    EXPECT_EQ(one[0], 6);
    EXPECT_EQ(all, (Ints{1, 2, 3}));
  });
}

TEST(CppApi, UnevenCollectives) {
  on_every_rank([](const tutti::Group& world, int rank) {
    const Sizes counts{0, 1, 2}, backwards{3, 2, 0}, own_counts(rank_count, rank);
    Ints own(rank, rank), all(3), exchanged(rank_count * rank);
    world.all_gather_v(own, all, {counts});
    EXPECT_EQ(all, (Ints{1, 2, 2}));
    world.all_to_all_v(all, {counts}, exchanged, {own_counts});
    EXPECT_EQ(exchanged, Ints(rank_count * rank, rank));
    world.reduce_scatter_v(all, {counts}, own, TUTTI_SUM);
    EXPECT_EQ(own, Ints(rank, 3 * rank));
    world.gather_v(own, all, {counts, backwards}, 0);
    EXPECT_EQ(all, rank == 0 ? (Ints{6, 6, 3}) : (Ints{1, 2, 2}));
    world.scatter_v(all, {counts}, own, 0);
    EXPECT_EQ(own, (std::array{Ints{}, Ints{6}, Ints{6, 3}}[rank]));
  });
}

TEST(CppApi, PointToPoint) {
  on_every_rank([](const tutti::Group& world, int rank) {
    const std::array<int, 1> own{rank};
    int got[1] = {-1};
    world.batch({tutti::send_to((rank + 1) % rank_count, own), tutti::recv_from((rank + 2) % rank_count, got)});
    EXPECT_EQ(got[0], (rank + 2) % rank_count);
    if (rank == 2) world.send(own, 1);
    if (rank != 1) return;
    world.recv(got, 2);
    EXPECT_EQ(got[0], 2);
  });
}

TEST(CppApi, RefusesBuffersOfTheWrongSizeOrTypeAndStaysUsable) {
  on_every_rank([](const tutti::Group& world, int rank) {
    Ints two(2), four(4);
    std::vector<float> floats(2);
    const Sizes twos(rank_count, 2), ones(rank_count, 1), too_few(2, 1), far{0, 1, SIZE_MAX};
    const auto refused = [](const char* text, const std::function<void()>& call) {
      expect_error(TUTTI_ERROR_ARGUMENT, text, call);
    };
    refused("all_reduce: out has 4 elements, but needs 2.", [&] { world.all_reduce(two, four, TUTTI_SUM); });
    refused("in holds int32, but out holds float32", [&] { world.all_reduce(two, floats, TUTTI_SUM); });
    refused("out has 4 elements, but needs 3 ranks x 2", [&] { world.all_gather(two, four); });
    refused("in has 4 elements, but needs 3 ranks x 2", [&] { world.scatter(four, two, rank); });
    refused("3 ranks do not divide 4", [&] { world.all_to_all(four, four); });
    refused("rank 2's block of 2 elements at 4", [&] { world.all_gather_v(two, four, {twos}); });
    refused("ends outside out", [&] { world.all_gather_v(two, four, {ones, far}); });
    refused("in has 2 elements, but needs 1", [&] { world.all_gather_v(two, four, {ones}); });
    refused("2 counts", [&] { world.reduce_scatter_v(four, {too_few}, two, TUTTI_SUM); });
    refused("overflow", [] { const tutti::Memory<double> memory(SIZE_MAX / 2); });
    refused("root", [&] { world.broadcast(two, rank_count); });
    world.barrier();
  });
}

TEST(CppApi, SubGroupIsDestroyedOnceByItsLastOwner) {
  on_every_rank([](const tutti::Group& world, int rank) {
    std::optional<tutti::SubGroup> kept;
    {
      tutti::SubGroup pair("pair", {2, 0});
      kept = std::move(pair);
    }
    const tutti::Group borrowed(kept->handle());
    EXPECT_EQ(borrowed.name(), "pair");
    EXPECT_EQ(borrowed.to_world_rank(0), 2);
    EXPECT_EQ(borrowed.from_world_rank(0), 1);
    EXPECT_EQ(borrowed.from_world_rank(1), std::nullopt);
    if (rank != 1) tutti::Group::find("pair").barrier();
    kept.reset();
    expect_error(TUTTI_ERROR_STALE_HANDLE, "", [&] { borrowed.size(); });
    expect_error(TUTTI_ERROR_NOT_FOUND, "pair", [] { tutti::Group::find("pair"); });

    const std::optional<tutti::SubGroup> part = world.split(rank == 0 ? TUTTI_NO_COLOR : 7, -rank);
    EXPECT_EQ(part ? part->rank() : -1, rank == 0 ? -1 : 2 - rank);
    world.barrier();
  });
}

TEST(CppApi, QueuedPreMulSumOutlivesItsOperator) {
  on_every_rank([](const tutti::Group& world, int rank) {
    tutti::Memory<float> values(1001);
    std::fill(values.begin(), values.end(), 2.0F);
    std::vector<float> sums(values.size());
    const tutti::Registration registration(sums);
    const tutti::Stream stream;
    world.all_reduce(values, sums, tutti::PreMulSum(static_cast<float>(rank + 1)), stream);
    stream.wait();
    EXPECT_TRUE(stream.done());
    EXPECT_EQ(sums, std::vector<float>(1001, 12.0F));
  });
}

TEST(CppApi, PreMulSumAtReadsItsScalarForEachCall) {
  on_every_rank([](const tutti::Group& world, int) {
    float scalar = 1, value[] = {1};
    const tutti::PreMulSum op = tutti::PreMulSum::at(&scalar);
    scalar = 2;
    world.all_reduce(value, op);
    EXPECT_EQ(value[0], 2 * rank_count);
  });
}

TEST(CppApi, NotifyTellsHowTheQueuedCallsEnded) {
  on_every_rank([](const tutti::Group& world, int rank) {
    const tutti::Stream stream;
    // Copies of an Error share their text through a count that ThreadSanitizer cannot see.
    using Outcome = std::pair<tutti_result_t, std::string>;
    const auto outcome = [&] {
      std::promise<Outcome> promise;
      auto future = promise.get_future();
      stream.notify([told = std::move(promise)](const auto& failure) mutable {
        told.set_value(failure ? Outcome(failure->code(), failure->what()) : Outcome(TUTTI_SUCCESS, ""));
      });
      return future.get();
    };
    const tutti::SubGroup all("all", {0, 1, 2});
    Ints ones(2, 1);
    world.all_reduce(ones, TUTTI_SUM, stream);
    EXPECT_EQ(outcome(), Outcome(TUTTI_SUCCESS, ""));
    EXPECT_EQ(ones, Ints(2, rank_count));

    if (rank == 0) {
      all.barrier(stream);
      all.abort("enough");
      const auto [code, sentence] = outcome();
      EXPECT_EQ(code, TUTTI_ERROR_ABORTED);
      EXPECT_NE(sentence.find("enough"), std::string::npos) << sentence;
    }
    world.barrier();
  });
}

TEST(CppApi, InterruptCheckEndsAWait) {
  on_every_rank([](const tutti::Group& world, int rank) {
    // Nobody else waits inside Tutti while the check is set.
    static std::barrier meeting(rank_count);
    meeting.arrive_and_wait();
    if (rank == 0) {
      tutti::set_interrupt_check([] { return 1; });
      expect_error(TUTTI_ERROR_ABORTED, "Group \"world\", rank 0: ", [&] { world.barrier(); });
      tutti::set_interrupt_check(nullptr);
    }
    meeting.arrive_and_wait();
  });
}

TEST(CppApi, WorldExistsOnlyDuringASession) {
  expect_error(TUTTI_ERROR_NOT_INITIALIZED, "init", [] { tutti::world(); });
  {
    const tutti::Session session(config_of(0, 1));
    EXPECT_EQ(tutti::world().local_size(), 1);
  }
  expect_error(TUTTI_ERROR_NOT_INITIALIZED, "init", [] { tutti::world(); });
}

TEST(CppApi, ExceptionThatEndsASessionReleasesTheOtherRanks) {
  const std::jthread other(run_rank, config_of(1, 2), [](const tutti::Group& world, int) {
    expect_error(TUTTI_ERROR_ABORTED, "exception", [&] { world.barrier(); });
  });
  const auto fail_in_session = [] {
    const tutti::Session session(config_of(0, 2));
    throw std::logic_error("the program's own");
  };
  EXPECT_THROW(fail_in_session(), std::logic_error);
}

}  // namespace
