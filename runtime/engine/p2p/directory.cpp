#include "engine/p2p/directory.h"

#include "engine/p2p/mailbox.h"

namespace tutti {

MailboxDirectory::MailboxDirectory(Control& control) : control_(control) {
  control.subscribe(Topic::mail, [this](int from, Reader& body, Descriptor) {
    const auto group_id = body.get<uint64_t>();
    const int own_rank = body.get<int>();
    const News news{body.get<int>(), body.get<Word>()};
    const std::lock_guard lock(mutex_);
    if (!entries_.contains(group_id) && removed_.contains(group_id)) {
      if (news.word == Word::is_stuck) post(from, group_id, own_rank, news.rank, Word::has_destroyed);
      return;
    }
    Entry& entry = entries_[group_id];
    entry.news.push_back(news);
    if (entry.mailbox != nullptr) entry.mailbox->note_news(news.word != Word::sends);
  });
}

void MailboxDirectory::add(uint64_t group_id, Mailbox& mailbox) {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[group_id];
  entry.mailbox = &mailbox;
  if (!entry.news.empty()) mailbox.note_news(false);
}

void MailboxDirectory::remove(uint64_t group_id) noexcept {
  const std::lock_guard lock(mutex_);
  entries_.erase(group_id);
  removed_.add(group_id);
}

void MailboxDirectory::tell(const Membership& group, int peer, Word word) {
  post(group.world_rank_of(peer), group.id, group.rank, peer, word);
}

void MailboxDirectory::post(int world_rank, uint64_t group_id, int from, int to, Word word) {
  control_.post(world_rank, Topic::mail, Writer().put(group_id).put(to).put(from).put(word));
}

std::vector<MailboxDirectory::News> MailboxDirectory::take_news(uint64_t group_id) {
  const std::lock_guard lock(mutex_);
  return std::exchange(entries_.at(group_id).news, {});
}

}  // namespace tutti
