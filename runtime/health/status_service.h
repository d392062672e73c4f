// Answers `tutti status` with a census of the job, for the job's own user only. It runs on the control thread.
#pragma once

#include <vector>

#include "health/census.h"

namespace tutti {

class StatusService {
 public:
  StatusService(const Roster& roster, const Control& control, Census& census);

  // Adds what to wait for.
  void advance(std::vector<pollfd>& events);

 private:
  void answer(const JobReport& job);

  const Control& control_;
  Census& census_;
  Descriptor listener_;
  bool is_watching_ = false;        // The listener was among the last events to wait for.
  std::vector<Descriptor> askers_;  // One census serves them all.
};

}  // namespace tutti
