// Discovery and placement on described machines.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "topology/machines.h"

namespace tutti::test {
namespace {

using namespace topology;
using testing::ElementsAre;
using testing::HasSubstr;
using Ints = std::vector<int>;

const Ints all_cpus{0, 1, 2, 3, 4, 5, 6, 7};

BusId id(const char* text) { return parse_bus_id(text).value_or(BusId{~uint64_t{0}}); }

// By the GPU runtime's device number.
std::vector<BusId> visible_ids(const Topology& host) {
  std::vector<BusId> ids;
  for (const int gpu : host.visible_gpus) ids.push_back(host.gpus.at(gpu).bus_id);
  return ids;
}

std::vector<Position> positions_of(const Topology& host, int ranks, const Ints& cpus = all_cpus) {
  std::vector<Position> positions;
  for (int rank = 0; rank < ranks; ++rank) positions.push_back(find_position(host, rank, cpus, devices_of(host)));
  return positions;
}

std::vector<Ints> devices_chosen(const std::vector<Position>& positions) {
  std::vector<Ints> chosen;
  for (int rank = 0; rank < std::ssize(positions); ++rank) chosen.push_back(choose_devices(positions, rank));
  return chosen;
}

Ints ring_of(const std::vector<Position>& positions) {
  const Ints places = choose_ring_places(positions);
  Ints ring(places.size());
  std::iota(ring.begin(), ring.end(), 0);
  std::stable_sort(ring.begin(), ring.end(), [&](int a, int b) { return places[a] < places[b]; });
  return ring;
}

TEST(BusIds, TakeEveryVendorsSpellingAndNothingElse) {
  for (const char* text : {"0000:3b:1f.7", "00000000:3B:1F.7", "3b:1f.7"}) EXPECT_EQ(to_text(id(text)), "0000:3b:1f.7");
  EXPECT_EQ(to_text(id("10000:01:00.0")), "10000:01:00.0");
  for (const char* text : {"", "7", "0:0", "00.0", "0:3b:20.0", "0:3b:00.8", "0:100:00.0", "0:0:0:0.0", "pci0000:00"})
    EXPECT_FALSE(parse_bus_id(text)) << text;
  EXPECT_EQ(bus_id_in_path("/sys/devices/pci0000:00/0000:00:01.0/0000:02:03.0/virtio1"), id("02:03.0"));
  EXPECT_FALSE(bus_id_in_path("/sys/devices/virtual/net/lo"));
}

TEST(NvSwitch, JoinsEveryPairAndAdaptersSitBesideGpus) {
  const Topology host = Machine(Kind::nvswitch).discover();
  EXPECT_THAT(host.problems, ElementsAre());
  ASSERT_EQ(host.visible_gpus.size(), 8u);
  EXPECT_EQ(host.links[0][6], (GpuLink{LinkType::nvlink, 2, 18}));
  EXPECT_EQ(host.links[0][7], (GpuLink{LinkType::nvlink, 2, 17}));
  ASSERT_EQ(host.adapters.size(), 8u);
  EXPECT_EQ(host.adapters[5].pci_path, "/sys/devices/pci0000:30/0000:30:01.0/0000:34:00.0");
  EXPECT_EQ(host.adapters[5].megabits_per_second, 400'000u);
  const auto from_gpu_0 = [&](int index) {
    return nearness(host.place_of(id("11:00.0")), host.place_of(host.adapters[index].bus_id));
  };
  EXPECT_THAT((Ints{from_gpu_0(1), from_gpu_0(2), from_gpu_0(4)}), ElementsAre(same_switch, same_numa_node, same_host));
}

TEST(NvSwitch, RanksSpreadOverTheAdaptersOfTheirSwitch) {
  const Topology host = Machine(Kind::nvswitch).discover();
  EXPECT_EQ(devices_chosen(positions_of(host, 3)), (std::vector<Ints>{{0}, {1}, {2, 3}}));
  EXPECT_EQ(devices_chosen(positions_of(host, 10)),
            (std::vector<Ints>{{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}, {0}, {1}}));
}

TEST(NvSwitch, ASlowPortIsPassedOverHoweverNear) {
  const Machine machine(Kind::nvswitch);
  for (const std::string name : {"mlx5_0", "mlx5_1"})
    machine.write("/sys/class/infiniband/" + name + "/ports/1/rate", "2.5 Gb/sec (1X SDR)\n");
  const Topology host = machine.discover();
  EXPECT_EQ(host.adapters[0].megabits_per_second, 2500u);
  EXPECT_THAT(choose_devices(positions_of(host, 1), 0), ElementsAre(2, 3));
}

TEST(NvSwitch, HomeIsTheGpusNodeWithinTheAllowedCpus) {
  const Topology host = Machine(Kind::nvswitch).discover();
  const Ints cpus{2, 3, 4, 6};
  const Home home = find_home(host, find_position(host, 5, cpus, {}), cpus);
  EXPECT_EQ(home.numa_node, 1);
  EXPECT_THAT(home.cpus, ElementsAre(4, 6));
  EXPECT_EQ(find_home(host, find_position(host, 5, Ints{0}, {}), Ints{0}).numa_node, -1);
}

TEST(Nvml, BridgedPairsAreNeighboursInTheRing) {
  const Variable mode("MOCK_NVML", "pairs");
  const Topology host = Machine(Kind::nvswitch).discover();
  EXPECT_EQ(host.links[1][5], (GpuLink{LinkType::nvlink, 1, 4}));
  EXPECT_EQ(host.links[0][1], (GpuLink{LinkType::pcie, 1, 1}));
  EXPECT_EQ(host.links[0][2], (GpuLink{LinkType::pcie, 2, 1}));
  const Ints places = choose_ring_places(positions_of(host, 8));
  for (int gpu = 0; gpu < 4; ++gpu) EXPECT_THAT(std::abs(places[gpu] - places[gpu + 4]), testing::AnyOf(1, 7));
}

TEST(Nvml, AFailureLeavesThePciView) {
  const Variable mode("MOCK_NVML", "broken");
  const Topology host = Machine(Kind::nvswitch).discover();
  EXPECT_THAT(host.problems, ElementsAre(HasSubstr("nvmlInit_v2")));
  EXPECT_EQ(host.gpu_source, "pci");
  EXPECT_EQ(host.gpus.size(), 8u);
}

TEST(VisibleDevices, CudaListsEndAtTheFirstBadEntry) {
  const Machine machine(Kind::nvswitch);
  const std::pair<const char*, Ints> cases[] = {{"5, 2", {5, 2}},     {"", {}},           {"-1", {}},
                                                {"0,2,-1,1", {0, 2}}, {"1,8,2", {1}},     {"3,3", {3}},
                                                {"NoDevFiles", {}},   {"GPU-c0ffee", {}}, {"GPU-c0ffee06,1", {6, 1}}};
  for (const auto& [value, expected] : cases) {
    const Variable visible("CUDA_VISIBLE_DEVICES", value);
    EXPECT_EQ(machine.discover().visible_gpus, expected) << value;
  }
  const Variable visible("CUDA_VISIBLE_DEVICES", "5,2");
  const Topology host = machine.discover();
  EXPECT_EQ(visible_ids(host), (std::vector{id("32:00.0"), id("21:00.0")}));
}

TEST(VisibleDevices, HipNumbersWhatRocrLeaves) {
  const Machine machine(Kind::xgmi);
  const Variable rocr("ROCR_VISIBLE_DEVICES", "7,GPU-abcdef0000000002,4"), cuda("CUDA_VISIBLE_DEVICES", "1");
  EXPECT_THAT(machine.discover().visible_gpus, ElementsAre(2));
  const Variable hip("HIP_VISIBLE_DEVICES", "2,0");
  EXPECT_THAT(machine.discover().visible_gpus, ElementsAre(4, 7));
}

TEST(Xgmi, WeightsGiveHopsAndBandwidthsGiveLinks) {
  const Topology host = Machine(Kind::xgmi).discover();
  EXPECT_EQ(host.gpu_source, "kfd");
  ASSERT_EQ(host.gpus.size(), 8u);
  EXPECT_EQ(visible_ids(host).at(7), id("42:00.0"));
  using enum LinkType;
  EXPECT_EQ(std::vector(host.links[2].begin() + 3, host.links[2].begin() + 7),
            (std::vector<GpuLink>{{xgmi, 1, 1}, {xgmi, 2, 1}, {xgmi, 1, 4}, {xgmi, 1, 2}}));
}

TEST(Xgmi, RocmSmiAgreesWithTheKernelAndIsOptional) {
  const Machine machine(Kind::xgmi);
  const Topology kernel = machine.discover();
  for (int node = 4; node < 12; ++node)
    machine.remove("/sys/class/kfd/kfd/topology/nodes/" + std::to_string(node) + "/io_links");
  EXPECT_EQ(machine.discover().links[0][1], (GpuLink{LinkType::pcie, 2, 1}));
  Sources sources = machine.sources();
  sources.use_rocm_smi = true;
  EXPECT_EQ(discover(sources).links, kernel.links);
  sources.library_folder = machine.root();
  EXPECT_THAT(discover(sources).problems, ElementsAre(HasSubstr("LD_LIBRARY_PATH")));
  EXPECT_EQ(discover(sources).gpu_source, "kfd");
}

TEST(Xgmi, AnUnreadableGpuIsLeftOut) {
  const Machine machine(Kind::xgmi);
  machine.remove("/sys/class/kfd/kfd/topology/nodes/5/gpu_id");
  const Topology host = machine.discover();
  ASSERT_EQ(host.gpus.size(), 7u);
  EXPECT_EQ(host.links[0][2], (GpuLink{LinkType::xgmi, 1, 4}));
}

TEST(Xgmi, TheRingTakesTheWidestLinksAlsoWhereEachRankSeesOneGpu) {
  const Machine machine(Kind::xgmi);
  Topology host = machine.discover();
  EXPECT_THAT(ring_of(positions_of(host, 8)), ElementsAre(0, 3, 6, 1, 4, 7, 2, 5));
  EXPECT_THAT(ring_of(positions_of(host, 10)), ElementsAre(0, 8, 3, 6, 1, 9, 4, 7, 2, 5));
  std::vector<Position> positions;
  for (int rank = 0; rank < 8; ++rank) {
    host.visible_gpus = {rank};
    positions.push_back(find_position(host, rank, all_cpus, {}));
  }
  EXPECT_THAT(ring_of(positions), ElementsAre(0, 3, 6, 1, 4, 7, 2, 5));
}

std::vector<Position> random_gpus(std::mt19937& random, int count) {
  std::vector<Position> ranks(count);
  for (int a = 0; a < count; ++a) {
    ranks[a].gpu = BusId(a);
    for (int b = 0; b < a; ++b) ranks[a].speed_to_gpu[BusId(b)] = ranks[b].speed_to_gpu[BusId(a)] = random() % 9;
  }
  return ranks;
}

TEST(Rings, AreAsGoodAsTheBestOfAllOrders) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 35; ++trial) {
    const int count = 2 + trial % 7;
    const std::vector<Position> ranks = random_gpus(random, count);
    const auto merit = [&](const Ints& ring) {
      std::pair slowest_and_sum{100, 0};
      for (int i = 0; i < count; ++i) {
        const int speed = ranks[ring[i]].speed_to_gpu.at(BusId(ring[(i + 1) % count]));
        slowest_and_sum = {std::min(slowest_and_sum.first, speed), slowest_and_sum.second + speed};
      }
      return slowest_and_sum;
    };
    Ints order(all_cpus.begin(), all_cpus.begin() + count);
    std::pair best = merit(order);
    while (std::next_permutation(order.begin() + 1, order.end())) best = std::max(best, merit(order));
    EXPECT_EQ(merit(ring_of(ranks)), best) << "trial " << trial;
  }
}

TEST(Rings, OfManyGpusGiveEachItsOwnPlace) {
  std::mt19937 random(2);
  Ints expected(64);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_THAT(choose_ring_places(random_gpus(random, 64)), testing::UnorderedElementsAreArray(expected));
}

TEST(VirtualFunctions, SitUnderTheirPhysicalFunction) {
  const Topology host = Machine(Kind::sriov_host).discover();
  ASSERT_EQ(host.adapters.size(), 9u);
  const Adapter &first = host.adapters[0], &second = host.adapters[1], &far = host.adapters[5];
  EXPECT_EQ(far.physical_function, id("21:00.0"));
  EXPECT_EQ(host.place_of(far.bus_id).numa_node, 1);
  EXPECT_NE(first.card(), second.card());
  EXPECT_EQ(host.adapters[6].card(), host.adapters[7].card()) << "two real ports";
}

TEST(VirtualFunctions, RanksStripeOverWiresNearTheirCpus) {
  const Topology host = Machine(Kind::sriov_host).discover();
  EXPECT_EQ(devices_chosen(positions_of(host, 1, {1})), (std::vector<Ints>{{0, 2}}));
  EXPECT_EQ(devices_chosen(positions_of(host, 4, {1})), (std::vector<Ints>{{0}, {2}, {1}, {3}}));
  EXPECT_EQ(devices_chosen(positions_of(host, 1, {6})), (std::vector<Ints>{{4}}));
  EXPECT_EQ(devices_chosen(positions_of(host, 1)), (std::vector<Ints>{{0, 2, 4}}));
  std::vector<Position> alternating;
  for (const int cpu : {0, 4, 1, 5}) alternating.push_back(find_position(host, 0, Ints{cpu}, {}));
  EXPECT_THAT(ring_of(alternating), ElementsAre(0, 2, 1, 3));
}

TEST(VirtualFunctions, OfAGuestAreNotPortsOfOneCard) {
  const Topology host = Machine(Kind::cloud_guest).discover();
  ASSERT_EQ(host.adapters.size(), 4u);
  EXPECT_TRUE(host.adapters[1].is_virtual && !host.adapters[1].physical_function);
  EXPECT_NE(host.adapters[0].card(), host.adapters[1].card());
  EXPECT_EQ(devices_chosen(positions_of(host, 2)), (std::vector<Ints>{{0, 2}, {1, 3}}));
}

TEST(Wsl2, AsksTheRuntimeOnlyWhereItMay) {
  const Machine machine(Kind::wsl2);
  EXPECT_TRUE(machine.discover().gpus.empty());
  Sources sources = machine.sources();
  sources.may_start_gpu_runtime = true;
  const Topology host = discover(sources);
  ASSERT_EQ(host.visible_gpus.size(), 2u);
  EXPECT_EQ(visible_ids(host)[1], id("01:00.0"));
  EXPECT_EQ(host.links[0][1], (GpuLink{LinkType::pcie, 1, 1}));
}

TEST(Laptop, HasNothingToChoose) {
  const Machine machine(Kind::laptop);
  EXPECT_FALSE(has_choices(machine.root()));
  EXPECT_TRUE(has_choices(Machine(Kind::sriov_host).root()));
  const Topology host = machine.discover();
  EXPECT_TRUE(host.gpus.empty() && host.problems.empty());
  ASSERT_EQ(host.adapters.size(), 1u);
  EXPECT_EQ(host.adapters[0].megabits_per_second, 0u);
  EXPECT_EQ(find_home(host, positions_of(host, 1)[0], all_cpus).numa_node, -1);
  EXPECT_THAT(ring_of(positions_of(host, 3)), ElementsAre(0, 1, 2));
}

TEST(ThisHost, HasTheCpusOfThisThreadAndIsDiscoveredOnce) {
  const std::shared_ptr<const Topology> host = discover_once("", false);
  EXPECT_EQ(host, discover_once("", false));
  Ints cpus;
  for (const NumaNode& node : host->numa_nodes) cpus.insert(cpus.end(), node.cpus.begin(), node.cpus.end());
  EXPECT_THAT(cpus, testing::IsSupersetOf(allowed_cpus()));
}

}  // namespace
}  // namespace tutti::test
