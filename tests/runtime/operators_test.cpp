// User operators. Items are rows of 2 x 2 matrices of uint16 that wrap, whose products are exact and do not commute.
#include <numeric>
#include <stdexcept>

#include "runtime/operations.h"

namespace tutti::test {
namespace {

using Entries = std::vector<uint16_t>;

class MatrixOperator {
 public:
  // One that commutes adds instead. It mixes an item's entries, so that an item that was cut shows.
  MatrixOperator(size_t matrices_per_item, bool commutes) : item_(4 * matrices_per_item), commutes_(commutes) {
    EXPECT_OK(tutti_op_create(call, this, item_, commutes, &op_));
  }
  MatrixOperator(const MatrixOperator&) = delete;
  MatrixOperator& operator=(const MatrixOperator&) = delete;
  ~MatrixOperator() { tutti_op_destroy(op_); }
  operator tutti_op_t() const { return op_; }
  size_t item() const { return item_; }

  // Each determinant is odd, so that no product decays to zero.
  Entries input(int rank, size_t items) const {
    Entries entries(items * item_);
    const std::vector<uint8_t> bytes = payload(rank + 1, 2 * entries.size());
    std::copy(bytes.begin(), bytes.end(), reinterpret_cast<uint8_t*>(entries.data()));
    uint16_t* entry = entries.data();
    for (size_t i = 0; i < entries.size(); i += 4) {
      entry[i] |= 1;
      entry[i + 1] &= 0xfffe;
      entry[i + 3] |= 1;
    }
    return entries;
  }
  // The inputs of the first ranks, folded from the left.
  Entries folded(int rank_count, size_t items) const {
    Entries result = input(0, items), next(result.size());
    for (int rank = 1; rank < rank_count; ++rank) {
      combine(result.data(), input(rank, items).data(), next.data(), items);
      result.swap(next);
    }
    return result;
  }

 private:
  void combine(const uint16_t* a, const uint16_t* b, uint16_t* out, size_t items) const {
    for (size_t i = 0; i < items * item_; i += 4) {
      if (commutes_) {
        for (size_t j = i; j < i + 4; ++j) out[j] = j == i ? a[j] ^ b[j] : a[j] + b[j];
      } else {
        out[i] = 1U * a[i] * b[i] + 1U * a[i + 1] * b[i + 2];
        out[i + 1] = 1U * a[i] * b[i + 1] + 1U * a[i + 1] * b[i + 3];
        out[i + 2] = 1U * a[i + 2] * b[i] + 1U * a[i + 3] * b[i + 2];
        out[i + 3] = 1U * a[i + 2] * b[i + 1] + 1U * a[i + 3] * b[i + 3];
      }
    }
    // An item's last entry goes by another rule than its other matrices'.
    for (size_t i = item_ - 1; commutes_ && i < items * item_; i += item_) out[i] = std::max(a[i], b[i]);
  }

  static void call(const void* left, const void* right, void* out, size_t items, void* user) {
    const auto& self = *static_cast<const MatrixOperator*>(user);
    const auto first = reinterpret_cast<uintptr_t>(out), bytes = 2 * items * self.item_;
    for (const void* operand : {left, right}) {
      const auto other = reinterpret_cast<uintptr_t>(operand);
      EXPECT_TRUE(other + bytes <= first || first + bytes <= other) << "out overlaps an operand";
    }
    self.combine(static_cast<const uint16_t*>(left), static_cast<const uint16_t*>(right), static_cast<uint16_t*>(out),
                 items);
  }

