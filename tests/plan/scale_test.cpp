// Large groups: the memory and the steps of one rank's plan, and proofs for thousands of ranks.
#include <gtest/gtest.h>
#include <malloc.h>

#include <cstdlib>
#include <new>
#include <random>

#include "plan/gpu.h"
#include "plan/group_plans.h"

// This program has one thread, and counts what it allocates.
namespace {
size_t live_bytes = 0;
size_t peak_bytes = 0;
}  // namespace

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  void* memory = std::malloc(bytes);
  live_bytes += malloc_usable_size(memory);
  peak_bytes = std::max(peak_bytes, live_bytes);
  return memory;
}

void* operator new(size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

[[gnu::noinline]] void operator delete(void* memory) noexcept {
  live_bytes -= malloc_usable_size(memory);
  std::free(memory);
}

void operator delete(void* memory, size_t /*bytes*/) noexcept { operator delete(memory); }

namespace tutti::plan {
namespace {

using enum Collective;

// The most that was allocated at once since it was made.
class Peak {
 public:
  Peak() { peak_bytes = live_bytes; }
  size_t bytes() const { return peak_bytes - before_; }

 private:
  size_t before_ = live_bytes;
};

enum class Placement { one_each, blocks, uneven, scattered };

struct Cluster {
  Cluster(Placement placement, int size) : hosts(size) {
    std::mt19937 random(size);
    for (int rank = 0, host = 0; rank < size; ++rank) {
      host += random() % 8 == 0;
      const int choices[] = {rank, rank / 8, host, static_cast<int>(random() % (size / 8))};
      hosts[rank] = choices[static_cast<int>(placement)];
      if (placement == Placement::scattered) ring_places.push_back(static_cast<int>(random() % 8));
    }
  }

  Shape shape() const { return Shape(hosts, ring_places); }

  std::vector<int> hosts;
  std::vector<int> ring_places;
};

TEST(Scale, EveryDefaultPlanOf131072RanksTakesUnder10MiB) {
  using enum Placement;
  constexpr int size = 131'072;
  for (const Placement placement : {one_each, blocks, uneven, scattered}) {
    const Cluster cluster(placement, size);
    const Peak peak;
    const Shape shape = cluster.shape();
    EXPECT_LE(shape.table_bytes(), 16u * size);
    for (const Collective collective : all_collectives) {
      for (const size_t bytes : {size_t{8}, size_t{64} << 20}) {
        const Choice choice = choose({collective, bytes}, shape, {});
        for (const Role role : {Role{.rank = 0}, Role{.rank = size / 2, .root = 77, .in_place = true}}) {
          build(collective, choice, shape, role);
          ASSERT_LT(peak.bytes(), 10u << 20) << name(choice.algorithm) << " " << name(collective) << ", " << bytes
                                             << " bytes, placement " << static_cast<int>(placement);
        }
      }
    }
  }
}

TEST(Scale, ChoosingForGpusAllocatesNothing) {
  const Shape shape = Cluster(Placement::scattered, 131'072).shape();
  const Peak peak;
  for (const Collective collective : all_collectives) {
    for (const size_t bytes : {size_t{8}, size_t{64} << 20}) choose_for_gpu({collective, bytes}, shape, {});
  }
  EXPECT_EQ(peak.bytes(), 0u);
}

bool is_logarithmic(Collective collective, Algorithm algorithm) {
  using enum Algorithm;
  return collective != all_to_all && algorithm != direct && algorithm != two_shot && algorithm != star &&
         algorithm != ring && algorithm != pairwise && algorithm != two_level_ring;
}

TEST(Scale, LogarithmicAlgorithmsPlanInAFewKilobytes) {
  for (const int size : {60'000, 131'072}) {
    for (const Placement placement : {Placement::one_each, Placement::blocks, Placement::uneven}) {
      const Shape shape = Cluster(placement, size).shape();
      for (const Collective collective : all_collectives) {
        const Query query{.collective = collective, .bytes = 8, .network_reduces = true};
        for (const Choice& choice : candidates(query, shape, {.in_network = {.rails = 2}})) {
          if (!is_logarithmic(collective, choice.algorithm)) continue;
          for (const int rank : {0, size / 3, size - 1}) {
            const Peak peak;
            const size_t steps = build(collective, choice, shape, {.rank = rank, .root = 5}).steps.size();
            EXPECT_LE(steps, 12 * 17u) << name(choice.algorithm) << " " << name(collective);
            EXPECT_LT(peak.bytes(), 16u << 10) << name(choice.algorithm) << " " << name(collective);
          }
        }
      }
    }
  }
}

TEST(Scale, APlanOfHalfAMillionStepsIsTakenOnlyWhenForced) {
  const Shape shape = hosts_of(1, 131'072);
  const Query query{all_reduce, size_t{1} << 40};
  const Choice ring = choose({.collective = all_reduce, .bytes = query.bytes, .forced = Algorithm::ring}, shape, {});
  EXPECT_EQ(ring.steps, 4u * (131'072 - 1));
  EXPECT_LT(build(all_reduce, choose(query, shape, {}), shape, {}).steps.size(), 1000u);
}

// The most buffers that a rank receives from other hosts.
double most_received(const GroupPlans& group, const Shape& shape) {
  uint32_t most = 0;
  for (int rank = 0; rank < shape.size(); ++rank) {
    uint32_t chunks = 0;
    for (const Step& step : group.plans[rank].steps) {
      if (step.action == Action::recv && shape.host_of(step.peer) != shape.host_of(rank)) chunks += step.run;
    }
    most = std::max(most, chunks);
  }
  return 1.0 * most / group.plans[0].chunk_count;
}

TEST(Scale, UserOperatorsOn1000RanksTakeLogarithmicStepsAndFewBytes) {
  constexpr int size = 1000, levels = 10;
  for (const Placement placement : {Placement::one_each, Placement::blocks, Placement::scattered}) {
    const Shape shape = Cluster(placement, size).shape();
    for (const Collective collective : {all_reduce, reduce, scan, exclusive_scan}) {
      for (const Operator op : user_operators) {
        Query query{.collective = collective, .bytes = 16, .op = op};
        const GroupPlans brief(query, choose(query, shape, {}), shape, 333, InPlace::mixed);
        SCOPED_TRACE(std::string(name(collective)) + " by " + std::string(name(brief.choice.algorithm)));
        EXPECT_EQ(brief.fault(), "");
        for (const Plan& plan : brief.plans) ASSERT_LE(plan.steps.size(), 6u * levels);
        query.bytes = 64 << 20;
        const Choice choice = choose(query, shape, {});
        // Every rank of a ring takes the same share, and a thousand of its plans are slow to build.
        if (choice.algorithm == Algorithm::ring && collective == all_reduce) continue;
        EXPECT_LE(most_received({query, choice, shape, 333}, shape), is_scan(collective) ? levels + 1 : 3)
            << name(choice.algorithm);
      }
    }
  }
}

void verify_within(const Query& query, const Choice& choice, const Shape& shape, size_t most_mebibytes) {
  const Peak peak;
  EXPECT_EQ(GroupPlans(query, choice, shape, 1234, InPlace::mixed).fault(), "")
      << name(choice.algorithm) << " " << name(query.collective);
  EXPECT_LT(peak.bytes(), most_mebibytes << 20) << name(choice.algorithm) << " " << name(query.collective);
}

TEST(Scale, VerifierProves4096Ranks) {
  const Shape shape = hosts_of(8, 4096);
  for (const Collective collective : {all_reduce, reduce, broadcast, gather, scatter, barrier, scan})
    verify_within({collective, 8}, choose({collective, 8}, shape, {}), shape, 64);
  const Query trees{.collective = all_reduce, .bytes = 64 << 10, .forced = Algorithm::double_tree};
  verify_within(trees, choose(trees, shape, {}), shape, 64);
}

TEST(SlowScale, VerifierProvesEveryLogarithmicAlgorithmAt4096Ranks) {
  for (const Placement placement : {Placement::blocks, Placement::uneven}) {
    const Shape shape = Cluster(placement, 4096).shape();
    for (const Collective collective : all_collectives) {
      const Query query{.collective = collective, .bytes = 1 << 20, .network_reduces = true};
      for (const Choice& choice : candidates(query, shape, {.in_network = {.rails = 2}})) {
        if (is_logarithmic(collective, choice.algorithm)) verify_within(query, choice, shape, 256);
      }
    }
  }
}

}  // namespace
}  // namespace tutti::plan
