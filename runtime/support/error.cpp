#include "support/error.h"

#include <algorithm>
#include <new>
#include <system_error>

#include "support/text.h"

namespace tutti {

const Error& out_of_memory() noexcept {
  // Never destroyed, since threads may outlive the process's static objects.
  // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new)
  static const Error* const error = new Error(TUTTI_ERROR_SYSTEM, "Out of memory.");
  return *error;
}

namespace {

[[maybe_unused]] const Error& made_at_load = out_of_memory();

// Needs no memory.
bool is_plain_line(std::string_view text) {
  return std::all_of(text.begin(), text.end(), [](char letter) { return letter >= ' ' && letter <= '~'; });
}

}  // namespace

void throw_formatted(tutti_result_t code, fmt::string_view format, fmt::format_args args) {
  throw Error(code, printable(fmt::vformat(format, args), max_sentence_bytes));
}

std::string describe_errno(int number) {
  std::string text = std::generic_category().message(number);
  if (number == EMFILE) text += " (raise the limit with `ulimit -n`)";
  if (number == ENOMEM) text += " (check free memory, `ulimit -v` and vm.max_map_count)";
  if (number == EBADF) text += " (this process has closed a descriptor that Tutti uses)";
  if (number == EFBIG) text += " (raise the limit with `ulimit -f`)";
  return text;
}

void fail_system(std::string_view action, int number) {
  fail(TUTTI_ERROR_SYSTEM, "Cannot {}: {}.", action, describe_errno(number));
}

Error current_error() noexcept try {
  try {
    throw;
  } catch (const Error& error) {
    try {
      return {error.code(), printable(error.what(), max_sentence_bytes)};
    } catch (const std::bad_alloc&) {
      return is_plain_line(error.what()) ? error : out_of_memory();
    }
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  } catch (const std::system_error& error) {
    return {TUTTI_ERROR_SYSTEM, fmt::format("The system refused a resource: {}.", printable(error.what()))};
  } catch (const std::exception& error) {
    return {TUTTI_ERROR_INTERNAL, fmt::format("Internal error: {}.", printable(error.what()))};
  } catch (...) {
    return {TUTTI_ERROR_INTERNAL, "Internal error: an exception of unknown type."};
  }
} catch (const std::bad_alloc&) {
  return out_of_memory();
}

}  // namespace tutti
