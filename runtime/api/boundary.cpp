#include "api/boundary.h"

namespace tutti {
namespace {

thread_local std::string last_sentence;
thread_local const char* last_error = "";

}  // namespace

tutti_result_t report_exception() noexcept {
  try {
    const Error error = current_error();
    last_sentence = error.what();
    last_error = last_sentence.c_str();
    return error.code();
  } catch (const std::exception&) {
    last_error = "Out of memory.";
    return TUTTI_ERROR_SYSTEM;
  }
}

void fail_for_bad_group(tutti_group_t group) {
  if (group != nullptr) {
    fail(TUTTI_ERROR_STALE_HANDLE, "The group handle is stale: the group was destroyed, or Tutti was finalized.");
  }
  require_init();
  fail(TUTTI_ERROR_ARGUMENT, "The group is NULL. Pass tutti_world(), or a group that this rank created.");
}

}  // namespace tutti

const char* tutti_last_error(void) { return tutti::last_error; }
const char* tutti_version(void) { return TUTTI_VERSION; }
size_t tutti_type_size(tutti_type_t type) { return tutti::is_type(type) ? tutti::type_bytes(type) : 0; }
const char* tutti_type_name(tutti_type_t type) { return tutti::is_type(type) ? tutti::type_name(type) : nullptr; }
const char* tutti_op_name(tutti_op_t op) { return op >= 0 && op < TUTTI_OP_COUNT ? tutti::op_name(op) : nullptr; }
