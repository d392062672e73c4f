// Small helpers for reading settings and writing messages.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tutti {

std::string_view trim(std::string_view text);
std::string to_lower(std::string_view text);
// The trimmed parts that are not empty.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(std::span<const std::string> parts, std::string_view separator = ", ");

// "0-4,6-7", in the order given.
std::string format_ranges(std::span<const int> numbers);
// "rank 3" or "ranks 0-4,6-7".
std::string format_ranks(std::span<const int> ranks);

size_t edit_distance(std::string_view first, std::string_view second);

// The trimmed first line of a small file; empty where it cannot be read.
std::string read_first_line(const std::string& path);

std::string host_name();

// Replaces %h with the host, %p with the pid, %r with the rank and %% with %.
std::string expand_file_pattern(std::string_view pattern, int world_rank);

}  // namespace tutti
