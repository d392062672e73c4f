// Tells a rank from its child processes, which inherit the variables that made it a rank. A rank shows that it has
// taken their place by abstract Unix sockets, which leave nothing behind and do not change the environment.
//
// A child that has left both its parent and its process group is recognised only during the rank's job, and only under
// Open MPI, srun, torchrun and `tutti run --launcher local`.
#pragma once

#include <sys/types.h>

#include <span>
#include <string>

#include "support/descriptor.h"

namespace tutti {

class Seat {
 public:
  Seat() = default;
  // `variables` are those that name the place. `is_unique`: no other job or rank on this host can have the same.
  Seat(std::string variables, bool is_unique) : variables_(std::move(variables)), is_unique_(is_unique) {}

  // Whether another process of this user has it.
  bool is_taken(std::span<const pid_t> ancestors) const;
  // Against descendants until the process ends, and where it is unique against all others while this object lives.
  // Without a descriptor or memory it does nothing.
  void take() noexcept;

 private:
  // For 0, the name that all processes look at.
  std::string socket_name(pid_t holder) const;

  std::string variables_;
  bool is_unique_ = false;
  Descriptor unique_socket_;
};

}  // namespace tutti
