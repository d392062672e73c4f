// tutti(1) in roff, from the commands' own options and the table of settings.
#pragma once

#include <string>

#include "command_line.h"

namespace tutti::launcher {

// As the only argument of `tutti` it prints the page, and as that of a command its section.
inline constexpr const char* manual_option = "--manual";

void print_manual_start(const std::string& overview);
void print_manual_section(const boost::program_options::options_description& options, const Help& help);
void print_manual_end();

}  // namespace tutti::launcher
