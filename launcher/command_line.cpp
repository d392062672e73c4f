#include "command_line.h"

#include <boost/program_options/parsers.hpp>
#include <iostream>

#include "manual.h"

namespace tutti::launcher {

namespace po = boost::program_options;

po::options_description describe(std::span<const Option> options) {
  po::options_description description("Options", 110);
  auto add = description.add_options();
  for (const auto& [names, value, help, may_repeat] : options) {
    if (value == nullptr) add(names, help);
    if (value != nullptr && may_repeat) add(names, po::value<Arguments>()->value_name(value), help);
    if (value != nullptr && !may_repeat) add(names, po::value<std::string>()->value_name(value), help);
  }
  return description;
}

std::optional<CommandLine> parse_command_line(const Arguments& arguments, po::options_description options,
                                              const Help& help) {
  options.add_options()("help,h", "Show this text");
  if (arguments == Arguments{manual_option}) {
    print_manual_section(options, help);
    return std::nullopt;
  }
  CommandLine line;
  try {
    // An abbreviation would stop working as soon as another option shares it.
    const int style = po::command_line_style::default_style & ~po::command_line_style::allow_guessing;
    const po::parsed_options parsed = po::command_line_parser(arguments).options(options).style(style).run();
    po::store(parsed, line.options);
    line.operands = po::collect_unrecognized(parsed.options, po::include_positional);
  } catch (const po::unknown_option& error) {
    std::vector<std::string> known;
    for (const auto& option : options.options()) known.push_back("--" + option->long_name());
    const std::string word = error.get_option_name();
    refuse_unknown("option", word.substr(0, word.find('=')), known);
  } catch (const po::error& error) {
    throw UsageError(std::string(error.what()) + ".");
  }
  if (!line.has("help")) return line;
  std::cout << help.before_options << '\n' << options << '\n' << help.after_options;
  return std::nullopt;
}

void refuse_extra_operands(const Arguments& operands, size_t most) {
  if (operands.size() > most) throw UsageError('"' + operands[most] + "\" is not an option.");
}

}  // namespace tutti::launcher
