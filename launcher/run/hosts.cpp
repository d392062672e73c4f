#include "hosts.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>

#include "../command.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

constexpr size_t npos = std::string::npos;

// What one line, or one item of a list, says.
struct Entry {
  std::string place;
  std::string name;
  std::optional<int> slots;
  std::optional<int> max_slots;
  bool is_total = false;  // Open MPI's slots= is the host's total, whereas MPICH's counts add up.
};

bool is_number(std::string_view text) { return !text.empty() && text.find_first_not_of("0123456789") == npos; }

// Blanks beside = and : part nothing.
std::vector<std::string> words_of(std::string line) {
  std::replace(line.begin(), line.end(), '\t', ' ');
  // No-break spaces come with text that was copied from a web page.
  for (size_t at = 0; (at = line.find("\u00a0", at)) != npos;) line.replace(at, 2, " ");
  std::vector<std::string> words;
  for (const std::string& word : split(line, ' ')) {
    const auto joins = [](char letter) { return letter == '=' || letter == ':'; };
    if (words.empty() || !(joins(word.front()) || joins(words.back().back()))) words.emplace_back();
    words.back() += word;
  }
  return words;
}

void set_count(const Entry& entry, std::optional<int>& count, std::string_view text) {
  if (text.size() > 2 && text.front() == '"' && text.back() == '"') text = text.substr(1, text.size() - 2);
  const int value = checked_number(entry.place, "the count of slots", text, 1);
  if (count && *count != value) {
    throw UsageError(fmt::format("{}: {} has both {} and {} slots. Keep one.", entry.place, entry.name, *count, value));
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
    throw UsageError(fmt::format("{}: {:?} after {} is no count. Give each host as NAME, NAME:4 or NAME slots=4.",
                                 entry.place, word, entry.name));
  }
}

Entry parse_entry(const std::string& place, const std::vector<std::string>& words) {
  const std::string& first = words[0];
  const size_t colon = first.find(':');
  if (colon != first.rfind(':')) {
    throw UsageError(
        fmt::format("{}: {:?} has several colons. Write NAME:4, and give an IPv6 host by its name.", place, first));
  }
  Entry entry{.place = place, .name = checked_host_name(place, first.substr(0, colon))};
  if (colon != npos) set_count(entry, entry.slots, first.substr(colon + 1));
  for (size_t i = 1; i < words.size(); ++i) read_field(entry, words[i]);
  if (entry.slots && entry.max_slots && *entry.slots > *entry.max_slots) {
    throw UsageError(fmt::format("{}: slots={} is more than max_slots={}.", place, *entry.slots, *entry.max_slots));
  }
  return entry;
}

std::vector<Host> merge(const std::vector<Entry>& entries) {
  std::vector<Host> hosts;
  std::map<std::string, std::pair<const Entry*, size_t>> first_mentions;
  int total = 0;
  for (const Entry& entry : entries) {
    const int slots = entry.slots.value_or(entry.max_slots.value_or(1));
    total += slots;
    if (total > kMostRanks) throw UsageError(fmt::format("{}: that makes over {} slots.", entry.place, kMostRanks));
    const auto [mention, is_new] = first_mentions.try_emplace(to_lower(entry.name), &entry, hosts.size());
    const auto [first, index] = mention->second;
    if (is_new) {
      hosts.push_back({entry.name, slots, entry.max_slots.value_or(kMostRanks), entry.slots || entry.max_slots});
    } else if (entry.is_total || first->is_total) {
      throw UsageError(fmt::format("{}: {} is also at {}, and slots= could mean its total or more. List it once.",
                                   entry.place, entry.name, first->place));
    } else {
      hosts[index].slots += slots;
      hosts[index].is_counted = true;
    }
  }
  return hosts;
}

}  // namespace

std::string read_text_file(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "re"), std::fclose);
  std::string text;
  for (int letter = 0; file && (letter = std::getc(file.get())) != EOF; text += static_cast<char>(letter)) {
    if (letter == 0) throw UsageError(fmt::format("{} is UTF-16, or no text at all. Save it as UTF-8.", path));
  }
  if (!file || std::ferror(file.get()))
    throw UsageError(fmt::format("cannot read {}: {}.", path, std::strerror(errno)));
  return text.starts_with("\xef\xbb\xbf") ? text.substr(3) : text;
}

// Launchers hand the name to ssh and to shells.
std::string checked_host_name(const std::string& place, std::string_view name) {
  const auto is_alphanumeric = [](unsigned char letter) { return std::isalnum(letter) != 0; };
  const auto is_allowed = [&](char letter) {
    return is_alphanumeric(letter) || letter == '.' || letter == '-' || letter == '_';
  };
  if (is_number(name)) {
    throw UsageError(
        fmt::format("{}: {} is a number, not a host name. A count is written NAME:{}.", place, name, name));
  }
  if (name.empty() || name.size() > 253 || !is_alphanumeric(name[0]) ||
      !std::all_of(name.begin(), name.end(), is_allowed)) {
    throw UsageError(fmt::format(
        "{}: {:?} is no host name. One starts with a letter or digit, and has only those, '.', '-' and '_'.", place,
        name));
  }
  return std::string(name);
}

int checked_number(const std::string& place, std::string_view what, std::string_view text, int least) {
  int value = 0;
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (problem != std::errc{} || end != text.data() + text.size() || value < least || value > kMostRanks) {
    throw UsageError(
        fmt::format("{}: {} is {:?}, but must be a whole number from {} to {}.", place, what, text, least, kMostRanks));
  }
  return value;
}

std::vector<Host> parse_host_list(std::string_view list) {
  std::vector<Entry> entries;
  for (const std::string& item : split(list, ',')) {
    entries.push_back(parse_entry(fmt::format("item {} of --hosts", entries.size() + 1), words_of(item)));
  }
  if (entries.empty()) throw UsageError("--hosts names no host. Write it as a:4,b:4.");
  return merge(entries);
}

std::vector<Host> read_host_file(const std::string& path) {
  const std::string text = read_text_file(path);
  if (trim(text).starts_with('{')) throw UsageError(fmt::format("{} looks like JSON. Try --rank-table.", path));
  std::vector<Entry> entries;
  for (size_t start = 0, number = 1; start < text.size(); ++number) {
    const size_t end = std::min(text.find_first_of("\r\n", start), text.size());
    const std::string line = text.substr(start, end - start);
    start = end + (text.compare(end, 2, "\r\n") == 0 ? 2 : 1);
    const std::vector<std::string> words = words_of(line.substr(0, std::min(line.find('#'), line.find("//"))));
    if (!words.empty()) entries.push_back(parse_entry(fmt::format("{}:{}", path, number), words));
  }
  if (entries.empty()) throw UsageError(fmt::format("{} names no host. Write one on each line, as NAME:4.", path));
  return merge(entries);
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
  while (left > 0) {
    const int left_before = left;
    for (size_t i = 0; i < hosts.size() && left > 0; ++i) {
      if (counts[i] == hosts[i].max_slots) continue;
      ++counts[i];
      --left;
    }
    if (left == left_before) throw UsageError(fmt::format("-n is {} more than the hosts' max_slots allow.", left));
  }
  Placement placement;
  for (size_t i = 0; i < hosts.size(); ++i) placement.hosts.insert(placement.hosts.end(), counts[i], hosts[i].name);
  return placement;
}

bool is_this_host(const std::string& name) {
  const std::string own = to_lower(host_name()), other = to_lower(name);
  return other == "localhost" || other == "127.0.0.1" || other == own || other == own.substr(0, own.find('.'));
}

}  // namespace tutti::launcher
