#include "support/json.h"

#include <algorithm>
#include <istream>
#include <vector>

#include "support/error.h"
#include "support/text.h"

namespace tutti {
namespace {

using nlohmann::json;

// Lends the text to the parser, which tells no positions itself.
class JsonSource : public std::streambuf {
 public:
  JsonSource(std::string_view text, std::string_view path) : text_(text), path_(path) {
    char* const first = const_cast<char*>(text.data());
    setg(first, first, first + text.size());
  }

  size_t line() { return line_at(static_cast<size_t>(gptr() - eback())); }
  [[noreturn]] void refuse(size_t line, std::string_view cause) const {
    fail(TUTTI_ERROR_SETTING, "{}{}: {}.", path_.empty() ? "line " : printable(path_) + ":", line, cause);
  }

  // A pass of its own, since building the values up to a limit would take seconds.
  void check_limits() {
    int depth = 0;
    size_t values = 1, stretch_start = 0;
    for (size_t at = 0; at < text_.size(); ++at) {
      const char letter = text_[at];
      if (letter == '"' || (letter >= '0' && letter <= '9')) stretch_start = at;
      if (letter == '"' || letter == '/') at = end_of_string_or_comment(at);
      if (at - stretch_start > max_json_stretch_bytes) {
        refuse(line_at(stretch_start),
               fmt::format("a string or gap is longer than the limit of {} bytes", max_json_stretch_bytes));
      }
      if (letter == ']' || letter == '}') --depth;
      if (letter != '[' && letter != '{' && letter != ',') continue;
      if (letter != ',' && ++depth > max_json_depth) {
        refuse(line_at(at), fmt::format("this is nested deeper than the limit of {} levels", max_json_depth));
      }
      if (++values > max_json_values) {
        refuse(line_at(at), fmt::format("this holds more than the limit of {} values", max_json_values));
      }
    }
  }

 private:
  size_t end_of_string_or_comment(size_t at) const {
    if (text_.substr(at, 2) == "/*") return std::min(text_.find("*/", at + 2), text_.size()) + 1;
    const bool is_string = text_[at] == '"';
    for (++at; at < text_.size(); ++at) {
      if (is_string ? text_[at] == '"' : text_[at] == '\n' || text_[at] == '\r') break;
      if (is_string && text_[at] == '\\') ++at;
    }
    return at;
  }

  // Offsets never decrease.
  size_t line_at(size_t offset) {
    const std::string_view passed = text_.substr(counted_bytes_, offset - counted_bytes_);
    counted_bytes_ = offset;
    return line_ += static_cast<size_t>(std::count(passed.begin(), passed.end(), '\n'));
  }

  std::string_view text_, path_;
  size_t counted_bytes_ = 0, line_ = 1;
};

// The library's own parser with a callback searches the whole array at the end of each of its objects.
class JsonBuilder final : public json::json_sax_t {
 public:
  JsonBuilder(JsonSource& source, JsonLines lines, json& root) : source_(source), lines_(lines), next_(&root) {}

  bool null() override { return add(nullptr); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(number_integer_t value) override { return add(value); }
  bool number_unsigned(number_unsigned_t value) override { return add(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override { return add(value); }
  bool string(string_t& value) override { return add(value); }
  bool binary(binary_t& value) override { return add(value); }
  bool start_array(size_t /*size*/) override { return enter(json::array()); }
  bool start_object(size_t /*size*/) override { return enter(json::object()) && note_line(""); }
  bool end_array() override { return leave(); }
  bool end_object() override { return leave(); }

  bool key(string_t& name) override {
    const auto [member, is_new] = open_.back()->get_ref<json::object_t&>().emplace(name, nullptr);
    if (!is_new) {
      source_.refuse(source_.line(), fmt::format("\"{}\" stands twice in one object. Keep one", printable(name)));
    }
    next_ = &member->second;
    return name.empty() || name.starts_with('\n') ? refuse_if_lines_are_kept() : note_line(name);
  }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/, const json::exception& error) override {
    const std::string_view what = error.what();
    source_.refuse(source_.line(), "this is not JSON: " + printable(what.substr(what.find(' ') + 1)));
  }

 private:
  bool add(json value) {
    if (!open_.empty() && open_.back()->is_array()) next_ = &open_.back()->emplace_back();
    *next_ = std::move(value);
    return true;
  }
  bool enter(json container) {
    add(std::move(container));
    open_.push_back(next_);
    return true;
  }
  bool leave() {
    open_.pop_back();
    return true;
  }
  bool note_line(const std::string& name) {
    if (lines_ == JsonLines::kept) (*open_.back())['\n' + name] = source_.line();
    return true;
  }
  bool refuse_if_lines_are_kept() {
    if (lines_ == JsonLines::kept) source_.refuse(source_.line(), "a key is empty or starts with a line break");
    return true;
  }

  JsonSource& source_;
  JsonLines lines_;
  json* next_;
  std::vector<json*> open_;
};

void take_apart(json& value) {
  if (!value.is_structured()) return;
  for (json& member : value) take_apart(member);
  value.clear();
}

}  // namespace

JsonDocument::~JsonDocument() { take_apart(root); }

json parse_json(std::string_view text, std::string_view path, JsonLines lines) {
  JsonSource source(text, path);
  source.check_limits();
  JsonDocument document;
  JsonBuilder builder(source, lines, document.root);
  std::istream stream(&source);
  json::sax_parse(stream, &builder, json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true);
  return std::move(document.root);
}

json& make_object(json& place, JsonMembers members) {
  place = json::object();
  for (const auto& [key, value] : members) place[key] = value;
  return place;
}

size_t line_of(const json& object, const std::string& key) { return object.at('\n' + key).get<size_t>(); }

}  // namespace tutti
