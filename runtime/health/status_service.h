// Answers `tutti status` with a census of the job, for the job's own user only. It runs on the control thread.
#pragma once

#include <vector>

#include "health/census.h"
#include "peers/acceptor.h"

namespace tutti {

class StatusService {
 public:
  StatusService(const Roster& roster, Census& census);

  // Adds what to wait for.
  void advance(std::vector<pollfd>& events);

 private:
  void admit(std::unique_ptr<Descriptor>& visitor);
  void answer(const JobReport& job);

  Census& census_;
  Acceptor<Descriptor> acceptor_;
  std::vector<Descriptor> askers_;  // One census serves them all.
};

}  // namespace tutti