  size_t item_;
  bool commutes_;
  tutti_op_t op_{};
};

// Every reducing collective, on the same input.
void expect_every_reduction_right(const Rank& self, const MatrixOperator& op, size_t items, bool in_place,
                                  tutti_stream_t stream = nullptr) {
  SCOPED_TRACE(testing::Message() << items << " items of " << op.item() << (in_place ? " in place" : ""));
  const Entries own = op.input(self.rank, items), of_all = op.folded(self.size, items);
  const size_t count = own.size();
  // The call must change `length` entries from `first` on to those of `expected`, and no others.
  const auto expect = [&](const char* name, const Entries& expected, size_t first, size_t length, auto call) {
    Entries in = own, out = in_place ? own : Entries(count, 0xeeee), after = out;
    std::copy_n(expected.begin() + first, length, after.begin() + first);
    EXPECT_OK(call(in_place ? out.data() : in.data(), out.data() + first));
    if (stream != nullptr) {
      EXPECT_OK(tutti_stream_wait(stream));
    }
    EXPECT_TRUE(out == after) << name;
    EXPECT_TRUE(in == own) << name;
  };
  constexpr tutti_type_t type = TUTTI_UINT16;
  tutti_group_t world = self.world;

  expect("all_reduce", of_all, 0, count,
         [&](void* in, void* out) { return tutti_all_reduce(in, out, count, type, op, world, stream); });
  const int root = static_cast<int>(items + 1) % self.size;
  expect("reduce", of_all, 0, self.rank == root ? count : 0,
         [&](void* in, void* out) { return tutti_reduce(in, out, count, type, op, root, world, stream); });
  expect("scan", op.folded(self.rank + 1, items), 0, count,
         [&](void* in, void* out) { return tutti_scan(in, out, count, type, op, world, stream); });
  expect("exclusive_scan", op.folded(self.rank, items), 0, self.rank == 0 ? 0 : count,
         [&](void* in, void* out) { return tutti_exclusive_scan(in, out, count, type, op, world, stream); });
  const size_t block = items / self.size * op.item();
  expect("reduce_scatter", of_all, self.rank * block, block,
         [&](void* in, void* out) { return tutti_reduce_scatter(in, out, block, type, op, world, stream); });
  // Rank 0 gives its block to the last rank.
  std::vector<size_t> counts(self.size, block);
  counts.front() = 0;
  counts.back() = 0;
  counts.back() = count - std::accumulate(counts.begin(), counts.end(), size_t{0});
  expect("reduce_scatter_v", of_all, std::accumulate(counts.begin(), counts.begin() + self.rank, size_t{0}),
         counts[self.rank], [&](void* in, void* out) {
           return tutti_reduce_scatter_v(in, out, counts.data(), nullptr, type, op, world, stream);
         });
}

class UserOperators : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(On, UserOperators, testing::ValuesIn(transports()), name_of_transport);

TEST_P(UserOperators, ServeEveryReductionWithItemsOfTwentyFourBytes) {
  for (const int size : {2, 5}) {
    run(GetParam().job(size), [](const Rank& self) {
      const HostStream stream;
      for (const bool commutes : {false, true}) {
        const MatrixOperator op(3, commutes);
        for (const size_t items : {0, 1, 13, 3001})
          expect_every_reduction_right(self, op, items, (items + self.rank) % 2 == 0);
        expect_every_reduction_right(self, op, 211, self.rank % 2 == 0, stream);
      }
    });
  }
}

TEST(UserOperator, KeepsRankOrderWhicheverAlgorithmIsAskedFor) {
  for (const std::string algorithm : {"direct", "two_shot", "star", "recursive_doubling", "halving_doubling", "ring",
                                      "tree", "double_tree", "pairwise", "bruck", "two_level", "two_level_ring"}) {
    SCOPED_TRACE(algorithm);
    // A host's ranks are no neighbours.
    run({.size = 6, .settings = {"TUTTI_ALGO=" + algorithm}, .hosts = {0, 1, 0, 1, 1, 0}}, [](const Rank& self) {
      for (const bool commutes : {false, true}) {
        const MatrixOperator op(3, commutes);
        expect_every_reduction_right(self, op, 5, commutes);
        expect_every_reduction_right(self, op, 1031, !commutes);
      }
    });
  }
}

TEST(UserOperator, InAGroupOfOneCopies) {
  run({.size = 1}, [](const Rank& self) {
    for (const bool in_place : {false, true}) expect_every_reduction_right(self, MatrixOperator(1, false), 7, in_place);
  });
}

TEST(UserOperator, NoItemIsCutBetweenPasses) {
  run({.size = 3, .hosts = {0, 0, 1}},
      [](const Rank& self) { expect_every_reduction_right(self, MatrixOperator(3, true), 200'003, self.rank != 1); });
}

TEST(UserOperator, AnItemMayBeLongerThanTheScratchMemory) {
  run({.size = 2},
      [](const Rank& self) { expect_every_reduction_right(self, MatrixOperator(530'001, true), 2, self.rank == 0); });
}

TEST(UserOperator, ThatIsDestroyedStillServesItsQueuedCalls) {
  run({.size = 2}, [](const Rank& self) {
    const HostStream stream;
    const MatrixOperator op(1, false);
    Entries data = op.input(self.rank, 9);
    if (self.rank == 1) self.meet();
    EXPECT_OK(tutti_barrier(self.world, stream));
    EXPECT_OK(tutti_all_reduce(data.data(), data.data(), data.size(), TUTTI_UINT16, op, self.world, stream));
    EXPECT_OK(tutti_op_destroy(op));
    // It may take the place of the first.
    const MatrixOperator later(2, true);
    if (self.rank == 0) self.meet();
    EXPECT_OK(tutti_stream_wait(stream));
    EXPECT_EQ(data, op.folded(2, 9));
    EXPECT_THAT(tutti_all_reduce(data.data(), data.data(), 8, TUTTI_UINT16, op, self.world, nullptr),
                testing::AnyOf(TUTTI_ERROR_ARGUMENT, TUTTI_ERROR_STALE_HANDLE));
  });
}

TEST(UserOperator, NeedsAFunctionAndAnItem) {
  run({.size = 1}, [](const Rank&) {
    const tutti_combine_t nothing = [](const void*, const void*, void*, size_t, void*) {};
    tutti_op_t op{};
    EXPECT_EQ(tutti_op_create(nullptr, nullptr, 1, 1, &op), TUTTI_ERROR_ARGUMENT);
    EXPECT_EQ(tutti_op_create(nothing, nullptr, 0, 1, &op), TUTTI_ERROR_ARGUMENT);
    EXPECT_EQ(tutti_op_create(nothing, nullptr, 1, 1, nullptr), TUTTI_ERROR_ARGUMENT);
  });
}

TEST(UserOperator, RefusesACountThatCutsAnItem) {
  run({.size = 2}, [](const Rank& self) {
    const MatrixOperator op(3, false);
    Entries in(48), out(48);
    const size_t counts[] = {18, 6};
    const auto all_reduce = [&](size_t count) {
      return tutti_all_reduce(in.data(), out.data(), count, TUTTI_UINT16, op, self.world, nullptr);
    };
    EXPECT_ERROR(all_reduce(25), TUTTI_ERROR_ARGUMENT, "25", "12");
    // Their sums are whole items.
    EXPECT_ERROR(tutti_reduce_scatter(in.data(), out.data(), 18, TUTTI_UINT16, op, self.world, nullptr),
                 TUTTI_ERROR_ARGUMENT, "18", "12");
    EXPECT_ERROR(tutti_reduce_scatter_v(in.data(), out.data(), counts, nullptr, TUTTI_UINT16, op, self.world, nullptr),
                 TUTTI_ERROR_ARGUMENT, "multiple", "12");
    EXPECT_OK(all_reduce(24));
    if (self.rank == 1) {
      EXPECT_EQ(all_reduce(25), TUTTI_ERROR_ARGUMENT);
    }
    EXPECT_ERROR(all_reduce(24), TUTTI_ERROR_MISMATCH, "rank 1");
  });
}

TEST_P(UserOperators, ThatDifferBetweenRanksAreAMismatch) {
  run(GetParam().job(3), [](const Rank& self) {
    const MatrixOperator usual(1, true), longer(3, true), ordered(1, false);
    for (const tutti_op_t odd : std::initializer_list<tutti_op_t>{longer, ordered, TUTTI_SUM}) {
      for (const size_t count : {12, 120'000}) {
        tutti_group_t group = copy_of_world(self);
        Entries data(count);
        EXPECT_ERROR(tutti_all_reduce(data.data(), data.data(), count, TUTTI_UINT16, self.rank == 2 ? odd : usual,
                                      group, nullptr),
                     TUTTI_ERROR_MISMATCH, "rank 2", "operator");
        self.meet();
        EXPECT_OK(tutti_group_destroy(group));
      }
    }
  });
}

TEST(UserOperator, ThatThrowsOnOneRankFailsTheGroupOnAll) {
  for (const bool is_queued : {false, true}) {
    run({.size = 2}, [&](const Rank& self) {
      const tutti_combine_t fail = [](const void*, const void*, void*, size_t, void*) {
        throw std::overflow_error("too much heat");
      };
      const HostStream host_stream;
      tutti_op_t op{};
      int value = 1;
      ASSERT_OK(tutti_op_create(fail, nullptr, 1, 0, &op));
      // Only rank 1 combines.
      tutti_result_t result = tutti_scan(&value, &value, 1, TUTTI_INT32, op, self.world,
                                         is_queued ? static_cast<tutti_stream_t>(host_stream) : nullptr);
      if (result == TUTTI_SUCCESS) result = tutti_stream_wait(host_stream);
      if (result == TUTTI_SUCCESS && self.rank == 0) result = tutti_barrier(self.world, nullptr);
      EXPECT_NE(result, TUTTI_SUCCESS);
      EXPECT_THAT(tutti_last_error(), testing::HasSubstr("too much heat"));
      self.meet();
      EXPECT_OK(tutti_op_destroy(op));
    });
  }
}

TEST(UserOperator, ThatAbortsItsGroupGivesNoRankWhatItWrote) {
  run({.size = 3, .settings = {"TUTTI_ALGO=ring"}}, [](const Rank& self) {
    const tutti_combine_t give_up = [](const void*, const void*, void* out, size_t, void* group) {
      *static_cast<int*>(out) = -1;
      if (group != nullptr) tutti_group_abort(static_cast<tutti_group_t>(group), "too much heat");
    };
    tutti_op_t op{};
    int value = 1;
    ASSERT_OK(tutti_op_create(give_up, self.rank == 1 ? self.world : nullptr, 1, 0, &op));
    const tutti_result_t result = tutti_scan(&value, &value, 1, TUTTI_INT32, op, self.world, nullptr);
    // Rank 0 only sends.
    if (self.rank != 0) {
      EXPECT_ERROR(result, TUTTI_ERROR_ABORTED, "too much heat");
    }
    self.meet();
    EXPECT_OK(tutti_op_destroy(op));
  });
}

}  // namespace
}  // namespace tutti::test
