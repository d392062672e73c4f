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

// Finds how one algorithm's blocks best share a call.
class Search {
 public:
  Search(Algorithm algorithm, const Query& query, const Shape& shape, const GpuMachine& machine)
      : algorithm_(algorithm),
        query_(query),
        shape_(shape),
        machine_(machine),
        recipe_(recipe_for(algorithm, query, shape, machine.in_network)) {}

  // Nothing if the algorithm cannot serve the call. One whose links alone take `rival_ns` is not refined.
  std::optional<GpuChoice> run(double rival_ns) {
    if (recipe_ == nullptr || !attempt({}) || (least_ns_ >= rival_ns && !has_unknown_lengths())) return best_;
    if (has_unknown_lengths()) return for_any_length();
    // Below this a block has too little to do to pay for its messages.
    constexpr size_t least_block_bytes = 1024;
    for (uint32_t blocks = machine_.most_blocks; blocks > 1; blocks = (blocks + 1) / 2) {
      if (query_.bytes / blocks < least_block_bytes) continue;
      attempt({blocks});
      // Rows have a best number, and staggered blocks gain nothing once the links are full.
      double previous_ns = any_time;
      for (size_t rows = 1; query_.bytes / blocks / rows >= least_block_bytes; rows *= 2) {
        const std::optional<double> ns = attempt({blocks, rows, true});
        if (!ns || *ns > 0.995 * previous_ns) break;
        previous_ns = *ns;
      }
    }
    return best_;
  }

 private:
  bool has_unknown_lengths() const { return query_.uneven && query_.bytes == 0; }

  // The predicted time, or nothing if the scratch does not fit.
  std::optional<double> attempt(const Sharing& sharing) {
    GpuEstimate estimate(algorithm_, query_, shape_, machine_, sharing);
    if (shape_.size() > 1) recipe_->estimate(estimate);
    if (!estimate.fits_scratch()) return std::nullopt;
    const GpuChoice found = estimate.result();
    least_ns_ = estimate.least_ns();
    if (!best_ || found.choice.predicted_ns < best_->choice.predicted_ns) best_ = found;
    return found.choice.predicted_ns;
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
  for (const Algorithm algorithm : all_algorithms()) {
    const bool has_rival = best && best->choice.steps <= most_preferred_steps;
    const auto one = Search(algorithm, query, shape, machine).run(has_rival ? best->choice.predicted_ns : any_time);
    if (one && (!best || is_better(one->choice, best->choice))) best = one;
  }
  if (best) return *best;
  throw std::invalid_argument("This " + std::string(name(query.collective)) + " of " + std::to_string(shape.size()) +
                              " ranks needs more scratch memory than a GPU call has. Use a smaller group.");
}

}  // namespace tutti::plan
