// Reads MindSpore's rank table: {server_count, server_list: [{server_id, device: [{device_id, rank_id}]}]}.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <sstream>

#include "../command.h"
#include "hosts.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

using nlohmann::json;

// The parser keeps no positions, so each object gains its keys' places under these names, and its own under that of "".
std::string place_key(const std::string& key) { return '\n' + key; }

json parse_with_places(const std::string& path) {
  const std::string text = read_text_file(path);
  std::istringstream stream(text);
  std::ptrdiff_t counted_bytes = 0, line = 1;
  const auto place_now = [&] {
    const std::ptrdiff_t bytes = stream.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in);
    line += std::count(text.begin() + std::exchange(counted_bytes, bytes), text.begin() + bytes, '\n');
    return fmt::format("{}:{}", path, line);
  };
  std::vector<std::map<std::string, std::string>> open_objects;
  const auto note_place = [&](int /*depth*/, json::parse_event_t event, json& parsed) {
    if (event == json::parse_event_t::object_start) {
      open_objects.emplace_back()[""] = place_now();
    } else if (event == json::parse_event_t::key) {
      if (!open_objects.back().emplace(parsed.get<std::string>(), place_now()).second) {
        throw UsageError(fmt::format("{}: {} stands twice in one object. Keep one.", place_now(), parsed.dump()));
      }
    } else if (event == json::parse_event_t::object_end) {
      for (const auto& [key, place] : open_objects.back()) parsed[place_key(key)] = place;
      open_objects.pop_back();
    }
    return true;
  };
  try {
    return json::parse(stream, note_place, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const json::exception& error) {
    const std::string what = error.what();
    throw UsageError(fmt::format("{}: this is not JSON: {}.", place_now(), what.substr(what.find(' ') + 1)));
  }
}

std::string place_of(const json& object, const std::string& key) { return object.at(place_key(key)); }

const json& member(const json& object, const std::string& key) {
  if (!object.contains(key)) throw UsageError(fmt::format("{}: this object lacks \"{}\".", place_of(object, ""), key));
  return object.at(key);
}

std::string text_of(const json& object, const std::string& key) {
  const json& value = member(object, key);
  if (value.is_structured()) return value.type_name();
  return value.is_string() ? std::string(trim(value.get<std::string>())) : value.dump();
}

int number_of(const json& object, const std::string& key) {
  std::string text = text_of(object, key);
  if (text.ends_with(".0")) text.resize(text.size() - 2);
  return checked_number(place_of(object, key), key, text, 0);
}

const json& objects_of(const json& object, const std::string& key) {
  const json& list = member(object, key);
  const auto is_object = [](const json& item) { return item.is_object(); };
  if (!list.is_array() || list.empty() || !std::all_of(list.begin(), list.end(), is_object)) {
    throw UsageError(fmt::format("{}: \"{}\" must be a list of one object or more.", place_of(object, key), key));
  }
  return list;
}

std::string host_of(const json& server) {
  const std::string key = server.contains("host_ip") ? "host_ip" : "server_id";
  const std::string name = text_of(server, key);
  if (!server.at(key).is_string())
    throw UsageError(fmt::format("{}: {} must be a string.", place_of(server, key), key));
  return checked_host_name(place_of(server, key), name);
}

void check_heading(const json& table) {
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

struct Seat {
  std::string place;
  std::string host;
  int device = 0;
};

std::map<int, Seat> seats_by_rank(const json& table) {
  std::map<int, Seat> seats;
  std::map<std::pair<std::string, int>, int> rank_on_device;
  for (const json& server : objects_of(table, "server_list")) {
    const std::string host = host_of(server);
    for (const json& device : objects_of(server, "device")) {
      const int rank = number_of(device, "rank_id");
      const Seat seat{place_of(device, "rank_id"), host, number_of(device, "device_id")};
      if (const auto [other, is_new] = seats.emplace(rank, seat); !is_new) {
        throw UsageError(
            fmt::format("{}: rank {} is also at {}. Give each rank once.", seat.place, rank, other->second.place));
      }
      if (const auto [other, is_new] = rank_on_device.emplace(std::pair(host, seat.device), rank); !is_new) {
        throw UsageError(fmt::format("{}: device {} of {} already has rank {}. Give each device once.",
                                     place_of(device, "device_id"), seat.device, host, other->second));
      }
    }
  }
  return seats;
}

}  // namespace

Placement read_rank_table(const std::string& path) {
  const json table = parse_with_places(path);
  if (!table.is_object()) throw UsageError(fmt::format("{}:1: a rank table is an object with \"server_list\".", path));
  check_heading(table);
  Placement placement;
  for (const auto& [rank, seat] : seats_by_rank(table)) {
    if (rank != std::ssize(placement.hosts)) {
      throw UsageError(fmt::format("{}: there is a rank {}, but no rank {}. Number the ranks from 0 without gaps.",
                                   seat.place, rank, placement.hosts.size()));
    }
    placement.hosts.push_back(seat.host);
    placement.devices.push_back(seat.device);
  }
  return placement;
}

}  // namespace tutti::launcher
