// Reading settings, agreeing on them, and the log that they steer.
#include "support/settings.h"

#include <fstream>
#include <sstream>
#include <thread>

#include "context/enrolment.h"
#include "plan/planner.h"
#include "runtime/exercise.h"
#include "runtime/job.h"
#include "support/log.h"
#include "support/setting_value.h"
#include "support/system_files.h"
#include "support/text.h"

namespace tutti::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

Settings settings_from(const std::vector<std::string>& assignments) {
  std::vector<const char*> pointers(assignments.size() + 1);
  for (size_t i = 0; i < assignments.size(); ++i) pointers[i] = assignments[i].c_str();
  return {pointers.data(), nullptr};
}

std::string problem_with(const std::string& assignment) {
  const std::optional<Error> problem = settings_from({assignment}).problem();
  return problem ? problem->what() : "";
}

TEST(SettingValues, IgnoreCaseAndSpacesAndTakeUnits) {
  for (const std::string yes : {"1", " TRUE ", "Yes", "on"})
    EXPECT_TRUE(settings_from({"TUTTI_REPRODUCIBLE=" + yes}).flag("TUTTI_REPRODUCIBLE"));
  for (const std::string no : {"0", "False", "NO\t", "off"})
    EXPECT_FALSE(settings_from({"TUTTI_SHM=" + no}).flag("TUTTI_SHM"));
  EXPECT_EQ(settings_from({}).duration("TUTTI_TIMEOUT"), 600s);
  EXPECT_EQ(settings_from({"TUTTI_TIMEOUT="}).duration("TUTTI_TIMEOUT"), 600s);
  EXPECT_EQ(settings_from({"TUTTI_TIMEOUT=30S"}).duration("TUTTI_TIMEOUT"), 30s);
  EXPECT_EQ(settings_from({"TUTTI_TIMEOUT=1.5 min"}).duration("TUTTI_TIMEOUT"), 90s);
  EXPECT_EQ(settings_from({"TUTTI_TIMEOUT=250ms"}).duration("TUTTI_TIMEOUT"), 250ms);
  EXPECT_EQ(settings_from({"TUTTI_ALGO=Halving-Doubling"}).text("TUTTI_ALGO"), "halving_doubling");
  EXPECT_EQ(settings_from({"TUTTI_NET_PLUGIN= Socket "}).text("TUTTI_NET_PLUGIN"), "socket");
  EXPECT_EQ(settings_from({"TUTTI_NET_PLUGIN=/Opt/Net.so"}).text("TUTTI_NET_PLUGIN"), "/Opt/Net.so");
  EXPECT_EQ(settings_from({"TUTTI_PORT_RANGE=2000 : 2100"}).text("TUTTI_PORT_RANGE"), "2000-2100");
  EXPECT_EQ(canonical_value({"X", SettingKind::size, SettingScope::job}, "X", "4MiB"), "4194304");
}

TEST(SettingValues, ThatAreBadNameTheVariable) {
  for (const std::string bad :
       {"TUTTI_SHM=maybe", "TUTTI_TIMEOUT=soon", "TUTTI_TIMEOUT=-1", "TUTTI_TIMEOUT=0", "TUTTI_TIMEOUT=nan",
        "TUTTI_TIMEOUT=5 parsecs", "TUTTI_ALGO=rng", "TUTTI_DEBUG=loud", "TUTTI_DEBUG_SUBSYS=^net,nope",
        "TUTTI_PORT_RANGE=9-3", "TUTTI_PORT_RANGE=1-70000", "TUTTI_SOCKET_STREAMS=1.5"}) {
    const size_t equals = bad.find('=');
    EXPECT_THAT(problem_with(bad),
                AllOf(HasSubstr(bad.substr(0, equals)), HasSubstr(bad.substr(equals + 1)), HasSubstr("Use ")));
  }
}

TEST(SettingValues, FallBackToNcclsWhereTuttisAreUnset) {
  EXPECT_EQ(settings_from({"NCCL_SOCKET_IFNAME=ib"}).text("TUTTI_SOCKET_IFNAME"), "ib");
  EXPECT_EQ(settings_from({"NCCL_SOCKET_IFNAME=ib", "TUTTI_SOCKET_IFNAME=eth"}).text("TUTTI_SOCKET_IFNAME"), "eth");
}

