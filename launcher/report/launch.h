// Joins and leaves the job that a launcher started, on a network that may be broken. For the main thread.
//
// Open MPI ends a job whose start meets a blocked pair. So across hosts MPI only gives each rank the address of a
// tracker on rank 0, and the ranks start through MPI alone if that fails.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "mpi_star.h"
#include "support/clock.h"
#include "support/secret.h"

namespace tutti::report {

// By the rules of tutti_init.
bool is_launched();
// What the launcher's variables say, for when init has failed.
std::optional<int> launched_rank();

class Launch {
 public:
  explicit Launch(Duration limit) : limit_(limit) {}

  // Calls tutti_init, and throws its failure. MPI's own start has no deadline.
  void join();
  // The longest that `join` should take.
  Duration time_to_join() const { return 5 * limit_; }
  // Under MPI it waits for rank 0, whose report would be lost if the launcher saw another rank end badly.
  void leave();
  // The same wait, for any thread, and without MPI's help.
  void linger() const;

 private:
  void init(std::vector<std::string> settings, int rank, int size) const;
  // Gives all ranks the token and address of rank 0.
  void invite(int rank, int size, Secret& token, std::string& address) const;
  bool join_at_tracker(int rank, int size) const;

  Duration limit_;
  const MpiStar* mpi_ = nullptr;
  bool has_joined_ = false;
};

}  // namespace tutti::report
