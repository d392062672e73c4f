// Slurm's way to write many hosts, as in "rack[1-2]-node[07-09,12],login". Pure.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

// Cuts at the commas outside brackets. The parts are trimmed, and none is empty.
std::vector<std::string_view> split_node_list(std::string_view list);

// One of those parts. It takes the memory of its text, however many names it stands for.
class NodePattern {
 public:
  // Throws a setting error whose text is a clause without a full stop.
  explicit NodePattern(std::string_view text);

  // It stops growing at 2^31.
  int64_t count() const { return count_; }
  // The last bracket counts fastest.
  std::string name(int64_t index) const;

 private:
  struct Range {
    int64_t first;
    size_t digits;   // Zeros fill a number up to this length.
    int64_t before;  // How many numbers the bracket's earlier ranges have.
  };
  struct Bracket {
    std::string prefix;
    std::vector<Range> ranges;
    int64_t count = 0;
  };

  static void add_range(Bracket& bracket, std::string_view text);

  std::vector<Bracket> brackets_;
  std::string suffix_;
  int64_t count_ = 1;
};

}  // namespace tutti
