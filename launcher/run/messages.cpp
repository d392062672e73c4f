#include "messages.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cinttypes>
#include <cstdio>
#include <utility>

#include "../words.h"
#include "support/environment.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

constexpr std::string_view notice_mark = "\x1etutti-notice ";
constexpr size_t longest_notice = 400;
constexpr size_t longest_uncut_list = 256;
constexpr size_t list_part_bytes = 32 << 10;

constexpr std::array launcher_names{"local", "openmpi4", "openmpi5", "mpich", "slurm"};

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

// The one list of the orders' words, for writing and for reading.
template <typename Visit>
void for_each_order(const Visit& visit) {
  visit("launcher", &Orders::launcher);
  visit("rank", &Orders::rank);
  visit("size", &Orders::size);
  visit("origin", &Orders::origin);
  visit("master", &Orders::master_address);
  visit("port", &Orders::master_port);
  visit("bind", &Orders::binds);
  visit("tag", &Orders::tags_output);
  visit("output", &Orders::output_folder);
  visit("devices", &Orders::devices);
  visit("local_ranks", &Orders::local_ranks);
  visit("local_sizes", &Orders::local_sizes);
  visit("layout", &Orders::slurm_layout);
  visit("lists", &Orders::list_parts);
  visit("nccl", &Orders::replaces_nccl);
  visit("witness", &Orders::reports_death);
  visit("tracker", &Orders::tracker);
  visit("report", &Orders::report_fd);
}

std::string word_of(int number) { return std::to_string(number); }
std::string word_of(const std::string& text) { return escape(text); }
std::string word_of(const std::vector<int>& numbers) { return encode_cycle(numbers); }
std::string word_of(LauncherKind kind) { return launcher_names[static_cast<size_t>(kind)]; }

void read_word(const std::string& word, int& number) { number = std::stoi(word); }
void read_word(const std::string& word, bool& flag) { flag = word != "0"; }
void read_word(const std::string& word, std::string& text) { text = word; }
void read_word(const std::string& word, LauncherKind& kind) {
  kind = static_cast<LauncherKind>(choose("launcher", word, {launcher_names.begin(), launcher_names.end()}));
}
void read_word(const std::string& word, std::vector<int>& numbers) {
  for (const std::string& number : split(word, ',')) numbers.push_back(std::stoi(number));
}

void apply_all(Orders& orders, const Arguments& words) {
  for (const std::string& word : words) {
    const std::string key = word.substr(0, word.find('='));
    const std::string value = key == word ? "" : unescape(word.substr(key.size() + 1));
    bool is_known = key == "arg";
    if (is_known) orders.program.push_back(value);
    for_each_order([&](const char* name, auto member) {
      if (key == name) read_word(value, orders.*member);
      is_known |= key == name;
    });
    if (!is_known)
      throw UsageError(fmt::format("{} does not know '{}'. Install the same Tutti on every host.", host_name(), key));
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

std::optional<Notice> decode_notice(const std::string& line) {
  if (!line.starts_with(notice_mark)) return {};
  Notice notice;
  char host[256] = {};
  int event = 0;
  const int fields =
      std::sscanf(line.c_str() + notice_mark.size(), "event=%d rank=%d wait=%d at=%" SCNd64 " host=%255s", &event,
                  &notice.rank, &notice.wait_status, &notice.nanoseconds, host);
  if (fields != 5) return {};
  notice.event = static_cast<Notice::Event>(event);
  notice.host = host;
  return notice;
}

}  // namespace

Arguments encode(const Orders& orders) {
  const Orders usual;
  Arguments words;
  for_each_order([&](const char* name, auto member) {
    if (orders.*member != usual.*member) words.push_back(name + ('=' + word_of(orders.*member)));
  });
  for (const std::string& argument : orders.program) words.push_back("arg=" + escape(argument));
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
  const std::string lists = join(
      encode(Orders{.devices = orders.devices, .local_ranks = orders.local_ranks, .local_sizes = orders.local_sizes}),
      "/");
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

std::string encode(const Notice& notice) {
  return fmt::format("{}event={} rank={} wait={} at={} host={}\n", notice_mark, static_cast<int>(notice.event),
                     notice.rank, notice.wait_status, notice.nanoseconds, escape(notice.host));
}

std::string NoticeFilter::pass(std::string_view bytes, std::vector<Notice>& notices) {
  if (bytes.empty()) return std::exchange(held_, {});
  std::string passed;
  for (const char letter : bytes) {
    if (letter == notice_mark[0]) passed += std::exchange(held_, {});
    (held_.empty() && letter != notice_mark[0] ? passed : held_) += letter;
    if (held_.empty()) continue;
    const std::optional<Notice> notice = letter == '\n' ? decode_notice(held_) : std::nullopt;
    const bool may_be_notice = notice_mark.starts_with(std::string_view(held_).substr(0, notice_mark.size()));
    if (notice) {
      notices.push_back(*notice);
      held_.clear();
    } else if (letter == '\n' || !may_be_notice || held_.size() > longest_notice) {
      passed += std::exchange(held_, {});
    }
  }
  return passed;
}

}  // namespace tutti::launcher
