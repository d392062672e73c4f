// The report as one screen of text.
#include "support/text.h"

#include <fmt/core.h>

#include <map>
#include <utility>

#include "../colour.h"
#include "../words.h"
#include "print.h"

namespace tutti::report {
namespace {

using launcher::Colour;
using launcher::counted;

constexpr size_t text_width = 120;
constexpr size_t mark_width = 10;
constexpr size_t most_pair_rows = 15;
constexpr size_t most_pair_reasons = 3;
constexpr size_t most_host_names = 4;

// The hosts that have each message.
using Messages = std::map<std::pair<Status, std::string>, std::vector<std::string>>;

std::string list_hosts(const std::vector<std::string>& hosts) {
  if (hosts.size() <= most_host_names) return join(hosts);
  return fmt::format("{} and {} more", join(std::span(hosts).first(most_host_names - 1)),
                     hosts.size() - most_host_names + 1);
}

std::string rate_text(double bytes_per_second) {
  if (bytes_per_second >= 1e9) return fmt::format("{:.2f} GB/s", bytes_per_second / 1e9);
  return fmt::format("{:.1f} MB/s", bytes_per_second / 1e6);
}

class Screen {
 public:
  explicit Screen(const Look& look) : look_(look) {}

  void add_parts(const std::vector<Part>& parts) {
    size_t width = 0;
    for (const Part& part : parts) width = std::max(width, part.kind.size() + part.name.size() + 3);
    add_heading(fmt::format("{:<{}}{:<{}}compatible", "part", width, "installed", mark_width + 1));
    for (const Part& part : parts) {
      const std::string marks = part.is_installed ? mark(Status::okay) + ' ' + mark(part.status) + "  "
                                                  : mark(Status::warning) + fmt::format(" {:<{}}  ", "-", mark_width);
      const bool shows_detail = look_.shows_messages || part.status == Status::okay;
      add_wrapped(fmt::format("{:<{}}{}", part.kind + ' ' + part.name, width, marks), width + 2 * mark_width + 3,
                  split(shows_detail ? part.detail : "", ' '));
    }
    text += '\n';
  }

  void add_facts(const Host& host) {
    add_wrapped(label("host"), mark_width, {host.name});
    std::vector<std::string> items;
    for (auto fact = host.facts.begin(); fact != host.facts.end(); ++fact) {
      const bool is_last = fact + 1 == host.facts.end() || fact[1].section != fact->section;
      items.push_back(fmt::format("{}: {}{}{}{}", fact->name, fact->addresses, fact->addresses.empty() ? "" : ", ",
                                  fact->value, is_last ? "" : ";"));
      if (is_last) add_wrapped(label(fact->section), mark_width, std::exchange(items, {}));
    }
  }

  void add_differences(const Report& report) {
    const std::vector<Difference>& differences = report.job->differences;
    text += '\n';
    add_heading(fmt::format("{} on {}{}", counted(report.job->size, "rank"), counted(report.hosts.size(), "host"),
                            report.hosts.size() == 1 ? ""
                            : differences.empty()    ? ", which are alike"
                                                     : ", which differ in"));
    size_t width = 0;
    for (const Difference& difference : differences) width = std::max(width, difference.subject.size() + 2);
    for (const Difference& difference : differences) {
      std::vector<std::string> sides;
      for (const Difference::Side& side : difference.sides)
        sides.push_back(fmt::format("{} on {}", side.value, list_hosts(side.hosts)));
      add_wrapped(fmt::format("{:<{}}", difference.subject, width), width, split(join(sides, "; "), ' '));
    }
  }

  // Of many, the worst.
  void add_pairs(std::vector<Pair> pairs) {
    const std::string summary = summarise(pairs);
    if (pairs.size() > most_pair_rows) {
      std::stable_sort(pairs.begin(), pairs.end(), [](const Pair& a, const Pair& b) {
        return std::pair(b.status(), a.bytes_per_second()) < std::pair(a.status(), b.bytes_per_second());
      });
      pairs.resize(most_pair_rows);
    }
    size_t width = 0;
    for (const Pair& pair : pairs) width = std::max(width, pair.first.size() + pair.second.size() + 5);
    constexpr const char* columns = "{:<{}}{:>11}{:>13}{:>13}  ";
    text += '\n';
    add_heading(fmt::format(columns, "pair", width, "latency", "there", "back") + "status");
    for (const Pair& pair : pairs) {
      const std::string name = pair.first + " - " + pair.second;
      const std::string row =
          pair.problem.empty()
              ? fmt::format(columns, name, width, fmt::format("{:.1f} us", pair.latency_seconds * 1e6),
                            rate_text(pair.forward_bytes_per_second), rate_text(pair.backward_bytes_per_second))
              : fmt::format(columns, name, width, "-", "-", "-");
      add_wrapped(row + mark(pair.status()), row.size() + mark_width, {remark(pair)});
    }
    text += summary;
  }

