// Scalars, items that are no numbers, scans and functions as operators in tutti.hpp.
#include <algorithm>
#include <complex>
#include <limits>
#include <numeric>
#include <random>

#include "programs/cpp_ranks.h"

namespace {

using namespace cpp_ranks;
using tutti::Group;
using tutti::Located;
using Complex = std::complex<double>;

// x -> scale * x + shift. Composing them does not commute, and their size divides no power of two.
struct Affine {
  Affine(uint32_t scale_by, uint32_t shift_by) : scale(scale_by), shift(shift_by) {}
  bool operator==(const Affine&) const = default;
  uint32_t scale;
  uint32_t shift;
  uint32_t terms = 1;
};

Affine compose(const Affine& first, const Affine& second) {
  Affine both(first.scale * second.scale, first.shift * second.scale + second.shift);
  both.terms = first.terms + second.terms;
  return both;
}

std::vector<Affine> maps_of(int rank, size_t count) {
  std::mt19937 random(rank + 1);
  std::vector<Affine> maps;
  while (maps.size() < count) {
    const auto scale = static_cast<uint32_t>(random() | 1);
    maps.emplace_back(scale, random());
  }
  return maps;
}

std::vector<Affine> composed_up_to(int last_rank, size_t count) {
  std::vector<Affine> result = maps_of(0, count);
  for (int rank = 1; rank <= last_rank; ++rank)
    std::transform(result.begin(), result.end(), maps_of(rank, count).begin(), result.begin(), compose);
  return result;
}

template <class T>
std::vector<T> part_of(const std::vector<T>& whole, size_t first, size_t count) {
  return {whole.begin() + first, whole.begin() + first + count};
}

template <class T>
concept Broadcasts = requires(Group group, T value) {
  group.broadcast(value, 0);
};
static_assert(Broadcasts<Affine> && Broadcasts<std::vector<Affine>> && Broadcasts<bool> && Broadcasts<std::string>);
static_assert(!Broadcasts<double*> && !Broadcasts<std::vector<int*>> && !Broadcasts<std::vector<int>::iterator> &&
                  !Broadcasts<std::vector<std::string_view>>,
              "an address means nothing on another rank");
static_assert(!Broadcasts<std::vector<bool>> && !Broadcasts<std::vector<std::string>>);
static_assert(!tutti::Scalar<std::array<int, 2>> && !tutti::Scalar<std::span<int>> && !tutti::Scalar<tutti::Output>);

TEST(CppItems, ScalarsGoInAndComeOut) {
  on_every_rank([](const Group& world, int rank) {
    double own = rank + 0.5;
    EXPECT_EQ(world.all_reduce(own, TUTTI_SUM), 4.5);
    EXPECT_EQ(own, rank + 0.5);
    EXPECT_EQ(world.all_reduce(2.0F, tutti::PreMulSum(static_cast<float>(rank))), 6.0F);
    EXPECT_EQ(world.reduce(rank + 2, TUTTI_PROD, 1), rank == 1 ? std::optional(24) : std::nullopt);
    EXPECT_EQ(world.scan(rank + 1, TUTTI_SUM), (std::array{1, 3, 6}[rank]));
    EXPECT_EQ(world.exclusive_scan(rank + 1, TUTTI_SUM).value_or(-1), (std::array{-1, 1, 3}[rank]));
    EXPECT_EQ(world.broadcast(rank * 7, 2), 14);
    EXPECT_EQ(world.broadcast(own, 1), 1.5);
    EXPECT_EQ(own, 1.5);
    EXPECT_EQ(world.all_gather(rank), (std::vector{0, 1, 2}));
    EXPECT_EQ(world.all_gather(rank == 1), (std::vector{false, true, false}));
    EXPECT_EQ(world.gather(Affine(rank, 1), 2),
              (rank == 2 ? std::vector<Affine>{{0, 1}, {1, 1}, {2, 1}} : std::vector<Affine>{}));
    const std::vector<double> shares(rank == 0 ? rank_count : 0, 9.0);
    world.scatter(shares, own, 0);
    EXPECT_EQ(own, 9.0);
    if (rank == 0) world.send(2.5, 1);
    if (rank == 1) world.recv(own, 0);
    EXPECT_EQ(own, rank == 1 ? 2.5 : 9.0);
  });
}

TEST(CppItems, ScansOfBuffers) {
  on_every_rank([](const Group& world, int rank) {
    const std::vector<int> own{rank + 1, 10};
    std::vector<int> through(2), before(2, -1), in_place = own;
    const tutti::Stream stream;
    world.scan(own, through, TUTTI_SUM, stream);
    world.exclusive_scan(own, rank == 0 ? tutti::Output() : before, TUTTI_SUM, stream);
    world.exclusive_scan(in_place, TUTTI_PROD, stream);
    stream.wait();
    EXPECT_EQ(through, (std::vector<std::vector<int>>{{1, 10}, {3, 20}, {6, 30}}[rank]));
    EXPECT_EQ(before, (std::vector<std::vector<int>>{{-1, -1}, {1, 10}, {3, 20}}[rank]));
    EXPECT_EQ(in_place, (std::vector<std::vector<int>>{{1, 10}, {1, 10}, {2, 100}}[rank]));
  });
}

TEST(CppItems, BoolsAreLogicalAndStayZeroOrOne) {
  on_every_rank([](const Group& world, int rank) {
    using Bytes = std::array<uint8_t, 4>;
    // Entry n is true on n ranks.
    const auto reduced = [&](tutti_op_t op) {
      std::array<bool, 4> flags{false, rank < 1, rank < 2, true};
      world.all_reduce(flags, op);
      return std::bit_cast<Bytes>(flags);
    };
    for (const tutti_op_t op : {TUTTI_SUM, TUTTI_MAX, TUTTI_BOR}) EXPECT_EQ(reduced(op), (Bytes{0, 1, 1, 1}));
    for (const tutti_op_t op : {TUTTI_PROD, TUTTI_MIN, TUTTI_BAND}) EXPECT_EQ(reduced(op), (Bytes{0, 0, 0, 1}));
    EXPECT_EQ(reduced(TUTTI_BXOR), (Bytes{0, 1, 0, 1}));
    EXPECT_EQ(world.scan(rank != 1, std::logical_and()), rank == 0);
    expect_error(TUTTI_ERROR_ARGUMENT, "avg has no meaning for bool", [&] { reduced(TUTTI_AVG); });
  });
}

TEST(CppItems, ComplexNumbersAreMultipliedAsSuch) {
  on_every_rank([](const Group& world, int rank) {
    const Complex own(rank + 1, 2 - rank);  // 1 + 2i, 2 + i and 3.
    EXPECT_EQ(world.all_reduce(own, TUTTI_SUM), Complex(6, 3));
    EXPECT_EQ(world.all_reduce(own, TUTTI_AVG), Complex(2, 1));
    EXPECT_EQ(world.all_reduce(std::complex<long double>(own), TUTTI_PROD), std::complex<long double>(0, 15));
    std::vector<std::complex<float>> many(70'001, std::complex<float>(own));
    const tutti::Stream stream;
    world.all_reduce(many, TUTTI_PROD, stream);
    stream.wait();
    EXPECT_EQ(std::count(many.begin(), many.end(), std::complex<float>(0, 15)), 70'001);
    for (const tutti_op_t op : {TUTTI_MIN, TUTTI_MAX, TUTTI_BOR})
      expect_error(TUTTI_ERROR_ARGUMENT, "Complex numbers have no order", [&] { world.all_reduce(many, op); });
    world.barrier();
  });
}

TEST(CppItems, ExtremesComeWithTheLowestIndexAndNanWins) {
  on_every_rank([](const Group& world, int rank) {
    constexpr double nan = std::numeric_limits<double>::quiet_NaN();
    // Indices fall with the rank, so that rank order cannot pass for the rule.
    const int index = 9 - rank;
    const auto extreme = [&](std::array<double, rank_count> values, tutti_op_t op) {
      return world.all_reduce(Located{values[rank], index}, op);
    };
    EXPECT_EQ(extreme({1, 5, 3}, TUTTI_MIN), (Located{1.0, 9}));
    EXPECT_EQ(extreme({1, 5, 3}, TUTTI_MAX), (Located{5.0, 8}));
    EXPECT_EQ(extreme({1, 1, 3}, TUTTI_MIN), (Located{1.0, 8}));
    EXPECT_EQ(extreme({4, 1, 4}, TUTTI_MAX), (Located{4.0, 7}));
    EXPECT_EQ(extreme({-0.0, 0.0, 1}, TUTTI_MIN).index, 8);
    for (const tutti_op_t op : {TUTTI_MIN, TUTTI_MAX}) {
      EXPECT_EQ(extreme({nan, -1, 1}, op).index, 9);
      EXPECT_EQ(extreme({nan, nan, 1}, op).index, 8);
    }
    // As doubles these would all be equal.
    EXPECT_EQ(world.all_reduce(Located{INT64_MAX - (rank == 1 ? 0 : 1), size_t(rank)}, TUTTI_MAX).index, 1U);
    expect_error(TUTTI_ERROR_ARGUMENT, "Use TUTTI_MIN, TUTTI_MAX", [&] { extreme({}, TUTTI_SUM); });
  });
}

TEST(CppItems, StructsAreCountedWhole) {
  on_every_rank([](const Group& world, int rank) {
    const std::vector<size_t> counts{2, 0, 3}, offsets{4, 0, 0}, own_counts(rank_count, counts[rank]);
    const Affine blank(0, 0);
    const std::vector<Affine> own = maps_of(rank, counts[rank]), first = maps_of(0, 2), last = maps_of(2, 3);
    const std::vector<Affine> expected{last[0], last[1], last[2], blank, first[0], first[1]};
    std::vector<Affine> all(6, blank), gathered = all, back(own.size(), blank), thrice(3 * own.size(), blank);
    world.all_gather_v(own, all, {counts, offsets});
    EXPECT_EQ(all, expected);
    world.gather_v(own, rank == 1 ? gathered : tutti::Output(), {counts, offsets}, 1);
    EXPECT_EQ(gathered == expected, rank == 1);
    world.scatter_v(rank == 1 ? gathered : tutti::Input(), {counts, offsets}, back, 1);
    EXPECT_EQ(back, own);
    world.all_to_all_v(all, {counts, offsets}, thrice, {own_counts});
    EXPECT_EQ(part_of(thrice, 2 * own.size(), own.size()), own);
    world.all_to_all(all, gathered);
    EXPECT_EQ(part_of(gathered, 4, 2), part_of(expected, 2 * rank, 2));

    // Their bytes would divide, and would agree.
    std::vector<Affine> two(2, blank);
    std::vector<std::array<float, 3>> other(2);
    expect_error(TUTTI_ERROR_ARGUMENT, "3 ranks do not divide 2", [&] { world.all_to_all(two, two); });
    expect_error(TUTTI_ERROR_ARGUMENT, "Affine, but out holds std::array<float, 3>",
                 [&] { world.broadcast(two, other, rank); });
    expect_error(TUTTI_ERROR_ARGUMENT, "Affine. Pass a lambda", [&] { world.all_reduce(two, TUTTI_SUM); });
  });
}

TEST(CppItems, AContainersOwnConversionDecides) {
  struct Signal : std::vector<Complex> {
    using vector::vector;
    operator tutti::Output() { return {data(), 2 * size(), TUTTI_FLOAT64}; }
  };
  on_every_rank([](const Group& world, int rank) {
    Signal signal{Complex(rank, -rank)};
    world.all_reduce(signal, TUTTI_MAX);
    EXPECT_EQ(signal[0], Complex(2, 0));
  });
}

void reduce_in_every_way(const Group& world, size_t count) {
  const int rank = world.rank(), size = world.size();
  SCOPED_TRACE(testing::Message() << count << " items, rank " << rank << " of " << size);
  const std::vector<Affine> own = maps_of(rank, count), of_all = composed_up_to(size - 1, count);
  std::vector<Affine> out = own;
  world.all_reduce(out, compose);
  EXPECT_TRUE(out == of_all);
  world.scan(own, out, [](const auto& a, const auto& b) { return compose(a, b); });
  EXPECT_TRUE(out == composed_up_to(rank, count));
  world.exclusive_scan(own, out, &compose);
  EXPECT_TRUE(out == composed_up_to(std::max(rank - 1, 0), count));
  out = own;
  world.reduce(own, out, compose, size / 2);
  EXPECT_TRUE(out == (rank == size / 2 ? of_all : own));

  const size_t block = count / size;
  out = part_of(own, 0, block);
  world.reduce_scatter(std::span(own).first(block * size), out, compose);
  EXPECT_TRUE(out == part_of(of_all, block * rank, block));
  std::vector<size_t> counts(size, block);
  counts.back() += count % size;
  out = part_of(own, 0, counts[rank]);
  world.reduce_scatter_v(own, {counts}, out, compose);
  EXPECT_TRUE(out == part_of(of_all, block * rank, counts[rank]));
}

TEST(CppItems, AFunctionIsAppliedInRankOrder) {
  for (const int size : {1, 2, 5}) {
    on_every_rank(
        [](const Group& world, int) {
          for (const size_t count : {0, 1, 7, 30'011}) reduce_in_every_way(world, count);
        },
        size);
  }
}

TEST(CppItems, ACommutativeLambdaWithState) {
  on_every_rank([](const Group& world, int rank) {
    const auto add =
        tutti::commutative([modulus = std::make_unique<int>(7)](int a, int b) { return (a + b) % *modulus; });
    std::vector<int> values(100'003, rank + 4);
    world.all_reduce(values, add);
    EXPECT_EQ(std::count(values.begin(), values.end(), 15 % 7), 100'003);
    EXPECT_EQ(world.all_reduce(12 * (rank + 2), tutti::commutative(std::gcd<int, int>)), 12);
  });
}

TEST(CppItems, AStreamKeepsALambdaUntilItsCallHasRunAndNoLonger) {
  enum class End { wait, poll, notify, replace };
  on_every_rank([](const Group& world, int rank) {
    for (const End end : {End::wait, End::poll, End::notify, End::replace}) {
      tutti::Stream stream;
      int value[] = {rank + 1}, go = 0;
      auto state = std::make_shared<int>(100);
      const std::weak_ptr<int> alive = state;
      // No call can end before rank 0 has looked.
      if (rank != 0) world.recv(go, 0);
      world.all_reduce(
          value, [extra = std::move(state)](int a, int b) { return a + b + *extra; }, stream);
      if (rank == 0) {
        EXPECT_FALSE(stream.done());
        EXPECT_FALSE(alive.expired());
        for (int peer = 1; peer < rank_count; ++peer) world.send(go, peer);
      }
      if (end == End::wait) stream.wait();
      while (end == End::poll && !stream.done()) std::this_thread::yield();
      if (end == End::notify) {
        stream.notify([](const auto&) {});
        tutti::check(tutti_stream_wait(stream));
      }
      if (end == End::replace) stream = tutti::Stream();
      EXPECT_EQ(value[0], 206);
      EXPECT_TRUE(alive.expired());
    }
  });
}

TEST(CppItems, ALambdasExceptionFailsTheGroupAndTheStreamReportsIt) {
  on_every_rank([](const Group& world, int rank) {
    const tutti::Stream stream;
    int value[] = {1};
    const auto add = [rank](int a, int b) { return rank == 2 ? throw std::overflow_error("too much heat") : a + b; };
    try {
      // The last rank of a scan cannot leave its own term to another.
      world.scan(value, add, stream);
      stream.wait();
      EXPECT_NE(rank, 2);
      world.barrier();
      ADD_FAILURE() << "the group went on";
    } catch (const tutti::Error& error) {
      EXPECT_NE(std::string(error.what()).find("too much heat"), std::string::npos) << error.what();
    }
  });
}

// Rank 1 makes the mistake, and then the call that the others are still in.
void expect_refusal_to_count(const std::string& reason, const std::function<void(const Group&)>& mistake) {
  on_every_rank([&](const Group& world, int rank) {
    if (rank == 1) {
      EXPECT_ANY_THROW(mistake(world));
    }
    expect_error(TUTTI_ERROR_MISMATCH, reason, [&] { std::ignore = world.all_reduce(Complex(1), TUTTI_SUM); });
  });
}

TEST(CppItems, AnOperatorThatOneRankCannotUseCostsItsNumber) {
  expect_refusal_to_count("have no order",
                          [](const Group& world) { std::ignore = world.all_reduce(Complex(1), TUTTI_MAX); });
}

TEST(CppItems, AFunctionThatOneRankCannotCopyCostsItsNumber) {
  struct Uncopied {
    Uncopied() = default;
    Uncopied(const Uncopied&) { throw 7; }
    int operator()(int a, int b) const { return a + b + bias; }
    int bias = 0;
  };
  expect_refusal_to_count("the program threw", [](const Group& world) {
    int value[] = {1};
    const Uncopied add;
    world.exclusive_scan(value, add, tutti::Stream());
  });
}

}  // namespace
