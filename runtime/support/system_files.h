// Reads the small files and folders in which the kernel describes the host. What cannot be read is empty, or 0.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tutti {

std::string read_file(const std::string& path);
// Trimmed.
std::string read_first_line(const std::string& path);
// The decimal or 0x number at the start of a file. 0 where it is negative.
uint64_t read_number(const std::string& path);
// Shorter names first, so that numbered ones are in order.
std::vector<std::string> list_folder(const std::string& path);

// The nominal speed, which a virtual interface lacks. `root` may hold a copy of /sys.
inline uint64_t interface_megabits(const std::string& name, const std::string& root = "") {
  return read_number(root + "/sys/class/net/" + name + "/speed");
}

inline constexpr const char* rdma_folder = "/sys/class/infiniband";
bool has_rdma_hardware();

}  // namespace tutti
