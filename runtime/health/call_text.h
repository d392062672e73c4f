// Puts calls, and differences between them, into words.
#pragma once

#include <string>

#include "health/call_log.h"
#include "link/signature.h"

namespace tutti {

const char* name_of(CallKind kind);

// Such as `all_reduce #42 on group "tensor"`.
std::string describe_call(const Signature& call, const std::string& group);
// The same, but a send or receive gets its peer.
std::string describe_record(const CallRecord& record, const std::string& group);

// The whole sentence, with both values and the remedy. Ranks are the group's.
std::string describe_mismatch(const std::string& group, int rank, const Signature& call, int other_rank,
                              const Signature& other_call);

}  // namespace tutti
