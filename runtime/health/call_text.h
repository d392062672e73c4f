// Puts calls, and differences between them, into words.
#pragma once

#include <string>
#include <string_view>

#include "call/signature.h"
#include "health/call_log.h"

namespace tutti {

// Such as `uint8 with label 1`.
std::string describe_type(const Signature& call);

// Such as `all_reduce #42 on group "tensor"`.
std::string describe_call(const Signature& call, const std::string& group);
// The same, but a transfer is named as a send or receive, with its tag,
std::string describe_wait(const Signature& call, bool is_send, const std::string& group);
// or with its peer too.
std::string describe_record(const CallRecord& record, const std::string& group);

// Such as `Group "tensor", rank 3: ` and the sentence, for a failure that belongs to no one call.
std::string describe_failure(const std::string& group, int rank, std::string_view sentence);
// Such as `send on group "tensor", rank 3: ` and the reason, for a call whose arguments are wrong.
std::string describe_refusal(const char* call, const std::string& group, int rank, std::string_view reason);

// The whole sentence, with both values and the remedy. Ranks are the group's.
std::string describe_mismatch(const std::string& group, int rank, const Signature& call, int other_rank,
                              const Signature& other_call);

}  // namespace tutti
