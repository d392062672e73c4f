// Uses the JSON library safely: on text that a user supplied, on bytes that are no UTF-8, and without memory.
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

// In linear time and bounded memory. Comments are allowed.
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

// Makes `place` an object. The members must be scalars or empty lists, to be filled in place: a JsonDocument that is
// built so never has a part outside it, and survives std::bad_alloc.
using JsonMembers = std::initializer_list<std::pair<const char*, nlohmann::json>>;
nlohmann::json& make_object(nlohmann::json& place, JsonMembers members);

// In ASCII, so that it cannot drive a terminal. Bytes that are no UTF-8 become U+FFFD.
template <typename Json>
std::string json_text(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', true, Json::error_handler_t::replace);
}

// After JsonLines::kept: the line of one of the object's keys, or for "" that of the object.
size_t line_of(const nlohmann::json& object, const std::string& key);

}  // namespace tutti
