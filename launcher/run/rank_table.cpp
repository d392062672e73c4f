// Reads MindSpore's rank table: {server_count, server_list: [{server_id, device: [{device_id, rank_id}]}]}.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "../command.h"
#include "hosts.h"
#include "support/error.h"
#include "support/json.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

using nlohmann::json;

constexpr size_t most_rank_table_bytes = 64 << 20;

class RankTableReader {
 public:
  explicit RankTableReader(const std::string& path) : path_(printable(path)) {}

  Placement read(const json& table) const {
    if (!table.is_object())
      throw UsageError(fmt::format("{}:1: a rank table is an object with \"server_list\".", path_));
    check_heading(table);
    Placement placement;
    for (const auto& [rank, entry] : entries_by_rank(table)) {
      if (rank != std::ssize(placement.hosts)) {
        throw UsageError(fmt::format("{}: there is a rank {}, but no rank {}. Number the ranks from 0 without gaps.",
                                     place_of(*entry.source, "rank_id"), rank, placement.hosts.size()));
      }
      placement.hosts.push_back(entry.host);
      placement.devices.push_back(entry.device);
    }
    return placement;
  }

 private:
  struct RankEntry {
    const json* source;
    std::string host;
    int device = 0;
  };

  std::string place_of(const json& object, const std::string& key) const {
    return fmt::format("{}:{}", path_, line_of(object, key));
  }

  const json& member(const json& object, const std::string& key) const {
    if (!object.contains(key))
      throw UsageError(fmt::format("{}: this object lacks \"{}\".", place_of(object, ""), key));
    return object.at(key);
  }

  std::string text_of(const json& object, const std::string& key) const {
    const json& value = member(object, key);
    if (value.is_structured()) return value.type_name();
    return value.is_string() ? std::string(trim(value.get<std::string>())) : value.dump();
  }

  int number_of(const json& object, const std::string& key) const {
    std::string text = text_of(object, key);
    if (text.ends_with(".0")) text.resize(text.size() - 2);
    return checked_number(place_of(object, key), key, text, 0);
  }

  const json& objects_of(const json& object, const std::string& key) const {
    const json& list = member(object, key);
    const auto is_object = [](const json& item) { return item.is_object(); };
    if (!list.is_array() || list.empty() || !std::all_of(list.begin(), list.end(), is_object)) {
      throw UsageError(fmt::format("{}: \"{}\" must be a list of one object or more.", place_of(object, key), key));
    }
    return list;
  }

  // Beside an address, server_id is only a label.
  std::string host_of(const json& server) const {
    const std::string key = server.contains("host_ip")     ? "host_ip"
                            : server.contains("server_ip") ? "server_ip"
                                                           : "server_id";
    const std::string name = text_of(server, key);
    if (!server.at(key).is_string())
      throw UsageError(fmt::format("{}: {} must be a string.", place_of(server, key), key));
    return checked_host_name(place_of(server, key), name);
  }

  void check_heading(const json& table) const {
    if (table.contains("status") && to_lower(text_of(table, "status")) != "completed") {
      throw UsageError(fmt::format("{}: the status is not \"completed\". Wait until the table has been written.",
                                   place_of(table, "status")));
    }
    const auto listed = static_cast<int>(objects_of(table, "server_list").size());
    if (table.contains("server_count") && number_of(table, "server_count") != listed) {
      throw UsageError(fmt::format("{}: server_count is {}, but server_list has {}. Make them agree.",
                                   place_of(table, "server_count"), number_of(table, "server_count"), listed));
    }
  }

  std::map<int, RankEntry> entries_by_rank(const json& table) const {
    std::map<int, RankEntry> entries;
    std::map<std::string, std::map<int, int>> rank_on_device;
    for (const json& server : objects_of(table, "server_list")) {
      const std::string host = host_of(server);
      std::map<int, int>& ranks_here = rank_on_device[host];
      for (const json& device : objects_of(server, "device")) {
        const int rank = number_of(device, "rank_id");
        const RankEntry entry{&device, host, number_of(device, "device_id")};
        if (const auto [other, is_new] = entries.emplace(rank, entry); !is_new) {
          throw UsageError(fmt::format("{}: rank {} is also at {}. Give each rank once.", place_of(device, "rank_id"),
                                       rank, place_of(*other->second.source, "rank_id")));
        }
        if (const auto [other, is_new] = ranks_here.emplace(entry.device, rank); !is_new) {
          throw UsageError(fmt::format("{}: device {} of {} already has rank {}. Give each device once.",
                                       place_of(device, "device_id"), entry.device, host, other->second));
        }
      }
    }
    return entries;
  }

  std::string path_;
};

}  // namespace

Placement read_rank_table(const std::string& path) {
  try {
    return RankTableReader(path).read(parse_json(read_text_file(path, most_rank_table_bytes), path, JsonLines::kept));
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

}  // namespace tutti::launcher
