// The stage of init in which ranks agree on all that the choice of algorithms depends on. Nothing is measured, so a
// repeated run makes the same choices.
#pragma once

#include "context/enrolment.h"
#include "link/mesh.h"
#include "plan/tuning.h"

namespace tutti {

struct Calibration {
  plan::Machine machine;
  plan::TuningTable tuning;  // Without rules where there is none for this job.
};

Calibration calibrate(Enrolment& enrolment, const Roster& roster, const Settings& settings, const net::Plugin* plugin,
                      const Routes& routes, const Log& log);

}  // namespace tutti
