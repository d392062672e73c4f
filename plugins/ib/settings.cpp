#include "settings.h"

#include <algorithm>
#include <charconv>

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
    const size_t end = std::min(text.find(',', start), text.size());
    const std::string entry = text.substr(start, end - start);
    const size_t colon = entry.find(':');
    const int port =
        colon == std::string::npos ? 0 : parse_number("a port in TUTTI_IB_HCA", entry.substr(colon + 1), 1, 255);
    if (!entry.empty()) entries_.push_back({entry.substr(0, colon), port});
    start = end + 1;
  }
}

bool PortFilter::admits(const std::string& adapter, int port) const {
  const auto matches = [&](const Entry& entry) {
    return (is_exact_ ? adapter == entry.name : adapter.starts_with(entry.name)) &&
           (entry.port == 0 || entry.port == port);
  };
  return entries_.empty() || std::any_of(entries_.begin(), entries_.end(), matches) != excludes_;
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
