// Looks into a trace file while it is written.
#pragma once

#include <gtest/gtest.h>

#include <chrono>
#include <fstream>
#include <sstream>
#include <string>
#include <thread>

namespace tutti::test {

inline int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

// Fails after a time that only a fault could exceed.
inline void await_text(const std::string& path, const std::string& part, int count = 1) {
  for (int tries = 0; tries < 3000; ++tries) {
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    if (occurrences(text.str(), part) >= count) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  ADD_FAILURE() << "The trace lacks " << count << " of " << part;
}

}  // namespace tutti::test
