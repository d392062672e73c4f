// Looks at this host. It changes nothing there.
#pragma once

#include <string>
#include <vector>

#include "findings.h"
#include "support/clock.h"
#include "support/settings.h"

namespace tutti::report {

struct Options {
  Duration limit;  // For the probes, and for each pair of hosts.
  std::string python;
};

// Takes no longer than the limit.
Host survey_host(const Options& options);

// The facts that need no probe. Each of these functions gives one section.
std::vector<Fact> installation_facts();
std::vector<Fact> network_facts(const Settings& settings);
std::vector<Fact> limit_facts();
std::vector<Fact> setting_facts(const Settings& settings);

// From cmake/revision.cmake.
extern const char* const git_hash;
extern const char* const git_branch;

}  // namespace tutti::report
