// Times the default choice of algorithm beside every forced one, in turns within one process.
#pragma once

#include <memory>
#include <vector>

#include "measure.h"
#include "plan/planner.h"

namespace tutti::bench {

// The planner's name for the call and its size. Empty for sendrecv, exchange and the uneven collectives.
std::optional<plan::Query> query_of(const Call& call);

// All calls are collective on the world, which must outlive it.
class AlgorithmRace {
 public:
  AlgorithmRace();
  ~AlgorithmRace();

  const plan::Shape& shape() const { return shape_; }
  // `tutti` is the default choice, and `algorithms` holds those that can serve the call and are worth timing.
  Measurement measure(const Call& call, const Options& options);

 private:
  struct Forced;

  std::vector<plan::Algorithm> worth_timing(const plan::Query& query) const;
  Contender& forced(plan::Algorithm algorithm);

  plan::Shape shape_;
  std::unique_ptr<Contender> default_;
  std::vector<std::unique_ptr<Forced>> forced_;  // Each has a context, made on first use.
};

}  // namespace tutti::bench
