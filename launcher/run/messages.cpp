#include "messages.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <cinttypes>
#include <cstdio>
#include <utility>

#include "../words.h"
#include "support/environment.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

constexpr std::string_view failure_mark = "\x1etutti-rank-failed ";
constexpr size_t longest_failure = 400;
constexpr size_t longest_uncut_list = 256;
constexpr size_t list_part_bytes = 32 << 10;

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

std::string list_part_name(int index) { return fmt::format("TUTTI_RUN_LISTS_{}", index); }

Arguments encode_lists(const Orders& orders) {
  Arguments words;
  if (!orders.devices.empty()) words.push_back("devices=" + encode_cycle(orders.devices));
  if (!orders.local_ranks.empty()) words.push_back("local_ranks=" + encode_cycle(orders.local_ranks));
  if (!orders.local_sizes.empty()) words.push_back("local_sizes=" + encode_cycle(orders.local_sizes));
  return words;
}

std::vector<int> decode_numbers(const std::string& list) {
  std::vector<int> numbers;
  for (const std::string& number : split(list, ',')) numbers.push_back(std::stoi(number));
  return numbers;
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
    orders.devices = decode_numbers(value);
  } else if (key == "local_ranks") {
    orders.local_ranks = decode_numbers(value);
  } else if (key == "local_sizes") {
    orders.local_sizes = decode_numbers(value);
  } else if (key == "lists") {
    orders.list_parts = std::stoi(value);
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

void apply_all(Orders& orders, const Arguments& words) {
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    apply(orders, word.substr(0, equals), equals == std::string::npos ? "" : unescape(word.substr(equals + 1)));
  }
}

std::string take_list_parts(int count) {
  std::string lists;
  for (int index = 0; index < count; ++index) {
    const std::string name = list_part_name(index);
    if (variable(name.c_str()).empty())
      throw std::runtime_error(fmt::format("the launcher did not pass {} on to {}.", name, host_name()));
    lists += variable(name.c_str());
    unsetenv(name.c_str());
  }
  return lists;
}

std::optional<Failure> decode_failure(const std::string& line) {
  if (!line.starts_with(failure_mark)) return {};
  Failure failure;
  char host[256] = {};
  const int fields = std::sscanf(line.c_str() + failure_mark.size(), "rank=%d wait=%d at=%" SCNd64 " host=%255s",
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
  if (orders.launcher == LauncherKind::local) add("rank", std::to_string(orders.rank));
  add("size", std::to_string(orders.size));
  if (orders.master_address.empty()) add("origin", orders.origin);
  if (!orders.master_address.empty()) add("master", orders.master_address);
  add("port", std::to_string(orders.master_port));
  if (!orders.binds) add("bind", "none");
  if (orders.tags_output) add("tag", "1");
  if (!orders.output_folder.empty()) add("output", orders.output_folder);
  for (std::string& word : encode_lists(orders)) words.push_back(std::move(word));
  if (orders.list_parts > 0) add("lists", std::to_string(orders.list_parts));
  if (!orders.tracker.empty()) add("tracker", orders.tracker);
  if (orders.report_fd != Orders{}.report_fd) add("report", std::to_string(orders.report_fd));
  for (const std::string& argument : orders.program) add("arg", argument);
  return words;
}

Orders decode_orders(const Arguments& words) {
  Orders orders;
  apply_all(orders, words);
  apply_all(orders, split(take_list_parts(orders.list_parts), '/'));
  if (orders.program.empty()) throw UsageError(fmt::format("{} is for the use of 'tutti run' itself.", shim_option));
  return orders;
}

Arguments move_long_lists(Orders& orders) {
  const std::string lists = join(encode_lists(orders), "/");
  if (lists.size() <= list_part_bytes) return {};
  orders.devices = orders.local_ranks = orders.local_sizes = {};
  Arguments entries;
  for (size_t at = 0; at < lists.size(); at += list_part_bytes)
    entries.push_back(list_part_name(orders.list_parts++) + '=' + lists.substr(at, list_part_bytes));
  return entries;
}

std::string encode_cycle(const std::vector<int>& numbers) {
  // Knuth, Morris and Pratt's table: the longest start with which each part of the list also ends.
  std::vector<size_t> border(numbers.size());
  for (size_t at = 1; numbers.size() > longest_uncut_list && at < numbers.size(); ++at) {
    size_t length = border[at - 1];
    while (length > 0 && numbers[at] != numbers[length]) length = border[length - 1];
    border[at] = length + (numbers[at] == numbers[length] ? 1 : 0);
  }
  return fmt::format("{}", fmt::join(numbers.begin(), numbers.end() - border.back(), ","));
}

std::string encode(const Failure& failure) {
  return fmt::format("{}rank={} wait={} at={} host={}\n", failure_mark, failure.rank, failure.wait_status,
                     failure.nanoseconds, escape(failure.host));
}

std::string FailureFilter::pass(std::string_view bytes, std::vector<Failure>& failures) {
  if (bytes.empty()) return std::exchange(held_, {});
  std::string passed;
  for (const char letter : bytes) {
    if (letter == failure_mark[0]) passed += std::exchange(held_, {});
    (held_.empty() && letter != failure_mark[0] ? passed : held_) += letter;
    if (held_.empty()) continue;
    const std::optional<Failure> failure = letter == '\n' ? decode_failure(held_) : std::nullopt;
    const bool may_be_failure = failure_mark.starts_with(std::string_view(held_).substr(0, failure_mark.size()));
    if (failure) {
      failures.push_back(*failure);
      held_.clear();
    } else if (letter == '\n' || !may_be_failure || held_.size() > longest_failure) {
      passed += std::exchange(held_, {});
    }
  }
  return passed;
}

}  // namespace tutti::launcher
