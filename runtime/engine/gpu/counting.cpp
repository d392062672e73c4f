#include "engine/gpu/counting.h"

#include "device/pinned_words.h"

namespace tutti {

using namespace kernels::gpu;

static_assert(batch_kind == static_cast<uint32_t>(CallKind::transfer));
static_assert(ShownSums::key_of(123'456'789) == key_of_call(123'456'789));

CallCount count_of(const Call& call, int ranks) {
  const uint64_t of_blocks = call.has_private_counts() ? call.total_count() * type_bytes(call.type) : 0;
  return {static_cast<uint32_t>(call.kind), 1, std::max(bytes_of(signature_of(call, {}), ranks), of_blocks)};
}

CallCount count_of(std::span<const tutti_transfer_t> batch) {
  CallCount count{batch_kind, static_cast<uint32_t>(batch.size())};
  for (const tutti_transfer_t& transfer : batch) count.bytes += transfer.count * type_bytes(transfer.type);
  return count;
}

void SumsReader::copy_sums() {
  for (uint32_t place = 0; place < std::size(status_.sums.copies); ++place) {
    const uint32_t kind = std::min(place, batch_kind);
    const auto growth_of = [&](uint64_t CallSums::*word) {
      const uint64_t before = copied_[kind].*word;
      copied_[kind].*word = std::max(before, device::read(status_.sums.copies[place].*word));
      return copied_[kind].*word - before;
    };
    const uint64_t calls = growth_of(&CallSums::calls), bytes = growth_of(&CallSums::bytes),
                   nanoseconds = growth_of(&CallSums::nanoseconds);
    // In a group of one, the calling thread writes the collectives' tallies.
    if (calls + bytes + nanoseconds == 0) continue;
    Tally& tally = counters_.of(static_cast<CallKind>(kind));
    tally.count(bytes, calls);
    tally.add_time(Duration(nanoseconds));
  }
}

void SumsReader::offer_samples() {
  const uint64_t begun = device::read(status_.begun_calls);
  const Instant now = Clock::now();
  for (uint64_t number = std::max(last_offered_, begun - std::min<uint64_t>(begun, ShownSums::oldest_time)) + 1;
       number <= begun; ++number) {
    const auto time = device::read(status_.sums.times[ShownSums::place_of_time(number)], flag_for(number));
    if (!time) continue;
    counters_.samples.offer(number, Duration(*time), now);
    last_offered_ = number;
  }
}

}  // namespace tutti
