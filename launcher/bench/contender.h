// A library whose collectives are timed. It works on the whole job, from one thread, and throws where a call fails.
#pragma once

#include <memory>
#include <string>

#include "call.h"

namespace tutti::bench {

class Contender {
 public:
  virtual ~Contender() = default;
  virtual std::string description() const { return {}; }
  // Does the work that a program would do once for many equal calls. False, on every rank, where it has no such call.
  virtual bool prepare(const Call& /*call*/) { return true; }
  // These two enclose each series of calls, outside its timing.
  virtual void begin_round(const Call& /*call*/) {}
  virtual void end_round() {}
  virtual void run(const Call& call, int root) = 0;
  virtual const std::byte* result(const Call& call) const { return call.out; }
  virtual void barrier() = 0;
};

// On the world of the current context, which must outlive it.
std::unique_ptr<Contender> make_tutti_contender();
// Opens the module that links MPI, and starts MPI. It comes before tutti_init, and goes after tutti_finalize.
std::unique_ptr<Contender> load_mpi_contender();

}  // namespace tutti::bench

// The MPI module's entry point, for an MPI job. The caller owns the result.
extern "C" __attribute__((visibility("default"))) tutti::bench::Contender* tutti_bench_new_mpi_contender();
