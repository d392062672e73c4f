// What jobs and the `tutti` command make of described machines.
#include <dlfcn.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <chrono>
#include <fstream>
#include <sstream>
#include <thread>

#include "runtime/job.h"
#include "topology/machines.h"
#include "topology/probes.h"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

// Returns the log. Every rank checks a sum, and then runs `also`.
std::string run_on(const std::string& xml_file, Job job, const std::function<void(const Rank&)>& also = {}) {
  // Before there are threads: ThreadSanitizer does not see the loader's lock.
  EXPECT_NE(dlopen(ADAPTERS_PATH, RTLD_NOW), nullptr);
  const TemporaryFile log;
  job.settings.insert(job.settings.end(), {"TUTTI_TOPOLOGY_FILE=" + xml_file, "TUTTI_ALGO=ring", "TUTTI_DEBUG=info",
                                           "TUTTI_DEBUG_FILE=" + log.path()});
  run(job, [&](const Rank& self) {
    std::vector<int32_t> values(1001, self.rank + 1);
    EXPECT_OK(
        tutti_all_reduce(values.data(), values.data(), values.size(), TUTTI_INT32, TUTTI_SUM, self.world, nullptr));
    EXPECT_EQ(values, std::vector<int32_t>(1001, self.size * (self.size + 1) / 2));
    if (also) also(self);
  });
  return log.read();
}

TEST(Jobs, RoutesListTheAdaptersBesideTheRanksGpu) {
  const Machine machine(Kind::nvswitch);
  const Variable visible("CUDA_VISIBLE_DEVICES", "6,2,3");
  const std::string log =
      run_on(machine.sources().xml_file, {.size = 3, .settings = {"TUTTI_SHM=0", "TUTTI_NET_PLUGIN=" ADAPTERS_PATH}});
  for (const char* line :
       {"\\[0] tutti[^\n]*route 6 7\\.", "\\[1] tutti[^\n]*route 2\\.", "\\[2] tutti[^\n]*route 3\\."})
    EXPECT_THAT(log, ContainsRegex(line));
}

TEST(Jobs, RanksOnOneSwitchTakeNeighbouringRingPlaces) {
  const Machine machine(Kind::nvswitch);
  const Variable visible("CUDA_VISIBLE_DEVICES", "0,4,1,5");
  const std::string log = run_on(machine.sources().xml_file, {.size = 4});
  EXPECT_THAT(log, ContainsRegex("\\[2] tutti[^\n]*GPU 0000:12:00.0[^\n]*ring place 1;"));
  // Ranks meet only their neighbours in the ring 0 2 1 3.
  EXPECT_THAT(log, ContainsRegex("\\[0] tutti[^\n]*messages from rank 2 "));
  EXPECT_THAT(log, testing::Not(ContainsRegex("\\[0] tutti[^\n]*messages from rank 1 ")));
}

TEST(Jobs, GoOnWithoutATopologyThatCannotBeRead) {
  const Machine machine(Kind::laptop);
  machine.write("/host.xml", "<topology><object");
  for (const std::string& file : {machine.sources().xml_file, machine.root() + "/missing.xml"})
    EXPECT_THAT(run_on(file, {.size = 3, .hosts = {0, 1, 0}}), AllOf(HasSubstr(file), HasSubstr("lstopo")));
}

// For each thread of this process with that name, the CPUs that it may use.
std::vector<std::string> cpus_of_threads(const std::string& name) {
  std::vector<std::string> lists;
  for (const std::string& thread : list_folder("/proc/self/task")) {
    std::istringstream status(read_file("/proc/self/task/" + thread + "/status"));
    std::map<std::string, std::string> fields;
    for (std::string line, key; std::getline(status, line);) {
      std::istringstream words(line);
      if (words >> key) words >> fields[key];
    }
    if (fields["Name:"] == name) lists.push_back(fields["Cpus_allowed_list:"]);
  }
  return lists;
}

// A thread names itself once it runs, and a caller that waits may finish the work before then.
std::vector<std::string> cpus_of_threads(const std::string& name, size_t awaited) {
  using namespace std::chrono_literals;
  const auto end = std::chrono::steady_clock::now() + 20s;
  while (cpus_of_threads(name).size() < awaited && std::chrono::steady_clock::now() < end)
    std::this_thread::sleep_for(1ms);
  return cpus_of_threads(name);
}

