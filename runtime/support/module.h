// Finds and opens the libraries that libtutti loads at run time. They stay loaded until the process ends, since MPI,
// UCX and GPU runtimes leave hooks behind that do not survive dlclose.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace tutti {

class Module {
 public:
  // Tries the folders, then the folder `tutti` beside libtutti.so, then the loader's path. A name with a slash is
  // opened as it is. A file that exists and does not load ends the search.
  static Module find(const std::string& file_name, std::span<const std::string> folders);

  explicit operator bool() const { return handle_ != nullptr; }
  const std::string& path() const { return path_; }
  // Where it was not opened: the places tried and what was wrong.
  const std::string& problem() const { return problem_; }
  // Whether there is a file, even one that did not load.
  bool exists() const { return !path_.empty(); }
  // Both are null where it is missing, or the module was not opened.
  const void* symbol(const char* name) const;
  template <typename Function>
  Function* function(const char* name) const {
    return reinterpret_cast<Function*>(const_cast<void*>(symbol(name)));
  }

 private:
  void open(const std::string& path);

  void* handle_ = nullptr;
  std::string path_;
  std::string problem_;
};

// What stands between the prefix and ".so" in the names of the files in these folders and in `tutti`.
std::vector<std::string> list_modules(const std::string& prefix, std::span<const std::string> folders);

}  // namespace tutti
