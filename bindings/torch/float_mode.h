// For the little arithmetic that the backend does itself, whose results must not depend on the caller's mode.
#pragma once

#include <cfenv>

namespace tutti::pytorch {

// Rounds to nearest and keeps subnormals while it lives. It holds for this thread alone, not for PyTorch's pool.
class DefaultFloatMode {
 public:
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

 private:
  std::fenv_t saved_{};
};

}  // namespace tutti::pytorch