TEST(SettingValues, TakeNcclsNumbersAsSitesWriteThem) {
  const std::vector<std::array<const char*, 3>> cases{{"NCCL_IB_GID_INDEX=3", "TUTTI_IB_GID_INDEX", "3"},
                                                      {"NCCL_IB_GID_INDEX=-1", "TUTTI_IB_GID_INDEX", ""},
                                                      {"NCCL_IB_TC=0x6a", "TUTTI_IB_TC", "106"},
                                                      {"NCCL_IB_SL=5", "TUTTI_IB_SL", "5"},
                                                      {"NCCL_IB_TIMEOUT=22", "TUTTI_IB_TIMEOUT", "22"},
                                                      {"NCCL_IB_TIMEOUT=0", "TUTTI_IB_TIMEOUT", "31"},
                                                      {"NCCL_IB_RETRY_CNT=0", "TUTTI_IB_RETRY_COUNT", "0"},
                                                      {"NCCL_IB_RETRY_CNT=13", "TUTTI_IB_RETRY_COUNT", "7"},
                                                      {"NCCL_P2P_DISABLE=1", "TUTTI_GPU_PEERS", "0"},
                                                      {"NCCL_P2P_DISABLE=0", "TUTTI_GPU_PEERS", "1"},
                                                      {"NCCL_SHM_DISABLE=1", "TUTTI_SHM", "gpu"},
                                                      {"NCCL_SHM_DISABLE=no", "TUTTI_SHM", "1"}};
  for (const auto& [assignment, name, value] : cases) {
    const Settings settings = settings_from({assignment});
    EXPECT_FALSE(settings.problem()) << assignment;
    EXPECT_EQ(settings.text(name), value) << assignment;
  }
  EXPECT_TRUE(settings_from({"NCCL_SHM_DISABLE=1", "TUTTI_SHM=1"}).flag("TUTTI_SHM"));
  EXPECT_THAT(problem_with("NCCL_IB_SL=16"), AllOf(HasSubstr("NCCL_IB_SL=\"16\""), HasSubstr("0 to 15")));
}

TEST(SettingTable, OffersExactlyTheAlgorithmsThatExist) {
  std::vector<std::string> names;
  for (const plan::Algorithm algorithm : plan::all_algorithms()) names.emplace_back(plan::name(algorithm));
  for (const SettingRow& row : setting_table()) {
    if (row.name != "TUTTI_ALGO") continue;
    EXPECT_THAT(split(row.choices, ','), testing::UnorderedElementsAreArray(names));
  }
}

TEST(SettingTable, IsTheOneInTheManual) {
  std::ostringstream table;
  for (const SettingRow& row : setting_table()) {
    const char* scope = std::array{"rank", "inherited", "job"}[static_cast<size_t>(row.scope)];
    table << "| `" << row.name << "` | " << row.default_value << " | " << scope << " | " << row.help;
    if (!row.choices.empty() && row.kind != SettingKind::flag)
      table << " Values: " << join(split(row.choices, ',')) << ".";
    if (const FallbackRow* fallback = find_fallback(row.name))
      table << " Falls back to `" << fallback->variable << "`.";
    table << " |\n";
  }
  std::ostringstream manual;
  manual << std::ifstream(SOURCE_FOLDER "/docs/reference/settings.md").rdbuf();
  EXPECT_TRUE(manual.str().find(table.str()) != std::string::npos)
      << "docs/reference/settings.md must hold these rows:\n"
      << table.str();
}

TEST(Init, WarnsOfAnUnknownSettingAndSuggestsTheNearest) {
  const TemporaryFile log;
  run({.size = 1, .settings = {"TUTTI_NET_PLUGN=ib", "TUTTI_DEBUG=warn", "TUTTI_DEBUG_FILE=" + log.path()}},
      [](const Rank&) {});
  EXPECT_THAT(log.read(), HasSubstr("TUTTI_NET_PLUGN is not a setting. Did you mean TUTTI_NET_PLUGIN?"));
}

TEST(Init, FailsEverywhereWithOneRanksReason) {
  expect_init_error({.size = 3, .settings_of_rank = {{1, {"TUTTI_SHM=maybe"}}}}, TUTTI_ERROR_SETTING,
                    {"on rank 1 (", "TUTTI_SHM"});
  expect_init_error({.size = 3, .settings_of_rank = {{2, {"TUTTI_DEBUG_FILE=/no/such/folder/log"}}}},
                    TUTTI_ERROR_SETTING, {"rank 2", "TUTTI_DEBUG_FILE"});
  expect_init_error({.size = 2, .settings = {"TUTTI_SOCKET_IFNAME=nope0"}}, TUTTI_ERROR_SETTING,
                    {"nope0", "lo (127.0.0.1)"});
  expect_init_error({.size = 2, .settings = {"TUTTI_NET_PLUGIN=carrier-pigeon"}}, TUTTI_ERROR_NETWORK,
                    {"libtutti-net-carrier-pigeon.so", MODULE_FOLDER, "socket"});
  expect_init_error({.size = 2, .settings = {"TUTTI_NET_PLUGIN=libc.so"}}, TUTTI_ERROR_NETWORK, {"libc.so"});
}

