#include "group/member_tree.h"

#include <bit>

#include "engine/p2p/transfer_call.h"
#include "group/binomial_tree.h"

namespace tutti {
namespace {

constexpr uint64_t no_text_yet = UINT64_MAX;

}  // namespace

MemberTree::MemberTree(Communicator& communicator, int root)
    : communicator_(communicator),
      size_(communicator.group().size()),
      root_(root),
      place_((communicator.group().rank + size_ - root) % size_),
      children_(children_of(place_, size_)) {}

int MemberTree::span_of(int place) const { return place == 0 ? size_ : std::min(place & -place, size_ - place); }

void MemberTree::transfer(tutti_direction_t direction, int place, void* data, size_t bytes) {
  const tutti_transfer_t message{direction, data, bytes, TUTTI_UINT8, (place + root_) % size_};
  if (bytes != 0) run_batch(communicator_.mailbox(), {&message, 1});
}

void MemberTree::send(int place, uint64_t length, const std::string& text) {
  transfer(TUTTI_SEND, place, &length, sizeof length);
  transfer(TUTTI_SEND, place, const_cast<char*>(text.data()), text.size());
}

std::optional<std::string> MemberTree::receive(int place) {
  uint64_t length = 0;
  transfer(TUTTI_RECV, place, &length, sizeof length);
  if (length == no_text_yet) return {};
  std::string text(length, '\0');
  transfer(TUTTI_RECV, place, text.data(), text.size());
  return text;
}

std::string MemberTree::collect(const std::string& mine) {
  std::vector<RankTable> below;
  for (const int child : children_) {
    const std::string bytes = receive(child).value_or("");
    Reader reader(bytes);
    below.emplace_back(span_of(child), reader);
  }
  Writer table;
  RankTable(span_of(place_), [&](int index) {
    const auto distance = static_cast<unsigned>(is_root() ? (index + size_ - root_) % size_ : index);
    if (distance == 0) return std::string_view(mine);
    return below[std::bit_width(distance) - 1][static_cast<int>(distance - std::bit_floor(distance))];
  }).put(table);
  if (!is_root()) send(parent_of(place_), table.bytes().size(), table.bytes());
  return table.bytes();
}

std::string MemberTree::spread(std::string text) {
  for (bool has_text = is_root(); !has_text;) {
    std::optional<std::string> received = receive(parent_of(place_));
    has_text = received.has_value();
    received ? void(text = std::move(*received)) : keep_waiting();
  }
  for (auto child = children_.rbegin(); child != children_.rend(); ++child) send(*child, text.size(), text);
  return text;
}

void MemberTree::keep_waiting() {
  for (const int child : children_) send(child, no_text_yet, {});
}

}  // namespace tutti
