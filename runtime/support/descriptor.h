// The owner of a file descriptor, which is never 0, 1 or 2.
#pragma once

#include <string_view>

#include "support/error.h"
#include "support/fork.h"
#include "support/standard_descriptors.h"

namespace tutti {

class Descriptor : public DescriptorOwner<close_hidden> {
 public:
  using DescriptorOwner::DescriptorOwner;

  // Takes the result of a system call, and throws "Cannot <action>" if it failed.
  static Descriptor checked(int fd, std::string_view action) {
    Descriptor owner(fd);
    if (!owner) fail_system(action);
    return owner;
  }
};

// Makes a system call that returns a new descriptor. Where it fails, the result is empty and errno says why.
template <typename Call>
Descriptor open_descriptor(const Call& call) {
  return Descriptor(guarded_descriptor(call));
}

}  // namespace tutti
