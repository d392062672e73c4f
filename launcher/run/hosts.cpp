#include "hosts.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <numeric>
#include <unordered_map>

#include "../command.h"
#include "support/error.h"
#include "support/input_file.h"
#include "support/node_list.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

constexpr size_t npos = std::string::npos;
constexpr size_t most_host_file_bytes = 32 << 20;
constexpr size_t most_line_bytes = 1 << 20;
constexpr size_t most_quoted_bytes = 300;

// What one line, or one item of a list, says.
struct Entry {
  std::string place;
  std::string name;  // A node list.
  std::optional<int> slots;
  std::optional<int> max_slots;
  bool is_total = false;  // Open MPI's slots= is the host's total, whereas MPICH's counts add up.

  int slots_of_each() const { return slots.value_or(max_slots.value_or(1)); }
};

std::string quoted_input(std::string_view text) { return '"' + printable(text, most_quoted_bytes) + '"'; }

bool is_number(std::string_view text) { return !text.empty() && text.find_first_not_of("0123456789") == npos; }

// Blanks beside = and : part nothing, and nor do those within brackets.
std::vector<std::string> words_of(std::string line) {
  std::replace(line.begin(), line.end(), '\t', ' ');
  // No-break spaces come with text that was copied from a web page.
  for (size_t at = 0; (at = line.find("\u00a0", at)) != npos;) line.replace(at, 2, "  ");
  std::vector<std::string> words;
  bool is_in_brackets = false;
  for (const std::string& word : split(line, ' ')) {
    const auto joins = [](char letter) { return letter == '=' || letter == ':'; };
    if (words.empty() || !(is_in_brackets || joins(word.front()) || joins(words.back().back()))) words.emplace_back();
    words.back() += word;
    if (const size_t at = word.find_last_of("[]"); at != npos) is_in_brackets = word[at] == '[';
  }
  return words;
}

void set_count(const Entry& entry, std::optional<int>& count, std::string_view text) {
  if (text.size() > 2 && text.front() == '"' && text.back() == '"') text = text.substr(1, text.size() - 2);
  const int value = checked_number(entry.place, "the count of slots", text, 1);
  if (count && *count != value) {
    throw UsageError(
        fmt::format("{}: {} has both {} and {} slots. Keep one.", entry.place, printable(entry.name), *count, value));
  }
  count = value;
}

void read_field(Entry& entry, const std::string& word) {
  if (is_number(word)) return set_count(entry, entry.slots, word);
  const size_t equals = word.find('=');
  std::string key = equals == npos ? "" : to_lower(word.substr(0, equals));
  std::replace(key.begin(), key.end(), '-', '_');
  if (key == "slots" || key == "cpu" || key == "count") {
    set_count(entry, entry.slots, word.substr(equals + 1));
    entry.is_total = true;
  } else if (key == "max_slots" || key == "slots_max") {
    set_count(entry, entry.max_slots, word.substr(equals + 1));
    entry.is_total = true;
  } else if (key == "binding" || key == "ifhn") {
    fmt::print(stderr, "tutti run: {}: {}= is ignored. See --bind and TUTTI_SOCKET_IFNAME.\n", entry.place, key);
  } else if (key == "user" || key == "username" || key == "port") {
    throw UsageError(fmt::format("{}: {}= is not passed on. Put it in ~/.ssh/config.", entry.place, key));
  } else {
    throw UsageError(fmt::format("{}: {} after {} is no count. Give each host as NAME, NAME:4 or NAME slots=4.",
                                 entry.place, quoted_input(word), printable(entry.name)));
  }
}

Entry parse_entry(const std::string& place, const std::vector<std::string>& words) {
  const std::string& first = words[0];
  const size_t colon = first.find(':');
  if (colon != first.rfind(':')) {
    throw UsageError(fmt::format("{}: {} has several colons. Write NAME:4, and give an IPv6 host by its name.", place,
                                 quoted_input(first)));
  }
  Entry entry{.place = place, .name = first.substr(0, colon)};
  if (colon != npos) set_count(entry, entry.slots, first.substr(colon + 1));
  for (size_t i = 1; i < words.size(); ++i) read_field(entry, words[i]);
  if (entry.slots && entry.max_slots && *entry.slots > *entry.max_slots) {
    throw UsageError(fmt::format("{}: slots={} is more than max_slots={}.", place, *entry.slots, *entry.max_slots));
  }
  return entry;
}

