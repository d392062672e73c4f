// A job for people: once in full, or as a screen that is drawn again and again.
#include "support/text.h"

#include <fmt/format.h>

#include "health/diagnosis.h"
#include "health/slowness.h"
#include "views.h"

namespace tutti::status {
namespace {

using Lines = std::vector<std::string>;

constexpr size_t most_name_bytes = 256;
constexpr size_t name_columns = 16;
constexpr size_t most_minor_rows = 4;
constexpr size_t rows_of_a_large_job = 8;

void append(Lines& lines, const Lines& more) { lines.insert(lines.end(), more.begin(), more.end()); }

std::string heading_of(const JobStatus& status) {
  return fmt::format("Job {:016x}, with {} rank(s)", status.job.job_id, status.size);
}

std::string format_call_rate(double calls, const Summary& summary) {
  const double rate = calls / summary.window_seconds();
  return fmt::format("{:.{}f}", rate, rate < 10 ? 1 : 0);
}

std::string format_traffic(uint64_t bytes, const Summary& summary) {
  return bytes == 0 ? "-" : format_bit_rate(static_cast<double>(bytes) / summary.window_seconds());
}

std::string overview_of(const Summary& summary) {
  const double ranks = summary.answered;
  std::string text =
      fmt::format("In {} the average rank made {} calls a second, and spent {} of its time in them.",
                  describe_window(summary), format_call_rate(static_cast<double>(summary.calls) / ranks, summary),
                  format_percent(summary.mean_time_in_calls()));
  if (summary.resent_bytes != 0 && summary.resent_bytes >= summary.sent_bytes / 100) {
    const auto sent = static_cast<double>(std::max(summary.sent_bytes, summary.resent_bytes));
    text += fmt::format(" {} of the bytes had to be sent again.",
                        format_percent(static_cast<double>(summary.resent_bytes) / sent));
  }
  if (summary.failovers != 0) text += fmt::format(" {} connection(s) had to leave an interface.", summary.failovers);
  return text;
}

Lines states_of(const Summary& summary) {
  Lines lines;
  for (const auto& [state, ranks] : summary.states) lines.push_back(printable(state) + ": " + ranks.describe());
  return lines;
}

// A single rank among thousands still shows.
std::string spread_of(const Summary& summary) {
  constexpr std::string_view shades = ".:+#";
  std::string bar;
  for (const uint64_t ranks : summary.ranks_by_time_in_calls)
    bar += ranks == 0 ? ' ' : shades[std::min<uint64_t>(8 * ranks / summary.answered, shades.size() - 1)];
  return fmt::format("Ranks by their time in calls: 0% |{}| 100%", bar);
}

// Each table starts with an empty line and its heading, and has the most telling rows first.
Lines group_table(const Summary& summary) {
  std::vector<const GroupSummary*> groups;
  for (const auto& [id, group] : summary.groups) {
    if (group.active != 0) groups.push_back(&group);
  }
  std::ranges::stable_sort(groups, std::greater(), &GroupSummary::in_this_group);
  constexpr auto columns = "{:<16}  {:>6}  {:>8}  {:>8}  {:>9}  {:>12}";
  Lines lines{"", fmt::format(columns, "GROUP", "RANKS", "IN CALLS", "CALLS/S", "A CALL", "BYTES A CALL")};
  for (const GroupSummary* group : groups) {
    const double share = Share::fraction(static_cast<double>(group->in_this_group));
    const uint64_t calls = std::max<uint64_t>(group->calls, 1);
    lines.push_back(fmt::format(
        columns, printable(group->name, name_columns), group->size, format_percent(share / group->active),
        format_call_rate(static_cast<double>(group->calls) / group->active, summary),
        format_seconds(share * summary.window_seconds() / static_cast<double>(calls)), group->bytes / calls));
  }
  return lines;
}

Lines link_table(const JobStatus& status) {
  constexpr auto columns = "{:<16}  {:<16}  {:<10}  {:>4}  {:>15}";
  Lines lines{"", fmt::format(columns, "FROM", "TO", "INTERFACE", "BUSY", "RATE WHILE BUSY")};
  const auto end = [&](int rank) { return printable(fmt::format("{} {}", rank, status.host_of(rank)), name_columns); };
  for (const NetFlow& flow : status.summary.flows) {
    lines.push_back(fmt::format(columns, end(flow.from), end(flow.to), printable(flow.interface, name_columns),
                                format_percent(Share::fraction(flow.busy)),
                                format_bit_rate(static_cast<double>(flow.bytes_per_second))));
  }
  return lines;
}

Lines rank_table(const JobStatus& status) {
  const Summary& summary = status.summary;
  size_t host_width = 4;
  for (const RankRow& row : summary.rows)
    host_width = std::max(host_width, printable(status.host_of(row.rank), name_columns).size());
  constexpr auto columns = "{:>6}  {:<{}}  {:>8}  {:>7}  {:>10}  {}";
  Lines lines{"", fmt::format(columns, "RANK", "HOST", host_width, "IN CALLS", "CALLS/S", "SENDS", "STATE")};
  for (const RankRow& row : summary.rows) {
    lines.push_back(fmt::format(columns, row.rank, printable(status.host_of(row.rank), name_columns), host_width,
                                format_percent(Share::fraction(row.in_calls)),
                                format_call_rate(static_cast<double>(row.calls), summary),
                                format_traffic(row.sent_bytes, summary), printable(row.activity, max_sentence_bytes)));
  }
  return lines;
}

// Nothing of a table without rows.
Lines first_rows(Lines table, size_t rows) {
  table.resize(rows == 0 || table.size() == 2 ? 0 : std::min(table.size(), rows + 2));
  return table;
}

Lines table_of_reports(const JobStatus& status) {
  size_t host_width = 4;
  for (const RankReport& rank : status.job.ranks)
    host_width = std::max(host_width, printable(rank.host, most_name_bytes).size());
  constexpr auto columns = "{:>4}  {:<{}}  {:>7}  {}";
  Lines lines{"", fmt::format(columns, "RANK", "HOST", host_width, "PID", "STATE")};
  for (const RankReport& rank : status.job.ranks) {
    lines.push_back(fmt::format(columns, rank.rank, printable(rank.host, most_name_bytes), host_width,
                                rank.pid == 0 ? "" : std::to_string(rank.pid),
                                printable(describe_activity(rank, is_live(status)), max_sentence_bytes)));
  }
  return lines;
}

// No character takes more columns than bytes, so these two count bytes.
Lines wrapped(const std::string& text, size_t columns) {
  Lines lines;
  for (const std::string& word : split(text, ' ')) {
    if (lines.empty() || lines.back().size() + 1 + word.size() > columns) {
      lines.push_back(word);
    } else {
      lines.back() += ' ' + word;
    }
  }
  return lines;
}

void cut_to(std::string& line, size_t columns) {
  while (columns > 0 && columns < line.size() && (line[columns] & 0xc0) == 0x80) --columns;
  line.resize(std::min(line.size(), columns));
}

}  // namespace

std::string text_of(const JobStatus& status) {
  Lines lines{heading_of(status)};
  if (status.job.ranks.empty()) {
    append(lines, states_of(status.summary));
    append(lines, {spread_of(status.summary), "", "Those that spend least time in calls:"});
    append(lines, first_rows(rank_table(status), rows_of_a_large_job));
  } else {
    append(lines, table_of_reports(status));
  }
  lines.emplace_back();
  if (is_live(status)) lines.push_back(overview_of(status.summary));
  append(lines, verdict_on(status));
  return join(lines, "\n") + '\n';
}

Lines screen_of(const JobStatus& status, size_t columns, size_t most_lines) {
  const Summary& summary = status.summary;
  Lines lines{heading_of(status)};
  for (const std::string& finding : verdict_on(status)) append(lines, wrapped(finding, columns));
  lines.resize(std::min(lines.size(), std::max<size_t>(most_lines / 2, 4)));
  append(lines, wrapped(overview_of(summary), columns));

  const auto room = [&] { return most_lines - std::min(most_lines, lines.size() + 2); };
  if (static_cast<size_t>(status.size) > std::min(room() / 2, summary.rows.size())) {
    append(lines, states_of(summary));
    lines.push_back(spread_of(summary));
  }
  append(lines, first_rows(group_table(summary), std::min(room() / 5, most_minor_rows)));
  append(lines, first_rows(link_table(status), std::min(room() / 4, most_minor_rows)));
  append(lines, first_rows(rank_table(status), room()));
  lines.resize(std::min(lines.size(), most_lines));
  for (std::string& line : lines) cut_to(line, columns);
  return lines;
}

}  // namespace tutti::status
