// Passes texts up and down a binomial tree of a group's members, as sends and receives that nobody else makes on that
// group. All members make the same calls, which block. A failure of the group is thrown.
#pragma once

#include <string>
#include <vector>

#include "engine/communicator.h"
#include "peers/rank_table.h"

namespace tutti {

class MemberTree {
 public:
  MemberTree(Communicator& communicator, int root);

  bool is_root() const { return place_ == 0; }
  // The root gets a RankTable of all members' texts, as `put` writes it.
  std::string collect(const std::string& mine);
  // All get the root's text.
  std::string spread(std::string text = {});
  // For the root, while the others are in `spread`: their timeout begins anew.
  void keep_waiting();

 private:
  void transfer(tutti_direction_t direction, int place, void* data, size_t bytes);
  void send(int place, uint64_t length, const std::string& text);
  // Empty for word to keep waiting.
  std::optional<std::string> receive(int place);
  // Of the part of the tree that begins there.
  int span_of(int place) const;

  Communicator& communicator_;
  int size_;
  int root_;
  int place_;  // Ranks count from the root.
  std::vector<int> children_;
};

}  // namespace tutti
