// Copies for memory that is in another core's cache, or in none. Any thread may call, and no buffers overlap.
#pragma once

#include <cstddef>

namespace tutti::kernels {

// It asks for each line well before it uses it, line by line: asking for 1 KiB at a time between calls of memcpy was
// 1.5 times slower.
void copy_ahead(void* to, const void* from, size_t bytes);

// From 2 KiB on, memcpy may take string moves, which on Zen 3 made a short call three times as long at some alignments.
void copy_few_pages(void* to, const void* from, size_t bytes);

// Part of a longer copy, which passes the caches where memcpy would if it saw the whole.
void copy_piece(void* to, const void* from, size_t bytes, size_t whole_bytes);

// Into lines that another core has read. Where the CPU can, it replaces them without fetching them, which on Zen 5 was
// twice as fast between cores that share a cache, and four times between others.
void overwrite(void* to, const void* from, size_t bytes);

// On x86 straight to memory, which on Zen 3 was four times as fast as overwrite() between cores that share no cache.
// A release that follows publishes the bytes, as with any copy.
void write_past_caches(void* to, const void* from, size_t bytes);

struct Copy {
  void* to = nullptr;
  const void* from = nullptr;
};

// to = area, and then area = refill unless that is null. The area's lines end up in this core's cache alone, ready to
// be written. So may those of the write_ahead_bytes after it. A copy of as many bytes may run `beside` it, in the time
// that those lines take to come, which saves a tenth of the two.
void relay(void* to, void* area, const void* refill, size_t bytes, Copy beside = {});

}  // namespace tutti::kernels
