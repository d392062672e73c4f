// Puts calls, and differences between them, into words.
#pragma once

#include <string>

#include "health/group_state.h"
#include "link/signature.h"

namespace tutti {

const char* name_of(CallKind kind);

// Such as `all_reduce #42 on group "tensor"`.
std::string describe_call(const Signature& call, const Membership& group);

// The whole sentence, with both values and the remedy. Ranks are the group's.
std::string describe_mismatch(const Membership& group, int rank, const Signature& call, int other_rank,
                              const Signature& other_call);

}  // namespace tutti
