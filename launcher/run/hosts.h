// Where ranks run: host lists, host files and rank tables. Bad input throws a UsageError that names its place.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::launcher {

constexpr int most_ranks = 1 << 20;

struct Host {
  std::string name;
  int slots = 1;
  int max_slots = most_ranks;
  bool is_counted = false;  // False for a name that stands once, and alone.
};

struct Placement {
  std::vector<std::string> hosts;  // By rank. Empty: the launcher chooses.
  std::vector<int> devices;        // By rank, and only from a rank table.
};

// Both give each host once, in the order of first mention.
std::vector<Host> parse_host_list(std::string_view list);
std::vector<Host> read_host_file(const std::string& path);

Placement read_rank_table(const std::string& path);

// Neighbouring ranks share a host. Without `size` there is a rank for each slot.
Placement place_ranks(const std::vector<Host>& hosts, std::optional<int> size, bool oversubscribe);

bool is_this_host(const std::string& name);

// For the readers. `place` opens the message, as in "hosts.txt:3".
std::string read_text_file(const std::string& path, size_t limit_bytes);
std::string checked_host_name(const std::string& place, std::string_view name);
int checked_number(const std::string& place, std::string_view what, std::string_view text, int least);

}  // namespace tutti::launcher
