#include "api/boundary.h"

#include "support/interrupt.h"

namespace tutti {
namespace {

// No destructor, so that exit handlers can still call.
thread_local std::array<char, 4096> last_error{};

void keep(std::string_view sentence) { last_error[sentence.copy(last_error.data(), last_error.size() - 1)] = '\0'; }

}  // namespace

tutti_result_t report_exception() noexcept {
  try {
    const Error error = current_error();
    keep(error.what());
    return error.code();
  } catch (const std::exception&) {
    keep("Out of memory.");
    return TUTTI_ERROR_SYSTEM;
  }
}

void fail_for_bad_group(tutti_group_t group) {
  if (group != nullptr) {
    fail(TUTTI_ERROR_STALE_HANDLE,
         "The group handle is stale: the group was destroyed, or Tutti was finalized, or this is a forked child.");
  }
  require_init();
  fail(TUTTI_ERROR_ARGUMENT, "The group is NULL. Pass tutti_world(), or a group that this rank created.");
}

}  // namespace tutti

void tutti_set_interrupt_check(tutti_interrupt_check_t check) { tutti::set_interrupt_check(check); }
const char* tutti_last_error(void) { return tutti::last_error.data(); }
const char* tutti_version(void) { return TUTTI_VERSION; }
size_t tutti_type_size(tutti_type_t type) { return tutti::is_type(type) ? tutti::type_bytes(type) : 0; }
const char* tutti_type_name(tutti_type_t type) { return tutti::is_type(type) ? tutti::type_name(type) : nullptr; }
const char* tutti_op_name(tutti_op_t op) { return tutti::is_built_in(op) ? tutti::op_name(op) : nullptr; }
