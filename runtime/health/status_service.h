// Answers `tutti status` with a census. Everything runs on the control thread.
#pragma once

#include "health/census.h"
#include "health/status_address.h"
#include "peers/acceptor.h"

namespace tutti {

class StatusService {
 public:
  StatusService(const Roster& roster, Census& census, Meter& meter);

  // Adds the descriptors to wait for.
  void advance(std::vector<pollfd>& events);

 private:
  size_t count_askers() const;
  CensusRequest request_for(StatusWish wish) const;
  void admit(std::unique_ptr<Descriptor>& visitor);
  void answer(StatusWish wish, const JobStatus& status);

  const Roster& roster_;
  Census& census_;
  Meter& meter_;
  Acceptor<Descriptor> acceptor_;
  std::map<StatusWish, std::vector<Descriptor>> askers_;
};

}  // namespace tutti