  // What the tables have not said, once for all the hosts that have it.
  void add_messages(const Report& report) {
    Messages messages;
    for (const Host& host : report.hosts) {
      for (const Fact& fact : host.facts) {
        if (fact.status != Status::okay)
          messages[{fact.status, fact.section == "settings" ? fact.advice : describe(fact)}].push_back(host.name);
      }
      for (const Part& part : host.parts) {
        if (part.status == Status::fail && !(look_.shows_parts && is_in_table(part, report.hosts[0])))
          messages[{part.status, fmt::format("{} {}: {}", part.kind, part.name, part.detail)}].push_back(host.name);
      }
    }
    for (const std::string& problem : report.job ? report.job->problems : std::vector<std::string>())
      messages.try_emplace({Status::fail, problem});
    if (report.job) add_pair_messages(report.job->pairs, messages);
    if (!messages.empty()) text += '\n';
    for (const auto& [message, hosts] : messages) {
      const bool is_everywhere = hosts.empty() || hosts.size() == report.hosts.size();
      const std::string where = is_everywhere ? "" : fmt::format("On {}: ", list_hosts(hosts));
      add_wrapped(mark(message.first), mark_width, split(where + message.second, ' '));
    }
  }

  std::string text;

 private:
  static std::string describe(const Fact& fact) {
    return fmt::format("{} is {}. {}", fact.name, fact.value, fact.advice);
  }

  static bool is_in_table(const Part& part, const Host& shown) {
    return std::any_of(shown.parts.begin(), shown.parts.end(),
                       [&](const Part& row) { return row.name == part.name && row.detail == part.detail; });
  }

  static std::string summarise(const std::vector<Pair>& pairs) {
    size_t counts[3] = {};
    for (const Pair& pair : pairs) ++counts[static_cast<size_t>(pair.status())];
    return fmt::format("{}: {} unreachable, {} slow.{}\n", counted(pairs.size(), "pair"), counts[2], counts[1],
                       pairs.size() > most_pair_rows ? " These are the worst, and --json has all." : "");
  }

  static const char* remark(const Pair& pair) {
    if (!pair.problem.empty()) return "unreachable";
    return pair.has_low_bandwidth ? "slow: low bandwidth" : pair.has_high_latency ? "slow: high latency" : "";
  }

  static void add_pair_messages(const std::vector<Pair>& pairs, Messages& messages) {
    size_t reasons = 0;
    for (const Pair& pair : pairs) {
      if (pair.status() == Status::warning) {
        messages.try_emplace({Status::warning,
                              "Some pairs are much slower than others. Check their ports' speeds and error counts, "
                              "and whether other work uses their hosts or links."});
      } else if (pair.status() == Status::fail && ++reasons <= most_pair_reasons) {
        messages.try_emplace({Status::fail, fmt::format("{} - {}: {}", pair.first, pair.second, pair.problem)});
      }
    }
  }

  std::string mark(Status status) const {
    constexpr Colour colours[] = {Colour::green, Colour::yellow, Colour::red};
    const std::string_view name = name_of(status);
    return paint(look_.has_colour, colours[static_cast<size_t>(status)], name) +
           std::string(mark_width - name.size(), ' ');
  }

  std::string label(const std::string& name) const {
    return paint(look_.has_colour, Colour::bold, fmt::format("{:<{}}", name, mark_width));
  }

  void add_heading(const std::string& heading) { text += paint(look_.has_colour, Colour::bold, heading) + '\n'; }

  // `start` takes `indent` columns on the screen. Lines break between items.
  void add_wrapped(const std::string& start, size_t indent, const std::vector<std::string>& items) {
    text += start;
    size_t column = indent;
    for (const std::string& given : items) {
      const std::string item = printable(given);
      if (column > indent && column + item.size() > text_width) {
        end_line();
        text.append(indent, ' ');
        column = indent;
      }
      text += item + ' ';
      column += item.size() + 1;
    }
    end_line();
  }

  void end_line() {
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }

  Look look_;
};

}  // namespace

std::string to_text(const Report& report, const Look& look) {
  Screen screen(look);
  if (look.shows_parts) screen.add_parts(report.hosts[0].parts);
  screen.add_facts(report.hosts[0]);
  if (report.job && report.job->size > 0) screen.add_differences(report);
  if (report.job && !report.job->pairs.empty()) screen.add_pairs(report.job->pairs);
  if (look.shows_messages) screen.add_messages(report);
  return screen.text;
}

}  // namespace tutti::report
