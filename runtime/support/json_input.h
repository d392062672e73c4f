// Parses JSON that a user supplied, in linear time and bounded memory. Comments are allowed.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace tutti {

inline constexpr int max_json_depth = 64;
inline constexpr size_t max_json_values = 5'000'000;
// From one string or number to the next. The library quotes all of that in an error, at great cost.
inline constexpr size_t max_json_stretch_bytes = 1 << 20;

enum class JsonLines : bool { dropped, kept };

// Throws TUTTI_ERROR_SETTING with "<path>:<line>: <cause>." for bad syntax, for a key that stands twice in an object,
// and past the limits above. With JsonLines::kept, every object gains members whose keys start with a newline.
// Without a path, errors start with "line <line>".
nlohmann::json parse_json(std::string_view text, std::string_view path, JsonLines lines = JsonLines::dropped);

// The library's destructor allocates, and ends the process if it cannot. This owner takes a document apart without.
class JsonDocument {
 public:
  explicit JsonDocument(nlohmann::json value = nullptr) : root(std::move(value)) {}
  ~JsonDocument();
  JsonDocument(const JsonDocument&) = delete;
  JsonDocument& operator=(const JsonDocument&) = delete;

  nlohmann::json root;
};

// After JsonLines::kept: the line of one of the object's keys, or for "" that of the object.
size_t line_of(const nlohmann::json& object, const std::string& key);

}  // namespace tutti
