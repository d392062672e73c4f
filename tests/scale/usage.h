// What this process holds at the moment.
#pragma once

namespace tutti::test {

struct Usage {
  long heap_bytes = 0;  // 0 under a sanitizer, which has a heap of its own.
  long descriptors = 0;
  long mappings = 0;
  long memory_files = 0;  // Among the mappings, to which a sanitizer adds its own.

  static Usage now();
  Usage operator-(const Usage& before) const {
    return {heap_bytes - before.heap_bytes, descriptors - before.descriptors, mappings - before.mappings,
            memory_files - before.memory_files};
  }
};

// Raises the limit on descriptors as far as this user may, and returns it.
long allow_most_descriptors();

}  // namespace tutti::test
