// The timing loop and the check, which are the same code for every contender. All calls are collective on the world.
#pragma once

#include <span>

#include "contender.h"
#include "options.h"
#include "results.h"

namespace tutti::bench {

enum class Part {
  paired,     // Makes as many calls in a round as the other paired entrants.
  candidate,  // Fills a round by itself. A slow one that lies far behind the best has only one round.
  yardstick   // Fills a round by itself, and has no result to check.
};

struct Entrant {
  Contender& contender;
  const Call& call;
  Part part;
  Timing& timing;
};

// The slowest rank's time for one call, from a short trial.
double trial_us(Contender& contender, const Call& call, const Options& options);

// Checks the prepared entrants, then times them in turns. Gives the calls in a round of the first.
int race(std::span<const Entrant> entrants, const Options& options);

struct Yardstick {
  const char* name;
  std::unique_ptr<Contender> contender;
};

// `rival` may be null. Its call has buffers or a type of its own, or is `call`.
Measurement measure(const Call& call, const Options& options, Contender& tutti, Contender* rival,
                    const Call& rival_call, std::span<const Yardstick> floors = {});

}  // namespace tutti::bench
