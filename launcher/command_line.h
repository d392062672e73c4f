// Option parsing that every subcommand shares: --help, suggestions, and UsageError for every mistake.
#pragma once

#include <boost/program_options/options_description.hpp>
#include <boost/program_options/variables_map.hpp>
#include <optional>
#include <string>

#include "command.h"

namespace tutti::launcher {

struct CommandLine {
  boost::program_options::variables_map options;
  Arguments operands;
};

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