TEST(Jobs, ThreadsStayOnTheNodeOfTheirGpuAndTheCallerIsLeftAlone) {
  const std::vector<int> cpus = topology::allowed_cpus();
  if (cpus.size() < 2 || cpus[1] != 1) GTEST_SKIP() << "It needs CPUs 0 and 1.";
  const Machine machine(Kind::nvswitch, 1);
  const Variable visible("CUDA_VISIBLE_DEVICES", "0,7,6");
  run_on(machine.sources().xml_file, {.size = 3}, [&](const Rank& self) {
    tutti_stream_t stream = nullptr;
    EXPECT_OK(tutti_stream_create(&stream));
    EXPECT_OK(tutti_barrier(self.world, stream));
    EXPECT_OK(tutti_stream_wait(stream));
    EXPECT_EQ(topology::allowed_cpus(), cpus);
    self.meet();
    EXPECT_THAT(cpus_of_threads("tutti-control", 3), testing::UnorderedElementsAre("0", "1", "1"));
    EXPECT_THAT(cpus_of_threads("tutti-progress", 3), testing::UnorderedElementsAre("0", "1", "1"));
    self.meet();
    EXPECT_OK(tutti_stream_destroy(stream));
  });
}

int memory_policy(void* address = nullptr) {
  int mode = -1;
  syscall(SYS_get_mempolicy, &mode, nullptr, 0UL, address, address == nullptr ? 0UL : MPOL_F_ADDR);
  return mode;
}

TEST(Homes, SetTheMemoryPolicyForAScopeOrAMapping) {
  if (memory_policy() != MPOL_DEFAULT) GTEST_SKIP() << "A memory policy is set, or the kernel allows none.";
  const topology::Home home{0, topology::allowed_cpus()};
  {
    const topology::AtHome at_home(home);
    EXPECT_EQ(memory_policy(), MPOL_PREFERRED);
  }
  EXPECT_EQ(memory_policy(), MPOL_DEFAULT);
  alignas(65536) static char pages[65536];
  topology::keep_at_home(home, pages, sizeof pages);
  EXPECT_EQ(memory_policy(pages), MPOL_PREFERRED);
}

// The output, with runs of white space as one space, and then "exit CODE".
std::string topo(const Machine& machine, const std::string& arguments) {
  const std::string& root = machine.root();
  const int status = std::system(("LD_LIBRARY_PATH='" + root + "/lib':$LD_LIBRARY_PATH TUTTI_TOPOLOGY_FILE='" + root +
                                  "/host.xml' '" COMMAND_PATH "' topo --root '" + root + "' " + arguments + " >'" +
                                  root + "/output' 2>&1")
                                     .c_str());
  std::ifstream output(root + "/output");
  std::string text;
  for (std::string word; output >> word;) text += word + " ";
  return text + "exit " + std::to_string(WEXITSTATUS(status));
}

TEST(Command, PrintsTheMatrixOfVisibleGpus) {
  const Machine machine(Kind::nvswitch);
  const Variable visible("CUDA_VISIBLE_DEVICES", "2,7");
  EXPECT_THAT(topo(machine, ""),
              AllOf(HasSubstr("0 0-3 1 4-7"), HasSubstr("mlx5_7 0000:44:00.0 1 RDMA, 400 Gb/s"),
                    HasSubstr("GPU0 - NV17/2 NODE NODE SWITCH SWITCH HOST HOST HOST HOST GPU1"), HasSubstr("exit 0")));
  EXPECT_THAT(topo(machine, "--dot"), AllOf(HasSubstr(R"("GPU1" -- "NVSwitch")"), HasSubstr("} exit 0"),
                                            HasSubstr(R"("0000:20:01.0" -- "GPU0";)")));
}

TEST(Command, PrintsEveryKindOfMachine) {
  const Variable smi("TUTTI_ROCM_SMI", "Yes");
  EXPECT_THAT(topo(Machine(Kind::xgmi), "--json"),
              AllOf(testing::StartsWith(R"({ "format_version": 1, "gpu_source": "rocm-smi")"),
                    HasSubstr(R"({ "from": 0, "to": 3, "type": "xgmi", "hops": 1, "count": 4 })")));
  const Variable no_smi("TUTTI_ROCM_SMI", nullptr);
  EXPECT_THAT(topo(Machine(Kind::sriov_host), ""), HasSubstr("virtual function of 0000:11:00.1"));
  EXPECT_THAT(topo(Machine(Kind::sriov_host), "--dot"), HasSubstr(R"("0000:11:00.1" -- "mlx5_3")"));
  EXPECT_THAT(topo(Machine(Kind::laptop), ""), HasSubstr("wlan0 0000:00:14.3 0 IP wlan0"));
}

TEST(Command, RefusesBadInput) {
  const Machine machine(Kind::laptop);
  EXPECT_THAT(topo(machine, "--json --dot"), AllOf(HasSubstr("either"), HasSubstr("exit 2")));
  EXPECT_THAT(topo(machine, "--jsn"), AllOf(HasSubstr("--json"), HasSubstr("exit 2")));
  EXPECT_THAT(topo(machine, "--file '" + machine.root() + "/none.xml'"),
              AllOf(HasSubstr("none.xml: No such file"), HasSubstr("exit 1")));
}

}  // namespace
}  // namespace tutti::test