// Takes entries one by one, and expands their node lists only when it is sure that they are not too many.
class HostList {
 public:
  void add(Entry entry) {
    const std::vector<std::string_view> parts = split_node_list(entry.name);
    if (parts.empty()) checked_host_name(entry.place, entry.name);
    for (const std::string_view part : parts) {
      const NodePattern pattern = pattern_of(entry, part);
      checked_host_name(entry.place, pattern.name(0));
      total_slots_ += pattern.count() * entry.slots_of_each();
      if (total_slots_ > most_ranks)
        throw UsageError(fmt::format("{}: that makes over {} slots, which is the limit.", entry.place, most_ranks));
    }
    entries_.push_back(std::move(entry));
  }

  size_t size() const { return entries_.size(); }

  std::vector<Host> merge() && {
    for (const Entry& entry : entries_) {
      for (const std::string_view part : split_node_list(entry.name)) {
        const NodePattern pattern(part);
        for (int64_t index = 0; index < pattern.count(); ++index)
          merge_host(entry, checked_host_name(entry.place, pattern.name(index)));
      }
    }
    return std::move(hosts_);
  }

 private:
  static NodePattern pattern_of(const Entry& entry, std::string_view text) {
    try {
      return NodePattern(text);
    } catch (const Error& error) {
      throw UsageError(fmt::format("{}: {}.", entry.place, error.what()));
    }
  }

  void merge_host(const Entry& entry, const std::string& name) {
    const auto [mention, is_new] = first_mentions_.try_emplace(to_lower(name), &entry, hosts_.size());
    const auto [first, index] = mention->second;
    if (is_new) {
      hosts_.push_back(
          {name, entry.slots_of_each(), entry.max_slots.value_or(most_ranks), entry.slots || entry.max_slots});
    } else if (entry.is_total || first->is_total) {
      throw UsageError(fmt::format("{}: {} is also at {}, and slots= could mean its total or more. List it once.",
                                   entry.place, name, first->place));
    } else {
      hosts_[index].slots += entry.slots_of_each();
      hosts_[index].is_counted = true;
    }
  }

  std::vector<Entry> entries_;
  int64_t total_slots_ = 0;
  std::vector<Host> hosts_;
  std::unordered_map<std::string, std::pair<const Entry*, size_t>> first_mentions_;
};

// All at once, since parsing up to a fault at the end would take seconds.
std::vector<std::string_view> lines_of(const std::string& path, std::string_view text) {
  std::vector<std::string_view> lines;
  int commas = 0;
  for (size_t start = 0, end = 0; start < text.size(); start = end = end + (text.substr(end, 2) == "\r\n" ? 2 : 1)) {
    for (const char* letters = text.data(); end < text.size() && letters[end] != '\n' && letters[end] != '\r'; ++end)
      commas += letters[end] == ',' ? 1 : 0;
    lines.push_back(text.substr(start, end - start));
    if (end - start > most_line_bytes || std::ssize(lines) + commas > most_ranks) {
      throw UsageError(fmt::format("{}:{}: a host file has at most {} lines and commas, and {} MiB on a line.", path,
                                   lines.size(), most_ranks, most_line_bytes >> 20));
    }
  }
  return lines;
}

}  // namespace

std::string read_text_file(const std::string& path, size_t limit_bytes) {
  constexpr std::string_view what = "the file";
  try {
    return read_input_file(path, what, limit_bytes);
  } catch (const Error& error) {
    const std::string sentence = error.what();
    throw UsageError("cannot read" + sentence.substr(sentence.find(what) + what.size()));
  }
}

