#include "settings.h"

#include <algorithm>
#include <charconv>
#include <utility>

namespace tutti::ib {
namespace {

int parse_number(const std::string& what, const std::string& text, int least, int most) {
  int value = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value);
  if (parsed.ec == std::errc() && parsed.ptr == end && value >= least && value <= most) return value;
  throw Failure(what + " is \"" + text + "\", but must be a number from " + std::to_string(least) + " to " +
                std::to_string(most));
}

// The text from `start` to the next separator, past which `start` moves. Empty at the end.
std::string take_field(const std::string& text, size_t& start, char separator) {
  if (start >= text.size()) return "";
  const size_t end = std::min(text.find(separator, start), text.size());
  const size_t first = std::exchange(start, end + 1);
  return text.substr(first, end - first);
}

std::string text_of(const tutti_net_host_t& host, const char* name) {
  const char* text = host.setting(host.user, name);
  return text ? text : "";
}

std::optional<int> number_of(const tutti_net_host_t& host, const char* name, int least, int most) {
  const std::string text = text_of(host, name);
  if (text.empty()) return std::nullopt;
  return parse_number(name, text, least, most);
}

// The setting is an upper bound, so other sizes round down.
ibv_mtu largest_mtu_within(int bytes) {
  int mtu = IBV_MTU_4096;
  while (bytes_of(static_cast<ibv_mtu>(mtu)) > bytes) --mtu;
  return static_cast<ibv_mtu>(mtu);
}

}  // namespace

PortFilter::PortFilter(const std::string& text) {
  size_t start = 0;
  excludes_ = text[start] == '^';
  start += excludes_;
  is_exact_ = text[start] == '=';
  start += is_exact_;
  while (start < text.size()) {
    const std::string entry = take_field(text, start, ',');
    if (!entry.empty()) entries_.push_back(parse_entry(entry));
  }
}

// NCCL's form: name[:port[:rail[:plane]]]. A number that is empty or -1 is unset.
PortFilter::Entry PortFilter::parse_entry(const std::string& text) {
  size_t start = 0;
  const auto next_number = [&](const char* what, int least, int most) -> std::optional<int> {
    const std::string field = take_field(text, start, ':');
    if (field.empty() || field == "-1") return std::nullopt;
    return parse_number(std::string(what) + " in TUTTI_IB_HCA", field, least, most);
  };
  return {take_field(text, start, ':'), next_number("a port", 1, 255), next_number("a rail", 0, INT16_MAX),
          next_number("a plane", 0, INT16_MAX)};
}

const PortFilter::Entry* PortFilter::find(const std::string& adapter, int port) const {
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return (is_exact_ ? adapter == entry.name : adapter.starts_with(entry.name)) && entry.port.value_or(port) == port;
  });
  return found == entries_.end() ? nullptr : &*found;
}

bool PortFilter::admits(const std::string& adapter, int port) const {
  return entries_.empty() || (find(adapter, port) != nullptr) != excludes_;
}

std::optional<uint32_t> PortFilter::rail_of(const std::string& adapter, int port) const {
  const Entry* entry = find(adapter, port);
  if (!entry || !entry->rail) return std::nullopt;
  return 1U << 31 | *entry->rail << 16 | entry->plane.value_or(0);
}

Settings::Settings(const tutti_net_host_t& host)
    : filter(text_of(host, "TUTTI_IB_HCA")),
      gid_index(number_of(host, "TUTTI_IB_GID_INDEX", 0, 255)),
      most_mtu(largest_mtu_within(number_of(host, "TUTTI_IB_MTU", 256, 4096).value_or(4096))),
      traffic_class(number_of(host, "TUTTI_IB_TC", 0, 255).value_or(0)),
      service_level(number_of(host, "TUTTI_IB_SL", 0, 15).value_or(0)),
      timeout(number_of(host, "TUTTI_IB_TIMEOUT", 1, 31).value_or(20)),
      retry_count(number_of(host, "TUTTI_IB_RETRY_COUNT", 0, 7).value_or(7)),
      queue_pairs(number_of(host, "TUTTI_IB_QPS", 1, max_queue_pairs).value_or(1)),
      crossing(static_cast<Crossing>(number_of(host, "TUTTI_CROSS_NIC", 0, 2).value_or(2))) {}

}  // namespace tutti::ib
