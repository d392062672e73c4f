// `tutti run --nccl`: Tutti's libraries for NCCL and RCCL, in place of a program's own.
#pragma once

#include <string>

namespace tutti::launcher {

// The path of the one for this host's GPUs. Throws where it is missing, or where the loader could not be told of it.
std::string find_nccl_library();

// For the programs that this process starts from now on.
void put_nccl_library_first();

}  // namespace tutti::launcher
