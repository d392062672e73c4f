// A member that leaves a group fails only the calls that wait for it.
#include "runtime/job.h"

namespace tutti::test {
namespace {

class Leaving : public testing::TestWithParam<Transport> {};
INSTANTIATE_TEST_SUITE_P(On, Leaving, testing::ValuesIn(transports()), name_of_transport);

TEST_P(Leaving, KeepsWhatWasSentAndFailsTheCallThatWaitsForMore) {
  run(GetParam().job(3), [](const Rank& self) {
    int value = 0;
    // A receive waits only briefly for a rank that has left, so the connection must be there before.
    if (self.rank != 0) {
      EXPECT_OK(self.rank == 2 ? tutti_send(&value, 1, TUTTI_INT32, 1, self.world, nullptr)
                               : tutti_recv(&value, 1, TUTTI_INT32, 2, self.world, nullptr));
    }
    self.meet();
    value = self.rank;
    if (self.rank == 2) {
      EXPECT_OK(tutti_send(&value, 1, TUTTI_INT32, 1, self.world, nullptr));
      EXPECT_OK(tutti_group_leave(self.world, "It is done."));
      EXPECT_ERROR(tutti_group_status(self.world), TUTTI_ERROR_ABORTED, "Rank 2 has left group \"world\": It is done.");
    }
    self.meet();
    if (self.rank == 1) {
      EXPECT_OK(tutti_recv(&value, 1, TUTTI_INT32, 2, self.world, nullptr));
      EXPECT_OK(tutti_send(&value, 1, TUTTI_INT32, 0, self.world, nullptr));
    }
    if (self.rank == 0) {
      EXPECT_OK(tutti_recv(&value, 1, TUTTI_INT32, 1, self.world, nullptr));
      EXPECT_OK(tutti_group_status(self.world));
    }
    EXPECT_EQ(value, 2);
    self.meet();
    if (self.rank != 2) {
      EXPECT_ERROR(tutti_barrier(self.world, nullptr), TUTTI_ERROR_PEER, "waits for rank 2",
                   "which has left the group: It is done.");
    }
    self.meet();
  });
}

// Rank 0 tells its failure to the ranks at a distance of a power of two, and all of those have left.
TEST(LeavingMembers, DoNotKeepAFailureFromARankThatWaits) {
  run({.size = 8}, [](const Rank& self) {
    for (const bool is_destroyed_first : {false, true}) {
      tutti_group_t group = nullptr;
      ASSERT_OK(tutti_group_split(self.world, 0, 0, &group));
      const auto receive_in_vain = [&](int from) {
        int value = 0;
        EXPECT_ERROR(tutti_recv(&value, 1, TUTTI_INT32, from, group, nullptr), TUTTI_ERROR_PEER,
                     "rank 0 waits for rank 1", "has left the group");
      };
      if (self.rank != 0 && self.rank != 3) {
        EXPECT_OK(tutti_group_leave(group, nullptr));
      }
      self.meet();
      if (self.rank == 0) receive_in_vain(1);
      if (self.rank == 0 && is_destroyed_first) tutti_group_destroy(group);
      self.meet();
      if (self.rank == 3) receive_in_vain(0);
      self.meet();
    }
  });
}

}  // namespace
}  // namespace tutti::test
