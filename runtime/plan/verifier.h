// Proves that the plans of all ranks together perform a collective, by running them on symbols with unbuffered sends.
// Pure, and meant for tests and tools: it takes time in proportion to the chunks that the whole group moves.
//
// It proves that
// - every step stays within the buffers that its rank has, and within Plan::scratch_chunks and Choice::scratch_chunks;
// - no step writes a chunk that another step of its round touches, with in-place aliasing taken into account;
// - every send meets a receive of the same run, and no rank waits for ever;
// - nothing uninitialised is read, and no input is written, or read after an in-place output has replaced it;
// - terms and `logical` describe the data (in an even all_to_all `logical` means nothing);
// - each output chunk holds the right block, or each rank's contribution exactly once (in a scan: of the ranks up to
//   its own, or before it);
// - all ranks of an all_reduce get the same expression, and so the same bits (only a built-in operator may have two
//   operands either way round);
// - wire chunks are used as plan.h says, only with Query::wire_share, and no term is rounded to them more than twice;
// - no rank leaves a barrier before all have entered it;
// - the promises of Query::uneven, Query::reproducible and Query::op hold.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "plan/planner.h"

namespace tutti::plan {

// A sentence on the first fault, or nothing. plans[r] was built for roles[r]; all roles have the same root.
std::optional<std::string> verify(const Query& query, const Choice& choice, std::span<const Role> roles,
                                  std::span<const Plan> plans);

}  // namespace tutti::plan
