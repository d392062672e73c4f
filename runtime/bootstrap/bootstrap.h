// Tells a rank who is in the job and lets the ranks swap addresses. It is used during init only, on the caller's
// thread, and never carries payload.
#pragma once

#include <tutti/tutti.h>

#include <array>
#include <memory>
#include <string>

#include "bootstrap/launch.h"
#include "bootstrap/tracker_dial.h"
#include "peers/rank_table.h"
#include "support/clock.h"
#include "support/settings.h"

namespace tutti {

class Bootstrap {
 public:
  virtual ~Bootstrap() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual const char* name() const = 0;
  // How often the job had grown when this world was made.
  virtual int generation() const { return 0; }
  // Every rank's bytes. Throws where a rank has not come within the timeout.
  virtual std::shared_ptr<const RankTable> all_gather(const std::string& mine, Duration timeout) = 0;
  // A text that all ranks have and that nobody can read off the network, or else empty. All ranks call it together,
  // once, after the first gather.
  virtual std::string agree_on_secret(Duration /*timeout*/) { return {}; }
  // This rank has failed and leaves. The others' gathers throw the sentence.
  virtual void abandon(const std::string& /*sentence*/) {}
  // There will be no more gathers.
  virtual void end_gathers() {}
  // After that: the connection to a tracker that outlives init, if there is one.
  virtual tracker::Contact take_contact() { return {}; }
  // Init has failed, and so has the job.
  virtual void note_abort(const Error& /*cause*/) noexcept {}
  // A rank has died, so the launcher's own shutdown must not wait for it.
  virtual void note_lost_rank() {}
  // Init has succeeded, so this process's children are no ranks.
  void take_seats() noexcept;

 private:
  friend std::unique_ptr<Bootstrap> start_bootstrap(const tutti_config_t& config, const Settings& settings);

  std::array<Seat, 2> seats_;
};

std::unique_ptr<Bootstrap> start_bootstrap(const tutti_config_t& config, const Settings& settings);

std::unique_ptr<Bootstrap> start_mpi_bootstrap(const LaunchedWorld& world, const Settings& settings);

std::unique_ptr<Bootstrap> start_thread_bootstrap(const std::string& job, int rank, int size);

}  // namespace tutti