TEST(Init, FailsEverywhereWhereRanksConflict) {
  expect_init_error({.size = 4, .settings = {"TUTTI_ALGO=ring"}, .settings_of_rank = {{2, {"TUTTI_ALGO=tree"}}}},
                    TUTTI_ERROR_SETTING, {"TUTTI_ALGO", "ring on ranks 0-1,3", "tree on rank 2"});
  expect_init_error({.size = 3, .settings_of_rank = {{1, {"TUTTI_REPRODUCIBLE=1"}}, {2, {"TUTTI_REPRODUCIBLE=off"}}}},
                    TUTTI_ERROR_SETTING, {"TUTTI_REPRODUCIBLE", "1 on rank 1", "0 on rank 2"});
  run({.size = 2, .settings_of_rank = {{0, {"TUTTI_REPRODUCIBLE=1"}}, {1, {"TUTTI_REPRODUCIBLE=Yes"}}}},
      [](const Rank&) {});
}

TEST(Init, FailsWhereProtocolVersionsDiffer) {
  struct WithNewerPeer : Bootstrap {
    int rank() const override { return 0; }
    int size() const override { return 2; }
    const char* name() const override { return "test"; }
    std::shared_ptr<const RankTable> all_gather(const std::string& mine, Duration) override {
      const std::string texts[] = {mine, Writer().put(protocol_version + 1).bytes()};
      return std::make_shared<RankTable>(2, [&](int rank) { return std::string_view(texts[rank]); });
    }
  } bootstrap;
  Settings settings;
  Roster roster;
  EXPECT_THAT([&] { Enrolment(bootstrap, settings, roster).introduce(); },
              testing::ThrowsMessage<Error>(
                  AllOf(HasSubstr("protocol version"), HasSubstr("on rank 0"), HasSubstr("on rank 1"))));
}

TEST(Init, NamesTheThreadsThatNeverCome) {
  const char* settings[] = {"TUTTI_TIMEOUT=50ms", nullptr};
  const tutti_config_t config{sizeof config, TUTTI_BOOTSTRAP_THREADS, "lonely", 1, 4, settings};
  EXPECT_ERROR(tutti_init(&config), TUTTI_ERROR_TIMEOUT, "ranks 0,2-3 did not arrive");
}

TEST(Init, GivesRanksTheSettingsThatOnlyRankZeroHas) {
  const TemporaryFile log;
  run({.size = 3,
       .settings = {"TUTTI_DEBUG="},
       .settings_of_rank =
           {{0, {"TUTTI_SHM=0", "TUTTI_NET_PLUGIN=socket", "TUTTI_DEBUG=info", "TUTTI_DEBUG_FILE=" + log.path()}}}},
      [](const Rank& self) { EXPECT_EQ(exercise({}, self.world), ""); });
  for (const char* rank : {"[0]", "[1]", "[2]"})
    EXPECT_THAT(log.read(), HasSubstr(std::string(rank) + " tutti info net: Using the socket plugin."));
}

TEST(Logging, LinesCarryHostPidAndRankAndFollowTheFilePattern) {
  const TemporaryFile stem;
  const Log log(settings_from({"TUTTI_DEBUG_FILE=" + stem.path() + ".%h.%p.%r.%%"}), 7);
  log.write(Level::warn, Subsystem::net, "{} left", 3);
  const std::string path = fmt::format("{}.{}.{}.7.%", stem.path(), host_name(), getpid());
  EXPECT_EQ(read_first_line(path), fmt::format("{}:{} [7] tutti warn net: 3 left", host_name(), getpid()));
  unlink(path.c_str());
}

TEST(Logging, FiltersByLevelAndSubsystemButNeverHidesAWarning) {
  const Log log(settings_from({"TUTTI_DEBUG=INFO", "TUTTI_DEBUG_SUBSYS=^net, shm"}), 0);
  EXPECT_TRUE(log.shows(Level::info, Subsystem::init));
  EXPECT_FALSE(log.shows(Level::debug, Subsystem::init));
  EXPECT_FALSE(log.shows(Level::info, Subsystem::shm));
  EXPECT_TRUE(log.shows(Level::warn, Subsystem::net));
}

TEST(Logging, DemotesWarningsOnTheProbingThreadOnly) {
  const TemporaryFile file;
  const Log log(settings_from({"TUTTI_DEBUG_FILE=" + file.path()}), 0);
  {
    const DemoteWarnings probing;
    log.write(Level::warn, Subsystem::net, "expected");
    std::jthread([&] { log.write(Level::warn, Subsystem::net, "elsewhere"); }).join();
  }
  log.write(Level::warn, Subsystem::net, "afterwards");
  EXPECT_THAT(file.read(), AllOf(Not(HasSubstr("expected")), HasSubstr("elsewhere"), HasSubstr("afterwards")));
}

TEST(Logging, TraceCallsRunOnlyInABuildThatKeepsThem) {
  const Log log(settings_from({}), 0);
  int evaluations = 0;
  TUTTI_TRACE(log, Subsystem::net, "{}", ++evaluations);
  EXPECT_EQ(evaluations, TUTTI_KEEP_TRACE);
}

}  // namespace
}  // namespace tutti::test
