// The report for a whole job. Every rank calls it once, after tutti_init.
//
// The lowest rank of each host probes it. Of TUTTI_SECRET only its presence is shown or sent.
#pragma once

#include <optional>
#include <string>

#include "survey.h"

namespace tutti::report {

// Rank 0 gets the report.
std::optional<Report> survey_job(const Options& options);

// One line on standard error, from a rank whose findings cannot get to rank 0.
void complain_alone(std::optional<int> rank, const std::string& problem);

}  // namespace tutti::report
