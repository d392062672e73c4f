#include "manual.h"

#include <fmt/chrono.h>
#include <tutti/tutti.h>

#include <sstream>

#include "support/environment.h"
#include "support/setting_table.h"
#include "support/text.h"

namespace tutti::launcher {
namespace {

std::string as_roff(std::string_view line) {
  std::string roff = line.starts_with('.') || line.starts_with('\'') ? "\\&" : "";
  for (const char letter : line)
    roff += letter == '\\' ? "\\e" : letter == '-' ? "\\-" : letter == '`' ? "" : std::string(1, letter);
  return roff;
}

// Indented lines keep their layout.
void print_paragraphs(const std::string& text) {
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("Usage: ")) {
      fmt::print(".B {}\n", as_roff(line.substr(line.find(' ') + 1)));
    } else if (line.starts_with(' ')) {
      fmt::print(".nf\n{}\n.fi\n", as_roff(line));
    } else {
      fmt::print("{}\n", line.empty() ? ".PP" : as_roff(line));
    }
  }
}

void print_entry(std::string name, std::string_view default_value, std::string_view meaning) {
  if (!default_value.empty()) name += fmt::format(" (default {})", default_value);
  fmt::print(".TP\n.B {}\n{}\n", as_roff(name), as_roff(meaning));
}

}  // namespace

void print_manual_start(const std::string& overview) {
  const std::time_t now = parse_number<std::time_t>(variable("SOURCE_DATE_EPOCH")).value_or(std::time(nullptr));
  fmt::print(".TH TUTTI 1 {:%F} \"tutti {}\"\n.SH NAME\n", fmt::gmtime(now), tutti_version());
  fmt::print("tutti \\- start, check and time jobs that use the Tutti collective runtime\n.SH SYNOPSIS\n");
  print_paragraphs(overview);
  fmt::print(".SH COMMANDS\n");
}

void print_manual_section(const boost::program_options::options_description& options, const Help& help) {
  print_paragraphs(help.before_options);
  for (const auto& option : options.options()) {
    // Such as "-b [ --minbytes ]" and "SIZE (=8)".
    const std::string names = option->format_name(), value = option->format_parameter();
    const std::string letter = names.starts_with("--") ? "" : names.substr(0, 2) + ", ";
    const size_t usual = std::min(value.find(" (="), value.size());
    print_entry(letter + "--" + option->long_name() + (value.empty() ? "" : ' ' + value.substr(0, usual)),
                usual == value.size() ? "" : value.substr(usual + 3, value.size() - usual - 4), option->description());
  }
  print_paragraphs('\n' + help.after_options);
}

void print_manual_end() {
  fmt::print(".SH ENVIRONMENT\n");
  print_entry("NO_COLOR", "", "Turns colour off, which is only ever used on a terminal.");
  for (const SettingRow& row : setting_table()) print_entry(std::string(row.name), row.default_value, row.help);
  fmt::print(".SH SEE ALSO\n.BR mpirun (1),\n.BR srun (1)\n");
}

}  // namespace tutti::launcher
