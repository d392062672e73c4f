#include "failure.h"

#include <strings.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <mutex>

namespace tutti::nccl {
namespace {

// No destructors, so that exit handlers can still call.
using Sentence = std::array<char, 4096>;
std::mutex process_mutex;
Sentence process_sentence{};
thread_local Sentence thread_sentence{};
thread_local bool thread_has_failed = false;

Result translate(tutti_result_t result) {
  switch (result) {
    case TUTTI_ERROR_ARGUMENT:
    case TUTTI_ERROR_STALE_HANDLE:
      return Result::invalid_argument;
    case TUTTI_ERROR_SETTING:
    case TUTTI_ERROR_MISMATCH:
    case TUTTI_ERROR_DEADLOCK:
      return Result::invalid_usage;
    case TUTTI_ERROR_PEER:
    case TUTTI_ERROR_TIMEOUT:
    case TUTTI_ERROR_ABORTED:
      return Result::remote_error;
    case TUTTI_ERROR_DEVICE:
      return Result::device_error;
    case TUTTI_ERROR_NETWORK:
    case TUTTI_ERROR_SYSTEM:
    case TUTTI_ERROR_NOT_FOUND:
      return Result::system_error;
    default:
      return Result::internal_error;
  }
}

bool prints_failures() {
  const char* level = std::getenv("NCCL_DEBUG");
  return level != nullptr && *level != '\0' && strcasecmp(level, "none") != 0 && strcasecmp(level, "version") != 0;
}

void keep(const char* function, const char* cause) {
  std::snprintf(thread_sentence.data(), thread_sentence.size(), "%s: %s", function, cause);
  thread_has_failed = true;
  const std::lock_guard lock(process_mutex);
  // A watchdog polls the same failure many times a second.
  if (prints_failures() && std::strcmp(process_sentence.data(), thread_sentence.data()) != 0)
    std::fprintf(stderr, "tutti: %s\n", thread_sentence.data());
  process_sentence = thread_sentence;
}

}  // namespace

void check(tutti_result_t result) {
  if (result != TUTTI_SUCCESS) throw Failure(translate(result), tutti_last_error());
}

Result report_exception(const char* function) noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    keep(function, failure.what());
    return failure.code();
  } catch (const std::exception& error) {
    keep(function, error.what());
    return Result::system_error;
  }
}

const char* last_failure() noexcept { return thread_sentence.data(); }

// This thread's last failure, else the process's.
NCCL_FUNCTION(const char*, ncclGetLastError, Handle) {
  if (!thread_has_failed) {
    const std::lock_guard lock(process_mutex);
    thread_sentence = process_sentence;
  }
  return thread_sentence.data();
}

NCCL_FUNCTION(const char*, ncclGetErrorString, Result result) {
  switch (result) {
    case Result::success:
      return "no error";
    case Result::device_error:
      return "the GPU runtime failed (ncclGetLastError or NCCL_DEBUG=WARN says why)";
    case Result::system_error:
      return "the system or the network failed (ncclGetLastError or NCCL_DEBUG=WARN says why)";
    case Result::internal_error:
      return "a fault in Tutti (ncclGetLastError or NCCL_DEBUG=WARN says which)";
    case Result::invalid_argument:
      return "invalid argument (ncclGetLastError or NCCL_DEBUG=WARN says which)";
    case Result::invalid_usage:
      return "invalid usage (ncclGetLastError or NCCL_DEBUG=WARN says why)";
    case Result::remote_error:
      return "a rank died, aborted or timed out (ncclGetLastError or NCCL_DEBUG=WARN says which)";
    case Result::in_progress:
      return "still in progress";
  }
  return "unknown result code";
}

NCCL_FUNCTION(Result, ncclGetVersion, int* version) {
  return guarded(__func__, [&] { required(version, "version") = version_code; });
}

// NCCL_DEBUG is read at each failure, so there is nothing to reload.
NCCL_FUNCTION(void, ncclResetDebugInit) {}
NCCL_FUNCTION(void, ncclResetDebugInitInternal) {}

}  // namespace tutti::nccl
