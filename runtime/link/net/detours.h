// Chooses the device of one peer's next connection, for a plugin that does not change adapters by itself. Nothing says
// which adapter has failed, at which end, so the devices are tried in turn, and the usual way again after a rest.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "link/net/plugin.h"
#include "support/clock.h"

namespace tutti::net {

// Both ends must name the same before they connect.
struct Way {
  static constexpr int usual = -1;  // Each end takes the devices that its topology recommends.

  uint32_t moves = 0;  // Where the ends differ, the later choice counts.
  int device = usual;
  std::string device_name;  // A host that has no device of that name takes the one with that number.

  bool operator==(const Way&) const = default;
  static auto fields(auto& self) { return std::tie(self.moves, self.device, self.device_name); }
};

class Detours {
 public:
  Detours(const Plugin& plugin, bool is_for_gpu) : plugin_(plugin), is_for_gpu_(is_for_gpu) {}

  // Once, or there are no detours.
  void find_beside(const std::vector<int>& usual_devices);
  bool exist() const { return !devices_.empty(); }
  const Way& way() const { return way_; }
  // None on the usual way.
  std::optional<int> own_device() const;

  // The way has failed. `working_interface` is one that reaches the peer, or empty. False where all ways have failed,
  // and the next round begins.
  bool move_on(const std::string& working_interface);
  void follow(const Way& peers);
  void note_connected(Instant now);
  // Messages have got through, so earlier failures say nothing any more.
  void note_progress();

  Instant time_to_return() const { return way_.device == Way::usual ? Instant::max() : rest_end_; }
  void return_to_usual() { take(Way::usual); }

 private:
  void take(int device);
  std::optional<int> device_named(const std::string& name) const;

  const Plugin& plugin_;
  const bool is_for_gpu_;
  std::vector<int> devices_;
  Way way_;
  std::set<int> failed_;
  std::optional<int> last_working_;
  Duration rest_{};
  Instant rest_end_{};
};

}  // namespace tutti::net
