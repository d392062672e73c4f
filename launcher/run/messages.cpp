#include "messages.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cinttypes>
#include <cstdio>
#include <utility>

#include "../words.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

constexpr std::string_view kFailureMark = "\x1etutti-rank-failed ";
constexpr size_t kLongestFailure = 400;

const std::vector<std::string>& launcher_names() {
  static const std::vector<std::string> names{"local", "openmpi4", "openmpi5", "mpich", "slurm"};
  return names;
}

// As in a URL.
std::string escape(std::string_view text) {
  std::string escaped;
  for (const unsigned char letter : text) {
    const bool is_safe = std::isalnum(letter) != 0 || std::string_view("_./,=+-").find(letter) != std::string::npos;
    escaped += is_safe ? std::string(1, letter) : fmt::format("%{:02X}", letter);
  }
  return escaped;
}

std::string unescape(const std::string& escaped) {
  std::string text;
  for (size_t i = 0; i < escaped.size(); i += escaped[i] == '%' ? 3 : 1) {
    text += escaped[i] == '%' ? static_cast<char>(std::stoi(escaped.substr(i + 1, 2), nullptr, 16)) : escaped[i];
  }
  return text;
}

void apply(Orders& orders, const std::string& key, const std::string& value) {
  if (key == "launcher") {
    orders.launcher = static_cast<LauncherKind>(choose("launcher", value, launcher_names()));
  } else if (key == "size") {
    orders.size = std::stoi(value);
  } else if (key == "master") {
    orders.master_address = value;
  } else if (key == "port") {
    orders.master_port = std::stoi(value);
  } else if (key == "origin") {
    orders.origin = value;
  } else if (key == "bind") {
    orders.binds = value != "none";
  } else if (key == "tag") {
    orders.tags_output = true;
  } else if (key == "output") {
    orders.output_folder = value;
  } else if (key == "devices") {
    for (const std::string& device : split(value, ',')) orders.devices.push_back(std::stoi(device));
  } else if (key == "rank") {
    orders.rank = std::stoi(value);
  } else if (key == "tracker") {
    orders.tracker = value;
  } else if (key == "report") {
    orders.report_fd = std::stoi(value);
  } else if (key == "arg") {
    orders.program.push_back(value);
  } else {
    throw UsageError(fmt::format("{} does not know '{}'. Install the same Tutti on every host.", host_name(), key));
  }
}

std::optional<Failure> decode_failure(const std::string& line) {
  if (!line.starts_with(kFailureMark)) return {};
  Failure failure;
  char host[256] = {};
  const int fields = std::sscanf(line.c_str() + kFailureMark.size(), "rank=%d wait=%d at=%" SCNd64 " host=%255s",
                                 &failure.rank, &failure.wait_status, &failure.nanoseconds, host);
  if (fields != 4) return {};
  failure.host = host;
  return failure;
}

}  // namespace

Arguments encode(const Orders& orders) {
  Arguments words;
  const auto add = [&](const char* key, const std::string& value) { words.push_back(key + ('=' + escape(value))); };
  add("launcher", launcher_names()[static_cast<size_t>(orders.launcher)]);
  if (orders.launcher == LauncherKind::kLocal) add("rank", std::to_string(orders.rank));
  add("size", std::to_string(orders.size));
  if (orders.master_address.empty()) add("origin", orders.origin);
  if (!orders.master_address.empty()) add("master", orders.master_address);
  add("port", std::to_string(orders.master_port));
  if (!orders.binds) add("bind", "none");
  if (orders.tags_output) add("tag", "1");
  if (!orders.output_folder.empty()) add("output", orders.output_folder);
  if (!orders.devices.empty()) add("devices", fmt::format("{}", fmt::join(orders.devices, ",")));
  if (!orders.tracker.empty()) add("tracker", orders.tracker);
  if (orders.report_fd != Orders{}.report_fd) add("report", std::to_string(orders.report_fd));
  for (const std::string& argument : orders.program) add("arg", argument);
  return words;
}

Orders decode_orders(const Arguments& words) {
  Orders orders;
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    apply(orders, word.substr(0, equals), equals == std::string::npos ? "" : unescape(word.substr(equals + 1)));
  }
  if (orders.program.empty()) throw UsageError(fmt::format("{} is for the use of 'tutti run' itself.", kShimOption));
  return orders;
}

std::string encode(const Failure& failure) {
  return fmt::format("{}rank={} wait={} at={} host={}\n", kFailureMark, failure.rank, failure.wait_status,
                     failure.nanoseconds, escape(failure.host));
}

std::string FailureFilter::pass(std::string_view bytes, std::vector<Failure>& failures) {
  if (bytes.empty()) return std::exchange(held_, {});
  std::string passed;
  for (const char letter : bytes) {
    if (letter == kFailureMark[0]) passed += std::exchange(held_, {});
    (held_.empty() && letter != kFailureMark[0] ? passed : held_) += letter;
    if (held_.empty()) continue;
    const std::optional<Failure> failure = letter == '\n' ? decode_failure(held_) : std::nullopt;
    const bool may_be_failure = kFailureMark.starts_with(std::string_view(held_).substr(0, kFailureMark.size()));
    if (failure) {
      failures.push_back(*failure);
      held_.clear();
    } else if (letter == '\n' || !may_be_failure || held_.size() > kLongestFailure) {
      passed += std::exchange(held_, {});
    }
  }
  return passed;
}

}  // namespace tutti::launcher
