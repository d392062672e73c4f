// Tells a rank who is in the job and lets the ranks swap addresses. It is used during init only, on the caller's
// thread, and never carries payload.
#pragma once

#include <tutti/tutti.h>

#include <memory>
#include <string>

#include "control/rank_table.h"
#include "support/clock.h"
#include "support/settings.h"

namespace tutti {

class Bootstrap {
 public:
  virtual ~Bootstrap() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual const char* name() const = 0;
  // Every rank's bytes. Throws where a rank has not come within the timeout.
  virtual std::shared_ptr<const RankTable> all_gather(const std::string& mine, Duration timeout) = 0;
  // This rank has failed and leaves. The others' gathers throw the sentence.
  virtual void abandon(const std::string& /*sentence*/) {}
  // There will be no more gathers.
  virtual void end_gathers() {}
  // Init has failed, or this rank finalizes with its world aborted, so the job has failed.
  virtual void note_abort(const Error& /*cause*/) noexcept {}
  // A rank has died, so the launcher's own shutdown must not wait for it.
  virtual void note_lost_rank() {}
};

std::unique_ptr<Bootstrap> start_bootstrap(const tutti_config_t& config, const Settings& settings);

std::unique_ptr<Bootstrap> start_mpi_bootstrap(const Settings& settings);
// Whether an MPI launcher started this process, or the program has started MPI.
bool mpi_is_present();

std::unique_ptr<Bootstrap> start_thread_bootstrap(const std::string& job, int rank, int size);

}  // namespace tutti
