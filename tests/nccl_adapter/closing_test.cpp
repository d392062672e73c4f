// What making and closing one of the adapter's connections does to its caller and to the others.
#include "net/traffic.h"
#include "strict_plugin.h"

namespace tutti::net_test {
namespace {

struct Ends {
  Ends(Endpoint& one, Endpoint& other) : near(one, true, "127.0.0.1"), far(other, false, "127.0.0.1") {
    join(near, far);
  }
  Connection near, far;
};

// Closes one of a rank's two connections with a payload posted, and then uses the other.
void close_one_and_use_the_other(const Settings& settings) {
  Endpoint rank(settings), lost_peer(settings), living_peer(settings);
  Ends lost(rank, lost_peer), living(rank, living_peer);
  Traffic unanswered(lost.near), here(living.near), there(living.far);
  unanswered.send({4 << 20});
  unanswered.step();
  repeat_until("the disconnect", [&] { return lost.near.disconnect(false); });
  exchange(here, there, {8, 100'001});
}

TEST(Closing, OneConnectionSparesTheOthers) {
  const StrictPlugin plugin("v12");
  close_one_and_use_the_other(plugin.settings());
}

TEST(Closing, WithoutIsolationTheOthersFailWithThePluginsReason) {
  const StrictPlugin plugin("v12");
  Settings settings = plugin.settings();
  settings["TUTTI_NET_ISOLATE"] = "0";
  EXPECT_THAT([&] { close_one_and_use_the_other(settings); }, fails_saying("no longer active"));
}

TEST(Closing, APluginThatWaitsForThePeerHoldsUpNothing) {
  const StrictPlugin plugin("v11");
  Endpoint rank(plugin.settings()), peer(plugin.settings());
  {
    Ends closing(rank, peer), living(rank, peer);
    plugin.set(&StrictControl::stalls_net_close, 1);
    EXPECT_FALSE(closing.near.disconnect(false));
    Traffic here(living.near), there(living.far);
    exchange(here, there, {8, 100'001});
    repeat_until("the disconnect", [&] { return closing.near.disconnect(false); });
    EXPECT_EQ(plugin.get(&StrictControl::live_comms), 16);
    plugin.set(&StrictControl::stalls_net_close, 0);
  }
  repeat_until("the late close", [&] { return plugin.get(&StrictControl::live_comms) == 0; });
}

TEST(Joining, LeavesNoReceivePostedOnACommThatHasNeverSent) {
  const StrictPlugin plugin("v11");
  Endpoint rank(plugin.settings()), peer(plugin.settings());
  const Ends idle(rank, peer);
  EXPECT_EQ(plugin.get(&StrictControl::greeted_comms), 2);
}

TEST(Joining, ThePluginHasTheCudaContextOfTheThreadThatOpenedIt) {
  const StrictPlugin plugin("cuda");
  void* driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  const auto get_current = reinterpret_cast<int (*)(void**)>(dlsym(driver, "cuCtxGetCurrent"));
  const auto set_current = reinterpret_cast<int (*)(void*)>(dlsym(driver, "cuCtxSetCurrent"));
  for (const char* isolates : {"1", "0"}) {
    Settings settings = plugin.settings();
    settings["TUTTI_NET_ISOLATE"] = isolates;
    set_current(&settings);
    Endpoint rank(settings), peer(settings);
    set_current(nullptr);
    const Ends ends(rank, peer);
    void* left_behind = &settings;
    get_current(&left_behind);
    EXPECT_EQ(left_behind, nullptr);
  }
}

TEST(Joining, APluginThatWaitsForThePeerDoesNotBlockTheCaller) {
  const StrictPlugin plugin("v11");
  Endpoint rank(plugin.settings()), peer(plugin.settings());
  Connection near(rank, true, "127.0.0.1"), far(peer, false, "127.0.0.1");
  plugin.set(&StrictControl::stalls_accept, 1);
  repeat_until("an accept", [&] { return !near.join(far.handle()) && plugin.get(&StrictControl::accepts) > 0; });
  EXPECT_FALSE(near.join(far.handle()));
  plugin.set(&StrictControl::stalls_accept, 0);
  join(near, far);
}

}  // namespace
}  // namespace tutti::net_test
