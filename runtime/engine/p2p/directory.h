// Lets mailboxes tell each other, over the control plane, what a link that nobody reads cannot: that a rank has begun
// to send, which a receive from any rank must know, that its sends are stuck, and that their group is gone. Any thread
// may call.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "call/membership.h"
#include "link/retired_channels.h"
#include "peers/control.h"

namespace tutti {

class Mailbox;

class MailboxDirectory {
 public:
  enum class Word : uint8_t { sends, is_stuck, has_destroyed };
  struct News {
    int rank;  // In the group.
    Word word;
  };

  explicit MailboxDirectory(Control& control);

  void add(uint64_t group_id, Mailbox& mailbox);
  void remove(uint64_t group_id) noexcept;
  void tell(const Membership& group, int peer, Word word);
  std::vector<News> take_news(uint64_t group_id);

 private:
  struct Entry {
    Mailbox* mailbox = nullptr;  // Null while this rank is still making the group.
    std::vector<News> news;
  };

  void post(int world_rank, uint64_t group_id, int from, int to, Word word);

  Control& control_;
  std::mutex mutex_;
  std::map<uint64_t, Entry> entries_;
  RetiredChannels removed_;
};

}  // namespace tutti
