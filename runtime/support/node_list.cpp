#include "support/node_list.h"

#include <algorithm>

#include "support/error.h"
#include "support/text.h"

namespace tutti {
namespace {

constexpr int64_t most_counted_nodes = int64_t{1} << 31;
constexpr size_t most_node_digits = 12;
constexpr size_t most_quoted_pattern_bytes = 80;

// -1 where it is none.
int64_t node_number(std::string_view digits) {
  return digits.size() <= most_node_digits ? parse_number<int64_t>(digits).value_or(-1) : -1;
}

}  // namespace

std::vector<std::string_view> split_node_list(std::string_view list) {
  std::vector<std::string_view> parts;
  bool is_in_brackets = false;
  for (size_t start = 0, at = 0; at <= list.size(); ++at) {
    if (at == list.size() || (list[at] == ',' && !is_in_brackets)) {
      if (const std::string_view part = trim(list.substr(start, at - start)); !part.empty()) parts.push_back(part);
      start = at + 1;
    } else if (list[at] == '[' || list[at] == ']') {
      is_in_brackets = list[at] == '[';
    }
  }
  return parts;
}

NodePattern::NodePattern(std::string_view text) {
  std::string_view rest = text;
  for (size_t open = 0; (open = rest.find('[')) != std::string_view::npos;) {
    const size_t close = rest.find(']', open);
    if (close == std::string_view::npos)
      fail(TUTTI_ERROR_SETTING, "\"{}\" lacks a ]", printable(text, most_quoted_pattern_bytes));
    Bracket& bracket = brackets_.emplace_back();
    bracket.prefix = rest.substr(0, open);
    for (size_t start = open + 1, end = 0; start <= close; start = end + 1) {
      end = rest.find_first_of(",]", start);
      add_range(bracket, trim(rest.substr(start, end - start)));
    }
    count_ = std::min(count_ * std::min(bracket.count, most_counted_nodes), most_counted_nodes);
    rest.remove_prefix(close + 1);
  }
  suffix_ = rest;
}

void NodePattern::add_range(Bracket& bracket, std::string_view text) {
  const size_t dash = text.find('-');
  const std::string_view first_digits = trim(text.substr(0, dash));
  const int64_t first = node_number(first_digits);
  const int64_t last = dash == std::string_view::npos ? first : node_number(trim(text.substr(dash + 1)));
  if (first < 0 || last < first) {
    fail(TUTTI_ERROR_SETTING, "\"{}\" in brackets is no number or rising range, as in node[01-04,07]",
         printable(text, most_quoted_pattern_bytes));
  }
  bracket.ranges.push_back({first, first_digits.size(), bracket.count});
  bracket.count += std::min(last - first + 1, most_counted_nodes);
}

std::string NodePattern::name(int64_t index) const {
  std::vector<std::string> parts(brackets_.size());
  for (size_t i = parts.size(); i-- > 0; index /= brackets_[i].count) {
    const Bracket& bracket = brackets_[i];
    const int64_t place = index % bracket.count;
    const Range& range = *(std::ranges::upper_bound(bracket.ranges, place, {}, &Range::before) - 1);
    parts[i] = fmt::format("{}{:0{}}", bracket.prefix, range.first + place - range.before, range.digits);
  }
  return join(parts, "") + suffix_;
}

}  // namespace tutti
