// Gives a test a home of its own, so that it neither makes nor reads the user's key file.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>

namespace tutti::test {

class TemporaryHome {
 public:
  TemporaryHome() {
    if (const char* home = getenv("HOME")) before_ = home;
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
    setenv("HOME", path_.c_str(), 1);
  }
  ~TemporaryHome() {
    before_ ? setenv("HOME", before_->c_str(), 1) : unsetenv("HOME");
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TemporaryHome(const TemporaryHome&) = delete;
  TemporaryHome& operator=(const TemporaryHome&) = delete;

  std::filesystem::path key_file() const { return path_ + "/.tutti/key"; }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "tutti-home-XXXXXX";
  std::optional<std::string> before_;
};

}  // namespace tutti::test
