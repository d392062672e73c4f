// Inclusive and exclusive scans on host buffers.
#include <array>

#include "kernels/reference.h"
#include "runtime/operations.h"

namespace tutti::test {
namespace {

struct Scan {
  size_t count;
  tutti_type_t type = TUTTI_UINT32;
  tutti_op_t op = TUTTI_SUM;
  bool in_place = false;
  tutti_stream_t stream = nullptr;
};

reference::Bytes scan_input(const Scan& call, int rank) {
  if (reference::is_integer(call.type)) return payload(rank + 1, call.count * reference::element_bytes(call.type));
  std::mt19937_64 random(rank + 1);
  return reference::random_elements(call.type, call.count, random, 0);
}

// The reduction of the first ranks. Long calls are sums of uint32, for which the general reference is too slow.
reference::Bytes prefix_of(const Scan& call, int rank_count) {
  std::vector<reference::Bytes> inputs;
  for (int rank = 0; rank < rank_count; ++rank) inputs.push_back(scan_input(call, rank));
  if (call.type != TUTTI_UINT32 || call.op != TUTTI_SUM)
    return reference::collective_result(call.type, call.op, inputs);
  auto* sums = reinterpret_cast<uint32_t*>(inputs[0].data());
  for (int rank = 1; rank < rank_count; ++rank) {
    const auto* terms = reinterpret_cast<const uint32_t*>(inputs[rank].data());
    for (size_t i = 0; i < call.count; ++i) sums[i] += terms[i];
  }
  return inputs[0];
}

void expect_both_scans_right(const Rank& self, const Scan& call) {
  for (const bool is_exclusive : {false, true}) {
    SCOPED_TRACE(testing::Message() << (is_exclusive ? "exclusive " : "") << reference::op_name(call.op) << " of "
                                    << call.count << " " << reference::type_name(call.type));
    const reference::Bytes own = scan_input(call, self.rank);
    reference::Bytes in = own, out = call.in_place ? own : reference::Bytes(own.size(), 0xee);
    const int terms = self.rank + (is_exclusive ? 0 : 1);
    const reference::Bytes expected = terms == 0 ? out : prefix_of(call, terms);
    out.resize(own.size() + 16, 0xdd);
    EXPECT_OK((is_exclusive ? tutti_exclusive_scan : tutti_scan)(
        call.in_place ? out.data() : in.data(), out.data(), call.count, call.type, call.op, self.world, call.stream));
    if (call.stream != nullptr) {
      EXPECT_OK(tutti_stream_wait(call.stream));
    }
    if (!std::equal(expected.begin(), expected.end(), out.begin())) {
      EXPECT_EQ(reference::difference(call.type, out.data(), expected.data(), call.count), "");
    }
    EXPECT_THAT(reference::Bytes(out.end() - 16, out.end()), testing::Each(0xdd));
    EXPECT_TRUE(in == own);
  }
}

class Scans : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(On, Scans, testing::ValuesIn(transports()), name_of_transport);

TEST_P(Scans, EveryAlgorithmIsRightWithRanksInPlaceAndNot) {
  for (const std::string algorithm : {"direct", "recursive_doubling", "ring"}) {
    SCOPED_TRACE(algorithm);
    run(GetParam().job(5, {"TUTTI_ALGO=" + algorithm}), [](const Rank& self) {
      for (const size_t count : {0, 1, 7, 1031, 70'001}) {
        for (const int parity : {0, 1})
          expect_both_scans_right(self, {.count = count, .in_place = self.rank % 2 == parity});
      }
    });
  }
}

TEST(HostScans, AreRightInGroupsOfEverySizeAndOnStreams) {
  for (const int size : {1, 2, 3, 4, 7, 8}) {
    run({.size = size}, [](const Rank& self) {
      const HostStream stream;
      expect_both_scans_right(self, {.count = 3});
      expect_both_scans_right(self, {.count = 20'011, .in_place = true, .stream = stream});
    });
  }
}

// The buffer is longer than the scratch memory.
TEST(HostScans, OfSeveralPassesAreRight) {
  for (const std::string algorithm : {"direct", "recursive_doubling", "ring"}) {
    SCOPED_TRACE(algorithm);
    run({.size = 3, .settings = {"TUTTI_ALGO=" + algorithm}, .hosts = {0, 0, 1}},
        [](const Rank& self) { expect_both_scans_right(self, {.count = 1'200'007, .in_place = self.rank != 0}); });
  }
}

TEST(HostScans, ReproducibleResultsFollowTheFixedTreeForEveryTypeAndOperator) {
  run({.size = 5, .settings = {"TUTTI_REPRODUCIBLE=1"}}, [](const Rank& self) {
    for (tutti_type_t type = 0; type < TUTTI_TYPE_COUNT; ++type) {
      for (tutti_op_t op = 0; op < TUTTI_OP_COUNT; ++op) {
        if (op != TUTTI_AVG && reference::applies(type, op)) expect_both_scans_right(self, {37, type, op});
      }
    }
  });
}

TEST(HostScans, ScaleEachRanksInputByItsOwnScalar) {
  run({.size = 3}, [](const Rank& self) {
    const double own = 10, scalar = self.rank + 2;
    double through = -1, before = -1;
    tutti_op_t op{};
    ASSERT_OK(tutti_op_create_premul_sum(&scalar, TUTTI_FLOAT64, &op));
    EXPECT_OK(tutti_scan(&own, &through, 1, TUTTI_FLOAT64, op, self.world, nullptr));
    EXPECT_OK(tutti_exclusive_scan(&own, &before, 1, TUTTI_FLOAT64, op, self.world, nullptr));
    EXPECT_EQ(through, (std::array{20, 50, 90}[self.rank]));
    EXPECT_EQ(before, (std::array{-1, 20, 50}[self.rank]));
    EXPECT_OK(tutti_op_destroy(op));
  });
}

TEST(HostScans, RefuseAveragesAndOverlapsAndNeedNoOutputOnRankZero) {
  run({.size = 2}, [](const Rank& self) {
    int data[] = {4, 5, 6};
    for (const auto scan : {tutti_scan, tutti_exclusive_scan}) {
      for (const tutti_op_t op : {TUTTI_AVG, TUTTI_WRAPPING_AVG})
        EXPECT_ERROR(scan(data, data, 2, TUTTI_INT32, op, self.world, nullptr), TUTTI_ERROR_ARGUMENT, "scan", "av");
    }
    EXPECT_ERROR(tutti_scan(data, data + 1, 2, TUTTI_INT32, TUTTI_SUM, self.world, nullptr), TUTTI_ERROR_ARGUMENT,
                 "overlap");
    EXPECT_OK(tutti_exclusive_scan(data, self.rank == 0 ? nullptr : data + 2, 1, TUTTI_INT32, TUTTI_SUM, self.world,
                                   nullptr));
    EXPECT_EQ(data[2], self.rank == 0 ? 6 : 4);
  });
}

TEST(HostScans, OfTheTwoKindsDoNotPassForEachOther) {
  run({.size = 3}, [](const Rank& self) {
    int value = 1;
    tutti_result_t result = (self.rank == 1 ? tutti_exclusive_scan : tutti_scan)(&value, &value, 1, TUTTI_INT32,
                                                                                 TUTTI_SUM, self.world, nullptr);
    // Rank 0 only sends.
    if (result == TUTTI_SUCCESS && self.rank == 0) result = tutti_barrier(self.world, nullptr);
    EXPECT_ERROR(result, TUTTI_ERROR_MISMATCH, "exclusive_scan");
  });
}

}  // namespace
}  // namespace tutti::test
