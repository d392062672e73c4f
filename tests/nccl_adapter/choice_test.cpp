// Which network plugin a job gets, and what every rank is told when it cannot have the one that it named.
#include <filesystem>

#include "runtime/exercise.h"
#include "runtime/job.h"

namespace tutti::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::Not;

// Three ranks on three hosts.
Job job_with(std::vector<std::string> settings, const std::string& folder = TEST_PLUGINS) {
  settings.push_back("TUTTI_PLUGIN_PATH=" + folder);
  return {3, settings, {0, 1, 2}};
}

// Runs a collective, and gives rank 0's log.
std::string log_of(Job job) {
  const TemporaryFile log;
  job.settings_of_rank[0].insert(job.settings_of_rank[0].end(), {"TUTTI_DEBUG=info", "TUTTI_DEBUG_FILE=" + log.path()});
  run(job, [](const Rank& self) { EXPECT_EQ(exercise({.count = 3001}, self.world), ""); });
  return log.read();
}

void expect_refusal(const std::string& plugin, std::vector<std::string> texts) {
  SCOPED_TRACE(plugin);
  texts.insert(texts.end(), {"The plugins here are: ", "patchy, probeless, socket", "v12 (NCCL)"});
  expect_init_error(job_with({"TUTTI_NET_PLUGIN=" + plugin}), TUTTI_ERROR_NETWORK, texts);
}

// A folder in which test plugins stand in for others.
class Choice : public testing::Test {
 protected:
  void SetUp() override { fs::create_directory(folder_); }
  void TearDown() override { fs::remove_all(folder_); }
  void install(const std::string& plugin, const std::string& as) {
    fs::create_symlink(TEST_PLUGINS "/" + plugin, folder_ + "/" + as);
  }

  const TemporaryFile unique_name_;
  const std::string folder_ = unique_name_.path() + ".plugins";
};

TEST_F(Choice, ByDefaultIsTheFirstThatWorksOnEveryRank) {
  std::error_code error;
  if (!fs::is_empty("/sys/class/infiniband", error) && !error) GTEST_SKIP() << "This host has RDMA hardware.";
  install("libtutti-net-patchy.so", "libtutti-net-ib.so");
  install("libnccl-net-v12.so", "libtutti-net-ucx.so");
  for (const char* setting : {"NCCL_NET_PLUGIN=", "NCCL_NET_PLUGIN=None"}) {
    const std::string log = log_of(job_with({setting}, folder_));
    EXPECT_THAT(log, testing::ContainsRegex("Passing over the ib plugin.* rank 1 .*the cable is unplugged"));
    EXPECT_THAT(log, testing::ContainsRegex("Passing over the ucx plugin.*no RDMA hardware"));
    EXPECT_THAT(log, HasSubstr("Using the socket plugin"));
  }
  EXPECT_THAT(log_of(job_with({"TUTTI_NET_PLUGIN=ucx"}, folder_)), Not(HasSubstr("Passing over")));
}

TEST_F(Choice, PrefersTuttisPluginToNcclsOfTheSameSuffix) {
  install("libnccl-net-v12.so", "libnccl-net-socket.so");
  EXPECT_THAT(log_of(job_with({"TUTTI_NET_PLUGIN=socket"}, folder_)), HasSubstr("Using the socket plugin"));
}

TEST_F(Choice, FindsAnNcclPluginBySuffixFileNameOrPath) {
  for (const std::string name : {"v10", "libnccl-net-v10.so", TEST_PLUGINS "/libnccl-net-v10.so"}) {
    EXPECT_THAT(log_of(job_with({"TUTTI_NET_PLUGIN=" + name})),
                HasSubstr("\"strict\" (" TEST_PLUGINS "/libnccl-net-v10.so, ABI v10)"));
  }
}

TEST_F(Choice, WalksNcclsListEvenIfOnlyOneRankHasIt) {
  Job job = job_with({});
  job.settings_of_rank[2] = {"NCCL_NET_PLUGIN=absent, patchy,v9,v8,absent"};
  const std::string log = log_of(job);
  EXPECT_THAT(log, HasSubstr("Passing over the absent plugin"));
  EXPECT_THAT(log, HasSubstr("Passing over the patchy plugin"));
  EXPECT_THAT(log, HasSubstr("ABI v9"));
}

TEST_F(Choice, IgnoresNcclsSettingBesideTuttis) {
  EXPECT_THAT(log_of(job_with({"NCCL_NET_PLUGIN=v9", "TUTTI_NET_PLUGIN=v8"})), HasSubstr("ABI v8"));
}

TEST_F(Choice, FailsEverywhereIfOneRankLacksTheFile) {
  Job job = job_with({"TUTTI_NET_PLUGIN=v12"});
  job.settings_of_rank[2] = {"TUTTI_PLUGIN_PATH=" + folder_};
  expect_init_error(job, TUTTI_ERROR_NETWORK, {"on rank 2 (", "no libnccl-net-v12.so in " + folder_});
}

TEST(NamedPlugin, ThatIsMissingIsAnError) {
  expect_refusal("absent", {"no libtutti-net-absent.so in " TEST_PLUGINS, "no libnccl-net-absent.so in " TEST_PLUGINS});
  expect_refusal("/no/such/plugin.so", {"/no/such/plugin.so: cannot open"});
  expect_refusal("empty,absent", {"names empty, absent", "TUTTI_DEBUG=info"});
}

TEST(NamedPlugin, OfAnotherAbiVersionIsAnError) {
  expect_refusal("future", {TEST_PLUGINS "/libtutti-net-future.so has ABI version 7"});
  expect_refusal("v7", {TEST_PLUGINS "/libnccl-net-v7.so exports none of ncclNetPlugin_v8 to"});
}

TEST(NamedPlugin, ThatLacksASymbolOrMemberIsAnError) {
  expect_refusal(MODULE_FOLDER "/../libtutti.so", {"libtutti.so lacks the symbol tutti_net_v1"});
  expect_refusal("probeless", {TEST_PLUGINS "/libtutti-net-probeless.so leaves `probe` null"});
  expect_refusal("incomplete", {TEST_PLUGINS "/libnccl-net-incomplete.so", "leaves `test` null"});
}

TEST(NamedPlugin, WithoutADeviceIsAnError) {
  expect_refusal("empty", {"found no device", TEST_PLUGINS "/libtutti-net-empty.so"});
  expect_refusal("deviceless", {"found no device", TEST_PLUGINS "/libnccl-net-deviceless.so"});
  expect_refusal("driverless", {"ranks 0-2", "a system error: the driver is 3 versions too old"});
}

TEST(NamedPlugin, ThatFailsOnOneRankIsAnErrorOnAll) {
  expect_refusal("patchy", {"on rank 1 (", "the cable is unplugged"});
}

TEST(NamedPlugin, CannotBeTheAdapterAlone) { expect_refusal("libtutti-nccl-adapter.so", {"only an adapter"}); }

}  // namespace
}  // namespace tutti::test
