#include "plan/verifier.h"

#include <algorithm>
#include <vector>

#include "plan/verify/schedule.h"
#include "plan/verify/symbolic_memory.h"

namespace tutti::plan {
namespace {

// Who knows that who has entered a barrier. A message tells what its sender knew when the round began.
class Arrivals final : public Effects {
 public:
  explicit Arrivals(const Subject& subject)
      : subject_(subject), known_(subject.size(), Ranks(subject.size() / word_bits + 1)) {
    for (int rank = 0; rank < subject.size(); ++rank) known_[rank][rank / word_bits] = bit_of(rank);
    told_ = known_;
  }

  void begin_round(int rank) override { told_[rank] = known_[rank]; }

  void deliver(int sender, const Step& /*send*/, int receiver, const Step& /*receive*/) override {
    Ranks& known = known_[receiver];
    std::transform(known.begin(), known.end(), told_[sender].begin(), known.begin(),
                   [](uint64_t a, uint64_t b) { return a | b; });
  }

  void check_result() const override {
    for (int rank = 0; rank < subject_.size(); ++rank) {
      for (int other = 0; other < subject_.size(); ++other) {
        if ((known_[rank][other / word_bits] & bit_of(other)) == 0)
          subject_.fail(rank, "may leave the barrier before rank " + std::to_string(other) + " enters");
      }
    }
  }

 private:
  using Ranks = std::vector<uint64_t>;  // A bit for each.
  static constexpr int word_bits = 64;

  static uint64_t bit_of(int rank) { return uint64_t{1} << (rank % word_bits); }

  const Subject& subject_;
  std::vector<Ranks> known_;
  std::vector<Ranks> told_;
};

void check_roles(const Subject& subject) {
  if (subject.plans.empty() || subject.roles.size() != subject.plans.size()) {
    throw Fault("The verifier needs one role and one plan for each rank, and at least one rank.");
  }
  for (int rank = 0; rank < subject.size(); ++rank) {
    const Role& role = subject.roles[rank];
    if (role.rank != rank || role.root != subject.root())
      subject.fail(rank, "has another rank's role, or another root");
  }
  const bool has_root = only_root_has_input(subject.collective()) || only_root_has_output(subject.collective());
  if (has_root && (subject.root() < 0 || subject.root() >= subject.size())) {
    subject.fail(subject.root(), "is the root, but not in the group");
  }
}

void run_and_check(const Subject& subject, Effects&& effects) {
  run_schedule(subject, effects);
  effects.check_result();
}

}  // namespace

std::optional<std::string> verify(const Query& query, const Choice& choice, std::span<const Role> roles,
                                  std::span<const Plan> plans) {
  const Subject subject{query, choice, roles, plans};
  try {
    check_roles(subject);
    for (int rank = 0; rank < subject.size(); ++rank) check_form(subject, rank);
    if (query.collective == Collective::barrier) {
      run_and_check(subject, Arrivals(subject));
    } else {
      run_and_check(subject, SymbolicMemory(subject));
    }
  } catch (const Fault& fault) {
    return fault.what();
  }
  return std::nullopt;
}

}  // namespace tutti::plan
