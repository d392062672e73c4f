#include "link/net/detours.h"

#include <algorithm>

namespace tutti::net {
namespace {

// A trial that fails holds the connection up for a second or two, so each that follows soon doubles the rest.
constexpr Duration first_rest = 5s;
constexpr Duration longest_rest = 2min;
constexpr Duration time_to_forget_a_rest = 1min;

}  // namespace

void Detours::find_beside(const std::vector<int>& usual_devices) {
  const tutti_net_v1_t& api = plugin_.api();
  const std::span<const tutti_net_properties_t> all = plugin_.devices_with_spares();
  const int usual = usual_devices.front();
  const uint32_t needed_kinds = is_for_gpu_ ? all[static_cast<size_t>(usual)].memory_kinds : 0;
  const bool is_confined = is_for_gpu_ && plugin_.has_gpu_members() && api.register_for_gpu != nullptr;
  std::vector<int> found;
  for (int step = 1; step < std::ssize(all); ++step) {
    const int device = (usual + step) % static_cast<int>(all.size());
    if ((all[static_cast<size_t>(device)].memory_kinds & needed_kinds) == needed_kinds &&
        (!is_confined || std::ranges::count(usual_devices, device) != 0)) {
      found.push_back(device);
    }
  }
  // The peer's usual device may be another, and the one that has failed.
  if (!found.empty() && plugin_.devices().size() > 1) found.push_back(usual);
  devices_ = std::move(found);
}

std::optional<int> Detours::device_named(const std::string& name) const {
  const auto found = std::ranges::find(devices_, name, [&](int device) { return plugin_.name_of(device); });
  return found == devices_.end() ? std::nullopt : std::optional(*found);
}

std::optional<int> Detours::own_device() const {
  if (way_.device == Way::usual || !exist()) return {};
  return device_named(way_.device_name)
      .value_or(std::ranges::count(devices_, way_.device) != 0 ? way_.device : devices_.front());
}

void Detours::take(int device) { way_ = {way_.moves + 1, device, device == Way::usual ? "" : plugin_.name_of(device)}; }

bool Detours::move_on(const std::string& working_interface) {
  if (!exist()) return false;
  failed_.insert(own_device().value_or(Way::usual));
  std::vector<std::optional<int>> candidates{device_named(working_interface), last_working_};
  candidates.insert(candidates.end(), devices_.begin(), devices_.end());
  const auto next =
      std::ranges::find_if(candidates, [&](std::optional<int> device) { return device && !failed_.contains(*device); });
  const bool has_next = next != candidates.end();
  take(has_next ? next->value_or(Way::usual) : Way::usual);
  if (!has_next) failed_.clear();
  return has_next;
}

void Detours::follow(const Way& peers) {
  if (peers != way_ && peers.device != Way::usual) failed_.insert(own_device().value_or(Way::usual));
  way_ = peers;
}

void Detours::note_connected(Instant now) {
  if (way_.device == Way::usual || now < rest_end_) return;
  rest_ = now > rest_end_ + time_to_forget_a_rest ? first_rest : std::clamp(2 * rest_, first_rest, longest_rest);
  rest_end_ = now + rest_;
}

void Detours::note_progress() {
  failed_.clear();
  if (const std::optional<int> device = own_device()) last_working_ = device;
}

}  // namespace tutti::net
