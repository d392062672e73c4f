// Jobs and reducers that encrypt, on loopback.
#include "reducer/rig.h"
#include "runtime/exercise.h"
#include "runtime/resets.h"

namespace tutti::test {
namespace {

Job encrypting_job(std::vector<int> hosts) {
  return {static_cast<int>(hosts.size()), {"TUTTI_ENCRYPT=1", "TUTTI_NET_PLUGIN=socket"}, std::move(hosts)};
}

TEST(EncryptedJob, GivesTheReferencesResultsAroundEverySizeOfSlice) {
  run(encrypting_job({0, 1, 0}), [](const Rank& self) {
    EXPECT_EQ(exercise_all(self.world, {0, 1, 2047}), "");
    for (const size_t count : {16349, 16350, 16351, (256 << 10) - 1, 256 << 10, (256 << 10) + 1, 3'000'001})
      EXPECT_EQ(exercise({.kind = Kind::broadcast, .count = count, .type = TUTTI_UINT8, .root = 1}, self.world), "");
    EXPECT_EQ(exercise({.count = 300'007, .tutti_memory = true}, self.world), "");
  });
}

TEST(EncryptedJob, DeliversWhatARankSentJustBeforeItFinalized) {
  for (const size_t count : {1, 20'000, 200'000}) {
    run(encrypting_job({0, 1}), [&](const Rank& self) {
      for (int call = 0; call < 5; ++call) EXPECT_EQ(exercise({Kind::broadcast, count}, self.world), "");
    });
  }
}

void make_encrypted_calls_under_resets(unsigned seed, int least_resets) {
  run(encrypting_job({0, 1, 2}), [&](const Rank& self) {
    std::optional<Resets> resets;
    if (self.rank == 0) resets.emplace(seed);
    std::mt19937 random(seed);
    for (int goes_on = 1, step = 0; goes_on != 0; ++step) {
      const size_t count = (size_t{1} << random() % 19) + random() % 100;
      std::vector<int> values(count, step + self.rank);
      ASSERT_OK(tutti_all_reduce(values.data(), values.data(), count, TUTTI_INT32, TUTTI_SUM, self.world, nullptr));
      ASSERT_TRUE(values == std::vector<int>(count, 3 * step + 3)) << "seed " << seed;
      if (resets) goes_on = resets->count() < least_resets ? 1 : 0;
      ASSERT_OK(tutti_broadcast(&goes_on, &goes_on, 1, TUTTI_INT32, 0, self.world, nullptr));
    }
    resets.reset();
    EXPECT_OK(tutti_barrier(self.world, nullptr));
  });
}

TEST(EncryptedJob, RidesOutResets) { make_encrypted_calls_under_resets(1, 40); }

TEST(SlowEncryptedJob, RidesOutResetsWithAHundredSeeds) {
  for (unsigned seed = 2; seed < 102; ++seed) make_encrypted_calls_under_resets(seed, 60);
}

TEST(EncryptedJob, NamesARankThatLacksTheSetting) {
  expect_init_error({.size = 3, .settings = {"TUTTI_ENCRYPT=1"}, .settings_of_rank = {{2, {"TUTTI_ENCRYPT="}}}},
                    TUTTI_ERROR_SETTING, {"TUTTI_ENCRYPT is on for ranks 0", "unset for rank 2"});
}

TEST(EncryptedReducer, CombinesShardsOfAnyLengthBesideARailThatIsNotEncrypted) {
  const Reducer first, second;
  const std::string addresses = first.address + "," + second.address;
  Leaders plain(2, addresses);
  Leaders encrypting(3, {.addresses = addresses, .secret = "sesame", .encrypts = true});
  encrypting.join();
  for (const size_t count : {1, 4090, 4096, 32769, 1'000'003}) encrypting.post_all(count);
  encrypting.finish_and_check();
  plain.expect_to_work();
}

TEST(EncryptedReducer, StillSaysThatItRefusesASecret) {
  const Reducer server;
  Leaders leaders(2, {.addresses = server.address, .secret = "barley", .encrypts = true});
  expect_failure([&] { leaders.join(); }, TUTTI_ERROR_SETTING, {"refuses this job's secret"});
}

}  // namespace
}  // namespace tutti::test
