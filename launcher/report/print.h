// The report's two forms.
#pragma once

#include <string>

#include "findings.h"

namespace tutti::report {

struct Look {
  bool has_colour = false;
  bool shows_parts = true;
  bool shows_messages = true;  // The reasons and remedies of warnings and failures.
};

std::string to_text(const Report& report, const Look& look);
std::string to_json(const Report& report);

}  // namespace tutti::report
