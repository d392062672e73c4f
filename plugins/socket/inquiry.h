// Finds the rail that kills the connections to one peer, by resets or by damage. Neither shows which rail it was: only
// the runtime sees damage, and a peer that gives up a connection resets its healthy streams. So once a few connections
// in a row have died young, each new one goes without another rail, until one lasts. The connecting side does this.
#pragma once

#include <algorithm>
#include <vector>

#include "rail.h"

namespace tutti::tcp {

class Inquiry {
 public:
  // A connection that gets this old has lasted.
  static constexpr Clock::duration youth = 1s;

  void note_early_death() { ++early_deaths_; }
  void note_survival() { early_deaths_ = 0; }

  // Of the rails that a new connection could take, best first, those that it should go without.
  std::vector<Rail*> suspects(std::vector<Rail*> rails) const {
    const size_t count = rails.size();
    if (early_deaths_ < tolerated_deaths || count < 2) return {};
    std::ranges::reverse(rails);
    std::stable_partition(rails.begin(), rails.end(), [](const Rail* rail) { return rail->is_blamed(); });
    const size_t turn = (early_deaths_ - tolerated_deaths) % (2 * count);
    if (turn < count) return {rails[turn]};
    // Several may be bad, so each is then tried alone.
    rails.erase(rails.end() - 1 - static_cast<ptrdiff_t>(turn - count));
    return rails;
  }

 private:
  static constexpr size_t tolerated_deaths = 3;

  size_t early_deaths_ = 0;
};

}  // namespace tutti::tcp
