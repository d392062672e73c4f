// For the functions that exist only so that programs which name them load. They read none of their arguments.
#pragma once

#include "abi.h"

namespace tutti::nccl {

Result refuse(const char* function, const char* remedy) noexcept;

}  // namespace tutti::nccl

#define NCCL_REFUSAL(name, remedy) \
  NCCL_FUNCTION(Result, name) { return refuse(#name, remedy); }
