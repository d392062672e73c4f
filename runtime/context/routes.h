// The stage of init that turns the host's topology into a rank's adapters and the order of rings.
#pragma once

#include "context/enrolment.h"
#include "link/mesh.h"

namespace tutti {

// Also sets the calling thread's home. Ring places are gathered, so ranks agree on them whatever each has detected.
Routes choose_routes(Enrolment& enrolment, const Roster& roster, const Settings& settings, const net::Plugin* plugin,
                     const Log& log);

}  // namespace tutti
