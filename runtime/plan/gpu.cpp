#include "plan/gpu.h"

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <string>

#include "plan/gpu_estimate.h"
#include "plan/recipe.h"

namespace tutti::plan {
namespace {

constexpr double any_time = std::numeric_limits<double>::infinity();
// Shorter windows do not pay for their messages, and are not tried.
constexpr size_t least_window_bytes = 2 << 10, least_staggered_bytes = 32 << 10;

// Finds how one algorithm's blocks best share a call.
class Search {
 public:
  Search(Algorithm algorithm, const Query& query, const Shape& shape, const GpuMachine& machine)
      : algorithm_(algorithm),
        query_(query),
        shape_(shape),
        machine_(machine),
        recipe_(recipe_for(algorithm, query, shape, machine.in_network)) {}

  // Nothing if the algorithm cannot serve the call. One whose links alone take over `rival_ns` is not refined.
  std::optional<GpuChoice> run(double rival_ns) {
    if (recipe_ == nullptr || !attempt({}) || (least_ns_ > rival_ns && !has_unknown_lengths())) return best_;
    if (has_unknown_lengths()) return for_any_length();
    for (uint32_t blocks = machine_.most_blocks; blocks > 1; blocks = (blocks + 1) / 2) attempt_with(blocks);
    if (const uint32_t blocks = best_->blocks; blocks > 2) {
      attempt_with(blocks * 3 / 4);
      if (blocks * 3 / 2 < machine_.most_blocks) attempt_with(blocks * 3 / 2);
    }
    return best_;
  }

 private:
  // In step, and then staggered with ever more rows while that pays.
  void attempt_with(uint32_t blocks) {
    if (query_.bytes / blocks < least_window_bytes) return;
    const std::optional<GpuChoice> found = attempt({blocks});
    if (!found) return;
    double previous_ns = any_time;
    for (size_t rows = (query_.bytes - 1) / blocks / found->window_bytes + 1;
         query_.bytes / blocks / rows >= least_staggered_bytes; rows *= 2) {
      const double ns = attempt({blocks, rows, true}).value().choice.predicted_ns;
      if (ns > 0.995 * previous_ns) break;
      previous_ns = ns;
    }
  }

  bool has_unknown_lengths() const { return query_.uneven && query_.bytes == 0; }

  // Nothing if the scratch does not fit.
  std::optional<GpuChoice> attempt(const Sharing& sharing) {
    GpuEstimate estimate(algorithm_, query_, shape_, machine_, sharing);
    if (shape_.size() > 1) recipe_->estimate(estimate);
    if (!estimate.fits_scratch()) return std::nullopt;
    const GpuChoice found = estimate.result();
    least_ns_ = estimate.least_ns();
    if (!best_ || found.choice.predicted_ns < best_->choice.predicted_ns) best_ = found;
    return found;
  }

  // A block without a window costs nothing. So take windows that fill slices well, and all blocks that have scratch.
  GpuChoice for_any_length() const {
    const bool is_mapped = shape_.host_count() == 1 && machine_.maps_peers;
    const size_t room_bytes = gpu_scratch_bytes / std::max(best_->choice.scratch_chunks, 1U) / 64 * 64;
    const size_t window_bytes = std::min(is_mapped ? mapped_slice_bytes : proxied_slice_bytes / 2, room_bytes);
    const size_t blocks = std::min<size_t>(machine_.most_blocks, room_bytes / window_bytes);
    return {best_->choice, static_cast<uint32_t>(blocks), window_bytes};
  }

  const Algorithm algorithm_;
  const Query& query_;
  const Shape& shape_;
  const GpuMachine& machine_;
  const Recipe* const recipe_;
  std::optional<GpuChoice> best_;
  double least_ns_ = 0;
};

}  // namespace

std::vector<GpuChoice> candidates_for_gpu(const Query& query, const Shape& shape, const GpuMachine& machine) {
  std::vector<GpuChoice> found;
  for (const Algorithm algorithm : all_algorithms()) {
    const std::optional<GpuChoice> one = Search(algorithm, query, shape, machine).run(any_time);
    if (!one) continue;
    const auto worse = [&](const GpuChoice& other) { return is_better(one->choice, other.choice); };
    found.insert(std::find_if(found.begin(), found.end(), worse), *one);
  }
  return found;
}

GpuChoice choose_for_gpu(const Query& query, const Shape& shape, const GpuMachine& machine) {
  if (query.forced) {
    if (const auto forced = Search(*query.forced, query, shape, machine).run(any_time)) return *forced;
  }
  std::optional<GpuChoice> best;
  // Backwards, since the last algorithms win long calls, and most others then need no refining. The first wins a tie.
  for (auto algorithm = all_algorithms().rbegin(); algorithm != all_algorithms().rend(); ++algorithm) {
    const bool has_rival = best && best->choice.steps <= most_preferred_steps;
    const auto one = Search(*algorithm, query, shape, machine).run(has_rival ? best->choice.predicted_ns : any_time);
    if (one && (!best || !is_better(best->choice, one->choice))) best = one;
  }
  if (best) return *best;
  throw std::invalid_argument("This " + std::string(name(query.collective)) + " of " + std::to_string(shape.size()) +
                              " ranks needs more scratch memory than a GPU call has. Use a smaller group.");
}

}  // namespace tutti::plan