// Launchers hand the name to ssh and to shells.
std::string checked_host_name(const std::string& place, std::string_view name) {
  const auto is_alphanumeric = [](unsigned char letter) { return std::isalnum(letter) != 0; };
  const auto is_allowed = [&](char letter) {
    return is_alphanumeric(letter) || letter == '.' || letter == '-' || letter == '_';
  };
  if (is_number(name)) {
    throw UsageError(fmt::format("{}: {} is a number, not a host name. A count is written NAME:{}.", place,
                                 printable(name), printable(name)));
  }
  if (name.empty() || name.size() > 253 || !is_alphanumeric(name[0]) ||
      !std::all_of(name.begin(), name.end(), is_allowed)) {
    throw UsageError(
        fmt::format("{}: {} is no host name. One starts with a letter or digit, and has only those, '.', '-' and '_'.",
                    place, quoted_input(name)));
  }
  return std::string(name);
}

int checked_number(const std::string& place, std::string_view what, std::string_view text, int least) {
  const int value = parse_number<int>(text).value_or(-1);
  if (value < least || value > most_ranks) {
    throw UsageError(fmt::format("{}: {} is {}, but must be a whole number from {} to {}.", place, what,
                                 quoted_input(text), least, most_ranks));
  }
  return value;
}

std::vector<Host> parse_host_list(std::string_view list) {
  HostList hosts;
  for (const std::string_view item : split_node_list(list)) {
    const std::vector<std::string> words = words_of(std::string(item));
    if (!words.empty()) hosts.add(parse_entry(fmt::format("item {} of --hosts", hosts.size() + 1), words));
  }
  if (hosts.size() == 0) throw UsageError("--hosts names no host. Write it as a:4,b:4.");
  return std::move(hosts).merge();
}

std::vector<Host> read_host_file(const std::string& path) {
  const std::string text = read_text_file(path, most_host_file_bytes);
  const std::string name = printable(path, most_quoted_bytes);
  if (trim(text).starts_with('{')) throw UsageError(fmt::format("{} looks like JSON. Try --rank-table.", name));
  HostList hosts;
  size_t number = 0;
  for (const std::string_view line : lines_of(name, text)) {
    ++number;
    const std::vector<std::string> words =
        words_of(std::string(line.substr(0, std::min(line.find('#'), line.find("//")))));
    if (!words.empty()) hosts.add(parse_entry(fmt::format("{}:{}", name, number), words));
  }
  if (hosts.size() == 0) throw UsageError(fmt::format("{} names no host. Write one on each line, as NAME:4.", name));
  return std::move(hosts).merge();
}

Placement place_ranks(const std::vector<Host>& hosts, std::optional<int> size, bool oversubscribe) {
  int slots = 0;
  for (const Host& host : hosts) slots += host.slots;
  int left = size.value_or(slots);
  const bool has_counts = std::any_of(hosts.begin(), hosts.end(), [](const Host& host) { return host.is_counted; });
  if (left > slots && has_counts && !oversubscribe) {
    throw UsageError(
        fmt::format("-n is {}, but the hosts' slots add up to {}. Add hosts, or --oversubscribe.", left, slots));
  }
  std::vector<int> counts;
  for (const Host& host : hosts) left -= counts.emplace_back(std::min(left, host.slots));
  std::vector<size_t> with_room(hosts.size());
  std::iota(with_room.begin(), with_room.end(), 0);
  while (left > 0) {
    std::erase_if(with_room, [&](size_t i) { return counts[i] == hosts[i].max_slots; });
    if (with_room.empty()) throw UsageError(fmt::format("-n is {} more than the hosts' max_slots allow.", left));
    for (size_t i = 0; i < with_room.size() && left > 0; ++i, --left) ++counts[with_room[i]];
  }
  Placement placement;
  for (size_t i = 0; i < hosts.size(); ++i) placement.hosts.insert(placement.hosts.end(), counts[i], hosts[i].name);
  return placement;
}

bool is_this_host(const std::string& name) {
  static const std::string own = to_lower(host_name());
  const std::string other = to_lower(name);
  return other == "localhost" || other == "127.0.0.1" || other == own || other == own.substr(0, own.find('.'));
}

}  // namespace tutti::launcher
