#include "group/letter_transport.h"

#include <algorithm>

namespace tutti {

struct LetterTransport::Box {
  static constexpr uint32_t capacity = 8;

  struct alignas(cache_line_bytes) Pigeonhole {
    std::atomic<uint32_t> stamp;  // The letter's number, counted from 1.
    uint32_t posted_before;       // It must not overtake these letters, which took the control plane.
    uint32_t bytes;
    std::array<char, 436> text;
  };

  // Written by the receiver.
  alignas(cache_line_bytes) std::atomic<uint32_t> collected;
  alignas(cache_line_bytes) std::atomic<bool> is_mapped;
  std::atomic<bool> is_asleep;

  std::array<Pigeonhole, capacity> holes;
};

void LetterTransport::send(int to, const std::string& letter, bool is_urgent) {
  if (!mesh_.shares_memory_with(to)) return control_.post(to, Topic::group_agreement, Writer().put_text(letter));
  Route& route = outgoing_[to];
  if (route.page && !is_urgent && put_in_box(route, letter)) {
    // Sequentially consistent, like the stamp: either this sees the sleeper, or the sleeper sees the letter.
    if (route.box().is_asleep.load(std::memory_order_seq_cst))
      control_.post(to, Topic::group_agreement, Writer().put_text(""));
    return;
  }
  Descriptor file;
  if (!route.page && !is_urgent) {
    file = create_memory_file("tutti-letters", sizeof(Box));
    route.page = Mapping::shared(file, 0, sizeof(Box), Mapping::Access::read_write);
  }
  control_.post(to, Topic::group_agreement, Writer().put_text(letter), std::move(file));
  ++route.posted;
}

bool LetterTransport::put_in_box(Route& route, const std::string& letter) {
  Box& box = route.box();
  Box::Pigeonhole& hole = box.holes[route.boxed % Box::capacity];
  // Relaxed: the flag guards no data. Acquire: the hole has been read; pairs with the release in collect_from().
  if (letter.size() > hole.text.size() || !box.is_mapped.load(std::memory_order_relaxed) ||
      route.boxed - box.collected.load(std::memory_order_acquire) >= Box::capacity)
    return false;
  hole.posted_before = route.posted;
  hole.bytes = static_cast<uint32_t>(letter.copy(hole.text.data(), letter.size()));
  // Publishes the letter to the load in collect_from().
  hole.stamp.store(++route.boxed, std::memory_order_seq_cst);
  return true;
}

bool LetterTransport::collect() {
  bool has_found = false;
  for (auto& [from, route] : incoming_) has_found |= collect_from(from, route);
  return has_found;
}

bool LetterTransport::collect_from(int from, Route& route) {
  const uint32_t before = route.boxed;
  while (route.page) {
    const Box::Pigeonhole& hole = route.box().holes[route.boxed % Box::capacity];
    // Sequentially consistent: see send().
    if (hole.stamp.load(std::memory_order_seq_cst) != route.boxed + 1 || hole.posted_before != route.posted) break;
    Reader letter({hole.text.data(), std::min<size_t>(hole.bytes, hole.text.size())});
    deliver_(from, letter);
    // Release: pairs with the acquire in put_in_box().
    route.box().collected.store(++route.boxed, std::memory_order_release);
  }
  return route.boxed != before;
}

void LetterTransport::on_message(int from, Reader& body, const Descriptor& attachment) {
  const std::string text = body.get_text();
  Reader letter(text);
  if (!mesh_.shares_memory_with(from)) return deliver_(from, letter);
  Route& route = incoming_[from];
  if (attachment && !route.page) {
    route.page = Mapping::shared(attachment, 0, sizeof(Box), Mapping::Access::read_write);
    // Sequentially consistent: see send().
    route.box().is_asleep.store(sleepers_ != 0, std::memory_order_seq_cst);
    route.box().is_mapped.store(true, std::memory_order_seq_cst);
  }
  collect_from(from, route);
  if (text.empty()) return;  // Only a knock.
  ++route.posted;
  deliver_(from, letter);
  collect_from(from, route);
}

void LetterTransport::count_sleepers(int change) {
  sleepers_ += change;
  for (const auto& [from, route] : incoming_) {
    // Sequentially consistent: see send().
    if (route.page) route.box().is_asleep.store(sleepers_ != 0, std::memory_order_seq_cst);
  }
}

}  // namespace tutti
