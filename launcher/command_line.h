// Option parsing that every subcommand shares: --help, suggestions, and UsageError for every mistake.
#pragma once

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/variables_map.hpp>
#include <optional>
#include <span>
#include <string>

#include "words.h"

namespace tutti::launcher {

struct CommandLine {
  boost::program_options::variables_map options;
  Arguments operands;

  bool has(const char* name) const { return options.count(name) > 0; }
  std::string text(const char* name, const std::string& otherwise = "") const {
    return has(name) ? options[name].as<std::string>() : otherwise;
  }
  template <typename Number>
  Number number(const char* name, Number least, Number most, Number otherwise) const {
    return has(name) ? parse_in_range(name, text(name), least, most) : otherwise;
  }
};

struct Option {
  const char* names;  // Such as "ranks,n".
  const char* value;  // What to call it, or null for a flag.
  const char* help;
  bool may_repeat = false;  // Its value is then of the type Arguments.
};

boost::program_options::options_description describe(std::span<const Option> options);

struct Help {
  std::string before_options;
  std::string after_options;
};

// Empty where --help was given, which has then been printed.
std::optional<CommandLine> parse_command_line(const Arguments& arguments,
                                              boost::program_options::options_description options, const Help& help);

// For the operands after the first `most`.
void refuse_extra_operands(const Arguments& operands, size_t most = 0);

}  // namespace tutti::launcher
